"""A user's factories, which owe nothing to advcost so that any release can load them."""

from collections import OrderedDict

import timm
from networks import build_small_network
from torch import nn
from torchvision.transforms import v2


def build_resnet18(classes: int = 100) -> nn.Module:
    normalise = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    network = timm.create_model("resnet18", num_classes=classes)
    return nn.Sequential(OrderedDict(normalise=normalise, network=network))


def build_resnet18_10() -> nn.Module:
    return build_resnet18(10)


def build_small_network_10() -> nn.Module:
    return build_small_network(10)
