"""Labelled images, held in memory or streamed from disk."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advcost.arrays import Integers
from advcost_loaders.images.image_file import Pixels, Preprocessing, decode_images


def compute_image_id(content: bytes, label: str) -> int:
    return int.from_bytes(hashlib.sha256(content + label.encode()).digest()[:7])


@dataclass(frozen=True)
class ImageSet:
    """`items` are uint8 pixels (n, height, width, 3) or, with a `preprocessing`, paths."""

    classes: tuple[str, ...]
    ids: Integers
    labels: Integers
    items: NDArray[Any]
    preprocessing: Preprocessing | None = None

    @classmethod
    def from_pixels(cls, classes: Sequence[str], pixels: Pixels, labels: Any) -> Self:
        ids = [
            compute_image_id(p.tobytes(), classes[k]) for p, k in zip(pixels, labels, strict=True)
        ]
        return cls(tuple(classes), np.array(ids), np.array(labels, np.int64), pixels).stratify()

    @classmethod
    def from_paths(
        cls,
        classes: Sequence[str],
        paths: Sequence[Path],
        labels: Any,
        preprocessing: Preprocessing,
        by_name: bool = False,
    ) -> Self:
        """Files are identified by their bytes or, in a large dataset, by name and size."""
        contents = (
            os.fsencode(f"{path.name} {path.stat().st_size}") if by_name else path.read_bytes()
            for path in paths
        )
        ids = [
            compute_image_id(content, classes[k])
            for content, k in zip(contents, labels, strict=True)
        ]
        labels, items = np.array(labels, np.int64), np.array(paths, dtype=object)
        return cls(tuple(classes), np.array(ids), labels, items, preprocessing).stratify()

    def load_pixels(self) -> Self:
        if self.preprocessing is None:
            return self
        return replace(
            self, items=decode_images(self.items, self.preprocessing), preprocessing=None
        )

    def stratify(self) -> Self:
        """An order that ignores the source's, and in which every prefix is a stratified sample."""
        by_class = np.lexsort((self.ids, self.labels))
        labels = self.labels[by_class]
        rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
        jitter = self.ids[by_class] / 2**56
        return self[
            by_class[np.argsort((rank + jitter) / np.bincount(labels)[labels], kind="stable")]
        ]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, indices: slice | NDArray[Any]) -> Self:
        return replace(
            self, ids=self.ids[indices], labels=self.labels[indices], items=self.items[indices]
        )

    def to_tensor(self) -> Tensor:
        """Floats in [0, 1], of shape (n, 3, height, width)."""
        return to_float_images(torch.tensor(self.load_pixels().items)).contiguous()

    def to_tensors(
        self, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> tuple[Tensor, Tensor]:
        """The images and their labels."""
        return self.to_tensor().to(device, dtype), torch.tensor(self.labels, device=device)


def to_float_images(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 255
