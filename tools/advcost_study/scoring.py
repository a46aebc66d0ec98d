"""Each defender's decisions on one attack record, and their accuracy and cost."""

from __future__ import annotations

__lazy_modules__ = ["pandas"]

from collections.abc import Iterator

import numpy as np
import pandas as pd

from advcost.arrays import Integers
from advcost.certificate import SmoothedRule
from advcost.costs import CostMatrix, DecisionRule
from advcost.validation import check_choice
from advcost_study.analysis.outcomes import Outcome
from advcost_study.records import Record

CONSTANT = "constant"  # the defender that takes the one action of lowest mean cost on every image
METRICS = ["accuracy", "cost"]


class ScoredRun:
    """`rules` are the record's stored defenders or, if it holds logits, any others."""

    def __init__(
        self, record: Record, rules: dict[str, DecisionRule], costs: CostMatrix | None
    ) -> None:
        self.record, self.rules, self.costs = record, rules, costs
        self.labels: Integers = record["labels"].astype(np.int64)
        self.defenders = list(dict.fromkeys([*rules, CONSTANT] if costs else rules))

    def decide(self, defender: str, snapshot: int = -1) -> Integers:
        """[images, samples]."""
        if check_choice(defender, self.defenders, "defender") not in self.rules:
            return np.full((len(self.labels), 1), self._get_costs().best_constant(self.labels))
        if "votes" in self.record.arrays:
            votes = self.get_votes(defender)
            return SmoothedRule.from_rule(self.rules[defender], votes.shape[1]).decide(votes)[
                :, None
            ]
        if stored := self.record.facts["defenders"]:
            return self.record["decisions"][:, snapshot, stored.index(defender)].astype(np.int64)
        return self.rules[defender].decide(self.record["logits"])[:, None]

    def get_votes(self, defender: str) -> Integers:
        """[images, actions], of a smoothed run."""
        index = self.record.facts["defenders"].index(check_choice(defender, self.rules, "defender"))
        return self.record["votes"][:, index].astype(np.int64)

    def compute_outcome(self, metric: str, defender: str, snapshot: int = -1) -> Outcome:
        """Accuracy is in percent."""
        return self._measure_decisions(metric, defender, self.decide(defender, snapshot))

    def _measure_decisions(self, metric: str, defender: str, decisions: Integers) -> Outcome:
        if metric == "accuracy":
            return Outcome.from_accuracy(decisions, self.labels)
        if defender not in self.rules:
            return Outcome.from_constant(self._get_costs(), self.labels)
        rule = self.rules[defender]
        costs = rule.costs if metric == "assumed cost" and rule.costs else self._get_costs()
        return Outcome.from_decisions(costs, rule, decisions, self.labels)

    def _get_costs(self) -> CostMatrix:
        if self.costs is None:
            raise ValueError("No run of this model has costs. Give a matrix as `costs`.")
        return self.costs

    def iterate_outcomes(self, snapshot: int) -> Iterator[tuple[str, str, Outcome]]:
        """A defender that decides by another matrix than `costs` also gets its "assumed cost"."""
        for defender in self.defenders:
            metrics = ["accuracy", "cost"] if self.costs else ["accuracy"]
            if defender in self.rules and self.rules[defender].costs not in (None, self.costs):
                metrics.append("assumed cost")
            decisions = self.decide(defender, snapshot)
            for metric in metrics:
                yield defender, metric, self._measure_decisions(metric, defender, decisions)

    def tabulate_decisions(self) -> pd.DataFrame:
        frames = []
        for defender in self.defenders:
            decisions = self.decide(defender)
            images, samples = np.indices(decisions.shape).reshape(2, -1)
            columns = {"image": images, "defender": defender, "sample": samples}
            columns |= {"label": self.labels[images], "decision": decisions.ravel()}
            frames.append(pd.DataFrame(columns))
        table = pd.concat(frames, ignore_index=True)
        table["correct"] = table["decision"] == table["label"]
        if self.costs:
            table["cost"] = self.costs.values[table["decision"], table["label"]]
        return table
