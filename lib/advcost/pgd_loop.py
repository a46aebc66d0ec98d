"""The PGD loop that `pgd`, the black-box attacks and training use.

Images are [images, ...] with pixels in [0, 1]. eps and step sizes are in the same unit.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from advcost.threat import ThreatModel
from advcost.validation import check_count

type Forward = Callable[[Tensor], Tensor]  # images -> logits
type Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # logits, labels, targets -> [images]
# images, labels, targets -> the gradient of each image's loss, and the logits
type GradientFunction = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
type StopCondition = Callable[[Tensor, Tensor, Tensor], Tensor]  # indices, images, logits -> mask


class AttackResult(NamedTuple):
    """The adversarial images, and whether each one's gradient was zero or NaN at every step."""

    images: Tensor
    zero_gradient: Tensor


def expand_like(values: Tensor, images: Tensor) -> Tensor:
    """One value per image, shaped to broadcast over its pixels."""
    return values.view(-1, *[1] * (images.ndim - 1))


def compute_step_sizes(
    eps: float, step_count: int, step_size: float | None = None, decay: bool = False
) -> list[float]:
    """Equal steps, by default 2.5 eps in total (Madry et al. 2018), or a half cosine from eps."""
    check_count(step_count, "steps")
    default, factors = 2.5 * eps / step_count, [1.0] * step_count
    if decay:
        default = eps if step_count > 2 else 2 * eps
        factors = [(1 + math.cos(math.pi * i / step_count)) / 2 for i in range(step_count)]
    first = default if step_size is None else step_size
    if first * sum(factors) < eps * (1 - 1e-9):
        warnings.warn(
            f"{step_count} steps of {first / eps:.3g} eps cannot reach eps.",
            stacklevel=3,
        )
    return [first * factor for factor in factors]


def compute_input_gradient(
    forward: Forward,
    loss: Loss,
    images: Tensor,
    labels: Tensor,
    targets: Tensor,
    sample_count: int = 1,
) -> tuple[Tensor, Tensor]:
    """The gradient and the logits, as means over `sample_count` calls (EoT, Athalye et al. 2018).

    The calls are separate, because copies of an image in one batch would share a weight sample.
    """
    images = images.detach().requires_grad_()
    for sample_index in range(sample_count):
        logits = forward(images)
        (gradient,) = torch.autograd.grad(loss(logits, labels, targets).sum(), images)
        if sample_index == 0:
            mean_gradient, mean_logits = gradient / sample_count, logits.detach() / sample_count
        else:
            mean_gradient.add_(gradient, alpha=1 / sample_count)
            mean_logits.add_(logits.detach(), alpha=1 / sample_count)
    return mean_gradient, mean_logits


def compute_gradient_agreement(
    compute_gradient: GradientFunction, images: Tensor, labels: Tensor, targets: Tensor
) -> Tensor:
    """For each image, the cosine between two samples of a stochastic model's gradient."""
    first, second = (compute_gradient(images, labels, targets)[0].flatten(1) for _ in range(2))
    return torch.cosine_similarity(first, second).nan_to_num()


def run_pgd(
    compute_gradient: GradientFunction,
    images: Tensor,
    start: Tensor,
    labels: Tensor,
    targets: Tensor,
    *,
    threat: ThreatModel,
    step_sizes: Sequence[float],
    momentum: float = 0.0,
    should_stop: StopCondition | None = None,
    on_step: Callable[[int, Tensor], None] | None = None,
) -> AttackResult:
    """x <- project(x + step_size * direction(v)), where v <- momentum * v + g / mean|g|.

    The momentum is that of Dong et al. (2018). An image leaves the batch once `should_stop` holds
    for it, and only that check makes the host wait for the device. `on_step` receives each step
    number, from 1, and its iterate.
    """
    x = threat.project(start, images)
    final, indices = torch.empty_like(x), torch.arange(len(x), device=x.device)
    velocity, zero_gradient = torch.zeros_like(x), torch.ones_like(indices, dtype=torch.bool)
    for step, step_size in enumerate(step_sizes, 1):
        gradient, logits = compute_gradient(x, labels, targets)
        magnitude = gradient.nan_to_num_().abs().mean(tuple(range(1, x.ndim)), keepdim=True)
        zero_gradient[indices] &= magnitude.flatten() == 0
        if momentum:
            velocity.mul_(momentum).addcdiv_(gradient, magnitude.clamp_(min=1e-37))
        else:
            velocity = gradient
        if should_stop is not None and (is_finished := should_stop(indices, x, logits)).any():
            final[indices] = x
            active = (~is_finished).nonzero()[:, 0]
            state = (indices, x, velocity, images, labels, targets)
            indices, x, velocity, images, labels, targets = (each[active] for each in state)
            if not len(indices):
                break
        x = threat.project(x.add(threat.compute_direction(velocity), alpha=step_size), images)
        if on_step is not None:
            on_step(step, x)
    if should_stop is not None:
        x = final.index_copy_(0, indices, x)
    return AttackResult(x, zero_gradient)
