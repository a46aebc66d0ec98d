"""95% intervals for cost curves, their paired differences, and break-even fractions."""

from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from advcost.arrays import Floats, Integers
from advcost.intervals import BOOTSTRAP_SIZE, Estimate, add_shared_variance, clip_interval
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.selection import CostCurve, allocate_fraction

MAX_GROUP_COUNT = 512  # similar images are pooled beyond this, so the time does not grow with n
SCAN_FRACTIONS = np.r_[0, np.geomspace(1e-5, 1, 41)]


class CurveEstimator:
    """The mean cost of `curve` or, given a `baseline` on the same images, its excess over that.

    The interval is `estimate_mean`'s Bayesian bootstrap, with the attacker's selection made anew
    under every weighting of the images. Its one unobserved image has the highest possible cost, so
    the upper limit covers the largest gain even if the sample holds no such image.
    """

    def __init__(self, curve: CostCurve, baseline: CostCurve | None = None) -> None:
        self.curve, self.baseline = curve, baseline
        self.terms = [(1, curve)] if baseline is None else [(1, curve), (-1, baseline)]
        self.is_linear = all(each.is_linear for _, each in self.terms)

    def compute_outcome(self, fraction: float) -> Outcome:
        outcome = self.curve.compute_outcome(fraction)
        return outcome - self.baseline.compute_outcome(fraction) if self.baseline else outcome

    def estimate(self, fraction: float) -> Estimate:
        outcome = self.compute_outcome(fraction)
        if self.is_linear or fraction in (0, 1):
            return outcome.estimate
        low, high = (self._compute_quantile(fraction, end, outcome) for end in ("low", "high"))
        estimate = Estimate(outcome.mean, low, high, outcome.n)
        bounds = outcome.minimum.min(), outcome.maximum.max()
        return clip_interval(add_shared_variance(estimate, outcome.samples), *bounds)

    def _compute_quantile(self, fraction: float, end: str, bounds: Outcome) -> float:
        unobserved_weights, means, levels = self._posterior
        for masses, gains in levels:
            means = means + np.vecdot(allocate_fraction(masses, fraction), gains)
        if end == "low":
            return float(np.quantile(means + unobserved_weights * bounds.minimum.min(), 0.025))
        return float(np.quantile(means + unobserved_weights * bounds.maximum.max(), 0.975))

    def _compute_limit(self, fraction: float, end: str) -> float:
        """One end of `estimate`. For a deterministic model it takes no pass over the images."""
        is_stochastic = any(each.attacked.samples.shape[1] > 1 for _, each in self.terms)
        if self.is_linear or fraction in (0, 1) or is_stochastic:
            return float(getattr(self.estimate(fraction), end))
        first_image = CurveEstimator(self.curve[:1], self.baseline and self.baseline[:1])
        return self._compute_quantile(fraction, end, first_image.compute_outcome(fraction))

    @cached_property
    def _posterior(self) -> tuple[Floats, Floats, list[tuple[Floats, Floats]]]:
        """Per weighting: the unobserved image's weight, and the clean mean of the others.

        The list has each fold's mass and signed gain, as [weightings, priority levels].
        """
        columns = [self.compute_outcome(0).image_means]
        for sign, curve in self.terms:
            for priorities, gains in zip(curve.priorities.T, curve.compute_gains().T, strict=True):
                columns += [priorities, sign * gains]
        groups = _group_rows(np.stack(columns, axis=1))
        counts = np.bincount(groups)
        clean, *pooled = (np.bincount(groups, column) / counts for column in columns)
        weights = np.random.default_rng(0).dirichlet([*counts, 1], BOOTSTRAP_SIZE)
        observed, levels = weights[:, :-1], []
        for priorities, gains in zip(pooled[0::2], pooled[1::2], strict=True):
            _, level = np.unique(-_quantise(priorities, 2**32), return_inverse=True)
            membership = np.eye(level.max() + 1)[level]
            levels.append((observed @ membership, observed * gains @ membership))
        return weights[:, -1], observed @ clean, levels

    def estimate_break_even(self) -> Estimate:
        """The fraction up to which the curve stays below its baseline.

        The interval's limits are where those of the difference first reach 0.
        """
        assert self.baseline
        curve, baseline = self.curve.compute_polyline(), self.baseline.compute_polyline()
        knots = np.union1d(curve.fractions, baseline.fractions)
        mean = _find_first_root(knots, curve.interpolate(knots) - baseline.interpolate(knots))

        def find_limit(end: str) -> float:
            if self.is_linear:
                fractions = np.array([0.0, 1.0])
                values = np.array([self._compute_limit(each, end) for each in fractions])
                return _find_first_root(fractions, values)
            for index, fraction in enumerate(SCAN_FRACTIONS):
                if self._compute_limit(fraction, end) >= 0:
                    bracket = SCAN_FRACTIONS[index - 1], fraction
                    return brentq(self._compute_limit, *bracket, (end,), 1e-9) if index else 0.0
            return 1.0

        return Estimate(mean, find_limit("high"), find_limit("low"), self.curve.clean.n)


def _find_first_root(fractions: Floats, values: Floats) -> float:
    """Where a polyline first reaches 0 from below: 0 if it starts there, and 1 if it never does."""
    if values[0] >= 0 or values.max() < 0:
        return float(values[0] < 0)
    index = int(np.argmax(values >= 0))
    return float(np.interp(0, values[index - 1 : index + 1], fractions[index - 1 : index + 1]))


def _quantise(values: Floats, level_count: int) -> Floats:
    scale = np.abs(values).max(axis=0)
    return np.rint(values / np.where(scale > 0, scale, 1) * level_count)


def _group_rows(rows: Floats) -> Integers:
    """Each row's group, at the finest resolution that gives at most MAX_GROUP_COUNT groups."""
    for exponent in 32, *range(9, -1, -1):
        _, groups = np.unique(_quantise(rows, 2**exponent), axis=0, return_inverse=True)
        if groups.max() < MAX_GROUP_COUNT:
            break
    return groups
