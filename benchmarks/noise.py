"""`robust_accuracy` on stochastic models, at several noise scales, against long EoT runs."""

from collections.abc import Iterator

import numpy as np
import torch
from runner import Row, run
from torch import Tensor

import advcost
from advcost.objectives import compute_target_margin
from advcost.pgd_loop import compute_step_sizes, run_pgd
from advcost.pni import find_noise_layers
from advcost.threat import Linf
from advcost_study.analysis.resampling import estimate_statistic

EPS, TARGETS, STEPS, EOT = 8 / 255, 3, 20, 8
SELECTION_SAMPLE_COUNT, SCORING_SAMPLE_COUNT = 16, 32


def measure_accuracy(
    engine: advcost.Engine, points: Tensor, labels: Tensor, sample_count: int, seed: int
) -> Tensor:
    """Each image's fraction of correct decisions. Equal seeds give equal noise."""
    with engine.activate(seed):
        return sum(
            engine.compute_logits(points).argmax(1) == labels for _ in range(sample_count)
        ) / torch.tensor(sample_count)


def run_targeted_attack(engine: advcost.Engine, images: Tensor, labels: Tensor) -> Tensor:
    """Each image's best of one run at each of its likeliest wrong classes."""
    with engine.activate(0):
        logits = torch.stack([engine.compute_logits(images) for _ in range(EOT)]).mean(0)
        targets = logits.scatter(1, labels[:, None], -torch.inf).topk(TARGETS).indices.T
        gradient = engine.make_gradient_function(compute_target_margin, EOT)
        sizes = [EPS / 20 + size for size in compute_step_sizes(EPS, STEPS, decay=True)]
        runs = (
            run_pgd(
                gradient,
                images,
                images,
                labels,
                target,
                threat=Linf(EPS),
                step_sizes=sizes,
                momentum=0.7,
            )
            for target in targets
        )
        ends = torch.stack([each.images for each in runs])
    best = torch.stack(
        [measure_accuracy(engine, each, labels, SELECTION_SAMPLE_COUNT, 1) for each in ends]
    ).argmin(0)
    return ends[best, torch.arange(len(images))]


def compare_costs(name: str, noise_scale: float, count: int) -> Row:
    study = advcost.Study()
    model, (images, labels) = study.network(name), study.images(name, count)
    for noise in find_noise_layers(model).values():
        noise.alpha.data *= noise_scale
    engine = advcost.Engine(model, images)
    result = advcost.robust_accuracy(engine, images, labels, eps=EPS, keep_images=True)
    assert result.adversarial is not None
    labels = labels.to(engine.device)
    attacked = (
        engine.to_device(result.adversarial),
        run_targeted_attack(engine, engine.to_device(images), labels),
    )
    accuracies = np.c_[
        *(
            100 * measure_accuracy(engine, each, labels, SCORING_SAMPLE_COUNT, 2).cpu()
            for each in attacked
        )
    ]
    gap = estimate_statistic(lambda mean: mean[0] - mean[1], accuracies)
    ours, theirs = (f"{each:.1f}" for each in accuracies.mean(axis=0))
    return {
        "model": name,
        "alpha times": noise_scale,
        "n": count,
        "ours (%)": ours,
        "targeted (%)": theirs,
    } | {
        "ours minus targeted": f"{gap:.2f}",
        "passes": round(result.passes, 1),
    }


def weights() -> Iterator[Row]:
    return (compare_costs("w_layer_8", noise_scale, 192) for noise_scale in (0.5, 1, 2.5))


def activations() -> Iterator[Row]:
    return (compare_costs("a_layer_8", noise_scale, 128) for noise_scale in (2.5,))


if __name__ == "__main__":
    run("noise", weights, activations)
