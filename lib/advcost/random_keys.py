"""Random numbers that depend on the seed and the image alone, never on the batch or the device."""

import math

import torch
from torch import Tensor


def compute_image_keys(images: Tensor, seed: int) -> Tensor:
    """One int32 key per image, from its 8-bit pixels."""
    pixels = (images * 255).round().int().flatten(1)
    weights = _hash_counters(pixels.shape[1], images.device) | 1
    return derive_keys((pixels * weights).sum(1, dtype=torch.int32), seed)


def derive_keys(keys: Tensor, stream: int) -> Tensor:
    """Independent keys for each value of `stream`."""
    return _hash_in_place(_hash_in_place(keys.clone()) + (stream + 1) % 2**31)


def sample_uniform(keys: Tensor, *shape: int) -> Tensor:
    """Uniform numbers in [0, 1), as [keys, *shape]."""
    bits = _hash_in_place(keys[:, None] + _hash_counters(math.prod(shape), keys.device))
    return (bits & 0xFFFFFF).float().mul_(2.0**-24).view(len(keys), *shape)


def sample_start(images: Tensor, eps: float, keys: Tensor) -> Tensor:
    """Each pixel moves uniformly by up to eps. A threat model must then project the result."""
    return images + sample_uniform(keys, *images.shape[1:]).mul_(2 * eps).sub_(eps)


def _hash_in_place(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser on wrapping int32. The masks make the shifts logical."""
    x ^= (x >> 16) & 0xFFFF
    x *= -2048144789
    x ^= (x >> 13) & 0x7FFFF
    x *= -1028477387
    x ^= (x >> 16) & 0xFFFF
    return x


def _hash_counters(count: int, device: torch.device) -> Tensor:
    return _hash_in_place(torch.arange(1, count + 1, dtype=torch.int32, device=device))
