"""The certified cost, where the truth is exact."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest
from torch import nn

import advcost
from advcost import CostMatrix, SmoothedClassifier, certify_cost
from advcost.certificate import SmoothedRule
from advcost.costs import DecisionRule

BINARY = CostMatrix([[0, 9], [1, 0]])  # deciding 1 costs less once its probability exceeds 0.1
SIGMA = RADIUS = 0.25


@pytest.fixture
def halfspace():
    """A linear model, and each image's signed distance from its minimum-cost decision boundary.

    Smoothing leaves that boundary where it is.
    """
    model, images = nn.Linear(4, 2).double(), torch.rand(300, 4, dtype=torch.float64)
    direction = torch.tensor([0.5, -0.5, 0.5, -0.5], dtype=torch.float64)
    model.weight.data, model.bias.data = torch.stack([0 * direction, 8 * direction]), 0 * model.bias
    distances = (images @ direction + np.log(9) / 8).numpy()
    return model, images, (images @ direction > 0).long(), distances, direction


def test_a_linear_models_certificate_is_sound_and_nearly_exact(halfspace):
    model, images, labels, distances, _ = halfspace
    result = certify_cost(model, images, labels, BINARY, sample_count=4000, radius=RADIUS)
    expected = np.c_[distances - RADIUS < 0, distances + RADIUS > 0]
    assert (result.reachable_actions >= expected).all()
    is_clear = np.abs(np.abs(distances) - RADIUS) > 0.05
    assert np.array_equal(result.reachable_actions[is_clear], expected[is_clear])
    exact = np.where(expected, BINARY.values[:, labels].T, 0).max(axis=1)
    assert (result.certified_costs >= exact).all() and result.mean < 1.2 * exact.mean()
    assert result.high > result.mean + 0.001 * 9 and result.n == 300


def test_an_offset_moves_the_boundary_by_half_of_it_in_units_of_sigma(halfspace):
    model, images, _, distances, _ = halfspace
    decisions = SmoothedClassifier(model, BINARY, offsets=[0, 1], sample_count=2000)(images, seed=0)
    is_clear = np.abs(distances + SIGMA / 2) > 0.03
    assert np.array_equal(decisions[is_clear], distances[is_clear] + SIGMA / 2 > 0)


def test_the_deployed_classifier_stays_within_its_certificate_under_the_best_attack(halfspace):
    model, images, labels, _, direction = halfspace
    costs = CostMatrix([[0, 9], [1, 0], [4, 4]], extra_actions=["refer"])
    options = {"sample_count": 300, "fallback": "refer"}
    result = certify_cost(model, images, labels, costs, radius=0.1, **options)
    smoothed, fallback_count = SmoothedClassifier(model, costs, **options), 0
    for sign in 1, -1:
        decisions = smoothed((images + sign * 0.1 * direction).clamp(0, 1), seed=1)
        assert result.reachable_actions[np.arange(300), decisions].all()
        fallback_count += (decisions == 2).sum()
    assert fallback_count > 10 and not result.reachable_actions[:, 2].all()


@given(st.integers(0, 2**32), st.floats(0, 1.5), st.sampled_from([[0] * 4, [0, 0, 1, 1], range(4)]))
def test_certificates_fail_no_more_often_than_alpha(seed, rho, groups):
    """Each attack moves the probabilities as far as a half-space in the noise can."""
    generator, alpha = np.random.default_rng(seed), 0.05
    probabilities = generator.dirichlet([0.4] * 4)
    rule = SmoothedRule(np.array(groups), generator.uniform(0, 1, 4))
    reachable = rule.find_reachable(generator.multinomial(100, probabilities, 400), rho, alpha)
    order = generator.permutation(4)
    edges = ndtr(ndtri(probabilities[order].cumsum().clip(max=1)) + rho)
    attacked = np.diff(edges, prepend=0)[order.argsort()]
    assert reachable[:, rule.decide(attacked[None])[0]].mean() >= 1 - alpha


def test_with_two_classes_it_is_cohens_certificate():
    rule, votes = SmoothedRule.from_rule(DecisionRule(), 2), np.array([[950, 50]])
    lower = binomtest(950, 1000).proportion_ci(1 - 0.003 / 3).low  # three columns share alpha
    radius = ndtri(lower)
    assert rule.find_reachable(votes, radius - 1e-6, 0.003).tolist() == [[True, False]]
    assert rule.find_reachable(votes, radius + 1e-6, 0.003).tolist() == [[True, True]]


def test_sensitive_classes_do_not_split_the_vote_for_an_alarm():
    costs, votes = CostMatrix.from_groups(3, [0, 1]), np.array([[490, 480, 30]])
    grouped, flat = (SmoothedRule.from_rule(DecisionRule(each), 3) for each in (costs, None))
    assert grouped.find_reachable(votes, 1, 0.001).tolist() == [[True, True, False]]
    assert flat.find_reachable(votes, 1, 0.001).all()


def test_sampling_is_batched_and_seeded(halfspace):
    model, images, *_ = halfspace
    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    smoothed = SmoothedClassifier(model, BINARY, sample_count=700, batch_size=50)
    votes = smoothed.count_votes(images[:3], 0)
    assert (votes.sum(axis=1) == 700).all() and max(sizes) == 50
    assert np.array_equal(smoothed.count_votes(images[:3], 0), votes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 0}, "sigma must be above 0"),
        ({"alpha": 1}, "alpha is a probability"),
        ({"radius": -1}, "radius cannot be negative"),
        ({"offsets": [1]}, "offsets must be 2 finite numbers"),
        ({"fallback": "refer"}, "Unknown fallback"),
    ],
)
def test_a_bad_setting_is_refused(halfspace, options, message):
    with pytest.raises(ValueError, match=message):
        certify_cost(*halfspace[:3], BINARY, **options)


def test_a_model_with_noise_of_its_own_is_refused(halfspace):
    model, images, labels, *_ = halfspace
    with pytest.raises(ValueError, match="needs a deterministic model"):
        certify_cost(advcost.add_pni(model), images, labels, BINARY)
