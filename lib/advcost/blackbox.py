"""Attacks that read only a model's logits, and the test of whether its gradients can be used."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from advcost.arrays import to_array
from advcost.engine import Engine
from advcost.model_outputs import wrap_model
from advcost.objectives import Margin, Untargeted, compute_margin, compute_target_margin
from advcost.pgd_attack import detect_success
from advcost.pgd_loop import GradientFunction, Loss, compute_step_sizes, expand_like, run_pgd
from advcost.threat import GREY_LEVEL, ThreatModel
from advcost.torch_state import use_ieee_float32, use_seed

STEP_COUNT, MOMENTUM = 20, 0.95
MOVE_COUNT = 16
MIN_CORRELATION = 0.6  # most ordinary networks gave over 0.8, and those that round under 0.45


def compute_gradient_correlation(engine: Engine, threat: ThreatModel) -> float:
    """The cosine between the changes that small moves cause, and those that gradients predict.

    A stochastic model uses the same noise sample at both ends of a move.
    """
    if not engine.profile.is_differentiable:
        return 0.0
    images = engine.profile.tile_sample()
    first, second = engine.compute_fast_logits(images).topk(2).indices.T
    case = compute_target_margin, images, first, second, threat
    predicted, actual = _measure_changes(engine, *case)
    return float(torch.cosine_similarity(predicted, actual, 0, eps=1e-30))


def compute_gradient_cosines(
    engine: Engine, images: Tensor, labels: Tensor, threat: ThreatModel
) -> NDArray[np.float32]:
    """The same cosine for each image, over MOVE_COUNT moves, and for the loss of untargeted PGD."""
    if not engine.profile.is_differentiable:
        return np.zeros(len(images), np.float32)
    case = Untargeted().compute_loss, images, labels, labels, threat
    changes = torch.stack([_measure_changes(engine, *case) for _ in range(MOVE_COUNT)], 2).double()
    return to_array(torch.cosine_similarity(changes[0], changes[1], eps=1e-100)).astype(np.float32)


def _measure_changes(
    engine: Engine, loss: Loss, images: Tensor, labels: Tensor, targets: Tensor, threat: ThreatModel
) -> Tensor:
    """[2, images]: the predicted and the actual change in `loss`, over one move within eps."""
    eps = threat.get_pixel_change(images)
    middle = images + torch.empty_like(images).uniform_(-eps, eps) * 0.75
    move = _sample_signs(images) * min(max(eps / 4, GREY_LEVEL / 100), GREY_LEVEL)
    compute_gradient = engine.make_gradient_function(loss, 1, wrap_model(engine.model))
    endpoints = []
    for x in (middle - move).clamp(0, 1), (middle + move).clamp(0, 1):
        with use_seed(0, engine.device), use_ieee_float32():
            gradient, logits = compute_gradient(x, labels, targets)
        endpoints.append((x, gradient, loss(logits, labels, targets)))
    x, gradients, losses = map(torch.stack, zip(*endpoints, strict=True))
    predicted = (gradients.mean(0) * (x[1] - x[0])).flatten(1).sum(1)
    return torch.stack([predicted, losses[1] - losses[0]]).nan_to_num(0, 0, 0)


def make_spsa_gradient(
    engine: Engine, loss: Loss, threat: ThreatModel, queries: int
) -> GradientFunction:
    """sum_i (L(x + eps s_i) - L(x - eps s_i)) s_i for random signs s (SPSA, Uesato et al. 2018).

    STEP_COUNT calls use `queries` per image. eps is the change in each pixel.
    """
    sample_count = 2 if engine.profile.is_stochastic else 1
    pair_count = math.ceil(queries / (2 * STEP_COUNT * sample_count))
    compute_logits, eps = engine.compute_fast_logits, threat.get_pixel_change(engine.profile.sample)

    def query_model(x: Tensor) -> Tensor:
        return torch.stack([compute_logits(x.clamp_(0, 1)) for _ in range(sample_count)]).mean(0)

    def estimate_gradient(images: Tensor, labels: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        gradient = torch.zeros_like(images)
        for copy_count in _split_queries(engine, images, pair_count):
            x, y, target = (torch.cat([each] * copy_count) for each in (images, labels, targets))
            move = _sample_signs(x).mul_(eps)
            above, below = (loss(query_model(x + sign * move), y, target) for sign in (1, -1))
            move *= expand_like(above - below, images)
            gradient += move.view(copy_count, *images.shape).sum(0)
        return gradient, compute_logits(images)

    return estimate_gradient


def run_spsa_attack(
    engine: Engine,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    queries: int,
    stop_early: bool = False,
) -> Tensor:
    """PGD on the margin. With `stop_early`, a deterministic model's misclassified images stop."""
    stop_early = stop_early and not engine.profile.is_stochastic
    return run_pgd(
        make_spsa_gradient(engine, Margin().compute_loss, threat, queries),
        images,
        images,
        labels,
        labels,
        threat=threat,
        step_sizes=compute_step_sizes(threat.eps, STEP_COUNT, threat.eps / 2),
        momentum=MOMENTUM,
        should_stop=detect_success(engine, Margin(), labels) if stop_early else None,
    ).images


def run_random_search(
    engine: Engine, images: Tensor, labels: Tensor, threat: ThreatModel, queries: int
) -> Tensor:
    """The image of highest margin, among `queries` random extreme points of the allowed set."""
    best, best_margins = images, compute_margin(engine.compute_fast_logits(images), labels)
    indices = torch.arange(len(images), device=images.device)
    for copy_count in _split_queries(engine, images, queries):
        copies = torch.cat([images] * copy_count)
        corners = threat.find_linear_maximum(torch.rand_like(copies) - 0.5, copies)
        logits = engine.compute_fast_logits(corners)
        margins, winners = (
            compute_margin(logits, labels.repeat(copy_count)).view(copy_count, -1).max(0)
        )
        is_better = expand_like(margins > best_margins, images)
        best = corners[winners * len(images) + indices].where(is_better, best)
        best_margins = margins.maximum(best_margins)
    return best


def _sample_signs(like: Tensor) -> Tensor:
    """Random signs, constant on a grid of at most 16 by 16 tiles if the inputs are images."""
    if like.ndim != 4:
        return torch.randn_like(like).sign()
    tiles = like.new_empty(*like.shape[:2], *(min(side, 16) for side in like.shape[2:]))
    return F.interpolate(tiles.normal_().sign_(), like.shape[2:])


def _split_queries(engine: Engine, images: Tensor, queries: int) -> list[int]:
    """The copies of each image to send in each call, so that a few images still fill a batch."""
    maximum = 1 if engine.profile.is_stochastic else max(engine.batch_size // len(images), 1)
    return [min(maximum, queries - start) for start in range(0, queries, maximum)]
