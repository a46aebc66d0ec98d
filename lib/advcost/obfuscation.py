"""The attacks behind the obfuscation checklist. checklist.py turns their results into a verdict."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from advcost.arrays import Arrays, concatenate_arrays, to_array
from advcost.blackbox import compute_gradient_cosines, run_random_search, run_spsa_attack
from advcost.checklist import (
    EOT_SAMPLE_COUNT,
    EPS_FACTORS,
    STEP_COUNT,
    UNBOUNDED_STEP_COUNT,
    Checklist,
    evaluate_checklist,
)
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine, to_engine
from advcost.inputs import to_batch
from advcost.objectives import Untargeted
from advcost.pgd_attack import PgdAttack
from advcost.pgd_loop import compute_step_sizes
from advcost.search.attack import Search
from advcost.threat import ThreatModel, build_threat
from advcost.validation import check_count, parse_positive

SCORING_SAMPLE_COUNT = 16
# Chosen on the digits with biased gradients. Four trained CIFAR networks gave over 0.98.
MIN_GRADIENT_COSINE = 0.95
ATTACKS_WITHIN_EPS = ("one_step", "white_box", "score_based", "random", "eot")


def measure_accuracies(engine: Engine, images: Tensor, labels: Tensor) -> NDArray[np.float32]:
    """Each image's fraction of correct decisions."""
    costs = CostMatrix.zero_one(engine.profile.class_count)
    sample_count = SCORING_SAMPLE_COUNT if engine.profile.is_stochastic else 1
    decisions = engine.compute_decisions(images, labels, [DecisionRule()], costs, sample_count)
    return (decisions[:, 0] == to_array(labels)[:, None]).mean(axis=1, dtype=np.float32)


def build_error_search(engine: Engine, threat: ThreatModel, **options: Any) -> Search:
    """The search of `robust_accuracy`, for any misclassification."""
    costs = CostMatrix.zero_one(engine.profile.class_count)
    return Search(engine, costs, DecisionRule(), threat, **options)


def run_gradient_test(
    engine: Engine,
    images: Tensor,
    labels: Tensor,
    white_box: NDArray[np.float32],
    *,
    threat: ThreatModel,
    queries: int,
    seed: int,
) -> NDArray[np.float32]:
    """The accuracies under PGD, `white_box`, once images with poor gradients are attacked again.

    A gradient is poor if it does not predict the loss. Such an image gets the search, with queries.
    """
    accuracies, rows = white_box.copy(), np.flatnonzero(white_box)
    if len(rows):
        case = images[rows.tolist()], labels[rows.tolist()]
        rows = rows[compute_gradient_cosines(engine, *case, threat) < MIN_GRADIENT_COSINE]
    if indices := rows.tolist():
        search = build_error_search(engine, threat, seed=seed, queries=queries)
        search.has_masked_gradients = True
        attacked = search(images[indices], labels[indices]).images
        accuracies[indices] = measure_accuracies(engine, attacked, labels[indices])
    return accuracies


