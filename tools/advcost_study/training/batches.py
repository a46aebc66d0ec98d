"""Shuffled, augmented training batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from advcost.torch_state import use_seed
from advcost_loaders.files import hash_json
from advcost_loaders.images.image_file import count_cores, open_image
from advcost_loaders.images.image_set import ImageSet, to_float_images
from advcost_study import distributed
from advcost_study.config import TrainingConfig


def shift_randomly(images: Tensor, mirror: bool, flip_vertically: bool) -> Tensor:
    """Shift each image by up to an eighth of its side. With `mirror`, mirror half of them.

    With `flip_vertically`, for images that have no upright, flip half of them upside down as well.
    """
    image_count, _, *sides = images.shape
    margin = sides[0] // 8
    coordinates = []
    for side, flip in zip(sides, (flip_vertically, mirror), strict=True):
        positions = torch.arange(side, device=images.device)
        positions = positions + torch.randint(
            2 * margin + 1, (image_count, 1), device=images.device
        )
        if flip:
            positions = positions.where(
                torch.rand(image_count, 1, device=images.device) < 0.5, positions.flip(1)
            )
        coordinates.append(positions)
    padded = F.pad(images, [margin] * 4, "reflect" if flip_vertically else "constant").permute(
        0, 2, 3, 1
    )
    image_indices = torch.arange(image_count, device=images.device)[:, None, None]
    return padded[image_indices, coordinates[0][:, :, None], coordinates[1][:, None, :]].permute(
        0, 3, 1, 2
    )


class StreamedBatches(Dataset[tuple[Tensor, Tensor]]):
    """Batches by (seed, indices), with DeiT's per-image augmentation if the recipe asks for it.

    A batch depends on its seed alone, and not on which worker loads it or on what it loaded before.
    """

    def __init__(self, images: ImageSet, deit: bool) -> None:
        self.images, self.augment = images, None
        if deit:
            from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, create_transform

            self.mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
            self.std = torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
            self.augment = create_transform(
                images[:1].to_tensor().shape[-1],
                is_training=True,
                auto_augment="rand-m9-mstd0.5-inc1",
                interpolation="bicubic",
                re_prob=0.25,
                re_mode="pixel",
            )

    def __getitem__(self, request: tuple[int, list[int]]) -> tuple[Tensor, Tensor]:
        seed, indices = request
        batch = self.images[np.array(indices)]
        if self.augment is None:
            return batch.to_tensors()
        read_image: Any = Image.fromarray if batch.preprocessing is None else open_image
        with use_seed(seed):
            pixels = torch.stack([self.augment(read_image(item)) for item in batch.items])
        return (pixels * self.std + self.mean).clamp(0, 1), torch.tensor(batch.labels)


class Batches:
    """Small datasets stay on the device. Each process gets its own part of every batch."""

    def __init__(self, images: ImageSet, config: TrainingConfig, device: torch.device) -> None:
        self.images, self.device = images, device
        self.size = (
            min(config.batch_size, len(images))
            // distributed.get_world_size()
            * distributed.get_world_size()
        )
        self.mixup: Any = None
        if config.augmentation == "deit":
            from timm.data import Mixup

            if self.size // distributed.get_world_size() % 2:
                raise ValueError("The deit augmentation needs an even batch on each process.")
            self.mixup = Mixup(0.8, 1.0, label_smoothing=0.0, num_classes=len(images.classes))
        self.streamed = images.preprocessing is not None or self.mixup is not None
        if self.streamed:
            # Starting a worker imports torch, so one loader serves every epoch.
            self.requests: list[tuple[int, list[int]]] = []
            self.loader = DataLoader(
                StreamedBatches(images, self.mixup is not None),
                batch_size=None,
                sampler=self.requests,
                num_workers=min(count_cores(), 12),
                persistent_workers=True,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or only the first epoch draws from the global one
            )
        else:
            self.pixels = torch.tensor(images.items, device=device)
            self.labels = torch.tensor(images.labels, device=device)

    def __len__(self) -> int:
        return len(self.images) // self.size

    def iterate_epoch(self, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.images), generator=torch.Generator().manual_seed(seed))
        order = order[: len(self) * self.size].view(len(self), -1)
        order = order[:, distributed.get_rank() :: distributed.get_world_size()]
        if not self.streamed:
            for indices in order.to(self.device):
                yield to_float_images(self.pixels[indices]), self.labels[indices]
            return
        self.requests[:] = [
            (int(hash_json([seed, indices])[:8], 16), indices) for indices in order.tolist()
        ]
        for images, labels in self.loader:
            batch = (
                images.to(self.device, memory_format=torch.channels_last),
                labels.to(self.device),
            )
            yield batch if self.mixup is None else self.mixup(*batch)
