"""The mean cost of a decision rule when only a fraction of the inputs is attacked.

An image's gain is its attacked cost minus its clean cost. The attacker takes images in order of
priority until the fraction is used up, and the mean cost is the clean mean plus their gains over N.

- "uniform": all have one priority, so the attacked images are a random sample.
- "class_aware": the images of the sensitive classes come first.
- "worst_case": the priority is the gain itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from advcost.arrays import Floats
from advcost_study.analysis.outcomes import Outcome

Selection = Literal["uniform", "class_aware", "worst_case"]


class Polyline(NamedTuple):
    """A cost that is linear between increasing `fractions`, which run from 0 to 1."""

    fractions: Floats
    costs: Floats

    def interpolate(self, fractions: Any) -> Any:
        return np.interp(fractions, self.fractions, self.costs)


@dataclass(frozen=True)
class CostCurve:
    """Each image's `clean` and `attacked` cost, and the attacker's `priorities` [images, folds].

    Fold k of F scores the samples k, k + F, ... of a stochastic model. Under worst-case selection
    it takes its priorities from the other fold, so that sampling noise is not counted as a gain.
    """

    clean: Outcome
    attacked: Outcome
    priorities: Floats

    @classmethod
    def build(
        cls, clean: Outcome, attacked: Outcome, selection: Selection, is_sensitive: Any = None
    ) -> Self:
        """`is_sensitive` [images] is needed for "class_aware" selection only."""
        if selection == "uniform":
            return cls(clean, attacked, np.zeros((clean.n, 1)))
        if selection == "class_aware":
            return cls(clean, attacked, 1.0 * np.reshape(is_sensitive, (clean.n, 1)))
        gains = (attacked - clean).samples
        folds = [gains[:, 1::2], gains[:, 0::2]] if gains.shape[1] > 1 else [gains]
        return cls(clean, attacked, np.stack([fold.mean(axis=1) for fold in folds], axis=1))

    def __getitem__(self, indices: Any) -> Self:
        return type(self)(self.clean[indices], self.attacked[indices], self.priorities[indices])

    @property
    def is_linear(self) -> bool:
        return bool(np.ptp(self.priorities) == 0)

    def compute_gains(self) -> Floats:
        """[images, folds]. A row's sum is that image's mean gain."""
        gains, fold_count = (self.attacked - self.clean).samples, self.priorities.shape[1]
        sums = [gains[:, fold::fold_count].sum(axis=1) for fold in range(fold_count)]
        return np.stack(sums, axis=1) / gains.shape[1]

    def compute_attack_probabilities(self, fraction: float) -> Floats:
        """[images, samples]. Images of equal priority have equal probabilities."""
        folds = []
        for priorities in self.priorities.T:
            _, levels, counts = np.unique(-priorities, return_inverse=True, return_counts=True)
            folds.append(allocate_fraction(counts / len(priorities), fraction)[levels])
        sample_count = max(self.clean.samples.shape[1], self.attacked.samples.shape[1])
        return np.stack(folds, axis=1)[:, np.arange(sample_count) % len(folds)]

    def compute_outcome(self, fraction: float) -> Outcome:
        """Each image's expected cost. Its own interval is valid only if the curve is linear."""
        mixture = Outcome.from_mixture([self.clean, self.attacked], [1 - fraction, fraction])
        if self.is_linear:
            return mixture
        weights = self.compute_attack_probabilities(fraction)
        samples = (1 - weights) * self.clean.samples + weights * self.attacked.samples
        return replace(mixture, samples=samples)

    def compute_polyline(self) -> Polyline:
        """The mean cost at every fraction."""
        folds = []
        for priorities, gains in zip(self.priorities.T, self.compute_gains().T, strict=True):
            _, levels, counts = np.unique(-priorities, return_inverse=True, return_counts=True)
            sums = counts, np.bincount(levels, gains)
            folds.append(Polyline(*(np.r_[0, each.cumsum()] / len(gains) for each in sums)))
        fractions = np.unique(np.concatenate([fold.fractions for fold in folds]))
        added_costs = np.sum([fold.interpolate(fractions) for fold in folds], axis=0)
        return Polyline(fractions, self.clean.mean + added_costs)


def allocate_fraction(masses: Floats, fraction: float) -> Floats:
    """How much of each priority level is attacked, from their masses along the last axis."""
    remaining = fraction - (masses.cumsum(axis=-1) - masses)
    return np.clip(remaining / masses, 0, 1)


class Range(NamedTuple):
    start: float
    end: float
    rule: str


def choose_rule(polylines: Mapping[str, Polyline], fraction: float) -> str:
    """The rule of minimum cost. Ties go to the first."""
    return min(polylines, key=lambda name: polylines[name].interpolate(fraction))


def find_rule_ranges(polylines: Mapping[str, Polyline]) -> list[Range]:
    """The rule of minimum cost over each range of fractions, from 0 to 1."""
    knots = np.unique(np.concatenate([each.fractions for each in polylines.values()]))
    costs = np.array([each.interpolate(knots) for each in polylines.values()])
    differences = costs[:, None] - costs
    before, after = differences[..., :-1], differences[..., 1:]
    crosses = before * after < 0
    segments = np.nonzero(crosses)[-1]
    crossings = (
        knots[segments] + np.diff(knots)[segments] * before[crosses] / (before - after)[crosses]
    )
    ranges: list[Range] = []
    for start, end in pairwise(np.unique(np.r_[knots, crossings].round(12)).tolist()):
        rule = choose_rule(polylines, (start + end) / 2)
        if ranges and ranges[-1].rule == rule:
            start = ranges.pop().start
        ranges.append(Range(start, end, rule))
    return ranges


def format_percent(fraction: float) -> str:
    """Two significant figures, and never 100% for less than 1."""
    return f"{100 * fraction:.2g}%" if fraction < 0.99 else f"{100 * fraction:.4g}%"
