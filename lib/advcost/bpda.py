"""Backward Pass Differentiable Approximation (BPDA, Athalye et al. 2018).

The forward pass is the model's own. In the backward pass, a step that has no useful gradient is
replaced by the identity.
"""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advcost.engine import Engine
from advcost.objectives import compute_target_margin
from advcost.threat import ThreatModel
from advcost.torch_state import list_modules, use_seed

ROUNDING_FUNCTIONS = {"round", "floor", "ceil", "trunc", "fix"}
MIN_ASCENT_FRACTION = 0.85  # a random direction reaches it on 16 images with probability 0.002


class StraightThrough(nn.Module):
    """`model`, with the identity as the gradient of three kinds of step.

    They are rounding, a submodule whose output has its input's shape but no gradient, and any
    preprocessing that hands a submodule images of the original shape with no gradient.
    `is_used` says whether a pass has met one.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.is_used = model, False
        self.hooked_modules = list_modules(model)

    def forward(self, images: Tensor) -> Any:
        if not (images.requires_grad and torch.is_grad_enabled()):
            return self.model(images)

        def connect_input(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (self._connect(inputs[0], images), *inputs[1:]) if inputs else inputs

        def connect_output(_module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
            return self._connect(output, inputs[0]) if inputs else output

        with ExitStack() as hooks, _RoundingMode(self):
            for module in self.hooked_modules:
                hooks.enter_context(module.register_forward_pre_hook(connect_input))
                hooks.enter_context(module.register_forward_hook(connect_output))
            return self.model(images.clone())

    def _connect(self, value: Any, source: Any) -> Any:
        """`value`, with the gradient of `source` if it has none of its own and the same shape."""
        if not (isinstance(value, Tensor) and isinstance(source, Tensor)):
            return value
        is_cut = source.requires_grad and not value.requires_grad and torch.is_grad_enabled()
        if not (is_cut and value.is_floating_point() and value.shape == source.shape):
            return value
        self.is_used = True
        return value + (source - source.detach()).to(value)


class _RoundingMode(TorchFunctionMode):
    def __init__(self, owner: StraightThrough) -> None:
        super().__init__()
        self.owner = owner

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name.removesuffix("_") not in ROUNDING_FUNCTIONS or not args:
            return func(*args, **kwargs)
        source = args[0]
        rounded = self.owner._connect(func(source.detach().clone(), *args[1:], **kwargs), source)
        return source.copy_(rounded) if name.endswith("_") else rounded


def build_bpda_engine(engine: Engine) -> Engine | None:
    """An engine for the model's StraightThrough, or None if that would restore no gradient."""
    model = StraightThrough(engine.model)
    try:
        result = Engine(model, engine.profile.sample, batch_size=engine.batch_size, passes=0)
    except ValueError:  # a step may reject the gradient that it is now given
        return None
    return result if model.is_used and result.profile.is_differentiable else None


def is_ascent_direction(engine: Engine, surrogate: Engine, threat: ThreatModel) -> bool:
    """Whether a step of eps along the surrogate's gradient raises the model's own margin.

    It is compared with the opposite step, under the same noise sample. An image whose margin does
    not move, as with a unanimous vote, is left out. The step doubles until half of them move.
    """
    images = engine.profile.tile_sample()
    first, second = surrogate.compute_logits(images).topk(2).indices.T
    gradient, _ = surrogate.make_gradient_function(compute_target_margin)(images, first, second)
    direction = threat.compute_direction(gradient)

    def compute_margins(step: float) -> Tensor:
        with use_seed(0, engine.device):
            logits = engine.compute_logits((images + step * direction).clamp(0, 1))
        return compute_target_margin(logits, first, second)

    for step in (factor * threat.eps for factor in (1, 2, 4, 8)):
        changes = compute_margins(step) - compute_margins(-step)
        if (moved_count := int(changes.count_nonzero())) >= len(images) / 2:
            return int((changes > 0).sum()) >= MIN_ASCENT_FRACTION * moved_count
    return False
