"""Behaviour that committed records rely on. If it changes, raise a version in versions.py."""

import pytest
import torch
from torch import nn

import advcost
from advcost import torch_state
from advcost_study import versions
from advcost_study.config import CostConfig, TrainingConfig
from advcost_study.training.step import TrainingStep

COSTS = CostConfig(sensitive=1, miss=20)


@pytest.fixture(autouse=True)
def pin_device(monkeypatch):
    """A GPU's random generator gives other noise for the same seed."""
    monkeypatch.setattr(torch_state, "get_default_device", lambda: torch.device("cpu"))


def case():
    wave = torch.arange(2000, dtype=torch.float64).square().sin()
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 9), nn.Tanh(), nn.Linear(9, 4)).double()
    nn.utils.vector_to_parameters(wave[:481] * 0.7, model.parameters())
    return model, wave[1000:1960].view(20, 3, 4, 4) / 2 + 0.5, torch.arange(20) % 4


def compute_signature(values):
    return (values.detach().cpu().flatten() @ torch.arange(values.numel()).double().cos()).item()


def run_attack(name):
    costs = COSTS.build_matrix(list("abcd"))
    options = {
        "untargeted": {"restarts": 3, "select": "misclassified"},
        "random_target": {"objective": advcost.RandomTarget(1.3)},
        "cost_target": {"objective": advcost.CostTarget(costs)},
        "maximin": {"objective": advcost.MaxiMin(costs, 1.3), "restarts": 2},
        "label_aware": {"objective": advcost.LabelAware(costs), "momentum": 0.5, "decay": True},
        "first": {"objective": advcost.LabelAware(costs), "restarts": 3, "select": "first"},
    }
    return advcost.pgd(*case(), eps=0.05, steps=4, **options[name])


def attacked_under_noise(site, select):
    model, images, labels = case()
    noisy = advcost.add_pni(model, site)
    return advcost.pgd(noisy, images, labels, eps=0.05, steps=3, eot=3, restarts=2, select=select)


def run_search(rule, noisy):
    model, images, _ = case()
    labels, costs = model(images).argmax(1), COSTS.build_matrix(list("abcd"))
    model = advcost.add_pni(model) if noisy else model
    result = advcost.robust_cost(
        model, images, labels, costs, eps=0.05, rule=rule, keep_images=True
    )
    return compute_signature(result.adversarial)


def run_checklist():
    model, images, _ = case()
    labels = model(images).argmax(1)
    shares = advcost.check_obfuscation(model, images, labels, eps=0.02, queries=80).accuracies
    return {name: int(fraction.sum()) for name, fraction in shares.items()}


def train_linear_model(costs):
    model, images, labels = case()
    training_step = TrainingStep(
        advcost.add_pni(model),
        TrainingConfig("", "", eps=0.05, costs=costs),
        costs and costs.build_matrix(list("abcd")),
    )
    for _ in range(3):
        training_step(images, labels, 1.0)
    return nn.utils.parameters_to_vector(model.parameters())


ATTACKS = {
    "untargeted": 9.400550155,
    "random_target": 6.999703349,
    "cost_target": 7.62172148,
    "maximin": 8.934773141,
    "label_aware": 9.796558912,
    "first": 9.609982277,
}
SEARCHES = {
    ("minimum_cost", False): 8.391466647,
    ("most_probable", False): 8.552232639,
    ("minimum_cost", True): 8.586076737,
}
UNDER_NOISE = {("weights", "objective"): 9.611716906, ("activations", "misclassified"): 8.799621016}
CHECKLIST = {
    "clean": 20,
    "one_step": 17,
    "white_box": 16,
    "score_based": 19,
    "unbounded": 0,
    "random": 16,
    "sweep_0.5": 19,
    "sweep_2": 14,
    "sweep_4": 6,
    "eot": 16,
    "gradient_test": 16,
}
TRAININGS = {False: -4.653798374, True: -4.702789357}


@pytest.mark.parametrize("name", ATTACKS)
def test_attacks(name):
    assert (versions.ATTACK.version, compute_signature(run_attack(name))) == pytest.approx(
        (1, ATTACKS[name]), abs=1e-7
    )


@pytest.mark.parametrize("settings", SEARCHES)
def test_the_search(settings):
    assert (versions.SEARCH.version, run_search(*settings)) == pytest.approx(
        (3, SEARCHES[settings]), abs=1e-7
    )


@pytest.mark.parametrize("cost_sensitive", TRAININGS)
def test_training(cost_sensitive):
    found = compute_signature(train_linear_model(COSTS if cost_sensitive else None))
    assert (versions.TRAINING.version, found) == pytest.approx(
        (1, TRAININGS[cost_sensitive]), abs=1e-6
    )


def test_the_sensitive_classes_of_a_split():
    assert CostConfig(sensitive=3).select_sensitive(list("abcdefghij")) == ["c", "g", "h"]


@pytest.mark.parametrize("settings", UNDER_NOISE)
def test_eot_and_restarts_on_a_stochastic_model(settings):
    assert compute_signature(attacked_under_noise(*settings)) == pytest.approx(
        UNDER_NOISE[settings]
    )


def test_the_checklist():
    assert run_checklist() == CHECKLIST


def test_decisions():
    model, images, _ = case()
    decisions = COSTS.build_matrix(list("abcd")).decide(model(images), 0.4)
    assert "".join(map(str, decisions)) == "00010000000010000000"
