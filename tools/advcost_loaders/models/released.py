"""Xie et al.'s released weights, which are in TensorFlow's layout."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_RELEASED_NAMES = {
    r"\.bn\.weight$": ".bn.gamma",
    r"\.bn\.bias$": ".bn.beta",
    r"\.running_mean$": ".mean.EMA",
    r"\.running_var$": ".variance.EMA",
    r"(\.conv)?\.weight$": ".W",
    r"\.bias$": ".b",
}


def read_released_weights(expected: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Kernels are stored (H, W, in, out), the linear layer (in, out), and the stem reads BGR."""
    state = {}
    with np.load(path, allow_pickle=False) as file:
        keys = {key.removesuffix(":0"): key for key in file}
        for name in (name for name in expected if not name.endswith("num_batches_tracked")):
            released_name = name
            for pattern, replacement in _RELEASED_NAMES.items():
                released_name = re.sub(pattern, replacement, released_name)
            released_name = released_name.replace(".", "/")
            if released_name not in keys:
                raise ValueError(f"{path} has no key {released_name}.")
            value = torch.from_numpy(file[keys.pop(released_name)])
            value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.t()
            state[name] = value.flip(1) if released_name == "conv0/W" else value
    if unused := [key for key in keys if key.endswith(("/W", "/b", "/gamma", "/beta"))]:
        raise ValueError(f"{path} has weights that the model lacks, such as {min(unused)}.")
    return state
