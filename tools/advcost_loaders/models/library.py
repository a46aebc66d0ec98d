"""Networks of timm and torchvision, from those libraries' own builders and transforms."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pickle import UnpicklingError
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn

from advcost.validation import suggest_name
from advcost_loaders.images.image_file import Preprocessing

IMAGENET_CLASS_COUNT = 1000
TIMM_SOURCES = "hf-hub:", "local-dir:"


def find_library(name: str, others: Sequence[str] = ()) -> str:
    import timm
    import torchvision.models as zoo

    if timm.is_model(name) or name.startswith(TIMM_SOURCES):
        return "timm"
    if (short_name := name.removeprefix("torchvision/")) in zoo.list_models(zoo):
        return "torchvision"
    known = [*others, *timm.list_models(), *zoo.list_models(zoo)]
    raise ValueError(
        f"Unknown network {name!r}. {suggest_name(short_name, known)} For any other, such as "
        "one of transformers, give a function that builds it: file.py:function."
    )


def create_network(
    name: str, pretrained: bool, size: int | None, options: dict[str, Any]
) -> nn.Module:
    """Torchvision's builders would unpickle their downloads, unless told otherwise."""
    import timm

    try:
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            if find_library(name) == "torchvision":
                return _create_torchvision_network(
                    name.removeprefix("torchvision/"), pretrained, size, options
                )
            network = timm.create_model(name, pretrained, **options)
            has_fixed_size = network.pretrained_cfg.get("fixed_input_size")  # type: ignore[union-attr,operator]
            if size and has_fixed_size and "img_size" not in options:
                return timm.create_model(name, pretrained, img_size=size, **options)
            return network
    except (OSError, RuntimeError, UnpicklingError) as error:
        raise ValueError(f"Cannot get pretrained weights for {name}: {error}") from None


def _create_torchvision_network(
    name: str, pretrained: bool, size: int | None, options: dict[str, Any]
) -> nn.Module:
    """With what its released weights imply, so that those fine-tuned from them work too."""
    import torchvision.models as zoo

    released, implied_options = zoo.get_model_weights(name).DEFAULT, dict[str, Any]()
    if name in ("inception_v3", "googlenet"):
        implied_options = {"transform_input": True, "aux_logits": False, "init_weights": False}
    if name.startswith("vit"):
        implied_options = {"image_size": size or released.transforms().crop_size[0]}
    network = zoo.get_model(name, **implied_options | options)
    if pretrained:
        state, new_state = zoo.get_model(name, weights=released).state_dict(), network.state_dict()
        mismatches = [key for key, value in new_state.items() if state[key].shape != value.shape]
        if not set(mismatches) <= set(list(new_state)[-2:]):  # only a new head may start afresh
            raise RuntimeError(
                f"they do not fit {mismatches[0]} at this size or with these options."
            )
        network.load_state_dict(
            {key: (new_state if key in mismatches else state)[key] for key in new_state}
        )
    return network


def get_preprocessing(name: str, network: nn.Module, data_config: dict[str, Any]) -> Preprocessing:
    """`data_config` has any of the names that timm's trainer takes, such as `img_size`."""
    import timm
    import torchvision.models as zoo

    if find_library(name) == "timm":
        return Preprocessing.from_timm(timm.data.resolve_data_config(data_config, model=network))
    preset = zoo.get_model_weights(name.removeprefix("torchvision/")).DEFAULT.transforms()
    side, crop = preset.crop_size[0], preset.crop_size[0] / preset.resize_size[0]
    steps = Preprocessing.from_centre_crop(
        data_config.get("img_size", side), crop, preset.interpolation.value
    )
    return replace(steps, mean=preset.mean, std=preset.std)


def infer_options(network: nn.Module, state: dict[str, Tensor]) -> dict[str, Any]:
    """The constructor's options that the weights imply, where they differ from `network`'s."""
    options = {}
    head_name, bias = [*network.state_dict().items()][-1]
    if (class_count := len(state.get(head_name, bias))) != len(bias):
        options["num_classes"] = class_count
    if first_layer := getattr(network, "pretrained_cfg", {}).get("first_conv"):
        kernel = state.get(f"{first_layer}.weight")
        if kernel is not None and kernel.shape[1] == 1:
            options["in_chans"] = 1
    return options


def get_imagenet_names() -> list[list[str]]:
    """Each class's name in the report, then its WordNet id and its words."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    words = {wnid: info.label_name_to_description(wnid).split(", ") for wnid in info.label_names()}
    return [[f"{each[0]} ({wnid})", wnid, *each] for wnid, each in words.items()]
