"""Networks by name, for the study and the audit alike, with their normalisation inside."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advcost.validation import parse_number
from advcost_loaders.images.image_file import Preprocessing
from advcost_loaders.models import library
from advcost_loaders.models.denoising import build_denoising_network
from advcost_loaders.models.factory import call_factory
from advcost_loaders.models.perceptron import build_perceptron
from advcost_loaders.models.resnet20 import build_cifar_resnet
from advcost_loaders.models.weights import (
    Checkpoint,
    load_weights,
    read_content,
    read_weights,
    select_data_config,
)

# By name: the constructor, which takes the class count first, and the channel means and deviations.
BUILT_IN: dict[str, tuple[Callable[..., nn.Module], Sequence[float], Sequence[float]]] = {
    "cifar_resnet": (build_cifar_resnet, (0.4914, 0.4824, 0.4467), (0.2471, 0.2435, 0.2616)),
    "denoising": (build_denoising_network, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "perceptron": (build_perceptron, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}


@dataclass(frozen=True)
class Network:
    """`model` takes RGB images in [0, 1], and `backbone` is the part that the weights belong to.

    `class_names` has each output's spellings, if known. `source` is the text of a factory's module,
    and `source_paths` are the local modules that it imported, itself included.
    """

    model: nn.Module
    backbone: nn.Module
    preprocessing: Preprocessing
    class_names: list[list[str]] | None = None
    checkpoint: Checkpoint | None = None
    source: bytes = b""
    source_paths: list[Path] = field(default_factory=list)

    def compute_digest(self) -> str:
        digest = hashlib.sha256(self.source)
        for name, value in self.model.state_dict().items():
            digest.update(name.encode())
            if isinstance(value, Tensor):
                digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Luminance(nn.Module):
    """Its weights sum to 1, so eps means the same before it and after."""

    def forward(self, images: Tensor) -> Tensor:
        return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def build_network(
    name: str,
    class_count: int | None = None,
    /,
    *,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    pretrained: bool = False,
    normalise: str | None = None,
    image_side: int | None = None,
    directory: Path = Path(),
    **options: Any,
) -> Network:
    """`name` is in BUILT_IN, a timm name, torchvision/NAME, or a factory as seen from `directory`.

    `options` go to its constructor. Without `class_count`, it has as many classes as its `weights`.
    `normalise` and `image_side` replace its own.
    """
    path = Path(weights).expanduser() if weights else None
    is_factory = ":" in name and not name.startswith(library.TIMM_SOURCES)
    source, source_paths = b"", list[Path]()
    content = read_content(path) if path and not is_factory and not class_count else {}
    saved = select_data_config(content)
    stated = saved.get("model_kwargs", {}) | ({"global_pool": saved["gp"]} if "gp" in saved else {})

    def create_named(**implied: Any) -> nn.Module:
        if name in BUILT_IN:
            return BUILT_IN[name][0](implied.get("num_classes", 10), **options)
        library.find_library(name, list(BUILT_IN))
        size = image_side or saved.get("img_size")
        return library.create_network(name, pretrained, size, options | stated | implied)

    try:
        if is_factory:
            backbone, source, source_paths = call_factory(name, directory, options)
        elif class_count:
            backbone = create_named(num_classes=class_count)
        else:
            backbone = create_named()
            state = read_weights(backbone, path, weights_key, content).state if path else {}
            if implied := library.infer_options(backbone, state):
                backbone = create_named(**implied)
    except TypeError as error:
        raise ValueError(f"The options of {name} do not fit it: {error}") from None
    checkpoint = load_weights(backbone, path, weights_key, content) if path else None
    class_names = None
    preprocessing = Preprocessing.from_centre_crop(image_side) if image_side else Preprocessing()
    if is_factory:
        class_names = _read_class_names(backbone)
        if hasattr(getattr(backbone, "config", None), "id2label") and not normalise:
            raise ValueError(
                f"{name} gives a model of transformers, whose processor normalises its images. "
                "Give --normalise: imagenet, none, or its three means and three deviations."
            )
    elif name in BUILT_IN:
        preprocessing = replace(preprocessing, mean=BUILT_IN[name][1], std=BUILT_IN[name][2])
    else:
        data_config = dict(checkpoint.data_config if checkpoint else {})
        data_config |= {"img_size": image_side, "input_size": None} if image_side else {}
        data_config |= {"in_chans": 1} if has_one_channel(backbone) else {}
        preprocessing = library.get_preprocessing(name, backbone, data_config)
        if len([*backbone.state_dict().values()][-1]) == library.IMAGENET_CLASS_COUNT:
            class_names = library.get_imagenet_names()
        elif name.startswith(library.TIMM_SOURCES) and not path:
            class_names = _read_class_names(backbone)
    if normalise:
        preprocessing = replace(preprocessing, **_parse_normalisation(normalise))
    elif checkpoint:
        checkpoint.check_normalisation([*(preprocessing.mean or ()), *(preprocessing.std or ())])
    model = backbone
    if preprocessing.mean and preprocessing.std:
        if has_one_channel(backbone) and len(preprocessing.mean) > 1:
            raise ValueError(
                f"{name} takes one channel, but has {len(preprocessing.mean)} channel means. "
                "Give --normalise its one mean and one deviation, such as 0.5,0.25."
            )
        normalisation = Normalise(preprocessing.mean, preprocessing.std)
        model = nn.Sequential(OrderedDict(normalise=normalisation, network=backbone))
    if has_one_channel(backbone):
        model = nn.Sequential(Luminance(), model)
    return Network(model, backbone, preprocessing, class_names, checkpoint, source, source_paths)


def has_one_channel(model: nn.Module) -> bool:
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return first is not None and first.in_channels == 1


def _parse_normalisation(text: str) -> dict[str, Any]:
    if text.lower() == "none":
        return {"mean": None, "std": None}
    text = "0.485 0.456 0.406 0.229 0.224 0.225" if text.lower() == "imagenet" else text
    values = [parse_number(each, "normalise") for each in re.split(r"[\s,]+", text.strip())]
    mean, std = values[: len(values) // 2], values[len(values) // 2 :]
    if len(values) not in (2, 6) or min(std) <= 0 or max(values) > 1:
        raise ValueError("normalise takes the means and then the deviations, for pixels in [0, 1].")
    return {"mean": mean, "std": std}


def _read_class_names(model: nn.Module) -> list[list[str]] | None:
    """From its attribute `classes`, or from the configuration that timm or transformers keeps."""
    classes = getattr(model, "classes", getattr(model, "pretrained_cfg", {}).get("label_names"))
    if isinstance(classes, list | tuple):
        return [[str(name)] for name in classes]
    id2label = getattr(getattr(model, "config", None), "id2label", {0: "LABEL_0"})
    labels = {int(index): name for index, name in id2label.items()}
    if labels[0] == "LABEL_0":
        return None
    if len(labels) == library.IMAGENET_CLASS_COUNT and labels[0].startswith("tench"):
        return [[*names, labels[i]] for i, names in enumerate(library.get_imagenet_names())]
    return [[labels[i]] for i in range(len(labels))]
