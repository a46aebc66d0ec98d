import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import advcost
from advcost import CostMatrix, pgd


def targets(objective, labels, classes):
    objective.bind(torch.zeros(1, classes))
    return objective.choose_targets(labels, torch.arange(len(labels), dtype=torch.int32), 0)


def test_random_targets_are_uniform_over_the_wrong_classes():
    counts = targets(advcost.RandomTarget(), torch.full([3000], 2), 4).bincount()
    assert counts.tolist() == pytest.approx([1000, 1000, 0, 1000], rel=0.1)


@pytest.mark.parametrize(
    ("reading", "label", "expected"),
    [
        ("dearest", 0, {3, 4}),
        ("dearest", 4, {0, 1, 2}),
        ("insensitive", 0, {1, 2}),
        ("insensitive", 4, {0, 1, 2}),
    ],
)
def test_both_readings_of_the_cost_target(reading, label, expected):
    objective = advcost.CostTarget(CostMatrix.from_groups(5, [3, 4]), reading=reading)
    assert set(targets(objective, torch.full([100], label), 5).tolist()) == expected


def test_maximin_reaches_the_value_of_the_game_at_its_own_temperature():
    costs, model = CostMatrix([[0, 1, 10], [1, 0, 10], [3, 3, 0]]), nn.Linear(3, 3, bias=False)
    model.weight.data = 6 * torch.eye(3) - 2
    found = pgd(
        model,
        torch.rand(8, 3),
        torch.zeros(8).long(),
        eps=1,
        steps=400,
        step_size=0.05,
        decay=True,
        momentum=0.9,
        objective=advcost.MaxiMin(costs, 2),
    )
    assert costs.expected(model(found), 2).min(1) == pytest.approx(12 / 5, abs=0.02)


def compute_realized_costs(costs, model, images, labels, temperature):
    return costs.realised(costs.decide(model(images), temperature), labels)


@pytest.mark.parametrize("scale", [1, 1000])
def test_label_aware_finds_the_exact_optimum_of_a_most_probable_defender(
    linear, asymmetric_costs, scale
):
    """A class can be forced exactly when a linear program is feasible."""
    model, images, labels = linear
    weight, bias = model.weight.detach().numpy().copy(), model.bias.detach().numpy().copy()
    exact = [
        max(
            asymmetric_costs.values[answer, label]
            for answer in range(4)
            if linprog(
                np.zeros(12),
                weight - weight[answer],
                bias[answer] - bias,
                bounds=np.c_[x - 0.06, x + 0.06],
            ).success
        )
        for x, label in zip(images.numpy(), labels.tolist(), strict=True)
    ]
    for parameter in model.parameters():
        parameter.data *= scale
    objective = advcost.LabelAware(asymmetric_costs, rule="most_probable")
    found = pgd(
        *linear, eps=0.06, steps=40, restarts=3, decay=True, momentum=0.5, objective=objective
    )
    realized_costs = asymmetric_costs.realised(model(found).argmax(1), labels)
    assert (
        (realized_costs <= exact).all()
        and np.mean(realized_costs == exact) >= 0.95
        and np.mean(exact) > 1
    )


@pytest.mark.parametrize("temperature", [0.7, 2])
def test_label_aware_matches_an_exhaustive_search_against_minimum_cost(
    asymmetric_costs, temperature
):
    model, images = nn.Linear(2, 4).double(), torch.rand(150, 2).double() * 0.6 + 0.2
    model.weight.data = 9 * torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).double()
    model.bias.data = -model.weight.data.sum(1) / 2
    labels, line = model(images).argmax(1), np.linspace(-0.12, 0.12, 31)
    exact = np.max(
        [
            compute_realized_costs(
                asymmetric_costs, model, images + torch.tensor(shift), labels, temperature
            )
            for shift in itertools.product(line, line)
        ],
        axis=0,
    )
    attack = {"eps": 0.12, "steps": 30, "restarts": 3, "decay": True, "momentum": 0.5}
    aware, blind = (
        compute_realized_costs(
            asymmetric_costs,
            model,
            pgd(model, images, labels, objective=kind(asymmetric_costs, temperature), **attack),
            labels,
            temperature,
        )
        for kind in (advcost.LabelAware, advcost.MaxiMin)
    )
    assert np.mean(aware >= exact) >= 0.97
    assert aware.mean() > blind.mean()


@pytest.mark.filterwarnings("ignore:The gradient was zero")
def test_label_aware_copes_with_extra_actions_and_free_columns(linear):
    costs = CostMatrix(
        [[0, 9, 9, 1], [9, 0, 9, 1], [9, 9, 0, 1], [9, 9, 9, 1], [2, 2, 2, 1]],
        extra_actions=["refer"],
    )
    model, images, labels = linear
    found = pgd(*linear, eps=0.1, restarts=2, objective=advcost.LabelAware(costs))
    assert (
        compute_realized_costs(costs, model, found, labels, 1).mean()
        > compute_realized_costs(costs, model, images, labels, 1).mean() + 1
    )


@pytest.mark.parametrize("rule", ["minimum_cost", "most_probable"])
@pytest.mark.parametrize("eps", [0.03, 0.3])
def test_stopping_at_the_highest_cost_cost_loses_nothing(linear, asymmetric_costs, rule, eps):
    model, images, labels = linear
    realized_costs, passes = {}, {}
    for select in ("objective", "first"):
        engine, objective = (
            advcost.Engine(model, images),
            advcost.LabelAware(asymmetric_costs, 1.5, rule),
        )
        options = {"objective": objective, "restarts": 3, "select": select}
        logits = model(advcost.pgd(engine, images, labels, eps=eps, **options))
        decisions = (
            asymmetric_costs.decide(logits, 1.5) if rule == "minimum_cost" else logits.argmax(1)
        )
        realized_costs[select], passes[select] = (
            asymmetric_costs.realised(decisions, labels),
            engine.passes,
        )
    assert (realized_costs["first"] >= realized_costs["objective"]).all()
    assert passes["first"] < 0.9 * passes["objective"] or eps < 0.1
