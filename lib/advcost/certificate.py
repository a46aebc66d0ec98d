"""The actions that an L2 attack can force on a smoothed decision rule (Cohen et al. 2019).

Let q[a] be the probability of action a on an image with Gaussian noise of deviation sigma. Within
an L2 radius, the score Phi^-1(q[a]) moves by at most rho = radius / sigma (Salman et al. 2019). So
does the score of any set of actions. `votes` [images, actions] count independent noise samples, of
which every image has the same number.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr, ndtri

from advcost.arrays import Floats, Integers, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.intervals import Estimate, estimate_mean

type Mask = NDArray[np.bool_]  # [images, actions]


@dataclass(frozen=True)
class CertifiedCost(Estimate):
    """An upper bound on the mean worst-case cost. `high` allows for certificates that fail."""

    certified_costs: Floats = field(repr=False)
    reachable_actions: Mask = field(repr=False)


@dataclass(frozen=True)
class SmoothedRule:
    """It takes the group of highest score, and then the action of highest score in that group.

    `groups` and `offsets` are [actions]. An action's offset is added to its score, and a group gets
    its largest. Groups keep similar actions, such as several alarms, from splitting their votes.
    """

    groups: Integers
    offsets: Floats

    @classmethod
    def from_rule(cls, rule: DecisionRule, action_count: int, offsets: Any = None) -> Self:
        """Under minimum cost, actions of equal highest cost form a group. Otherwise all do."""
        offsets = np.zeros(action_count) if offsets is None else to_array(offsets).astype(float)
        if offsets.shape != (action_count,) or not np.isfinite(offsets).all():
            raise ValueError(f"offsets must be {action_count} finite numbers, one for each action.")
        highest_costs = rule.costs.values.max(axis=1) if rule.costs else np.zeros(action_count)
        return cls(np.unique(highest_costs, return_inverse=True)[1], offsets)

    def decide(self, votes: Any) -> Integers:
        """The decision if the votes' frequencies were exact. Ties go to the first action."""
        counts = self._append_groups(votes)
        scores = ndtri(np.clip(counts / np.sum(votes, axis=1, keepdims=True), 0, 1))
        return self._find_candidates(scores, scores).argmax(axis=1)

    def find_reachable(self, votes: Any, rho: float, alpha: float) -> Mask:
        """For each image, a superset of the decisions within `rho`, with probability 1 - alpha."""
        lower, upper = self._compute_limits(self._append_groups(votes), votes, alpha)
        return self._find_candidates(ndtri(lower) - rho, ndtri(upper) + rho)

    def find_unsettled(self, votes: Any, rho: float, alpha: float) -> NDArray[np.bool_]:
        """[images]: whether a new vote of this size, within `rho`, may leave several candidates."""
        from scipy.stats import binom

        lower, upper = self._compute_limits(self._append_groups(votes), votes, alpha)
        sample_count, level = np.sum(votes[0]), alpha / (2 * lower.shape[1])
        fewest = binom.ppf(level, sample_count, ndtr(ndtri(lower) - rho))
        most = binom.isf(level, sample_count, ndtr(ndtri(upper) + rho))
        lower = self._compute_limits(fewest, votes, alpha)[0]
        upper = self._compute_limits(most, votes, alpha)[1]
        return self._find_candidates(ndtri(lower), ndtri(upper)).sum(axis=1) > 1

    def _append_groups(self, votes: Any) -> Floats:
        """[images, actions + groups]."""
        membership = np.eye(self.groups.max() + 1)[self.groups]
        return np.hstack([votes, votes @ membership])

    def _compute_limits(self, counts: Floats, votes: Any, alpha: float) -> tuple[Floats, Floats]:
        """Clopper and Pearson's, which share `alpha` between all of an image's columns."""
        levels, indices = np.unique(counts, return_inverse=True)
        failures, tail = np.sum(votes[0]) - levels, alpha / (2 * counts.shape[1])
        lower = np.where(levels > 0, betaincinv(levels, failures + 1, tail), 0)
        upper = 1 - np.where(failures > 0, betaincinv(failures, levels + 1, tail), 0)
        return lower[indices], upper[indices]

    def _find_candidates(self, lower: Floats, upper: Floats) -> Mask:
        """The actions that can win, if the scores [images, actions + groups] are within limits."""
        members = [self.groups == group for group in range(self.groups.max() + 1)]
        offsets = np.r_[self.offsets, [self.offsets[each].max() for each in members]]
        lower, group_lower = np.hsplit(lower + offsets, [len(self.groups)])
        upper, group_upper = np.hsplit(upper + offsets, [len(self.groups)])
        to_beat = np.stack([lower[:, each].max(axis=1) for each in members], axis=1)
        group_can_win = group_upper >= group_lower.max(axis=1, keepdims=True)
        return group_can_win[:, self.groups] & (upper >= to_beat[:, self.groups])


def summarize_certificates(
    reachable: Mask, labels: Integers, costs: CostMatrix, failure_probability: float
) -> CertifiedCost:
    """Each image's certified cost is the highest cost of an action that is `reachable`."""
    values = costs.values[: reachable.shape[1]]
    certified = np.where(reachable, values[:, labels].T, -np.inf).max(axis=1)
    estimate = estimate_mean(certified, values.min(), values.max())
    high = min(estimate.high + failure_probability * np.ptp(values), values.max())
    estimate = replace(estimate, high=float(high))
    return CertifiedCost(**vars(estimate), certified_costs=certified, reachable_actions=reachable)