def run_checklist_attacks(
    engine: Engine,
    surrogate: Engine | None,
    images: Tensor,
    labels: Tensor,
    *,
    threat: ThreatModel,
    queries: int,
    seed: int,
    step_count: int = STEP_COUNT,
    stop_early: bool = True,
    skip: Collection[str] = (),
) -> tuple[Arrays, list[Tensor]]:
    """Each image's accuracy under each attack, and the adversarial images of ATTACKS_WITHIN_EPS.

    With `stop_early` an image gets no queries once they cannot change a check, so "random" repeats
    "white_box" where PGD succeeded. The black-box attacks in `skip` are left out of the accuracies.
    """
    accuracies: Arrays = {}
    adversarial: dict[str, Tensor] = {}

    def run_untargeted(source: Engine, x: Tensor, y: Tensor, **options: Any) -> Tensor:
        attack = PgdAttack(source, Untargeted(), seed=seed, **options)
        return attack(x, y).images if source.profile.is_differentiable else x

    def run_white_box(
        source: Engine, budget: ThreatModel, steps: int = step_count, eot: int = 1
    ) -> Tensor:
        can_stop = stop_early and budget != threat and not source.profile.is_stochastic
        options = {
            "eot": eot,
            "random_start": steps > 1,
            "select": "first" if can_stop else "objective",
        }
        step_sizes = compute_step_sizes(budget.eps, steps, budget.eps / min(steps, 4))
        return run_untargeted(
            source, images, labels, threat=budget, step_sizes=step_sizes, **options
        )

    def store_result(name: str, x: Tensor) -> None:
        adversarial[name], accuracies[name] = x, measure_accuracies(engine, x, labels)

    def copy_white_box(name: str) -> None:
        adversarial[name] = adversarial["white_box"].clone()
        accuracies[name] = accuracies["white_box"].copy()

    def attack_again(name: str, mask: NDArray[np.bool_], attack: Callable[..., Tensor]) -> None:
        if indices := np.flatnonzero(mask).tolist():
            adversarial[name][indices] = x = attack(images[indices], labels[indices])
            accuracies[name][indices] = measure_accuracies(engine, x, labels[indices])

    store_result("clean", images)
    store_result("one_step", run_white_box(engine, threat, steps=1))
    store_result("white_box", run_white_box(engine, threat))
    copy_white_box("score_based")
    if "score_based" not in skip:
        store_result(
            "score_based", run_spsa_attack(engine, images, labels, threat, queries, stop_early)
        )
    if surrogate is not None:
        store_result("transfer", run_white_box(surrogate, threat))
    unbounded = replace(threat, eps=threat.get_diameter(images))
    store_result("unbounded", run_white_box(engine, unbounded, UNBOUNDED_STEP_COUNT))
    # With no bound, a random start is pure noise, on which a model's prediction can be constant.
    small_steps = compute_step_sizes(unbounded.eps, UNBOUNDED_STEP_COUNT, 0.02 * unbounded.eps)
    from_image = partial(
        run_untargeted, engine, threat=unbounded, step_sizes=small_steps, random_start=False
    )
    attack_again("unbounded", accuracies["unbounded"] > 0.5, from_image)
    copy_white_box("random")
    if "random" not in skip:
        mask = (accuracies["white_box"] > 0.5) | (not stop_early)
        attack_again(
            "random", mask, partial(run_random_search, engine, threat=threat, queries=queries)
        )
    for factor in EPS_FACTORS:
        store_result(f"sweep_{factor:g}", run_white_box(engine, threat.scale(factor)))
    copy_white_box("eot")
    if engine.profile.is_stochastic or engine.profile.has_stochastic_gradient:
        store_result("eot", run_white_box(engine, threat, eot=EOT_SAMPLE_COUNT))
    accuracies = {name: values for name, values in accuracies.items() if name not in skip}
    return accuracies, [adversarial[name] for name in ATTACKS_WITHIN_EPS]


def check_obfuscation(
    model: nn.Module | Engine,
    images: Any,
    labels: Any = None,
    *,
    eps: float | str,
    norm: str = "linf",
    surrogate: nn.Module | Engine | None = None,
    queries: int = 1000,
    seed: int = 0,
    batch_size: int | None = None,
) -> Checklist:
    """Athalye et al.'s five signs of obfuscated gradients (2018), EoT, and a gradient test.

    `queries` is each black-box attack's budget per image. `surrogate`, a separately trained model,
    adds a transfer attack.
    """
    threat, (images, labels) = (
        build_threat(parse_positive(eps, "eps"), norm),
        to_batch(images, labels),
    )
    engine = to_engine(model, images, batch_size, check_count(queries, "queries"), threat)
    if surrogate is not None:
        surrogate = to_engine(surrogate, images, batch_size, STEP_COUNT, threat)
    settings: dict[str, Any] = {"threat": threat, "queries": queries, "seed": seed}
    chunks = []
    with (surrogate or engine).activate(seed), engine.activate(seed):
        for _, x, y in engine.iterate_chunks(images, labels):
            accuracies, _attacked = run_checklist_attacks(engine, surrogate, x, y, **settings)
            tested = run_gradient_test(engine, x, y, accuracies["white_box"], **settings)
            chunks.append(accuracies | {"gradient_test": tested})
    return evaluate_checklist(concatenate_arrays(chunks))
