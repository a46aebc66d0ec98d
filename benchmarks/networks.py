"""Networks that the benchmarks train, or load from others. Any release can import them."""

import gzip
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.transforms import v2

MNIST = Path("data/raw/mnist")


def build_small_network(classes: int = 100) -> nn.Module:
    """Quick enough on a CPU for every action to be attacked on every image."""
    layers: list[nn.Module] = [v2.Normalize([0.5] * 3, [0.25] * 3)]
    for inputs, outputs, stride in (3, 24, 2), (24, 48, 2), (48, 48, 1), (48, 96, 2):
        conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(384, classes))


def certified_mnist(file: str) -> nn.Module:
    """One of Wong and Kolter's, from locuslab/convex_adversarial. Of a cascade, the first.

    `file` is in the pre-1.6 format, so this reads its conversion: see docs/performance.md.
    """
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    model.load_state_dict(load_file((MNIST / file).with_suffix(".safetensors")))
    return model.eval()


def read_mnist(split: str = "test") -> tuple[Tensor, Tensor]:
    prefix = "t10k" if split == "test" else split

    def read(name: str, header: int) -> Tensor:
        content = bytearray(gzip.decompress((MNIST / name).read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header)

    images = read(f"{prefix}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    return images, read(f"{prefix}-labels-idx1-ubyte.gz", 8).long()
