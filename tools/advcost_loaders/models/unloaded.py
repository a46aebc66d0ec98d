"""Checks on a checkpoint's tensors that the model has no parameter or buffer for."""

import re
import warnings
from pathlib import Path

from torch import Tensor

TRAINING_STATE = re.compile(
    r"(^|[._])(criterion|loss|metrics?|ema|swa|optimi[sz]er|scheduler|AuxLogits|aux\d)(\.|_|$)"
    r"|total_(ops|params)$|class_weights?$|pos_weight$"
)
TRAINING_SCALAR = re.compile(r"(^|[._])(acc\w*|best|decay|epoch|lr|score|step)(\.|_|$)")
MEAN = re.compile(r"(^|[._])(?<!running_)(means?|mu)$")
DEVIATION = re.compile(r"(^|[._])(stds?|sigma)$")
LAYER_TENSOR = re.compile(r"(^|[._])(weight|bias|temperature|logit_scale)$")


def check_unloaded_tensors(
    path: Path, tensors: dict[str, Tensor], prefix: str, container: str, key: str | None
) -> dict[str, Tensor]:
    """Refuse any of `tensors` that could affect the output, and return the normalisation pair.

    The model's own names start with `prefix`, and those of its state dict with `container`.
    A tensor outside the user's `key` is left out with a warning.
    """
    relevant = {
        name: value
        for name, value in tensors.items()
        if _can_affect_output(name, value, prefix, container)
    }
    outside = {name: value for name, value in relevant.items() if not name.startswith(prefix)}
    means, deviations = (_select_statistics(outside, pattern) for pattern in (MEAN, DEVIATION))
    normalisation = {}
    if means and deviations:
        normalisation = {names[0]: outside[names[0]] for names in (means, deviations)}
    unused = [name for name in relevant if not normalisation or name not in (*means, *deviations)]
    for name in unused:
        if name.startswith(prefix):
            raise ValueError(f"{path} has weights that the model lacks, such as {name}.")
        if key is None or name.startswith(f"{key.strip('.')}."):
            raise ValueError(
                f"{path} has {name} beside the model, which lacks it. Give a factory that builds "
                f"the whole network or, to leave it out, --weights-key {prefix.strip('.')}."
            )
    if unused:
        warnings.warn(f"--weights-key {key} leaves out {unused[0]} of {path}.", stacklevel=2)
    return normalisation


def _can_affect_output(name: str, value: Tensor, prefix: str, container: str) -> bool:
    """Outside the model's state dict a checkpoint holds anything, so only known names count."""
    relative_name = name
    for part in prefix.split("."):  # the model's own copy may be under "ema."
        relative_name = relative_name.removeprefix(f"{part}.")
    if TRAINING_STATE.search(relative_name):
        return False
    if not name.startswith(container):
        return any(pattern.search(name) for pattern in (MEAN, DEVIATION, LAYER_TENSOR))
    if value.ndim == 0:
        return value.is_floating_point() and not TRAINING_SCALAR.search(relative_name)
    return True


def _select_statistics(tensors: dict[str, Tensor], pattern: re.Pattern[str]) -> list[str]:
    """The names that match `pattern`, if all hold the same one or three numbers."""
    names = [name for name in tensors if pattern.search(name)]
    values = {tuple(tensors[name].flatten().tolist()) for name in names}
    return names if len(values) == 1 and len(values.pop()) in (1, 3) else []
