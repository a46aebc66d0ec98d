"""Weights on disk: our checkpoints, and those that training frameworks write."""

import argparse
import json
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from advcost_loaders.files import write_atomically
from advcost_loaders.models.released import read_released_weights
from advcost_loaders.models.unloaded import check_unloaded_tensors

DATA_CONFIG_KEYS = (  # the arguments of timm's trainer that define a network or its inputs
    *("img_size", "input_size", "mean", "std", "interpolation", "crop_pct", "crop_mode"),
    *("gp", "model_kwargs"),
)
AVERAGED = re.compile(r"(^|[._])(ema|swa|averaged?)[._]")
MAGIC_NUMBER_PICKLE = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)


class Checkpoint(NamedTuple):
    """`state` is the state dict, which the file stores under `key`.

    `data_config` is the preprocessing that timm's trainer used. `normalisation` holds the mean and
    then the standard deviation, if the file has them beside the model.
    """

    state: dict[str, Tensor]
    key: str
    data_config: dict[str, Any]
    normalisation: dict[str, Tensor]

    def check_normalisation(self, applied: Sequence[float]) -> None:
        """Refuse stored statistics unless they equal the `applied` means and deviations."""
        stored = [x for tensor in self.normalisation.values() for x in tensor.flatten().tolist()]
        if not stored or (len(stored) == len(applied) and np.allclose(stored, applied, atol=1e-3)):
            return
        raise ValueError(
            f"The weights include {' and '.join(self.normalisation)}, which the model lacks. To "
            f"apply them, give --normalise {','.join(f'{value:.6g}' for value in stored)}. If the "
            "model normalises its input itself, give --normalise none."
        )


def save_weights(
    model: nn.Module, path: Path, use_float16: bool = True, **data_config: Any
) -> None:
    """`use_float16` keeps matrices and kernels in half precision. Variances could overflow it."""
    state = {
        name: (value.half() if use_float16 and value.ndim > 1 and "alpha" not in name else value)
        .cpu()
        .clone(memory_format=torch.contiguous_format)
        for name, value in _iterate_tensors(model.state_dict())
    }
    with write_atomically(path) as draft:
        save_file(
            state, draft, {"format": "pt", "args": json.dumps(data_config)} if data_config else None
        )
        draft.chmod(0o644)


def load_weights(
    model: nn.Module, path: Path, key: str | None = None, content: dict[str, Any] | None = None
) -> Checkpoint:
    """Every weight of the model must be there, and fit."""
    expected, checkpoint = model.state_dict(), read_weights(model, path, key, content)
    for name, value in checkpoint.state.items():
        if value.shape != expected[name].shape:
            raise ValueError(
                f"{path} gives {name} the shape {tuple(value.shape)}, "
                f"but the model needs {tuple(expected[name].shape)}."
            )
    expected.update(checkpoint.state)  # in place, which keeps the modules' version metadata
    model.load_state_dict(expected)
    return checkpoint


def read_weights(
    model: nn.Module, path: Path, key: str | None = None, content: dict[str, Any] | None = None
) -> Checkpoint:
    """The model's tensors, however deep in the file they are and whatever else is there.

    `content` is the result of `read_content(path)`, if the caller has it already.
    """
    content = content or read_content(path)
    if path.suffix == ".npz":
        return Checkpoint(read_released_weights(model.state_dict(), path), "", {}, {})
    if hasattr(model, "save_pretrained") and hasattr(getattr(model, "config", None), "id2label"):
        content = _rename_transformers_weights(model, content)
    saved = {_strip_compile_prefix(name): value for name, value in _iterate_tensors(content)}
    model_names = {
        _strip_compile_prefix(name): name for name, _ in _iterate_tensors(model.state_dict())
    }
    needed = [name for name in model_names if "num_batches" not in name]
    copy_prefixes = _find_copies(path, saved, needed)
    prefix = _choose_copy(path, saved, needed, copy_prefixes, key)
    state = {
        model_names[name]: saved[prefix + name] for name in model_names if prefix + name in saved
    }
    unloaded = {
        name: value
        for name, value in saved.items()
        if not any(
            name.startswith(each) and name[len(each) :] in model_names for each in copy_prefixes
        )
    }
    normalisation = check_unloaded_tensors(
        path, unloaded, prefix, _find_container(content, prefix), key
    )
    return Checkpoint(state, prefix.removesuffix("."), select_data_config(content), normalisation)


def select_data_config(content: dict[str, Any]) -> dict[str, Any]:
    arguments = content.get("args")
    arguments = vars(arguments) if isinstance(arguments, argparse.Namespace) else arguments
    if not isinstance(arguments, dict):
        return {}
    return {key: arguments[key] for key in DATA_CONFIG_KEYS if arguments.get(key)}


