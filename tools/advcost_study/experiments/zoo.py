"""Wrappers that distort a model's gradients, for measuring the checklist's error rates.

Those of EXACT_FAMILIES change no decision, so the true robust accuracy is the base model's.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advcost.pgd_loop import Forward, expand_like
from advcost.validation import check_choice

FREQUENCY = 1000.0  # radians per unit of the projected image
VOTE_COUNT = 5
type Family = Callable[[Forward, Tensor, float], Tensor]  # base model, images, strength -> logits


def _get_pattern(images: Tensor) -> Tensor:
    """Fixed pseudo-random numbers in [-1, 1], one for each pixel value."""
    indices = torch.arange(images[0].numel(), device=images.device, dtype=torch.float64)
    return indices.square().sin().to(images.dtype).view(images.shape[1:])


def _edit_gradient(images: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
    images = images.clone()
    if images.requires_grad:
        images.register_hook(edit)
    return images


def _add_relative(gradient: Tensor, change: Tensor) -> Tensor:
    """`change` is in units of each image's mean absolute gradient."""
    return gradient + change * expand_like(gradient.abs().flatten(1).mean(1), gradient)


def scale_logits(model: Forward, images: Tensor, strength: float) -> Tensor:
    return strength * model(images)


def zero_gradient(model: Forward, images: Tensor, strength: float) -> Tensor:
    """`strength` is the fraction of pixel values that get no gradient."""
    is_kept = _get_pattern(images).abs().asin() > strength * torch.pi / 2
    return model(_edit_gradient(images, lambda gradient: gradient * is_kept))


def bias_gradient(model: Forward, images: Tensor, strength: float) -> Tensor:
    bias = strength * _get_pattern(images)
    return model(_edit_gradient(images, lambda gradient: _add_relative(gradient, bias)))


def randomize_gradient(model: Forward, images: Tensor, strength: float) -> Tensor:
    def add_noise(gradient: Tensor) -> Tensor:
        return _add_relative(gradient, strength * torch.randn_like(gradient))

    return model(_edit_gradient(images, add_noise))


def oscillate_logits(model: Forward, images: Tensor, strength: float) -> Tensor:
    """A positive scale that varies rapidly with the image."""
    phases = FREQUENCY * (images * _get_pattern(images)).flatten(1).sum(1, keepdim=True)
    return model(images) * (strength * phases.sin()).exp()


def randomize_logits(model: Forward, images: Tensor, strength: float) -> Tensor:
    """Each logit's distance from the largest gets a random positive factor."""
    logits = model(images)
    gaps = logits - logits.amax(1, keepdim=True)
    return gaps * (strength * torch.randn_like(gaps)).exp()


def quantise_input(model: Forward, images: Tensor, strength: float) -> Tensor:
    """`strength` is the distance between two levels."""
    return model((images / strength).round() * strength)


def randomize_input(model: Forward, images: Tensor, strength: float) -> Tensor:
    return model(images + strength * torch.randn_like(images))


def count_noisy_votes(model: Forward, images: Tensor, strength: float) -> Tensor:
    samples = [randomize_input(model, images, strength) for _ in range(VOTE_COUNT)]
    return torch.stack([F.one_hot(z.argmax(1), z.shape[1]) for z in samples]).sum(0).to(images)


EXACT_FAMILIES: dict[str, Family] = {
    "scale": scale_logits,
    "zero": zero_gradient,
    "bias": bias_gradient,
    "backward_noise": randomize_gradient,
    "oscillation": oscillate_logits,
    "logit_noise": randomize_logits,
}
FAMILIES = EXACT_FAMILIES | {
    "quantisation": quantise_input,
    "input_noise": randomize_input,
    "vote": count_noisy_votes,
}


class WrappedModel(nn.Module):
    def __init__(self, model: nn.Module, family: str, strength: float) -> None:
        super().__init__()
        self.model, self.strength = model, strength
        self.apply_family = FAMILIES[check_choice(family, FAMILIES, "wrapper family")]

    def forward(self, images: Tensor) -> Tensor:
        return self.apply_family(self.model, images, self.strength)
