"""Validation of logits [images, classes] and labels [images], as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from advcost.validation import parse_positive

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Arrays = dict[str, NDArray[Any]]


def to_array(values: Any) -> NDArray[Any]:
    """From anything array-like, including a tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)


def concatenate_arrays(chunks: list[Arrays]) -> Arrays:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def check_logits(values: Any) -> Floats:
    logits = to_array(values).astype(np.float64, copy=False)
    if logits.ndim != 2 or len(logits) == 0:
        raise ValueError(f"Logits must have shape (images, classes), not {logits.shape}.")
    if logits.shape[1] < 2:
        raise ValueError(
            "Logits need a column for each of two or more classes. "
            "For a model with the single logit z, use the columns [0, z]."
        )
    if not np.isfinite(logits).all():
        raise ValueError("The logits hold NaN or infinite values.")
    if logits.min() >= 0 and any(np.allclose(logits.sum(axis=1), s, 0.01) for s in (1, 100)):
        raise ValueError(
            "These look like probabilities: every row is non-negative and sums to 1 or 100. "
            "Give logits, the values before the softmax."
        )
    return logits


def check_labels(values: Any, image_count: int, class_count: int) -> Integers:
    """From a vector or a column of class indices, or from one-hot rows."""
    if values is None:
        raise ValueError("The true labels are needed.")
    labels, sorted_one_hot = to_array(values), np.arange(class_count) == class_count - 1
    if labels.shape == (image_count, class_count) and (np.sort(labels) == sorted_one_hot).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind in "bf" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    labels = labels[:, 0] if labels.shape == (image_count, 1) else labels
    if labels.shape != (image_count,) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"Labels must be {image_count} integers, one per image, "
            f"not {labels.dtype} of shape {labels.shape}."
        )
    if labels.min() < 0 or labels.max() >= class_count:
        raise ValueError(
            f"Labels run from {labels.min()} to {labels.max()}, "
            f"but the {class_count} classes are numbered 0 to {class_count - 1}."
        )
    return labels.astype(np.int64)


def softmax(logits: Floats, temperature: float = 1.0) -> Floats:
    """p_k = exp(z_k / T) / sum_j exp(z_j / T), along the last axis."""
    weights = logits - logits.max(axis=-1, keepdims=True)
    weights /= parse_positive(temperature, "temperature")
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
