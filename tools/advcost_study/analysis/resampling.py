"""Uncertainty beyond that of one mean: for ratios, game equilibria and training seeds."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from advcost.arrays import Floats
from advcost.game import Support, solve_game
from advcost.intervals import Estimate, round_for_grouping, widen_interval
from advcost.validation import check_count
from advcost_study.analysis.outcomes import Outcome, stack_means


def resample_means(values: Floats, resample_count: int = 2000) -> Floats:
    """[resamples, ...]: the means of `values` [images, ...] over resamples of the images."""
    check_count(resample_count, "resamples")
    rows = values.reshape(len(values), -1)
    _, indices, counts = np.unique(
        round_for_grouping(rows), axis=0, return_index=True, return_counts=True
    )
    weights = np.random.default_rng(0).multinomial(
        len(values), counts / len(values), resample_count
    )
    return (weights @ rows[indices] / len(values)).reshape(resample_count, *values.shape[1:])


def estimate_statistic(
    statistic: Callable[[Floats], float], values: Floats, resample_count: int = 2000
) -> Estimate:
    """A percentile interval for a function of the column means, such as a ratio."""
    resampled = [statistic(means) for means in resample_means(values, resample_count)]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(float(statistic(values.mean(axis=0))), float(low), float(high), len(values))


def estimate_seed_difference(
    first: Collection[Outcome],
    second: Collection[Outcome],
    references: tuple[Collection[Outcome], Collection[Outcome]] | None = None,
) -> Estimate:
    """The difference of two means over seeds, with the variance of both the images and the seeds.

    `references` supply each side's variance between seeds, and default to the sides themselves.
    That variance includes some of the images' own, so the interval is conservative.
    """
    groups = [[each.mean for each in group] for group in references or (first, second)]
    degrees_of_freedom = np.array([check_count(len(each), "seeds", 2) - 1 for each in groups])
    variances = np.array([np.var(each, ddof=1) for each in groups]) / [len(first), len(second)]
    difference = Outcome.from_mixture(first) - Outcome.from_mixture(second)
    if not variances.any():
        return difference.estimate
    pooled_degrees = variances.sum() ** 2 / (variances**2 / degrees_of_freedom).sum()
    return widen_interval(difference.estimate, variances.sum(), pooled_degrees + 1)


def resample_supports(outcomes: Any, resample_count: int = 1000) -> dict[Support, float]:
    """How often each support is the equilibrium of `outcomes` [defenders, attackers]."""
    tables = resample_means(stack_means(outcomes), resample_count)
    counts = Counter(solve_game(table).support for table in tables)
    return {support: count / resample_count for support, count in counts.most_common()}
