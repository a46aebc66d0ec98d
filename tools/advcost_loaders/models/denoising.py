"""The feature-denoising ResNet and ResNeXt of Xie et al. (2019), at any depth and width.

Modules are named as in the released weight files, and padded as TensorFlow's SAME pads them.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from advcost.validation import check_choice


class SamePad(nn.Module):
    """SAME padding for a stride of 2: an odd total puts the extra pixel after the image."""

    def __init__(self, kernel: int) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        height, width = (self.kernel - 2 + side % 2 for side in x.shape[2:])
        return F.pad(x, (width // 2, width - width // 2, height // 2, height - height // 2))


class ConvNorm(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        zero_init: bool = False,
    ) -> None:
        super().__init__()
        self.pad = SamePad(kernel) if stride > 1 and kernel > 1 else nn.Identity()
        padding = kernel // 2 if stride == 1 else 0
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        if zero_init:
            nn.init.zeros_(self.bn.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(self.pad(x)))


class Denoise(nn.Module):
    """X + BN(conv(f(X))), where f is a non-local mean over the positions of X (HW by C).

    Embedded: f = softmax(Q K' / sqrt(C / 2)) X. Otherwise f = X X' X / HW.
    """

    def __init__(self, channels: int, embedded: bool) -> None:
        super().__init__()
        self.embedded = embedded
        if embedded:
            self.embedding_theta = nn.Conv2d(channels, channels // 2, 1, bias=False)
            self.embedding_phi = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.conv = ConvNorm(channels, channels, zero_init=True)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(2).mT
        positions, channels = rows.shape[1:]
        if self.embedded:
            query, key = self.embedding_theta(x).flatten(2).mT, self.embedding_phi(x).flatten(2)
            mean = (query @ key * key.shape[1] ** -0.5).softmax(-1) @ rows
        elif channels < positions:
            mean = rows @ (rows.mT @ rows / positions)
        else:
            mean = (rows @ rows.mT / positions) @ rows
        return x + self.conv(mean.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2))


class Bottleneck(nn.Module):
    def __init__(
        self, inputs: int, inner: int, outputs: int, stride: int, groups: int, denoise: bool
    ) -> None:
        super().__init__()
        self.conv1 = ConvNorm(inputs, inner)
        self.conv2 = ConvNorm(inner, inner, 3, stride, groups)
        self.conv3 = ConvNorm(inner, outputs, zero_init=True)
        resized = inputs != outputs
        self.convshortcut = ConvNorm(inputs, outputs, 1, stride) if resized else nn.Identity()
        self.non_local = Denoise(outputs, embedded=False) if denoise else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.conv3(self.conv2(self.conv1(x).relu_()).relu_())
        return self.non_local(branch.add_(self.convshortcut(x)).relu_())


def build_denoising_network(
    classes: int,
    depths: Sequence[int] = (3, 8, 36, 3),
    width: int = 64,
    inner: int = 64,
    groups: int = 1,
    denoise: str = "none",
    small_images: bool = False,
) -> nn.Sequential:
    """The defaults give ResNet-152. Stage s has 4 * width * 2^s channels, inner * 2^s inside.

    `denoise` adds a denoising block after each "stage" (embedded), after each "block" (plain), or
    "none". `small_images` halves the image with a 3x3 stem, in place of quartering it.
    """
    check_choice(denoise, ["none", "stage", "block"], "denoise")
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv0=ConvNorm(3, width, 3 if small_images else 7, 2), relu=nn.ReLU(inplace=True)
    )
    if not small_images:  # zeros are safe to pad a maximum with, after a ReLU
        layers["pool0"] = nn.Sequential(SamePad(3), nn.MaxPool2d(3, 2))
    channels = width
    for stage, depth in enumerate(depths):
        blocks: OrderedDict[str, nn.Module] = OrderedDict()
        for index in range(depth):
            stride, outputs = 2 if stage and not index else 1, 4 * width * 2**stage
            blocks[f"block{index}"] = Bottleneck(
                channels, inner * 2**stage, outputs, stride, groups, denoise == "block"
            )
            channels = outputs
        layers[f"group{stage}"] = nn.Sequential(blocks)
        if denoise == "stage":
            layers[f"group{stage}_denoise"] = Denoise(channels, embedded=True)
    layers.update(
        pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), linear=nn.Linear(channels, classes)
    )
    return nn.Sequential(layers)
