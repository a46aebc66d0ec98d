import copy
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT
from hypothesis import settings
from torch import nn

from advcost.costs import CostMatrix
from advcost.torch_state import use_seed
from advcost_audit import cli
from advcost_loaders.images.datasets import load_dataset
from advcost_loaders.schema import DatasetConfig
from advcost_study.config import TrainingConfig
from advcost_study.training.step import TrainingStep

pytest_plugins = ["audit_helpers"]
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture
def linear():
    """Four classes, float64, and images away from the edges of [0, 1]."""
    model = nn.Linear(12, 4).double()
    model.weight.data *= 8
    images = torch.rand(40, 12, dtype=torch.float64) * 0.6 + 0.2
    return model, images, model(images).argmax(1)


@pytest.fixture
def convnet():
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 3))
    )
    images = torch.rand(24, 3, 6, 6)
    model(images)
    return model.eval(), images, model(images).argmax(1)


@pytest.fixture
def asymmetric_costs():
    return CostMatrix(np.array([[0, 2, 30, 9], [1, 0, 7, 4], [5, 3, 0, 1], [2, 8, 6, 0]]))


@pytest.fixture(scope="session")
def digits():
    return load_dataset(DatasetConfig(), ROOT)


@pytest.fixture(scope="session")
def scored(digits):
    return digits.get_split("test", 300).to_tensors()


@pytest.fixture(scope="session")
def trained_on_digits(digits):
    """A function from a training eps to a fresh copy of a small trained network."""
    images = digits.get_split("train")
    pixels, labels, models = images.to_tensor(), torch.tensor(images.labels), {}

    def get(eps):
        if eps not in models:
            with use_seed(0, torch.device("cpu")):
                model = nn.Sequential(
                    nn.Flatten(), nn.Linear(192, 48), nn.ReLU(), nn.Linear(48, 10)
                )
                recipe = TrainingConfig(
                    "digits", "", eps=eps, augmentation="none", learning_rate=0.01
                )
                training_step = TrainingStep(model, recipe)
                for step in range(300):
                    training_step(pixels[step % 4 :: 4], labels[step % 4 :: 4], 1 - step / 300)
            models[eps] = model.eval()
        return copy.deepcopy(models[eps])

    return get


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The parameter file of a finished run of `make demo`."""
    params = tmp_path_factory.mktemp("demo") / "params.yaml"
    shutil.copy(ROOT / "params.digits.yaml", params)
    cli.main(["run", "--params", str(params)])
    return params


@pytest.fixture
def demo_copy(demo, tmp_path):
    shutil.copytree(demo.parent, tmp_path / "copy")
    return tmp_path / "copy" / "params.yaml"
