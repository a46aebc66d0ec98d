"""Threat models: the images within eps of a clean image in one norm, with pixels in [0, 1].

Parameter files are validated with this module, so importing it must not load torch.
"""

from __future__ import annotations

__lazy_modules__ = ["torch"]

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from advcost.validation import check_choice, parse_number

GREY_LEVEL = 1 / 255
NEWTON_STEP_COUNT = 3


@dataclass(frozen=True)
class ThreatModel(ABC):
    """A subclass defines the norm. Tensors are [images, ...], and no method waits for a device."""

    eps: float
    max_eps: ClassVar[float] = math.inf
    axis_scale: ClassVar[float] = 1  # a plot shows eps times this, in `axis_unit`
    axis_unit: ClassVar[str]
    description: ClassVar[str]  # of the allowed changes, with a placeholder for eps on that scale

    @abstractmethod
    def get_diameter(self, images: Tensor) -> float:
        """The distance between a black and a white image."""

    @abstractmethod
    def compute_direction(self, gradient: Tensor) -> Tensor:
        """The step of unit norm that has the largest inner product with `gradient`."""

    @abstractmethod
    def project(self, x: Tensor, images: Tensor) -> Tensor:
        """The allowed image that is nearest to `x`."""

    @abstractmethod
    def format_distance(self, distance: float) -> str: ...

    def __str__(self) -> str:
        return self.format_distance(self.eps)

    def scale(self, factor: float) -> Self:
        return replace(self, eps=min(factor * self.eps, self.max_eps))

    def get_pixel_change(self, images: Tensor) -> float:
        """The change in each pixel, if eps is spread over all pixels equally."""
        return self.eps / self.get_diameter(images)

    def allows_bfloat16(self, images: Tensor) -> bool:
        """bfloat16 rounds a pixel by up to half a grey level, which would hide a smaller attack."""
        return not 0 < self.get_pixel_change(images) < GREY_LEVEL

    def find_linear_maximum(self, gradient: Tensor, images: Tensor) -> Tensor:
        """The allowed image that has the largest inner product with `gradient`."""
        far = images.add(self.compute_direction(gradient), alpha=1000 * self.eps)
        return self.project(far, images)


class Linf(ThreatModel):
    """No pixel changes by more than eps."""

    max_eps, axis_scale, axis_unit = 1.0, 255, "in 255ths"
    description = "by up to {:.4g}/255 in each pixel"

    def get_diameter(self, images: Tensor) -> float:
        return 1.0

    def compute_direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, x: Tensor, images: Tensor) -> Tensor:
        return x.clamp(images - self.eps, images + self.eps).clamp_(0, 1)

    def format_distance(self, distance: float) -> str:
        return f"{255 * distance:.4g}/255"


class L2(ThreatModel):
    """The Euclidean length of the change is at most eps."""

    axis_unit = "L2 length"
    description = "by a change of Euclidean (L2) length up to {:.4g}"

    def get_diameter(self, images: Tensor) -> float:
        return math.sqrt(images[0].numel())

    def compute_direction(self, gradient: Tensor) -> Tensor:
        flat = gradient.flatten(1)
        flat = flat / flat.abs().amax(1, keepdim=True).clamp(min=1e-37)  # squares could underflow
        return torch.nn.functional.normalize(flat).view(gradient.shape)

    def project(self, x: Tensor, images: Tensor) -> Tensor:
        """clip(image + c (x - image)), for the largest c <= 1 that stays within eps.

        The squared length is concave and piecewise linear in c^2, so Newton's method approaches
        that c from below. Scaling first and clipping afterwards would leave part of eps unused.
        """
        clean, change = images.flatten(1), (x - images).flatten(1)
        squares, limits = change.square(), (1 - clean).where(change > 0, clean).square()
        factor = torch.zeros_like(squares[:, :1])  # c^2
        for _ in range(1 + NEWTON_STEP_COUNT):
            is_clipped = factor * squares >= limits
            remainder = self.eps**2 - limits.where(is_clipped, 0).sum(1, keepdim=True)
            estimate = remainder / squares.where(~is_clipped, 0).sum(1, keepdim=True)
            factor = factor.fmax(estimate).clamp_(max=1)
        return clean.addcmul(change, factor.sqrt()).clamp_(0, 1).view(x.shape)

    def format_distance(self, distance: float) -> str:
        return f"{distance:.4g} (L2)"


THREAT_MODELS: dict[str, type[ThreatModel]] = {"linf": Linf, "l2": L2}


def parse_distance(value: Any, name: str = "eps", norm: str = "linf") -> float:
    """A distance in `norm` between images whose pixels lie in [0, 1]."""
    if (result := parse_number(value, name)) < 0:
        raise ValueError(f"{name} cannot be negative, got {value!r}.")
    if result > THREAT_MODELS[check_choice(norm, THREAT_MODELS, "norm")].max_eps:
        raise ValueError(
            f"{name} is {result:g}, but pixels lie in [0, 1]. Did you mean {result:g}/255?"
        )
    return result


def build_threat(eps: float | str, norm: str = "linf") -> ThreatModel:
    distance = parse_distance(eps, "eps", norm)
    return THREAT_MODELS[norm](distance)
