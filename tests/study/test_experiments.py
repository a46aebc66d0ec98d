"""The evaluations behind notebooks 12, 16 and 17, and the ResNet-50 study's parameter file."""

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, run_command, write_params
from torch import nn

import advcost
from advcost.arrays import softmax
from advcost.costs import CostMatrix, DecisionRule
from advcost_study.config import RunConfig
from advcost_study.experiments import zoo
from advcost_study.experiments.inference import infer_costs
from advcost_study.experiments.spatial import search_grid


@pytest.mark.parametrize("family", zoo.EXACT_FAMILIES)
def test_an_exact_wrapper_distorts_the_gradient_and_keeps_every_decision(family, linear):
    model, images, labels = linear
    wrapped = zoo.WrappedModel(model, family, 0.5)
    assert torch.equal(wrapped(images).argmax(1), labels)
    images.requires_grad_()
    actual, expected = (
        torch.autograd.grad(nn.functional.cross_entropy(each(images), labels), images)[0]
        for each in (wrapped, model)
    )
    assert not torch.allclose(actual, expected, rtol=0.05)


def test_the_exact_accuracy_bounds_every_detectors_attack(tmp_path):
    detectors = {"objective": "detectors", "images": 150, "queries": 400}
    attacks = {
        "exact": {"objective": "exact_accuracy", "images": 150},
        "plain": detectors,
        "biased": detectors | {"wrapper": {"family": "bias", "strength": 4}},
    }
    training = {"network": "perceptron", "options": {"width": 8}, "pni": None, "epochs": 80}
    params = write_params(tmp_path, attacks=attacks, augmentation="none", **training)
    run_command("train", params)
    study = run_command("attack", params)
    exact, plain, biased = (study.load("m", run).arrays for run in attacks)
    assert 0.1 < exact["exact"].mean() > plain["search"].mean() - 0.02
    for arrays in plain, biased:
        for name in "white_box", "score_based", "equal_passes", "search", "gradient_test":
            assert (arrays[name] >= exact["exact"]).all()
    assert np.array_equal(plain["gradient_test"], plain["white_box"])
    assert biased["gradient_test"].mean() < biased["white_box"].mean() - 0.03


def test_the_grid_finds_the_one_shift_that_costs_most():
    """Class 1 is decided only if the bright pixel reaches a corner, which takes a shift of 2."""
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(25, 2)), torch.zeros(2, 1, 5, 5)
    nn.init.zeros_(model[1].weight).data[1, 0] = 1
    model[1].bias.data = torch.tensor([0.9, 0])
    images[0, 0, 2, 2] = images[1, 0, 0, 0] = 1
    engine, labels = advcost.Engine(model, images), torch.tensor([0, 1])
    for shift, expected in (0, [0, 1]), (1, [0, 0]), (2, [1, 0]):
        settings = {"costs": {"sensitive": 1}, "defenders": {"MP": {}}, "shift": shift}
        run = RunConfig("spatial", **settings)
        with engine.activate(0):
            found = search_grid(
                engine, [DecisionRule()], CostMatrix.zero_one(2), run, images, labels
            )
        assert found["decisions"].ravel().tolist() == expected


def test_enough_decisions_reveal_which_errors_cost_most():
    groups = np.arange(12) % 2
    costs = CostMatrix(np.where(groups[:, None] == groups, 1, 16) * (1 - np.eye(12)))
    logits = np.random.default_rng(0).normal(0, 2, (2000, 12))
    inferred = infer_costs(softmax(logits), costs.decide(logits)).values
    assert np.array_equal(inferred == inferred.max(), costs.values == 16)


def test_the_resnet_50_study_runs_to_its_notebooks_at_a_reduced_size(tmp_path):
    values = yaml.safe_load((ROOT / "params.tiny.yaml").read_text())
    values["shared"]["costs"]["sensitive"] = 2  # every run refers to this mapping
    values["datasets"]["tiny"] = {"holdout": 16, "calibration": 100}
    for model in values["models"].values():
        options = {"depths": [1], "width": 4, "inner": 4, "small_images": True}
        model["train"] = model["train"] | {"options": options, "epochs": 1, "images": 256}
        model["attacks"] = {name: reduce_run(run) for name, run in model["attacks"].items()}
    (params := tmp_path / "params.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    claims = pd.read_csv(run_command("run", params).figures / "claims.csv")
    assert set(claims["notebook"].str[:2]) == {"03", "04", "07", "08"}


def reduce_run(run):
    run = run | {key: 2 for key in ("eot", "steps") if run.get(key, 1) > 2}
    run |= {"queries": 20} if "queries" in run else {}
    run |= {"step": 0.5} if run.get("steps") == 2 and "step" in run else {}
    return run if "split" in run else run | {"images": 8}
