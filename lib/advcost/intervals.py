"""95% intervals for a mean, which keep their coverage when high-cost errors are rare."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from advcost.arrays import Floats

BOOTSTRAP_SIZE = 10_000
MAX_LEVEL_COUNT = 256  # similar values are pooled beyond this, so the time does not grow with n


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, from `n` images."""

    mean: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        spec = re.sub(r"^(\+?)(?=,?\.\d+[f%]$)", r"\1z", spec or ".2f")  # no "-0.00"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __mul__(self, factor: float) -> "Estimate":
        low, high = sorted([self.low * factor, self.high * factor])
        return Estimate(self.mean * factor, low, high, self.n)


def estimate_mean(
    values: Any, minimum: float = 0.0, maximum: float = 1.0, look_count: int = 1
) -> Estimate:
    """The mean of `values` [images] or [images, samples], which can lie in [minimum, maximum].

    This is Gaffke's bound (2005): a Bayesian bootstrap with one unobserved image, which has the
    maximum for the upper limit and the minimum for the lower. On 0/1 values it equals Clopper and
    Pearson's. If sampling could stop at any of `look_count` points, they share the 5% (Bonferroni).
    """
    samples = np.asarray(values, dtype=float).reshape(len(values), -1)
    means = samples.mean(axis=1)
    keys = round_for_grouping(means)
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    levels = means[first_indices]
    if len(levels) > MAX_LEVEL_COUNT:
        bins = np.rint((keys - keys.min()) / np.ptp(keys) * (MAX_LEVEL_COUNT - 1))
        _, groups, counts = np.unique(bins, return_inverse=True, return_counts=True)
        levels = np.bincount(groups, means) / counts
    bounds = float(minimum), float(maximum)
    limits = _compute_limits(tuple(levels), tuple(counts), *bounds, 0.025 / look_count)
    estimate = Estimate(float(means.mean()), *limits, len(means))
    return clip_interval(add_shared_variance(estimate, samples), minimum, maximum)


@lru_cache(maxsize=1024)  # a report shows many estimates more than once
def _compute_limits(
    levels: tuple[float, ...], counts: tuple[int, ...], minimum: float, maximum: float, tail: float
) -> tuple[float, float]:
    weights = np.random.default_rng(0).dirichlet([*counts, 1], BOOTSTRAP_SIZE)
    observed, unobserved_weights = weights[:, :-1] @ np.array(levels), weights[:, -1]
    low = np.quantile(observed + unobserved_weights * minimum, tail)
    return float(low), float(np.quantile(observed + unobserved_weights * maximum, 1 - tail))


def estimate_difference(first: Any, second: Any, look_count: int = 1) -> Estimate:
    """The mean of first - second on the same images, where both lie in [0, 1]."""
    return estimate_mean(np.subtract(first, second, dtype=float), -1, 1, look_count)


def compute_shared_variance(samples: Floats) -> float:
    """The variance of the mean of [images, samples] that comes from noise shared within a batch."""
    image_count, sample_count = samples.shape
    if sample_count < 2:
        return 0.0
    independent_variance = samples.var(axis=1, ddof=1).mean() / image_count
    return max(float(samples.mean(axis=0).var(ddof=1) - independent_variance), 0) / sample_count


def add_shared_variance(estimate: Estimate, samples: Floats) -> Estimate:
    return widen_interval(estimate, compute_shared_variance(samples), samples.shape[1])


def widen_interval(estimate: Estimate, variance: float, sample_count: float) -> Estimate:
    """Add a `variance` that was estimated from few samples, by the Welch-Satterthwaite equation."""
    if not variance:
        return estimate
    half_widths = np.array([estimate.mean - estimate.low, estimate.high - estimate.mean])
    total = (half_widths / ndtri(0.975)) ** 2 + variance
    below, above = np.sqrt(total) * stdtrit((total / variance) ** 2 * (sample_count - 1), 0.975)
    return replace(estimate, low=estimate.mean - float(below), high=estimate.mean + float(above))


def clip_interval(estimate: Estimate, minimum: float, maximum: float) -> Estimate:
    low, high = max(estimate.low, float(minimum)), min(estimate.high, float(maximum))
    return replace(estimate, low=low, high=high)


def round_for_grouping(values: Floats) -> Floats:
    """Scaled and rounded, so that equal values group alike on every CPU despite round-off."""
    return np.round(values / (float(np.abs(values).max()) or 1.0), 10)
