import numpy as np
import pytest
from scipy.stats import binomtest

from advcost.intervals import Estimate, estimate_difference, estimate_mean
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.resampling import estimate_seed_difference, estimate_statistic
from advcost_study.report.claims import evaluate_claim


@pytest.mark.parametrize(("correct", "n"), [(0, 20), (7, 50), (400, 1000), (30, 30)])
def test_accuracy_intervals_are_clopper_pearson(correct, n):
    estimate, exact = estimate_mean(np.arange(n) < correct), binomtest(correct, n).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(exact), abs=0.006)


def test_rare_high_cost_errors_do_not_fool_the_interval():
    levels, chances = [0, 1, 5, 200], [0.5, 0.2, 0.295, 0.005]
    samples = np.random.default_rng(0).choice(levels, (200, 100), p=chances)
    intervals = [estimate_mean(sample, 0, 200) for sample in samples]
    assert np.mean([each.low <= np.dot(levels, chances) <= each.high for each in intervals]) >= 0.95


def test_many_distinct_values_give_the_normal_interval():
    values = np.random.default_rng(0).random(5000)
    estimate = estimate_mean(values)
    assert estimate.high - estimate.low == pytest.approx(3.92 * values.std() / 5000**0.5, rel=0.06)


def test_pairing_resolves_what_separate_intervals_cannot():
    first = np.arange(1000) < 520
    second = np.arange(1000) < 500
    assert estimate_mean(first).low < estimate_mean(second).high
    assert estimate_difference(first, second).low > 0


def test_a_ratio_is_resampled_in_pairs():
    column = np.random.default_rng(0).random(50)
    ratio = estimate_statistic(lambda mean: mean[0] / mean[1], np.stack([3 * column, column], 1))
    assert (ratio.low, ratio.high) == pytest.approx((3, 3))


@pytest.mark.parametrize(
    ("ends", "verdict", "shown"),
    [
        ([(1, 2), (0.1, 3)], "reproduced", 0.1),
        ([(1, 2), (-1, 3)], "unresolved", -1),
        ([(0, 1)], "unresolved", 0),
        ([(-9, 9), (-2, -1)], "contradicted", -2),
    ],
)
def test_verdicts(ends, verdict, shown):
    weakest, found = evaluate_claim([Estimate(np.mean(each), *each, 10) for each in ends])
    assert (found, weakest.low) == (verdict, shown)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_round_off_does_not_move_an_interval(unit):
    random = np.random.default_rng(0)
    exact = random.integers(-20, 20, 500) / 10 * unit
    rough = exact + random.normal(size=500) * 1e-16 * unit
    for interval in (
        lambda values: estimate_mean(values, -2 * unit, 2 * unit),
        lambda values: estimate_statistic(float, values),
    ):
        assert vars(interval(rough)) == pytest.approx(vars(interval(exact)), rel=1e-9, abs=0)


def simulate_seeds(generator, difficulties, seed_deviation):
    """Three networks whose true mean accuracy is 50%."""
    abilities = generator.normal(0, seed_deviation, (3, 1))
    noise = generator.normal(0, 0.3, (3, len(difficulties)))
    return [Outcome.from_fractions(each[:, None]) for each in abilities + noise > difficulties]


def test_the_seed_interval_covers_where_that_of_the_images_does_not():
    generator, covered = np.random.default_rng(0), []
    for _ in range(200):
        difficulties = generator.normal(size=1000)
        first, second = (simulate_seeds(generator, difficulties, 0.1) for _ in range(2))
        over_images = (Outcome.from_mixture(first) - Outcome.from_mixture(second)).estimate
        estimates = over_images, estimate_seed_difference(first, second)
        covered.append([each.low <= 0 <= each.high for each in estimates])
    over_images, over_seeds = np.mean(covered, axis=0)
    assert over_images < 0.6 and 0.92 <= over_seeds < 1


def test_one_seed_needs_references_for_its_variance():
    generator = np.random.default_rng(0)
    difficulties = generator.normal(size=1000)
    first, second = (simulate_seeds(generator, difficulties, 0.2) for _ in range(2))
    with pytest.raises(ValueError, match="seeds"):
        estimate_seed_difference(first[:1], second[:1])
    single = estimate_seed_difference(first[:1], second[:1], (first, second))
    three = estimate_seed_difference(first, second)
    assert (single.high - single.low) / (three.high - three.low) == pytest.approx(3**0.5, rel=0.1)
