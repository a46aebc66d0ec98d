"""In-place rewrites of a model's private copy, which keep its function and make it faster."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from advcost.model_outputs import wrap_model
from advcost.pni import Noise, sample_normal


class FixedScaleNoise(nn.Module):
    """Weight noise whose scale, alpha * std(weight), has been computed once."""

    scale: Tensor

    def __init__(self, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.addcmul(weight, self.scale, sample_normal(weight))


class DenseConvolution(nn.Module):
    """A convolution on inputs of one small shape [channels, height, width], as a matrix."""

    matrix: Tensor
    bias: Tensor

    def __init__(self, conv: Any, input_shape: torch.Size, output_shape: torch.Size) -> None:
        super().__init__()
        self.conv, self.input_shape, self.output_shape = conv, input_shape, output_shape
        basis = torch.eye(input_shape[1:].numel()).to(conv.weight).view(-1, 1, *input_shape[1:])
        taps = F.unfold(basis, conv.kernel_size, conv.dilation, conv.padding, conv.stride)
        matrix = torch.einsum("oit,qtp->poqi", conv.weight.flatten(2), taps)
        bias = conv.weight.new_zeros(output_shape[0]) if conv.bias is None else conv.bias
        self.register_buffer("matrix", matrix.reshape(output_shape.numel(), input_shape.numel()))
        self.register_buffer("bias", bias.repeat(output_shape[1:].numel()))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.input_shape:
            return self.conv(x)
        flat = F.linear(x.permute(0, 2, 3, 1).flatten(1), self.matrix, self.bias)
        return flat.view(-1, *self.output_shape[1:], self.output_shape[0]).permute(0, 3, 1, 2)


def freeze_noise_scales(model: nn.Module) -> None:
    for chain in list(model.modules()):
        if isinstance(chain, parametrize.ParametrizationList) and len(chain) == 1:
            noise = chain[0]
            if isinstance(noise, Noise) and not noise.is_disabled:
                chain[0] = FixedScaleNoise(noise.compute_scale(chain.original))


def replace_small_convolutions(model: nn.Module, images: Tensor) -> None:
    """A CPU convolves maps of 4 pixels or fewer slowly, as at the end of ResNet-18 on CIFAR."""
    replacements: dict[nn.Module, nn.Module] = {}

    def record_shapes(conv: Any, inputs: Any, output: Tensor) -> None:
        if inputs[0].shape[2:].numel() <= 4 and conv not in replacements:
            replacements[conv] = DenseConvolution(conv, inputs[0].shape[1:], output.shape[1:])

    hooks = [
        conv.register_forward_hook(record_shapes)
        for conv in model.modules()
        if type(conv) is nn.Conv2d and conv.groups == 1 and conv.padding_mode == "zeros"
        if conv.kernel_size != (1, 1) and not isinstance(conv.padding, str)
        if not conv._forward_hooks and not conv._forward_pre_hooks
    ]
    with torch.no_grad():
        model(images.clone())
    for hook in hooks:
        hook.remove()
    _replace_modules(model, replacements)


def fold_batch_norm(model: nn.Module, images: Tensor) -> None:
    """Merge each BatchNorm into the preceding convolution, if nothing else reads its output."""
    folded = [norm for conv, norm in _find_foldable_pairs(model, images) if _fold_pair(conv, norm)]
    _replace_modules(model, {norm: nn.Identity() for norm in folded})


def _replace_modules(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child is not None and child in replacements:
                setattr(parent, name, replacements[child])


def _fold_pair(conv: Any, norm: Any) -> bool:
    """W <- s W and b <- s (b - mean) + beta, with s = gamma / sqrt(var + eps), if W allows it."""
    chain = conv.parametrizations.weight if parametrize.is_parametrized(conv, "weight") else None
    noises = [each for each in chain or () if not (isinstance(each, Noise) and each.is_disabled)]
    if not all(isinstance(noise, FixedScaleNoise) for noise in noises):
        return False
    scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    shift = ((0 if conv.bias is None else conv.bias) - norm.running_mean) * scale
    conv.bias = nn.Parameter(shift + (norm.bias if norm.affine else 0), requires_grad=False)
    scale = scale.view(-1, 1, 1, 1)
    owner, name = (conv, "weight") if chain is None else (chain, "original")
    setattr(owner, name, nn.Parameter(getattr(owner, name) * scale, requires_grad=False))
    for noise in noises:
        noise.scale = noise.scale * scale
    return True


def _find_foldable_pairs(model: nn.Module, images: Tensor) -> list[tuple[nn.Module, nn.Module]]:
    """Pairs are read from the autograd graph of one pass, so the model need not be traceable."""
    outputs: dict[nn.Module, list[Any]] = defaultdict(list)  # graph nodes, by convolution
    inputs: dict[nn.Module, list[Any]] = defaultdict(list)  # and by BatchNorm
    hooks = []
    for module in model.modules():
        module_type = parametrize.type_before_parametrizations(module)
        add_hook = module.register_forward_hook
        if module._forward_hooks or module._forward_pre_hooks:
            continue
        if module_type is nn.Conv2d:
            hooks.append(add_hook(lambda conv, _, y: outputs[conv].append(y.grad_fn)))
        elif module_type is nn.BatchNorm2d and module.running_var is not None:
            hooks.append(add_hook(lambda norm, x, _: inputs[norm].append(x[0].grad_fn)))
    pending: list[Any] = [wrap_model(model)(images.detach().requires_grad_()).grad_fn]
    for hook in hooks:
        hook.remove()
    consumer_counts: Counter[Any] = Counter()
    while pending:
        for node, _ in pending.pop().next_functions:
            consumer_counts[node] += 1
            if node is not None and consumer_counts[node] == 1:
                pending.append(node)
    convs = {nodes[0]: conv for conv, nodes in outputs.items() if len(nodes) == 1 and nodes[0]}
    return [
        (convs[nodes[0]], norm)
        for norm, nodes in inputs.items()
        if len(nodes) == 1 and nodes[0] in convs and consumer_counts[nodes[0]] == 1
    ]
