"""The CIFAR ResNet of He et al. (2016), with shortcuts that have no parameters."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.added_channels else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.added_channels:
            x = F.pad(F.avg_pool2d(x, 1, 2), (0, 0, 0, 0, 0, self.added_channels))
        return branch.add_(x).relu_()


def build_cifar_resnet(classes: int, blocks: int = 3, width: int = 16) -> nn.Sequential:
    """6 * blocks + 2 layers. The defaults give ResNet-20."""
    widths = [width] + [width * 2**stage for stage in range(3) for _ in range(blocks)]
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(3, width, 3, 1, 1, bias=False),
            bn=nn.BatchNorm2d(width),
            relu=nn.ReLU(inplace=True),
            blocks=nn.Sequential(*map(Block, widths, widths[1:])),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            linear=nn.Linear(widths[-1], classes),
        )
    )
