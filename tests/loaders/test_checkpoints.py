"""No tensor of a checkpoint that could affect the output is dropped silently."""

import re

import pytest
import timm
import torch
from torch import nn

from advcost_loaders.models.build import build_network
from advcost_loaders.models.weights import load_weights

MEAN, STD = torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1), torch.full((1, 3, 1, 1), 0.25)
STATE = nn.Linear(3, 2).state_dict()
WRAPPED = {f"model.{name}": value for name, value in STATE.items()}


@pytest.mark.parametrize(
    "content",
    [
        WRAPPED | {"normalize.mean": MEAN, "normalize.std": STD},
        {"ema": WRAPPED | {"normalizer.new_mean": MEAN, "normalizer.new_std": STD}},
        {"state_dict": STATE, "mu": MEAN, "sigma": STD, "epoch": 3},
    ],
)
def test_stored_normalisation_is_refused_with_the_option_that_applies_it(tmp_path, content):
    (tmp_path / "net.py").write_text("import torch\nnet = lambda: torch.nn.Linear(3, 2)")
    torch.save(content, path := tmp_path / "weights.pt")
    with pytest.raises(ValueError, match="--normalise") as error:
        build_network(f"{tmp_path}/net.py:net", weights=path)
    statistics = re.search(r"--normalise ([\d.,]+)\.", str(error.value))[1]
    model = build_network(f"{tmp_path}/net.py:net", weights=path, normalise=statistics).model
    images = torch.rand(2, 3, 3, 3)
    expected = nn.functional.linear((images - MEAN) / STD, STATE["weight"], STATE["bias"])
    torch.testing.assert_close(model(images), expected)


def test_stored_normalisation_that_the_named_network_applies_is_accepted(tmp_path):
    network, path = timm.create_model("test_resnet"), tmp_path / "weights.pt"
    config = network.pretrained_cfg
    statistics = {f"normalize.{name}": torch.tensor(config[name]) for name in ("mean", "std")}
    torch.save(network.state_dict(prefix="model.") | statistics, path)
    assert build_network("test_resnet", weights=path).preprocessing.mean == config["mean"]
    torch.save(network.state_dict(prefix="model.") | statistics | {"normalize.std": STD}, path)
    with pytest.raises(ValueError, match=r"normalize\.mean and normalize\.std"):
        build_network("test_resnet", weights=path)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (STATE | {"logit_scale": torch.tensor(2.0)}, "logit_scale"),
        (WRAPPED | {"temperature": torch.ones(1)}, "temperature"),
        (WRAPPED | {"offsets": torch.ones(2)}, "offsets"),
        (WRAPPED | {"mean": torch.ones(3, 32, 32)}, "mean"),
        ({"backbone": STATE, "head": {"0.weight": torch.ones(2, 2)}}, "head.0.weight"),
    ],
)
def test_any_other_tensor_that_could_affect_the_output_is_named(tmp_path, content, name):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(ValueError, match=name):
        load_weights(nn.Linear(3, 2), tmp_path / "weights.pt")


def test_a_key_selects_part_of_a_checkpoint_and_warns_of_the_rest(tmp_path):
    torch.save(WRAPPED | {"decoder.scale": torch.ones(2)}, path := tmp_path / "weights.pt")
    with pytest.warns(UserWarning, match="decoder.scale"):
        assert load_weights(nn.Linear(3, 2), path, "model").key == "model"


def test_training_state_is_ignored(tmp_path):
    extras = {"best_acc": torch.tensor(0.9), "n_averaged": torch.tensor(4)}
    history = {"rng_state": torch.get_rng_state(), "losses": torch.rand(9)}
    torch.save({"state_dict": WRAPPED | extras} | history | extras, tmp_path / "weights.pt")
    assert load_weights(nn.Linear(3, 2), tmp_path / "weights.pt").key == "state_dict.model"


def test_the_legacy_format_is_named_with_its_remedy(tmp_path):
    old_path = tmp_path / "old.pth"
    torch.save(STATE, old_path, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match=r"pre-1\.6 format.*Convert it once"):
        load_weights(nn.Linear(3, 2), old_path)
