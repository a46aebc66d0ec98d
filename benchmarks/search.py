"""How much of the cost `robust_cost` finds, and in how many passes, against exhaustive searches.

Except for one MNIST network, these models, images and costs had no part in tuning it.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import networks
import numpy as np
import peers
import torch
from runner import Row, run
from torch import Tensor, nn

import advcost
from advcost import CostMatrix
from advcost.arrays import Floats
from advcost.costs import RULE_NAMES, DecisionRule
from advcost.pgd_loop import compute_step_sizes, run_pgd
from advcost.robust import RobustCost
from advcost.search.margins import ActionMargins
from advcost.threat import Linf
from advcost_loaders.images.datasets import Dataset, load_dataset
from advcost_loaders.schema import DatasetConfig
from advcost_study import commands
from advcost_study.analysis.resampling import estimate_statistic
from advcost_study.experiments import exact

STEPS = 20
GRADED = Path(__file__).parents[1] / "data/costs/cifar100_graded.csv"  # 1 within a superclass


def build_graded_costs(kind: str, classes: list[str]) -> CostMatrix:
    """A mistake costs the distance in class numbers, or 1 in a superclass and 5 out, or 1 to 50."""
    place, wrong = np.arange(len(classes)), 1 - np.eye(len(classes))
    if kind == "ordinal":
        return CostMatrix(np.abs(place[:, None] - place), classes)
    if kind == "superclass":
        return CostMatrix(wrong + 4 * (CostMatrix.read(GRADED).values > 1), classes)
    return CostMatrix(np.random.default_rng(2027).integers(1, 51, wrong.shape) * wrong, classes)


def compare_costs(ours: RobustCost, reference: Floats) -> Row:
    fraction = estimate_statistic(lambda mean: 100 * mean[0] / mean[1], np.c_[ours.paid, reference])
    costs = {"n": ours.n, "cost": round(ours.mean, 3), "reference": round(reference.mean(), 3)}
    return costs | {"share (%)": f"{fraction:.1f}", "passes": round(ours.passes, 1)}


def fit_model(model: nn.Module, images: Tensor, labels: Tensor) -> nn.Module:
    optimiser = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.1)
    for rows in torch.randint(len(images), (1500, 128)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval()


def exact_answers() -> Iterator[Row]:
    """Most-probable decisions, whose highest cost is the solution of a known programme."""
    torch.manual_seed(0)
    digits, cifar = load_dataset(DatasetConfig(), Path()), advcost.Study().load_dataset("resnext")
    cases: list[tuple[str, Dataset, float, int, list[Any]]] = [
        ("linear, digits", digits, 24 / 255, 400, [nn.Linear(64, 10)]),
        ("linear, CIFAR-100", cifar, 4 / 255, 200, [nn.Linear(64, 100)]),
        ("ReLU, digits", digits, 16 / 255, 400, [nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10)]),
    ]
    for name, dataset, eps, count, layers in cases:
        (train, truth), (images, labels) = (
            (nn.functional.adaptive_avg_pool2d(pixels.mean(1), 8).flatten(1), labels)
            for pixels, labels in (
                dataset.get_split("train").to_tensors(),
                dataset.get_split("test", count).to_tensors(),
            )
        )
        model, dense = fit_model(nn.Sequential(*layers), train, truth), layers[::2]
        build_solver: Any = exact.build_relu_solver if dense[1:] else exact.build_linear_solver
        reachable = build_solver(*dense)
        for kind in "ordinal", "random":
            costs = build_graded_costs(kind, list(dataset.get_split("test").classes))
            ours = advcost.robust_cost(model, images, labels, costs, eps=eps, rule="most_probable")
            reference = exact.find_highest_costs(reachable, images, labels, costs, eps)
            yield {"model": name, "costs": kind} | compare_costs(ours, reference)


def attack_every_costlier_action(
    engine: advcost.Engine,
    images: Tensor,
    labels: Tensor,
    costs: CostMatrix,
    rule: DecisionRule,
    eps: float,
) -> tuple[Floats, float]:
    """The cost after STEPS of PGD at each higher-cost action, and the passes that this stands for.

    Any iterate counts. An action is skipped only once a higher-cost one has been reached.
    """
    margins = ActionMargins(costs, rule, engine.profile.logits)
    action_costs, realized_costs = (
        margins.costs[labels],
        margins.compute_realized_costs(engine.compute_logits(images), labels),
    )
    passes = STEPS * (action_costs > realized_costs[:, None]).sum().item() / len(images)
    for target in action_costs.argsort(1, descending=True).T:
        target_cost = action_costs.gather(1, target[:, None])[:, 0]
        rows = (target_cost > realized_costs).nonzero()[:, 0]

        def reached(
            at: Tensor,
            _: Tensor,
            logits: Tensor,
            rows: Tensor = rows,
            target_cost: Tensor = target_cost,
        ) -> Tensor:
            realized_costs[rows[at]] = realized_costs[rows[at]].maximum(
                margins.compute_realized_costs(logits, labels[rows[at]])
            )
            return realized_costs[rows[at]] >= target_cost[rows[at]]

        if len(rows):
            start = images[rows] + torch.empty_like(images[rows]).uniform_(-eps, eps)
            case = images[rows], start, labels[rows], target[rows]
            sizes = [
                *compute_step_sizes(eps, STEPS, decay=True),
                0,
            ]  # the last only reads the end point
            run_pgd(
                engine.make_gradient_function(margins.compute_loss),
                *case,
                threat=Linf(eps),
                step_sizes=sizes,
                momentum=0.5,
                should_stop=reached,
            )
    return realized_costs.cpu().numpy(), passes


@cache
def small_networks() -> advcost.Study:
    params = Path(__file__).parent / "params.yaml"
    commands.train(params, ["plain_10", "plain_100", "trained_100"])
    return advcost.Study(params)


def exhaustive(
    study: advcost.Study, name: str, eps: float, count: int, *kinds: str
) -> Iterator[Row]:
    model, (images, labels) = study.network(name), study.images(name, count)
    engine, classes = advcost.Engine(model, images), study.load(name).facts["classes"]
    with engine.activate(0):
        case = engine.to_device(images), labels.to(engine.device)
        ends = [
            engine.compute_logits(each)
            for each in peers.apgd_at_every_class(engine.model, *case, eps, STEPS)
        ]
    for kind in kinds:
        for rule in RULE_NAMES:
            costs = build_graded_costs(kind, classes)
            ours = advcost.robust_cost(engine, images, labels, costs, eps=eps, rule=rule)
            defender = DecisionRule.from_name(rule, costs)
            with engine.activate(0):
                realized_costs, passes = attack_every_costlier_action(
                    engine, *case, costs, defender, eps
                )
            by_apgd = np.max(
                [costs.realised(defender.decide(each), labels) for each in ends], axis=0
            )
            row = {"model": name, "eps (/255)": round(255 * eps), "costs": kind, "rule": rule}
            yield (
                row
                | compare_costs(ours, np.maximum(realized_costs, by_apgd))
                | {
                    "APGD alone": round(by_apgd.mean(), 3),
                    "fewer passes": round(passes / ours.passes, 1),
                }
            )


def ten_classes() -> Iterator[Row]:
    yield from exhaustive(small_networks(), "plain_10", 1 / 255, 400, "ordinal", "random")
    yield from exhaustive(advcost.Study(), "base_8", 8 / 255, 200, "ordinal", "random")


def hundred_classes() -> Iterator[Row]:
    for name, eps in ("plain_100", 1 / 255), ("trained_100", 4 / 255):
        yield from exhaustive(small_networks(), name, eps, 100, "superclass", "random")


def mnist() -> Iterator[Row]:
    """The first is published with 4.1% error under PGD, and is certified to have at most 5.8%.

    The second has poor gradients. The search was tuned on its first 1,000 images.
    """
    images, labels = networks.read_mnist()
    for file, eps, rows in (
        ("mnist.pth", 0.1, slice(None)),
        ("mnist_small_0_3.pth", 0.3, slice(-2000, None)),
    ):
        result = advcost.robust_accuracy(
            networks.certified_mnist(file), images[rows], labels[rows], eps=eps
        )
        yield {
            "model": file,
            "eps": eps,
            "n": result.n,
            "accuracy (%)": f"{result * 100:.2f}",
            "passes": round(result.passes, 1),
        }


def l2() -> Iterator[Row]:
    """Against AutoAttack's APGD-CE and APGD-T in L2, with 100 steps and 9 targets."""
    for study, name, eps, count in (
        (small_networks(), "plain_10", 0.2, 400),
        (advcost.Study(), "base_8", 0.5, 128),
    ):
        model, (images, labels) = study.network(name), study.images(name, count)
        ours = advcost.robust_accuracy(model, images, labels, eps=eps, norm="l2")
        attacked = peers.autoattack(model, eps, "L2")(images, labels)
        reference = (model(attacked).argmax(1) == labels).float()
        yield {
            "model": name,
            "eps": eps,
            "n": count,
            "accuracy (%)": f"{ours * 100:.1f}",
            "APGD (%)": round(100 * reference.mean().item(), 1),
            "only ours breaks": int((ours.correct < reference).sum()),
            "only APGD breaks": int((ours.correct > reference).sum()),
            "passes": round(ours.passes, 1),
        }


if __name__ == "__main__":
    run("search", exact_answers, ten_classes, hundred_classes, mnist, l2)
