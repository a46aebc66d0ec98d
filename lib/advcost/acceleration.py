"""An optimized copy of a model for gradient steps, verified against the original."""

import copy
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from advcost.cuda_graph import CudaGraph, can_capture
from advcost.model_outputs import compute_logit_scale, unmask_logits, wrap_model
from advcost.model_profile import ModelProfile, compute_logits_and_gradient
from advcost.pgd_loop import Forward
from advcost.pni import Noise
from advcost.rewrites import fold_batch_norm, freeze_noise_scales, replace_small_convolutions
from advcost.threat import GREY_LEVEL
from advcost.torch_state import has_bfloat16

MIN_STEP_GAIN = 0.85  # as a fraction of the exact sign step's first-order gain
MAX_LOGIT_ERROR = {torch.bfloat16: 0.1, torch.float32: 0.01, torch.float64: 0.01}  # of their scale


@dataclass
class OptimizedModel:
    """`tolerance` bounds the error of a logit margin. `fallback_reasons` name rejected copies."""

    model: nn.Module
    eager_forward: Forward
    dtype: torch.dtype
    tolerance: float = 0.0
    fallback_reasons: list[str] = field(default_factory=list)
    is_capturable: bool = False

    @cached_property
    def forward(self) -> Forward:
        """`eager_forward` as a CUDA graph if possible. It cannot be part of another graph."""
        if self.is_capturable:
            return CudaGraph(self.eager_forward, differentiable=True)
        return self.eager_forward


def optimize_model(profile: ModelProfile, allow_bfloat16: bool, compiled: bool) -> OptimizedModel:
    """A bfloat16 copy, a full-precision copy or the model: the first that agrees with it."""
    model, images = profile.model, profile.probe_images
    result, dtypes = OptimizedModel(model, wrap_model(model), images.dtype), []
    if allow_bfloat16 and images.dtype == torch.float32 and has_bfloat16(images.device):
        dtypes.append(torch.bfloat16)
    if sum(isinstance(each, nn.Conv2d | nn.BatchNorm2d | Noise) for each in model.modules()) > 1:
        dtypes.append(images.dtype)  # a transformer gains nothing from the rewrites alone
    for dtype in dtypes:
        try:
            copied, forward = _copy_model(model, images, dtype)
            tolerance = _measure_tolerance(forward, profile, dtype)
            result = OptimizedModel(copied, forward, dtype, tolerance, result.fallback_reasons)
            break
        except Exception as error:  # copying or running a user's model can raise anything
            result.fallback_reasons.append(f"No copy in {dtype}: {type(error).__name__}: {error}")
    result.is_capturable = images.is_cuda and can_capture(result.eager_forward, images)
    if compiled:
        result.eager_forward = torch.compile(result.eager_forward, dynamic=False)
    return result


def _copy_model(model: nn.Module, images: Tensor, dtype: torch.dtype) -> tuple[nn.Module, Forward]:
    model = copy.deepcopy(model).requires_grad_(False)
    freeze_noise_scales(model)
    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        fold_batch_norm(model, images[:2])
    if images.is_cpu and images.ndim == 4:
        replace_small_convolutions(model, images[:2])
    layout = torch.channels_last if images.ndim == 4 else torch.preserve_format
    model.to(dtype=dtype, memory_format=layout)  # type: ignore[call-overload]
    forward = wrap_model(model)
    return model, lambda x: forward(x.to(dtype, memory_format=layout)).to(x.dtype)


def _measure_tolerance(forward: Forward, profile: ModelProfile, dtype: torch.dtype) -> float:
    """Twice the copy's largest logit error, or a ValueError if the copy is too inaccurate.

    It may differ as much as the model differs from itself, when any noise is sampled again or the
    image moves by one grey level.
    """
    images, logits, gradient = profile.probe_images, profile.logits, profile.gradient
    is_unmasked = unmask_logits(logits) == logits

    def compare_with(other: Forward, x: Tensor) -> tuple[float, float]:
        other_logits, other_gradient = compute_logits_and_gradient(other, x, logits)
        assert gradient is not None and other_gradient is not None, "the gradient is lost"
        gain = (other_gradient.sign() * gradient).sum() / gradient.abs().sum()
        return float((other_logits - logits).abs()[is_unmasked].max()), float(gain)

    error, gain = compare_with(forward, images)
    max_error, min_gain = MAX_LOGIT_ERROR[dtype] * compute_logit_scale(logits), MIN_STEP_GAIN
    if not (error <= max_error and gain >= min_gain):
        original = wrap_model(profile.model)
        errors, gains = zip(*(compare_with(original, images) for _ in range(4)), strict=True)
        moved = images + torch.empty_like(images).uniform_(-GREY_LEVEL, GREY_LEVEL)
        max_error += 3 * max(errors)
        min_gain = min_gain * min(gains) - (0.2 if min(gains) < 0.99 else 0)
        min_gain = min(min_gain, compare_with(original, moved)[1])
    if not (error <= max_error and gain >= min_gain):
        raise ValueError(f"its logits are off by {error:.3g}, and its step gains {gain:.0%}")
    return 2 * error
