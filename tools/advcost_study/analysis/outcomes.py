"""Per-image costs or accuracies, and the means, worst cases and differences that follow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import comb

from advcost.arrays import Floats, Integers
from advcost.costs import CostMatrix, DecisionRule
from advcost.intervals import Estimate, estimate_mean


@dataclass(frozen=True, eq=False)
class Outcome:
    """`samples` is [images, noise samples]. A difference of outcomes is paired by image.

    `minimum` and `maximum` are the possible values for each true class. They bound the interval.
    An Outcome is a scalar to NumPy and pandas, so that it can be a cell of a DataFrame.
    """

    samples: Floats
    minimum: Floats
    maximum: Floats

    @classmethod
    def from_decisions(
        cls, costs: CostMatrix, rule: DecisionRule, decisions: Integers, labels: Integers
    ) -> Self:
        possible = rule.get_possible_costs(costs)
        return cls(
            costs.values[decisions, labels[:, None]], possible.min(axis=0), possible.max(axis=0)
        )

    @classmethod
    def from_constant(cls, costs: CostMatrix, labels: Integers, action: int | None = None) -> Self:
        """The costs of one action for every image, by default the best for these labels."""
        row = costs.values[costs.best_constant(labels) if action is None else action]
        return cls(row[labels, None], row, row)

    @classmethod
    def from_accuracy(cls, decisions: Integers, labels: Integers) -> Self:
        """In percent."""
        return cls.from_fractions(decisions == labels[:, None])

    @classmethod
    def from_fractions(cls, fractions: Any) -> Self:
        """In percent, from values [images, samples] between 0 and 1."""
        return cls(100 * np.asarray(fractions, float), np.zeros(1), np.full(1, 100.0))

    @classmethod
    def from_mixture(cls, outcomes: Iterable[Self], weights: Any = None) -> Self:
        """Of one of several rules or networks, picked at random. Weights are equal by default."""
        outcomes = list(outcomes)
        weights = [1 / len(outcomes)] * len(outcomes) if weights is None else np.ravel(weights)
        fields = zip(
            *((each.samples, each.minimum, each.maximum) for each in outcomes), strict=True
        )
        return cls(*(np.tensordot(weights, np.broadcast_arrays(*arrays), 1) for arrays in fields))

    @classmethod
    def from_worst(cls, attacks: Iterable[Self]) -> Self:
        """Each image that all the attacks cover, under its attack of highest cost."""
        attacks = list(attacks)
        image_count = min(each.n for each in attacks)
        samples = np.stack([each.samples[:image_count] for each in attacks], axis=1)
        return replace(attacks[0], samples=select_worst_attack(samples, samples))

    def compute_best_of(self, try_count: int) -> Self:
        """The maximum of `try_count` samples, as a mean over every such subset of the samples.

        The result's own samples are the jackknife's pseudo-values, so its interval covers them.
        """

        def compute_mean(samples: Floats) -> Floats:
            count = samples.shape[1]
            return np.sort(samples, axis=1) @ (
                comb(np.arange(count), try_count - 1) / comb(count, try_count)
            )

        if not 0 < try_count < (count := self.samples.shape[1]):
            raise ValueError(f"{count} samples allow from 1 to {count - 1} tries, not {try_count}.")
        others = np.stack(
            [compute_mean(np.delete(self.samples, i, axis=1)) for i in range(count)], 1
        )
        return replace(
            self, samples=count * compute_mean(self.samples)[:, None] - (count - 1) * others
        )

    def count_images(self, value: float) -> int:
        return int((self.image_means == value).sum())

    def __float__(self) -> float:
        return self.mean

    def __format__(self, spec: str) -> str:
        return format(self.estimate, spec)

    def __repr__(self) -> str:
        return format(self)

    def __getitem__(self, indices: Any) -> Self:
        return replace(self, samples=self.samples[indices])

    def __neg__(self) -> Self:
        return type(self)(-self.samples, -self.maximum, -self.minimum)

    def __sub__(self, other: Self) -> Self:
        if not isinstance(other, Outcome):
            return NotImplemented  # a Series then subtracts cell by cell
        sample_counts = self.samples.shape[1], other.samples.shape[1]
        is_paired = sample_counts[0] == sample_counts[1] or 1 in sample_counts
        subtracted = other.samples if is_paired else other.samples.mean(axis=1, keepdims=True)
        return type(self)(
            self.samples - subtracted, self.minimum - other.maximum, self.maximum - other.minimum
        )

    @property
    def n(self) -> int:
        return len(self.samples)

    @property
    def image_means(self) -> Floats:
        return self.samples.mean(axis=1)

    @property
    def mean(self) -> float:
        return float(self.samples.mean())

    @cached_property
    def estimate(self) -> Estimate:
        return estimate_mean(self.samples, self.minimum.min(), self.maximum.max())


def stack_means(outcomes: Any) -> Floats:
    """[images, ...]: the image means of a list, Series or DataFrame of outcomes."""
    cells = np.asarray(outcomes, dtype=object)
    return np.stack([each.image_means for each in cells.flat], axis=1).reshape(-1, *cells.shape)


def select_worst_attack(costs: Floats, values: Any) -> Any:
    """`values` under each image's attack of highest cost. Both are [images, attacks, samples].

    With several samples, the even ones select the attack and the odd ones are returned, so that
    sampling noise does not bias the result.
    """
    attacks = costs[:, :, 0::2].mean(axis=2).argmax(axis=1)
    selected = values[np.arange(len(costs)), attacks]
    return selected[:, 1::2] if costs.shape[2] > 1 else selected
