"""The default evaluations: the mean cost and the accuracy under the search."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from advcost.arrays import Floats, Integers, check_labels, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine, to_engine
from advcost.inputs import to_batch
from advcost.intervals import Estimate, compute_shared_variance, estimate_mean
from advcost.model_profile import measure_noise
from advcost.search.attack import Search
from advcost.search.direct import DirectSearch
from advcost.threat import build_threat
from advcost.torch_state import get_generator_states

TYPICAL_PASS_COUNT = 20  # per image
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 8, 128
MAX_SHARED_VARIANCE = 0.2  # as a fraction of the variance between images


@dataclass(frozen=True)
class RobustCost(Estimate):
    """`answers` [images] are the decisions on `adversarial`, and `paid` their realized costs.

    If the model is stochastic (`random`), `answers` is [images, samples] and `paid` its mean cost.
    `passes` and `queries` are per image. `black_box` counts the images that needed queries.
    """

    random: bool
    passes: float
    queries: float
    black_box: int
    paid: Floats = field(repr=False)
    answers: Integers = field(repr=False)
    adversarial: Tensor | None = field(repr=False)


@dataclass(frozen=True)
class RobustAccuracy(RobustCost):
    @property
    def correct(self) -> Tensor:
        """Each image's fraction of correct decisions."""
        return torch.from_numpy(1 - self.paid).float()


