"""Rules, and what follows from their answers."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from advcost import CostMatrix, Engine
from advcost.costs import DecisionRule
from advcost.intervals import estimate_mean
from advcost_study.analysis.outcomes import Outcome

COSTS = CostMatrix([[0, 90], [7, 0], [3, 6], [500, 500]], extra_actions=["refer", "never"])
LABELS = np.arange(200) % 2


@given(st.integers(0, 99), st.floats(0.3, 3))
def test_there_is_one_way_to_break_a_tie(seed, temperature):
    """Confusions within a group are free, so the answers in a group always tie."""
    costs = CostMatrix.from_groups(7, [0, 1, 4], 10, 1, 0, 0)
    torch.manual_seed(seed)
    model, images, rule = nn.Linear(5, 7), torch.rand(64, 5), DecisionRule(costs, temperature)
    model.weight.data *= 9
    recorded = Engine(model, images).compute_decisions(
        images, torch.zeros(64).long(), [rule], costs
    )
    assert np.array_equal(recorded.ravel(), costs.decide(model(images), temperature))
    assert set(recorded.ravel()) <= {0, 2}


def test_a_rule_averages_probabilities_and_not_logits():
    draws = np.array([[[50.0, 0]], [[0, 2]], [[0, 2]]])
    assert [DecisionRule(sample_count=count).decide(draws).item() for count in (1, 3)] == [0, 1]


def test_an_interval_is_bounded_by_what_its_rule_can_cost():
    constant = Outcome.from_constant(COSTS, LABELS, 2)
    bounded = estimate_mean(constant.image_means, 3, 6)
    assert constant.estimate == bounded and bounded.high < 4.75
    assert f"{constant - constant}" == "0.00 [0.00, 0.00]"
    for rule in DecisionRule(), DecisionRule(COSTS):
        assert Outcome.from_decisions(COSTS, rule, LABELS[:, None], LABELS).maximum.tolist() == [
            7,
            90,
        ]


def test_the_worst_attack_is_not_chosen_by_the_samples_that_score_it():
    coins = np.random.default_rng(0).integers(0, 2, (20, 200, 16))
    attacks = [Outcome.from_accuracy(each, LABELS) for each in coins]
    assert Outcome.from_worst(attacks).mean == pytest.approx(50, abs=4)
    assert (
        Outcome.from_worst([Outcome.from_accuracy(each[:, :1], LABELS) for each in coins]).mean
        == 100
    )


@pytest.mark.parametrize("shared", [0, 0.05, 0.3])
def test_intervals_cover_whatever_the_images_share_of_a_sample(shared):
    generator, covered = np.random.default_rng(0), []
    for _ in range(150):
        chance = generator.choice([0.35, 0.65], (1000, 1)) + generator.uniform(-shared, shared, 8)
        estimate = estimate_mean(generator.random(chance.shape) < chance)
        covered.append(estimate.low <= 0.5 <= estimate.high)
    assert 0.92 <= np.mean(covered) <= 0.995


@given(st.integers(0, 999), st.integers(1, 5))
def test_the_worst_of_several_tries_is_the_mean_over_every_choice_of_samples(seed, tries):
    draws = np.random.default_rng(seed).choice([0.0, 1, 5, 200], (4, 6))
    outcome = Outcome(draws, np.zeros(1), np.full(1, 200.0))
    chosen = draws[:, list(combinations(range(6), tries))]
    assert outcome.compute_best_of(tries).image_means == pytest.approx(chosen.max(2).mean(1))
    assert (-(-outcome).compute_best_of(tries)).image_means == pytest.approx(chosen.min(2).mean(1))


def test_the_interval_of_several_tries_covers_a_sample_that_images_share():
    one_bad_draw = Outcome(np.tile([1.0, 0, 0, 0, 0, 0], (500, 1)), np.zeros(1), np.ones(1))
    estimate = one_bad_draw.compute_best_of(2).estimate
    assert estimate.mean == pytest.approx(1 / 3) and estimate.high > 0.6
    with pytest.raises(ValueError, match="from 1 to 5 tries"):
        one_bad_draw.compute_best_of(6)
