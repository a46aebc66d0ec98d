"""What an attack maximises: one value per image, from logits [images, classes].

Parameter files are validated against OBJECTIVES, so importing this module must not load torch.
"""

__lazy_modules__ = ["torch", "advcost.random_keys"]

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advcost.costs import RULE_NAMES, CostMatrix
from advcost.random_keys import sample_uniform
from advcost.validation import check_choice, parse_positive

type ObjectiveFunction = Callable[[Tensor, Tensor], Tensor]  # logits, labels -> [images]


def compute_cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """-log p(class), as softplus of the log odds, so that it has a gradient when p rounds to 1."""
    own, others = _split_logits(logits, classes)
    return torch.nn.functional.softplus(others.logsumexp(1) - own)


def compute_margin(logits: Tensor, labels: Tensor) -> Tensor:
    """max_{k != y} z_k - z_y. It is positive if misclassified, and infinite if z is not finite."""
    own, others = _split_logits(logits, labels)
    return (others.amax(1) - own).where(logits.isfinite().all(1), torch.inf)


def compute_target_margin(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """z_target - z_label. The sign of its gradient does not depend on the scale of z."""
    return (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def compute_preference(logits: Tensor, cost_differences: Tensor) -> Tensor:
    """How far a minimum-cost rule prefers action a to b, given d = C[b] - C[a] per class.

    It prefers a if sum_k d_k p_k > 0. This is the log ratio of that sum's positive part to its
    negative part, which is in logit units and does not saturate.
    """
    # Each part is shifted by its own largest logit. logsumexp of log(0) is three times slower.
    is_positive, is_negative = cost_differences > 0, cost_differences < 0
    positive_shift = logits.detach().where(is_positive, -1e30).amax(-1, keepdim=True)
    negative_shift = logits.detach().where(is_negative, -1e30).amax(-1, keepdim=True)
    shifted = logits - positive_shift.where(is_positive, negative_shift)
    terms = cost_differences * shifted.clamp(-60, 1).exp()
    positive, negative = (part.relu().sum(-1).clamp(min=1e-30).log() for part in (terms, -terms))
    return (positive_shift - negative_shift)[..., 0] + positive - negative


def _split_logits(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The logit of each image's class, and all logits with that one masked."""
    return logits.gather(1, classes[:, None])[:, 0], logits.scatter(1, classes[:, None], -torch.inf)


class Objective:
    """A subclass defines `compute_loss`. The attacker divides the logits by `temperature`."""

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = parse_positive(temperature, "temperature")

    def bind(self, logits: Tensor) -> None:
        """Adapt to the class count, device and dtype of a model's logits."""
        self.class_count = logits.shape[1]

    def choose_targets(self, labels: Tensor, keys: Tensor, restart: int) -> Tensor:
        """Each image's target in one restart, which is passed to `compute_loss`."""
        return labels

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_score(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        """What the best of several restarts is chosen by."""
        return self.compute_loss(logits, labels, targets)

    def compute_success_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """In logit units. It is positive once the attacker has nothing more to gain."""
        return compute_margin(logits, labels)


class Custom(Objective):
    """A user's function."""

    def __init__(self, function: ObjectiveFunction) -> None:
        if not callable(function) or isinstance(function, type):
            raise ValueError(
                "objective must be an objective such as advcost.MaxiMin(costs), or a function "
                f"of logits and labels, not {function!r}."
            )
        super().__init__()
        self.function = function

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        values = self.function(logits, labels)
        if not isinstance(values, Tensor) or (logits.requires_grad and not values.requires_grad):
            raise ValueError(
                "An objective must return a tensor, computed in torch from the logits."
            )
        return values


def to_objective(objective: Objective | ObjectiveFunction) -> Objective:
    return objective if isinstance(objective, Objective) else Custom(objective)


class Untargeted(Objective):
    """-log p(true class)."""

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return compute_cross_entropy(logits / self.temperature, labels)


class Margin(Objective):
    """The largest wrong logit minus the true one (Carlini and Wagner 2017)."""

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return compute_margin(logits, labels)


class RandomTarget(Objective):
    """log p(target), for a wrong class sampled uniformly. Restarts keep the target."""

    def get_candidates(self, labels: Tensor) -> Tensor:
        return torch.arange(self.class_count, device=labels.device) != labels[:, None]

    def choose_targets(self, labels: Tensor, keys: Tensor, restart: int) -> Tensor:
        priorities = sample_uniform(keys, self.class_count)
        return priorities.where(self.get_candidates(labels), -1).argmax(1)

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return -compute_cross_entropy(logits / self.temperature, targets)


class CostObjective(Objective):
    """An objective that knows the cost matrix C. `values` is C on the model's device."""

    def __init__(self, costs: CostMatrix, temperature: float = 1.0) -> None:
        super().__init__(temperature)
        self.costs = costs

    def bind(self, logits: Tensor) -> None:
        super().bind(logits)
        if self.class_count != len(self.costs.classes):
            raise ValueError(
                f"The model has {self.class_count} classes and the costs {len(self.costs.classes)}."
            )
        self.values = logits.new_tensor(self.costs.values)

    def compute_expected_costs(self, logits: Tensor) -> Tensor:
        """sum_k C[a, k] p_k, as [images, actions]."""
        return (logits / self.temperature).softmax(1) @ self.values.T


class CostTarget(CostObjective, RandomTarget):
    """log p(target), for a high-cost target. Hartnett et al. (2019) allow two readings.

    "dearest" takes the wrong class of highest cost for the image's own label. "insensitive" takes
    a wrong class whose prediction risks the highest cost in the matrix. Ties are broken at random.
    """

    def __init__(
        self, costs: CostMatrix, temperature: float = 1.0, reading: str = "insensitive"
    ) -> None:
        super().__init__(costs, temperature)
        self.reading = check_choice(reading, ["dearest", "insensitive"], "reading")

    def get_candidates(self, labels: Tensor) -> Tensor:
        values = self.values[: self.class_count]
        costs = values.T[labels] if self.reading == "dearest" else values.amax(1)
        costs = costs.where(super().get_candidates(labels), -torch.inf)
        return costs == costs.amax(1, keepdim=True)


class MaxiMin(CostObjective):
    """min_a sum_k C[a, k] p_k (Hartnett et al. 2019). It ignores the true label."""

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return self.compute_expected_costs(logits).amin(1)


class LabelAware(CostObjective):
    """The realized cost C[decision, label] of a defender with this `rule` and `temperature`.

    The target of restart r is the r-th highest cost for the label. The loss is the defender's
    preference for its best action that costs at least the target, over its best other action.
    """

    def __init__(
        self, costs: CostMatrix, temperature: float = 1.0, rule: str = "minimum_cost"
    ) -> None:
        super().__init__(costs, temperature)
        self.rule = check_choice(rule, RULE_NAMES, "rule")

    def bind(self, logits: Tensor) -> None:
        super().bind(logits)
        if self.rule == "most_probable":
            self.values = self.values[: self.class_count]

    def choose_targets(self, labels: Tensor, keys: Tensor, restart: int) -> Tensor:
        thresholds = []
        for column in self.costs.values[: len(self.values)].T:
            levels = np.unique(column)[::-1]
            thresholds.append(levels[restart % max(len(levels) - 1, 1)])
        return self.values.new_tensor(thresholds)[labels]

    def _compute_action_scores(self, logits: Tensor) -> Tensor:
        """[images, actions]. The defender takes the action of highest score."""
        return logits if self.rule == "most_probable" else -self.compute_expected_costs(logits)

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        reaches_target = self.values.T[labels] >= targets[:, None]
        scores = self._compute_action_scores(logits.detach())
        high_cost = scores.where(reaches_target, -torch.inf).argmax(1)
        low_cost = scores.where(~reaches_target, -torch.inf).argmax(1)
        if self.rule == "most_probable":
            return compute_target_margin(logits, low_cost, high_cost)
        cost_differences = self.values[low_cost] - self.values[high_cost]
        return compute_preference(logits / self.temperature, cost_differences)

    def compute_score(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        return self.values[self._compute_action_scores(logits).argmax(1), labels]

    def compute_success_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """It requires the highest cost by 1 logit, so that 8-bit rounding seldom undoes it."""
        margin = self.compute_loss(logits, labels, self.values.amax(0)[labels]) - 1
        return margin if self.rule == "most_probable" else margin * self.temperature


# By their names in a parameter file. Each gets those of costs, temperature and rule that it takes.
OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "untargeted": Untargeted,
    "random_target": RandomTarget,
    "dearest_target": partial(CostTarget, reading="dearest"),
    "insensitive_target": CostTarget,
    "maximin": MaxiMin,
    "label_aware": LabelAware,
}
