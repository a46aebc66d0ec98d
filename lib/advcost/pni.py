"""Parametric Noise Injection (He, Rakin and Fan 2019): v + alpha * std(v) * N(0, 1)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from advcost.torch_state import use_evaluation_mode
from advcost.validation import check_choice

INITIAL_ALPHA = 0.25
SITES = ["weights", "activations"]
# By granularity: alpha's shape, from that of the weight [out, in, ...] or of one image's output
# [channels, ...]. It must broadcast to that shape.
ALPHA_SHAPES: dict[str, Callable[[tuple[int, ...]], tuple[int, ...]]] = {
    "layer": lambda shape: (1,),
    "channel": lambda shape: (shape[0], *[1] * (len(shape) - 1)),
    "element": lambda shape: shape,
}
NORMAL_QUANTILES = torch.special.ndtri((torch.arange(2**16).double() + 0.5) / 2**16).bfloat16()


class Noise(nn.Module):
    """Noise with a learnt scale, sampled at every call in training and evaluation alike.

    std(v) is one detached, unbiased scalar for the whole tensor. So a batch shares one weight
    sample, and an image's activation noise depends on the other images in its batch.
    """

    def __init__(self, alpha: Tensor) -> None:
        super().__init__()
        self.alpha = nn.Parameter(alpha)
        self.is_disabled = False
        self.fixed_scale: Tensor | None = None

    def compute_scale(self, values: Tensor) -> Tensor:
        if self.fixed_scale is not None:
            return self.fixed_scale
        measured = values.detach().float() if _is_cpu_bfloat16(values) else values.detach()
        return (self.alpha * measured.std()).to(values.dtype)

    def forward(self, values: Tensor) -> Tensor:
        if self.is_disabled:
            return values
        return torch.addcmul(values, self.compute_scale(values), sample_normal(values))


def add_pni[Model: nn.Module](
    model: Model,
    site: str = "weights",
    granularity: str = "layer",
    *,
    layers: str = "*",
    example: Tensor | None = None,
) -> Model:
    """Add noise, in place, to the conv and linear layers whose names match the glob `layers`.

    `site` is "weights" (PNI-W) or "activations" (PNI-A-a, on each layer's output). `granularity`
    gives one alpha per "layer", "channel" or "element". Activation noise that is finer than a
    channel takes its shapes from `example`, a batch of images.
    """
    check_variant(site, granularity)
    if find_noise_layers(model):
        raise ValueError("This model already has PNI.")
    selected: list[Any] = [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear)
        and fnmatchcase(name, layers)
    ]
    if not selected:
        raise ValueError(f"No conv or linear layer has a name that matches {layers!r}.")
    shapes = {layer: layer.weight.shape for layer in selected}
    if site == "activations":
        shapes = {layer: (shape[0], *shape[2:]) for layer, shape in shapes.items()}
        if granularity not in ("layer", "channel"):
            shapes |= _trace_output_shapes(model, selected, example)
    for layer, shape in shapes.items():
        noise = Noise(layer.weight.new_full(ALPHA_SHAPES[granularity](shape), INITIAL_ALPHA))
        if site == "weights":
            parametrize.register_parametrization(layer, "weight", noise, unsafe=True)
        else:
            layer.add_module("noise", noise)
            layer.register_forward_hook(_add_output_noise)
    return model


def check_variant(site: str, granularity: str) -> None:
    check_choice(site, SITES, "site")
    check_choice(granularity, ALPHA_SHAPES, "granularity")


def find_noise_layers(model: nn.Module) -> dict[str, Noise]:
    """The model's noise, by the name of the layer that it is attached to."""
    return {
        name.removesuffix(".noise").split(".parametrizations.")[0]: module
        for name, module in model.named_modules()
        if isinstance(module, Noise)
    }


def disable_noise[Model: nn.Module](model: Model) -> Model:
    for noise in find_noise_layers(model).values():
        noise.is_disabled = True
    return model


@contextmanager
def use_fixed_scales(
    model: nn.Module, forward: Callable[[Tensor], Tensor], batches: Sequence[Tensor]
) -> Iterator[None]:
    """Each noise layer keeps the mean of the scales that `forward` gives it on `batches`."""
    layers, scales = find_noise_layers(model).values(), defaultdict(list)

    def record_scale(layer: Any, inputs: tuple[Tensor]) -> None:
        scales[layer].append(layer.compute_scale(*inputs))

    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record_scale))
        for batch in batches if layers else ():
            forward(batch)
    try:
        for layer, values in scales.items():
            layer.fixed_scale = torch.stack(values).mean(0)
        yield
    finally:
        for layer in scales:
            layer.fixed_scale = None


def sample_normal(values: Tensor) -> Tensor:
    """torch.randn_like, which on a CPU is several times slower for channels-last or bfloat16."""
    if values.ndim == 4 and not values.is_contiguous():
        return sample_normal(values.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
    if not _is_cpu_bfloat16(values):
        return torch.randn_like(values)
    words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    indices = words.view(torch.uint16)[: values.numel()].int()
    return NORMAL_QUANTILES.index_select(0, indices).view(values.shape)


def _is_cpu_bfloat16(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.bfloat16


def _add_output_noise(layer: Any, _inputs: Any, output: Tensor) -> Tensor:
    return layer.noise(output)


def _trace_output_shapes(model: nn.Module, layers: list[Any], example: Tensor | None) -> Any:
    if example is None:
        raise ValueError("Elementwise activation noise needs example=, a batch of images.")
    shapes: dict[nn.Module, torch.Size] = {}
    hooks = [
        layer.register_forward_hook(lambda module, _, out: shapes.update({module: out.shape[1:]}))
        for layer in layers
    ]
    try:
        with use_evaluation_mode(model), torch.no_grad():
            model(example)
    finally:
        for hook in hooks:
            hook.remove()
    return shapes
