"""Context managers that change torch's or a model's state, and restore it afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
MODULE_ATTRIBUTES = set(vars(nn.Module()))  # those that torch itself manages
PRECISION_SETTINGS = [  # (backend, operation), with each parent before its children
    ("generic", "all"),
    *product(["cuda", "mkldnn"], ["all", "conv", "rnn", "matmul"]),
]


@contextmanager
def use_attack_mode(model: nn.Module, device: torch.device, seed: int) -> Iterator[None]:
    """Evaluation mode, gradients, no autocast, and private random generators."""
    was_cudnn_enabled = torch.backends.cudnn.enabled
    if any(isinstance(module, nn.RNNBase) for module in list_modules(model)):
        torch.backends.cudnn.enabled = False  # its RNN has no backward pass in evaluation mode
    try:
        with (
            use_evaluation_mode(model),
            use_seed(seed, device),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        torch.backends.cudnn.enabled = was_cudnn_enabled


@contextmanager
def use_evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Each submodule gets its own mode back."""
    roots = _find_roots(model)
    modes = [(module, module.training) for root in roots for module in root.modules()]
    for root in roots:
        with suppress(NotImplementedError):  # an exported model has only one mode
            root.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def list_modules(model: nn.Module) -> list[nn.Module]:
    """With those that torch does not register, because a plain list, tuple or dict holds them."""
    return list(dict.fromkeys(each for root in _find_roots(model) for each in root.modules()))


def _find_roots(model: nn.Module) -> list[nn.Module]:
    """The model, and each module that is held in a container but is no registered submodule."""
    roots, visited = [model], set(model.modules())
    for root in roots:  # it grows during the loop
        for module in root.modules():
            for name, value in vars(module).items():
                if name in MODULE_ATTRIBUTES or not isinstance(value, list | tuple | dict):
                    continue
                for leaf in tree_leaves(value):
                    if isinstance(leaf, nn.Module) and leaf not in visited:
                        roots.append(leaf)
                        visited.update(leaf.modules())
    return roots


def get_generator_states(device: torch.device = CPU) -> list[object]:
    """Comparable states of the global generators of Python, NumPy, and torch on `device` too."""
    numpy_state: Any = np.random.get_state()
    states = [random.getstate(), list(numpy_state[1]), numpy_state[2:]]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device).tolist())
    return [*states, torch.get_rng_state().tolist()]


@contextmanager
def use_seed(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the generators of Python, of NumPy, and of torch on the CPU and on `device`."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def use_ieee_float32() -> Iterator[None]:
    """Products in float32, where torch may otherwise round their inputs to TF32 or bfloat16.

    A setting of "none" inherits its parent's value, and must do so again afterwards. Torch 2.11
    returns only resolved values, so each parent is cleared before its children are read. The legacy
    flags are set too, because reading one raises while it disagrees with the settings.
    """
    get_precision: Any = torch._C._get_fp32_precision_getter
    set_precision: Any = torch._C._set_fp32_precision_setter
    options = {"raw": True} if hasattr(torch.backends, "_get_fp32_precision_state") else {}
    stored = {}
    for setting in PRECISION_SETTINGS:
        stored[setting] = get_precision(*setting, **options)
        set_precision(*setting, "none")
    matmul_precision, allow_tf32 = torch.get_float32_matmul_precision(), True
    with suppress(RuntimeError):  # raised if the flag is True, as the cleared settings disagree
        allow_tf32 = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for setting in PRECISION_SETTINGS:
        set_precision(*setting, "ieee")
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allow_tf32
        torch.set_float32_matmul_precision(matmul_precision)
        for setting, precision in stored.items():
            set_precision(*setting, precision, **options)


def get_default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else CPU


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
