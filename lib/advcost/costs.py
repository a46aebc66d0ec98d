"""Cost matrices, and the decision rules that use them (Hartnett et al. 2019)."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from advcost.arrays import Floats, Integers, check_labels, check_logits, softmax, to_array
from advcost.validation import check_choice, check_count, parse_number, parse_positive

RULE_NAMES = ["minimum_cost", "most_probable"]


class CostMatrix:
    """`values[action, true class]` is the cost of a decision, in the user's own unit.

    The first actions predict the classes. Any further rows are `extra_actions`, such as "refer".
    """

    def __init__(
        self, values: Any, classes: Sequence[str] | None = None, extra_actions: Sequence[str] = ()
    ) -> None:
        self.values: Floats = to_array(values).astype(np.float64)
        if self.values.ndim != 2 or self.values.shape[1] < 2:
            raise ValueError(
                f"Costs must be a matrix over two or more classes, not shape {self.values.shape}."
            )
        self.classes = _list_names(self.values.shape[1] if classes is None else classes)
        self.extra_actions = tuple(extra_actions)
        self.actions = self.classes + self.extra_actions
        if self.values.shape != (len(self.actions), len(self.classes)):
            raise ValueError(
                f"{len(self.classes)} classes and {len(extra_actions)} extra actions need costs of "
                f"shape {(len(self.actions), len(self.classes))}, not {self.values.shape}."
            )
        name, use_count = Counter(self.actions).most_common(1)[0]
        if use_count > 1:
            raise ValueError(f"The name {name!r} is used {use_count} times.")
        if not np.isfinite(self.values).all():
            raise ValueError("Costs must be finite.")
        self.values.flags.writeable = False

    def __repr__(self) -> str:
        return f"CostMatrix({len(self.actions)} actions, {len(self.classes)} classes)"

    @classmethod
    def zero_one(cls, classes: int | Sequence[str]) -> Self:
        """Every error costs 1, so the minimum-cost decision is the most probable class."""
        names = _list_names(classes)
        return cls(1 - np.eye(len(names)), names)

    @classmethod
    def from_groups(
        cls,
        classes: int | Sequence[str],
        sensitive: Iterable[str | int],
        miss: float = 200,
        false_alarm: float = 5,
        within_sensitive: float = 2,
        within_insensitive: float = 1,
    ) -> Self:
        """Hartnett et al.'s block matrix. `sensitive` holds class names or indices.

        A miss predicts an insensitive class for a sensitive one, and a false alarm is the reverse.
        """
        names = _list_names(classes)
        groups = np.zeros(len(names), dtype=int)
        for member in [sensitive] if isinstance(sensitive, str) else sensitive:
            if isinstance(member, Integral) and str(member) not in names:
                if not 0 <= int(member) < len(names):
                    raise ValueError(f"There is no class number {member} among {len(names)}.")
                groups[int(member)] = 1
            else:
                groups[names.index(check_choice(str(member), names, "class"))] = 1
        if groups.all() or not groups.any():
            raise ValueError("At least one class must be sensitive, and at least one not.")
        ascending = [
            parse_number(within_insensitive, "within_insensitive"),
            parse_number(within_sensitive, "within_sensitive"),
            parse_number(false_alarm, "false_alarm"),
            parse_number(miss, "miss"),
        ]
        if min(ascending) < 0:
            raise ValueError("The four costs cannot be negative.")
        if ascending != sorted(ascending):
            warnings.warn(
                "The usual order is within_insensitive <= within_sensitive <= false_alarm <= miss.",
                stacklevel=2,
            )
        blocks = np.take(ascending, [[0, 3], [2, 1]])  # [predicted group, true group]
        return cls(blocks[np.ix_(groups, groups)] * (1 - np.eye(len(names))), names)

    @staticmethod
    def read(path: str | Path, rows: str | None = None) -> "CostMatrix":
        """Read a CSV, TSV or XLSX file. `rows` is "predicted" or "true", for a blank corner."""
        from advcost_loaders.tables.cost_file import read_cost_file

        return read_cost_file(Path(path), rows)

    def check_output_count(self, count: int) -> None:
        """A model has one logit for each class, or one for each action."""
        if count not in (len(self.classes), len(self.actions)):
            extra = f", with {len(self.extra_actions)} extra actions" if self.extra_actions else ""
            raise ValueError(
                f"The model has {count} classes and the costs {len(self.classes)}{extra}."
            )

    def expected(self, logits: Any, temperature: float = 1.0) -> Floats:
        """E[i, a] = sum_k values[a, k] p(k | image i), as [images, actions]."""
        logits = check_logits(logits)
        self.check_output_count(logits.shape[1])
        return softmax(logits[:, : len(self.classes)], temperature) @ self.values.T

    def decide(self, logits: Any, temperature: float = 1.0) -> Integers:
        """argmin_a E[i, a] for each image. Ties go to the first action."""
        logits = check_logits(logits)
        self.check_output_count(logits.shape[1])
        return DecisionRule(self, temperature).decide(logits)

    def realised(self, decisions: Any, labels: Any) -> Floats:
        """values[decision, label] for each image, averaged over any further axes of `decisions`."""
        decisions = to_array(decisions).reshape(len(decisions), -1)
        labels = check_labels(labels, len(decisions), len(self.classes))
        return self.values[decisions, labels[:, None]].mean(axis=1)

    def best_constant(self, labels: Any) -> int:
        """The action of minimum mean cost, if it is taken for every one of `labels`."""
        labels = check_labels(labels, len(labels), len(self.classes))
        return int((self.values @ np.bincount(labels, minlength=len(self.classes))).argmin())


@dataclass(frozen=True)
class DecisionRule:
    """The action of minimum expected cost or, without `costs`, the most probable class.

    The probabilities are softmax(logits / temperature), averaged over `sample_count` model calls.
    A model may have a logit for each extra action too. If one is the largest, that action is taken.
    """

    costs: CostMatrix | None = None
    temperature: float = 1.0
    sample_count: int = 1

    def __post_init__(self) -> None:
        check_count(self.sample_count, "average")

    @classmethod
    def from_name(cls, name: str, costs: CostMatrix, temperature: float = 1.0) -> Self:
        uses_costs = check_choice(name, RULE_NAMES, "rule") == "minimum_cost"
        return cls(costs if uses_costs else None, parse_positive(temperature, "temperature"))

    def decide(self, logits: Any) -> Integers:
        """[images], from logits [images, classes] or [samples, images, classes]."""
        samples = np.array(to_array(logits), np.float64, copy=None, ndmin=3)[: self.sample_count]
        if self.costs is None and len(samples) == 1:
            return samples[0].argmax(axis=1)
        if self.costs is None:
            return _find_minimum(-softmax(samples, self.temperature).mean(axis=0))
        class_count = len(self.costs.classes)
        probabilities = softmax(samples[..., :class_count], self.temperature).mean(axis=0)
        actions = _find_minimum(probabilities @ self.costs.values.T)
        if samples.shape[2] == class_count:
            return actions
        top = replace(self, costs=None).decide(samples)
        return np.where(top < class_count, actions, top)

    def get_possible_costs(self, costs: CostMatrix, has_extra_logits: bool = False) -> Floats:
        """The rows of `costs` for the actions that this rule can take."""
        if has_extra_logits:
            return costs.values
        if self.costs is None:
            return costs.values[: len(costs.classes)]
        assumed_costs = self.costs.values
        minimax_row = assumed_costs[assumed_costs.max(axis=1).argmin()]
        return costs.values[~(assumed_costs > minimax_row).all(axis=1)]


def _find_minimum(values: Floats) -> Integers:
    """Argmin along the last axis. Ties go to the first index, whatever the round-off."""
    minimum = values.min(axis=-1, keepdims=True)
    return (values <= minimum + 1e-12 * np.abs(minimum)).argmax(axis=-1)


def _list_names(classes: int | Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, range(classes) if isinstance(classes, int | np.integer) else classes))
