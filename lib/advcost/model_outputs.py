"""Calling a user's model, and finding the logits in what it returns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from advcost.arrays import check_logits
from advcost.pgd_loop import Forward

RESHAPE_NODES = "View", "Squeeze", "Reshape", "Clone", "ToCopy", "Cat", "Clamp"  # in autograd
MAX_LOGIT_GAP = 1e30
MIN_MASKED_GAP = 9000  # the smallest mask in common use is -1e4


def wrap_model(model: nn.Module) -> Forward:
    """The model gets a copy of its input, which it may change in place.

    A bare squeeze() drops the axis of a batch of one, so such a model gets a single image twice.
    The logits are float32 or wider, and -inf becomes finite unless it fills its row.
    """
    accepts_single_image = True

    def call_model(images: Tensor) -> Tensor:
        logits = find_logits(model(images.clone()), model)
        if not (isinstance(logits, Tensor) and logits.is_floating_point() and logits.ndim == 2):
            return logits  # for check_output to describe
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return logits.clamp(min=logits.detach().amax(1, keepdim=True) - MAX_LOGIT_GAP)

    def forward(images: Tensor) -> Tensor:
        nonlocal accepts_single_image
        if len(images) > 1:
            return call_model(images)
        if accepts_single_image:
            with suppress(RuntimeError, IndexError, ValueError, AssertionError):
                if (logits := call_model(images)).shape[:-1] == (1,):
                    return logits
            accepts_single_image = False
        return forward(torch.cat([images, images]))[:1]

    return forward


def find_logits(output: Any, model: nn.Module) -> Any:
    """Of a tuple or mapping: the part named logits, or else the only matrix that could be.

    Among several matrices that is the narrowest, if it also fits the model's last linear layer.
    """
    if isinstance(output, Tensor):
        return output.flatten(1) if output.ndim > 2 and set(output.shape[2:]) == {1} else output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if named is not None:
        return find_logits(named, model)
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if not isinstance(parts, list | tuple):
        return output
    matrices = [part for part in parts if isinstance(part, Tensor) and part.ndim == 2]
    matrices = [m for m in matrices if len(m.T) > 1 and not _is_probabilities(m)] or matrices
    widths = sorted(len(matrix.T) for matrix in matrices)
    heads = [module.out_features for module in model.modules() if isinstance(module, nn.Linear)]
    if len(matrices) == 1 or (matrices and widths[0] < widths[1] and widths[:1] == heads[-1:]):
        return min(matrices, key=lambda matrix: len(matrix.T))
    raise ValueError(
        f"The model returns a {type(output).__name__}, and it is unclear which part holds the "
        "logits. Wrap it in a module that returns those alone."
    )


def unmask_logits(logits: Tensor) -> Tensor:
    """For measuring scale: a logit masked by a huge negative value becomes the second largest."""
    first, second = logits.detach().topk(2).values.split(1, dim=-1)
    threshold = first - (100 * (first - second)).clamp(min=MIN_MASKED_GAP)
    return logits.detach().where(logits >= threshold, second)


def compute_logit_scale(logits: Tensor) -> float:
    """The largest magnitude, without masked classes or an offset that is common to all."""
    logits = unmask_logits(logits)
    return float(min(logits.abs().max(), (logits.amax(-1) - logits.amin(-1)).max()))


def _is_probabilities(values: Tensor) -> bool:
    return bool(values.min() >= 0 and (values.detach().float().sum(1) - 1).abs().max() < 0.02)


def check_output(logits: Any, image_count: int) -> None:
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        type_name = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"The model must return a float tensor of logits, not {type_name}.")
    node = logits.grad_fn
    while node and node.name().startswith(RESHAPE_NODES):
        node = next((each for each, _ in reversed(node.next_functions) if each), None)
    if node and node.name().startswith(("Sigmoid", "Softmax")):
        raise ValueError(
            "The model ends in a sigmoid or softmax, and so gives probabilities. Return logits, "
            "the values before it. For the single logit z, return the columns [0, z]."
        )
    check_logits(logits[:, None] if logits.ndim == 1 else logits)
    if len(logits) != image_count:
        raise ValueError(f"The model returned {len(logits)} rows for {image_count} images.")