def _rename_transformers_weights(model: Any, content: dict[str, Any]) -> dict[str, Any]:
    """`save_pretrained` may write other names than the model's. Its library maps them back."""
    state = dict(_iterate_tensors(content))
    if all(any(key.endswith(name) for key in state) for name in model.state_dict()):
        return content  # the model's own names, perhaps within a trainer's checkpoint
    loaded, report = type(model).from_pretrained(
        None,
        config=model.config,
        state_dict=state,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    return content if any(report.values()) else dict(loaded.state_dict())


def _strip_compile_prefix(name: str) -> str:
    return name.replace("_orig_mod.", "")


def _iterate_tensors(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        elif isinstance(value, Mapping) and prefix.count(".") < 8:
            yield from _iterate_tensors(value, f"{prefix}{name}.")


def _find_container(content: Mapping[Any, Any], prefix: str) -> str:
    """The part of `prefix` that names nested mappings. The rest names modules in a state dict."""
    for name, value in content.items():
        if isinstance(value, Mapping) and prefix.startswith(head := f"{name}."):
            return head + _find_container(value, prefix.removeprefix(head))
    return ""


def _find_copies(path: Path, saved: dict[str, Tensor], needed: list[str]) -> list[str]:
    """The prefix of each complete copy of the model."""
    ends = set(needed[:1] + needed[-1:])
    starts = {name.removesuffix(e) for name in saved for e in ends if f".{name}".endswith(f".{e}")}
    missing = {
        each: [name for name in needed if each + name not in saved] for each in {"", *starts}
    }
    copy_prefixes = sorted(each for each in missing if not missing[each])
    if not copy_prefixes:
        raise ValueError(
            f"{path} has no weights for {min(missing.values(), key=len)[0]}. Its own begin with "
            f"{next(iter(saved), 'nothing')}. If it is of another network, give a factory for that."
        )
    return copy_prefixes


def _choose_copy(
    path: Path,
    saved: dict[str, Tensor],
    needed: list[str],
    copy_prefixes: list[str],
    key: str | None,
) -> str:
    """Of several copies of the model, the averaged one is meant for use, as timm has it."""
    if key is None:
        chosen = [each for each in copy_prefixes if AVERAGED.search(each)] or copy_prefixes
    else:
        exact = [each for each in copy_prefixes if each.strip(".") == key.strip(".")]
        chosen = exact or [each for each in copy_prefixes if each.startswith(f"{key}.")]
    if not chosen or not all(
        torch.equal(saved[chosen[0] + name], saved[other + name])
        for other in chosen[1:]
        for name in needed
    ):
        choices = " or ".join(each.strip(".") or "." for each in copy_prefixes)
        raise ValueError(f"{path} holds the model as {choices}. Choose with --weights-key.")
    return chosen[0]


class _Inert:
    """Stands in for any class or function that a checkpoint names, so that none is run.

    Of the types that `torch.load` fills with items, only a Counter can also ignore any state.
    """

    def __new__(cls, *_: Any) -> Any:
        container: Any = Counter()
        container.__setstate__ = lambda _: None
        return container


class _InertList:
    def __new__(cls, *_: Any) -> Any:
        return []


def read_content(path: Path) -> dict[str, Any]:
    """Empty for an .npz file, whose layout needs the model."""
    if not path.is_file():
        raise ValueError(f"The weights file {path} does not exist.")
    if path.suffix == ".npz":
        return {}
    with path.open("rb") as stream:
        if stream.read(len(MAGIC_NUMBER_PICKLE)) == MAGIC_NUMBER_PICKLE:
            raise ValueError(
                f"{path} has PyTorch's pre-1.6 format, which torch.load(weights_only=True) no "
                "longer reads. Convert it once, with an older torch such as 2.11: "
                "torch.save(torch.load(OLD, map_location='cpu', weights_only=True), NEW)"
            )
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return load_file(path) | {
                    "args": json.loads((file.metadata() or {}).get("args", "0"))
                }
        list_unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint
        unsafe_names = set(list_unsafe_names(path) if zipfile.is_zipfile(path) else ()) - {
            "argparse.Namespace"
        }
        allowed: list[Any] = [argparse.Namespace]
        allowed += [(_InertList if n == "collections.deque" else _Inert, n) for n in unsafe_names]
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        if "Unsupported operand" in str(error) and zipfile.is_zipfile(path):
            raise ValueError(
                f"{path} uses pickle instructions that torch.load(weights_only=True) does not "
                "read. Save model.state_dict() with torch.save's default pickle_protocol."
            ) from None
        content = None
    if not isinstance(content, dict) or not any(_iterate_tensors(content)):
        raise ValueError(
            f"{path} is not safetensors or a state dict. A pickled or exported model is never "
            "loaded: save model.state_dict(), or give a factory that loads it."
        )
    return content
