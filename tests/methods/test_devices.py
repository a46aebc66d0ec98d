"""The logic of the GPU path, with stand-ins for the GPU. test_cuda.py needs a real one."""

import gc
import random
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn

import advcost
from advcost import torch_state
from advcost.cuda_graph import CudaGraph, can_capture
from advcost_study.config import TrainingConfig
from advcost_study.training.step import TrainingStep

PRECISION = """
import sys
import torch
from advcost.torch_state import use_ieee_float32

backends = torch.backends
def get_precisions():
    switches = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    return [each.fp32_precision for each in switches]

for configure in (
    lambda: None,
    lambda: setattr(backends, "fp32_precision", "tf32"),
    lambda: setattr(backends, "fp32_precision", "ieee"),
    lambda: setattr(backends, "fp32_precision", "none"),
    lambda: setattr(backends.cudnn, "fp32_precision", "ieee"),
    lambda: setattr(backends.cudnn, "fp32_precision", "none"),
    lambda: torch.set_float32_matmul_precision("high"),
    lambda: setattr(backends.cudnn, "allow_tf32", False),
    lambda: torch.set_float32_matmul_precision("medium"),
    lambda: setattr(backends, "fp32_precision", "tf32"),
):
    configure()
    if sys.argv[1] == "attack":
        with use_ieee_float32():
            assert get_precisions() == ["ieee"] * 3
            with backends.cudnn.flags(enabled=False):
                assert torch.get_float32_matmul_precision() == "highest"
    print(get_precisions())
    for read_flag in torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32:
        try:
            print(read_flag())
        except RuntimeError:
            print("inconsistent")
"""


def test_precision_settings_behave_as_if_ieee_float32_had_never_run():
    control, attacked = (
        subprocess.run([sys.executable, "-c", PRECISION, mode], capture_output=True, text=True)
        for mode in ("control", "attack")
    )
    assert attacked.returncode == 0, attacked.stderr
    assert attacked.stdout == control.stdout and "['tf32', 'tf32', 'tf32']" in control.stdout


@pytest.mark.parametrize(
    "attack",
    [
        lambda *inputs, eps: advcost.pgd(*inputs, eps=eps),
        lambda *inputs, eps: (
            advcost.robust_accuracy(*inputs, eps=eps, keep_images=True).adversarial
        ),
    ],
)
def test_a_prebuilt_engine_gets_the_precision_of_its_model(monkeypatch, convnet, attack):
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: True)
    model, images, labels = convnet
    engine = advcost.Engine(model, images)
    expected = attack(model, images, labels, eps=0.1 / 255)
    assert torch.equal(attack(engine, images, labels, eps=0.1 / 255), expected)
    assert engine.precision == "bfloat16"


@pytest.mark.parametrize(
    ("eps", "norm", "expected"),
    [
        (0, "linf", torch.bfloat16),
        (0.1 / 255, "linf", torch.float32),
        (1 / 255, "linf", torch.bfloat16),
        (9 / 255, "l2", torch.float32),
        (11 / 255, "l2", torch.bfloat16),
    ],
)
def test_training_avoids_bfloat16_below_one_grey_level(monkeypatch, eps, norm, expected):
    monkeypatch.setattr("advcost_study.training.step.has_bfloat16", lambda _: True)
    model, dtypes = nn.Linear(100, 2), []
    model.register_forward_hook(lambda _module, _inputs, logits: dtypes.append(logits.dtype))
    step = TrainingStep(model, TrainingConfig("", "", eps=eps, norm=norm))
    step.compute_logits(model, torch.rand(3, 100))
    assert dtypes == [expected]


def test_a_capture_pauses_garbage_collection_and_is_on_the_models_device(monkeypatch):
    devices = []

    @contextmanager
    def device(chosen):
        devices.append(chosen)
        yield
        devices.pop()

    def capture(forward, *_):
        assert not gc.isenabled() and devices == [torch.device("cpu")]
        return lambda points: -forward(points)

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    replayed = CudaGraph(torch.square, differentiable=True)
    assert [replayed(torch.ones(1)).item() for _ in range(4)] == [1, 1, -1, -1]
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("draw", "replayable"),
    [
        (lambda: 1, True),
        (random.random, False),
        (np.random.rand, False),
        (lambda: torch.rand(1), False),
    ],
)
def test_a_rare_choice_on_the_host_is_never_frozen(monkeypatch, draw, replayable):
    for name in "get_rng_state", "set_rng_state", "get_sync_debug_mode", "set_sync_debug_mode":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    assert can_capture(lambda x: x.flip(0) if draw() < 1e-9 else 2 * x, torch.rand(4)) == replayable


def test_a_model_that_cannot_move_to_the_gpu_is_attacked_where_it_is(monkeypatch, linear):
    expected = advcost.pgd(*linear, eps=0.1)
    monkeypatch.setattr(torch_state, "get_default_device", lambda: torch.device("cuda", 99))
    with pytest.warns(UserWarning, match="stays on the CPU"):
        engine = advcost.Engine(*linear[:2])
    assert engine.device.type == "cpu" and engine.refusals[0].startswith("Not on cuda:99")
    assert torch.equal(advcost.pgd(engine, *linear[1:], eps=0.1), expected)


def test_cudnn_is_off_only_while_a_model_with_an_rnn_runs():
    for model, enabled in (nn.Sequential(nn.GRU(2, 2)), False), (nn.Linear(2, 2), True):
        with torch_state.use_attack_mode(model, torch_state.CPU, 0):
            assert torch.backends.cudnn.enabled == enabled
        assert torch.backends.cudnn.enabled


def test_any_accelerator_is_seeded_and_given_its_state_back(monkeypatch):
    device, generator, mps = torch.device("mps"), torch.Generator(), MagicMock()
    monkeypatch.setattr(torch, "mps", mps)
    monkeypatch.setattr(torch, "get_device_module", lambda _: mps)
    monkeypatch.setattr(torch, "Generator", lambda _: generator)
    with torch_state.use_seed(7, device):
        assert torch.equal(
            mps.set_rng_state.call_args.args[0], generator.manual_seed(7).get_state()
        )
    assert mps.set_rng_state.call_args.args[0] is mps.get_rng_state.return_value


def test_python_and_numpy_sample_from_the_seed_and_are_left_as_found():
    def sample_count():
        with torch_state.use_seed(3, torch.device("cpu")):
            return random.random(), np.random.rand()

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert sample_count() == sample_count() and before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
    )
