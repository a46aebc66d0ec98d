"""Conversion of an attack's images and labels, from tensors, arrays, Datasets and DataLoaders."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from advcost.torch_state import use_seed

RANGE_TOLERANCE = 1e-6
BATCH_KEYS = "pixel_values", "image", "img", "labels", "label", "target"


def to_batch(images: Any, labels: Any = None) -> tuple[Tensor, Any]:
    """Float images in [0, 1], and the labels. Arrays and uint8 tensors may be channels-last."""
    if isinstance(images, Dataset):
        images = DataLoader(images, 256)
    if isinstance(images, DataLoader):
        if labels is not None:
            raise ValueError("A DataLoader or Dataset brings its own labels. Give no others.")
        images, labels = _read_loader(images)
    if is_array := isinstance(images, np.ndarray) and images.dtype.kind in "fiu":
        images = torch.from_numpy(np.require(images, requirements=["C", "W"]))
    if isinstance(images, Tensor) and (is_array or images.dtype == torch.uint8):
        if images.ndim == 4 and images.shape[3] in (1, 3) and images.shape[1] not in (1, 3):
            images = images.permute(0, 3, 1, 2).contiguous()
        images = images / 255 if images.dtype == torch.uint8 else images
    if not isinstance(images, Tensor) or not images.is_floating_point():
        type_name = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise ValueError(
            f"Images must be floats in [0, 1] or uint8, as a tensor, an array or a DataLoader, not "
            f"{type_name}. advcost.load reads files."
        )
    if images.ndim < 2 or images.numel() == 0:
        raise ValueError(f"Images must be a non-empty batch, not of shape {tuple(images.shape)}.")
    low, high = map(float, images.detach().aminmax())
    if not (low >= -RANGE_TOLERANCE and high <= 1 + RANGE_TOLERANCE):
        raise ValueError(
            f"Images must lie in [0, 1], but these run from {low:.4g} to {high:.4g}. "
            "Put any normalisation inside the model."
        )
    return images, labels


def _read_loader(loader: DataLoader[Any]) -> tuple[Tensor, Tensor]:
    """All images and labels. A loader that would drop or repeat images raises a ValueError."""
    with use_seed(0):
        batches = [_split_batch(batch) for batch in loader] or [(torch.empty(0), torch.empty(0))]
        _check_repeats(loader, batches)
    images, labels = map(torch.cat, zip(*batches, strict=True))
    if getattr(loader.batch_sampler, "drop_last", False):
        source: Any = loader.dataset
        if not isinstance(source, IterableDataset):
            source = getattr(loader.batch_sampler, "sampler", source)
        if not isinstance(source, Sized) or len(images) < len(source):
            raise ValueError(
                "The DataLoader has drop_last=True, so the images of its last batch would not be "
                "scored. Give it drop_last=False, or pass its dataset."
            )
    return images, labels


def _split_batch(batch: Any) -> tuple[Tensor, Tensor]:
    if isinstance(batch, Mapping):
        batch = [batch[key] for key in BATCH_KEYS if key in batch]
    if not isinstance(batch, list | tuple) or len(batch) < 2 or not torch.is_tensor(batch[1]):
        raise ValueError("Each batch must be a pair: a tensor of images, and one of class numbers.")
    return batch[0], batch[1]


def _check_repeats(loader: DataLoader[Any], batches: list[tuple[Tensor, Tensor]]) -> None:
    if isinstance(loader.dataset, IterableDataset):
        # Workers take turns, so an unsharded dataset yields its first batch twice.
        if loader.num_workers > 1 and len(batches) > 1 and batches[0][0].equal(batches[1][0]):
            raise ValueError(
                f"The DataLoader has num_workers={loader.num_workers}, and each worker yields all "
                "of its IterableDataset. Give it num_workers=0, or pass its dataset."
            )
        return
    indices = [str(index) for batch in loader.batch_sampler or () for index in batch]
    if repeat_count := len(indices) - len(set(indices)):
        sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
        raise ValueError(
            f"The DataLoader's sampler, {type(sampler).__name__}, repeats {repeat_count:,} of its "
            f"{len(indices):,} indices. Remove the sampler, or pass the loader's dataset."
        )