def robust_cost(
    model: nn.Module | Engine,
    images: Any,
    labels: Any = None,
    costs: CostMatrix | None = None,
    *,
    eps: float | str,
    norm: str = "linf",
    rule: str = "minimum_cost",
    temperature: float = 1.0,
    seed: int = 0,
    batch_size: int | None = None,
    keep_images: bool = False,
    surrogate: nn.Module | Engine | None = None,
) -> RobustCost:
    """A lower bound on mean_i max_{|x - x_i| <= eps} costs[decision(x), y_i], with its interval.

    `norm` is "linf" or "l2". `rule` is the defender's: "minimum_cost" at `temperature`, or
    "most_probable". For a stochastic model the cost is the expectation over a new noise sample.
    `surrogate` is a differentiable approximation of the model, which supplies further attacks.
    """
    if isinstance(labels, CostMatrix) and costs is None:  # after a DataLoader
        labels, costs = None, labels
    if not isinstance(costs, CostMatrix):
        raise ValueError(f"costs must be an advcost.CostMatrix, not {type(costs).__name__}.")
    threat, decision_rule = (
        build_threat(eps, norm),
        DecisionRule.from_name(rule, costs, temperature),
    )
    images, labels = to_batch(images, labels)
    engine = to_engine(model, images, batch_size, TYPICAL_PASS_COUNT, threat)
    costs.check_output_count(engine.profile.class_count)
    labels = check_labels(labels, len(images), len(costs.classes))
    if surrogate is not None:
        surrogate = to_engine(surrogate, images, batch_size, TYPICAL_PASS_COUNT, threat)
        _check_surrogate(surrogate, engine)
    initial_passes, initial_queries = engine.passes, engine.queries
    build_search = partial(Search, engine, costs, decision_rule, threat, seed, surrogate=surrogate)
    result = None
    while result is None:
        result = _attack_images(search := build_search(), images, labels, keep_images)
    decisions, needed_queries, adversarial = result
    if search.has_masked_gradients and needed_queries.any():
        warnings.warn(
            f"The model's gradients do not predict its outputs, so {needed_queries.sum()} images "
            "were attacked by queries. That is weak, so the interval allows for the worst case on "
            "them. Give surrogate=, a differentiable approximation of the model.",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
    realized = costs.values[decisions, labels[:, None]]
    possible = decision_rule.get_possible_costs(
        costs, engine.profile.class_count > len(costs.classes)
    )
    estimate = estimate_mean(realized, possible.min(), possible.max())
    if needed_queries.any():
        worst = np.where(needed_queries[:, None], possible.max(axis=0)[labels, None], realized)
        estimate = replace(estimate, high=estimate_mean(worst, possible.min(), possible.max()).high)
    return RobustCost(
        **vars(estimate),
        random=engine.profile.is_stochastic,
        passes=(engine.passes - initial_passes) / len(images),
        queries=(engine.queries - initial_queries) / len(images),
        black_box=int(needed_queries.sum()),
        paid=realized.mean(axis=1),
        answers=decisions if engine.profile.is_stochastic else decisions[:, 0],
        adversarial=adversarial,
    )


def robust_accuracy(
    model: nn.Module | Engine,
    images: Any,
    labels: Any = None,
    *,
    eps: float | str,
    norm: str = "linf",
    seed: int = 0,
    batch_size: int | None = None,
    keep_images: bool = False,
    surrogate: nn.Module | Engine | None = None,
) -> RobustAccuracy:
    """1 - `robust_cost` of the most-probable rule, when every error costs 1."""
    images, labels = to_batch(images, labels)
    engine = to_engine(model, images, batch_size, TYPICAL_PASS_COUNT, build_threat(eps, norm))
    costs = CostMatrix.zero_one(engine.profile.class_count)
    error = robust_cost(
        engine,
        images,
        labels,
        costs,
        eps=eps,
        norm=norm,
        rule="most_probable",
        seed=seed,
        keep_images=keep_images,
        surrogate=surrogate,
    )
    accuracy: dict[str, Any] = {
        "mean": 1 - error.mean,
        "low": 1 - error.high,
        "high": 1 - error.low,
    }
    return RobustAccuracy(**vars(error) | accuracy)


def _check_surrogate(surrogate: Engine, engine: Engine) -> None:
    if not surrogate.profile.is_differentiable:
        raise ValueError("The surrogate's output must be differentiable with respect to its input.")
    actual, expected = (
        f"{each.profile.class_count} classes, in {each.dtype} on {each.device}"
        for each in (surrogate, engine)
    )
    if actual != expected:
        raise ValueError(f"The surrogate has {actual}, but the model has {expected}.")


def _attack_images(
    search: Search, images: Tensor, labels: Any, keep_images: bool
) -> tuple[Integers, NDArray[np.bool_], Tensor | None] | None:
    """The decisions [images, samples], which images needed queries, and the adversarial images.

    None means that a model taken for deterministic showed noise on these images. Its profile has
    been corrected, and the search must start again.
    """
    engine, profile, chunks, needed_queries = search.engine, search.engine.profile, [], []
    with engine.activate(search.seed):
        adversarial = torch.empty(images.shape, dtype=engine.dtype) if keep_images else None
        for indices, x, y in engine.iterate_chunks(images, labels, engine.search_batch_count):
            x, mask = search(x, y)
            states = get_generator_states(engine.device)
            chunks.append(_sample_decisions(search.direct, x, y))
            if not profile.is_stochastic and states != get_generator_states(engine.device):
                repeats = torch.stack([engine.compute_logits(x), engine.compute_logits(x)])
                if noise := measure_noise(repeats):
                    profile.uses_generator, profile.logit_noise = True, noise
                    return None
            needed_queries.append(to_array(mask))
            if adversarial is not None:
                adversarial[indices] = x
    sample_count = min(chunk.shape[1] for chunk in chunks)
    decisions = np.concatenate([chunk[:, :sample_count] for chunk in chunks])
    return decisions, np.concatenate(needed_queries), adversarial


def _sample_decisions(search: DirectSearch, images: Tensor, labels: Tensor) -> Integers:
    """[images, samples]. The sample count doubles until noise shared by images is negligible."""

    def sample(count: int) -> Integers:
        return search.engine.compute_decisions(images, labels, [search.rule], search.costs, count)[
            :, 0
        ]

    profile = search.engine.profile
    if profile.has_rare_noise:  # a few samples could all miss it
        return sample(MAX_SAMPLE_COUNT)
    decisions = sample(MIN_SAMPLE_COUNT if profile.is_stochastic else 1)
    while 1 < decisions.shape[1] < MAX_SAMPLE_COUNT:
        costs = search.costs.values[decisions, to_array(labels)[:, None]]
        image_variance = costs.mean(axis=1).var() / len(costs)
        if compute_shared_variance(costs) <= MAX_SHARED_VARIANCE * image_variance:
            break
        decisions = np.hstack([decisions, sample(decisions.shape[1])])
    return decisions
