"""Costs and intervals when the attacker picks which inputs to attack."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.selection import CostCurve, choose_rule, find_rule_ranges
from advcost_study.analysis.selection_intervals import CurveEstimator

MAX_COST = 200.0
SELECTIONS = ["uniform", "class_aware", "worst_case"]


def make_outcome(costs, minimum=0.0, maximum=MAX_COST):
    sample_count = np.reshape(costs, (len(costs), -1)).astype(float)
    return Outcome(sample_count, np.full(1, minimum), np.full(1, maximum))


def sample_costs(seed, image_count, probabilities=(0.6, 0.3, 0.1)):
    generator = np.random.default_rng(seed)
    clean = generator.choice([0.0, 1, 5], image_count)
    return clean, np.maximum(
        clean, generator.choice([0, 5, MAX_COST], image_count, p=probabilities)
    )


def build_curve(clean, attacked, selection="worst_case"):
    return CostCurve.build(make_outcome(clean), make_outcome(attacked), selection, clean == 0)


def build_constant(cost, image_count):
    outcome = make_outcome([cost] * image_count, cost, cost)
    return CostCurve.build(outcome, outcome, "worst_case")


@given(st.integers(0, 999), st.integers(0, 8))
def test_worst_case_selection_is_the_maximum_over_subsets_and_uniform_the_mean(seed, count):
    clean, attacked = sample_costs(seed, 8)
    subsets = map(list, combinations(range(8), count))
    costs = [clean.mean() + (attacked - clean)[subset].sum() / 8 for subset in subsets]
    for selection, expected in ("worst_case", max(costs)), ("uniform", np.mean(costs)):
        curve = build_curve(clean, attacked, selection)
        assert curve.compute_outcome(count / 8).mean == pytest.approx(expected)
        assert curve.compute_polyline().interpolate(count / 8) == pytest.approx(expected)


def test_class_aware_selection_samples_the_sensitive_images_first():
    curve = build_curve(np.array([0, 0, 1, 1]), np.array([200, 0, 5, 1]), "class_aware")
    costs = curve.compute_polyline().interpolate([0, 0.25, 0.5, 0.75, 1])
    assert costs.tolist() == [0.5, 25.5, 50.5, 51, 51.5]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_ends_of_a_curve_have_the_clean_and_attacked_intervals(selection):
    curve = build_curve(*sample_costs(0, 500), selection)
    estimator = CurveEstimator(curve)
    for end, near_end, outcome in (0, 1e-9, curve.clean), (1, 1 - 1e-9, curve.attacked):
        assert estimator.estimate(end) == outcome.estimate
        assert vars(estimator.estimate(near_end)) == pytest.approx(vars(outcome.estimate), 0.03)


@pytest.mark.parametrize(("image_count", "fraction"), [(100, 0.005), (1000, 0.002), (1000, 0.05)])
def test_intervals_cover_the_population_cost_when_the_largest_gain_is_rare(image_count, fraction):
    probabilities = 0.696, 0.3, 0.004
    population = build_curve(*sample_costs(1000, 500_000, probabilities))
    expected, covered = population.compute_outcome(fraction).mean, []
    for seed in range(100):
        curve = build_curve(*sample_costs(seed, image_count, probabilities))
        estimate = CurveEstimator(curve).estimate(fraction)
        covered.append(estimate.low <= expected <= estimate.high)
    assert np.mean(covered) >= 0.94


def test_the_upper_limit_allows_for_a_gain_that_no_image_shows():
    attacked = np.r_[np.ones(10), np.zeros(190)]
    assert (
        CurveEstimator(build_curve(np.zeros(200), attacked)).estimate(0.01).high > 0.01 * MAX_COST
    )


def test_sampling_noise_of_a_stochastic_model_is_no_gain():
    clean, attacked = MAX_COST * (np.random.default_rng(0).random((2, 4000, 8)) < 0.02)
    curve = build_curve(clean, attacked)
    assert curve.compute_outcome(0.1).mean == pytest.approx(clean.mean(), abs=0.2)
    assert curve.compute_polyline().interpolate(0.1) == pytest.approx(
        curve.compute_outcome(0.1).mean
    )
    assert curve.compute_outcome(1).mean == pytest.approx(attacked.mean())


@pytest.mark.parametrize("selection", SELECTIONS)
def test_at_the_break_even_limits_the_difference_has_a_limit_of_zero(selection):
    estimator = CurveEstimator(
        build_curve(*sample_costs(0, 2000), selection), build_constant(6, 2000)
    )
    break_even = estimator.estimate_break_even()
    assert 0 < break_even.low < break_even.mean < break_even.high < 1
    assert estimator.estimate(break_even.mean).mean == pytest.approx(0, abs=1e-9)
    if selection != "uniform":
        assert estimator.estimate(break_even.low).high == pytest.approx(0, abs=1e-5)
        assert estimator.estimate(break_even.high).low == pytest.approx(0, abs=1e-5)


def test_pooling_many_distinct_costs_keeps_the_interval():
    clean, attacked = sample_costs(0, 5000)
    jitter = np.random.default_rng(0).uniform(0, 1e-3, 5000)
    expected = CurveEstimator(build_curve(clean, attacked)).estimate(0.2)
    pooled = CurveEstimator(build_curve(clean + jitter, attacked + 2 * jitter)).estimate(0.2)
    assert vars(pooled) == pytest.approx(vars(expected), 0.01)


@given(st.integers(0, 999), st.floats(0, 1))
def test_each_range_names_the_rule_of_minimum_cost(seed, fraction):
    polylines = {
        str(index): build_curve(*sample_costs(3 * seed + index, 12)).compute_polyline()
        for index in range(3)
    }
    ranges = find_rule_ranges(polylines)
    assert (ranges[0].start, ranges[-1].end) == (0, 1)
    rule = next(each.rule for each in ranges if fraction <= each.end)
    expected = polylines[choose_rule(polylines, fraction)].interpolate(fraction)
    assert polylines[rule].interpolate(fraction) == pytest.approx(expected)
