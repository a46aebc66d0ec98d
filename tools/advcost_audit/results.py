"""The rules that an audit weighs, what each costs on some images, and the choice among them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from advcost.arrays import Integers
from advcost.calibration import fit_temperature
from advcost.costs import CostMatrix, DecisionRule
from advcost_study.analysis.outcomes import Outcome, select_worst_attack
from advcost_study.analysis.selection import (
    CostCurve,
    Polyline,
    Selection,
    choose_rule,
    find_rule_ranges,
)

TEMPERATURE_FACTORS = 1, 1.5, 2.5, 4, 6.5, 10, 20, 40  # multiples of the calibrated temperature
# The best rule at each of these attacked fractions is measured, whichever selection is asked for.
MEASURED_FRACTIONS: dict[Selection, tuple[float, ...]] = {
    "uniform": (0, 0.2, 1),
    "worst_case": (0.01, 0.1),
}
MOST_PROBABLE = "most probable"


def calibrate_temperature(logits: Any, labels: Any) -> float:
    """By NLL, which needs fewer images than ECE. If all were correct, there is nothing to fit."""
    if (logits.argmax(1) == labels).all():
        return 1.0
    return fit_temperature(logits, labels, "nll")


def build_rules(costs: CostMatrix, temperature: float) -> dict[str, DecisionRule]:
    """If every error costs the same, the most probable class has the minimum cost."""
    equal = np.array_equal(costs.values, costs.values.max() * (1 - np.eye(*costs.values.shape)))
    temperatures = (
        [] if equal else [float(f"{temperature * factor:.4g}") for factor in TEMPERATURE_FACTORS]
    )
    return {MOST_PROBABLE: DecisionRule()} | {
        f"minimum cost at T = {each:g}": DecisionRule(costs, each) for each in temperatures
    }


def name_constant(costs: CostMatrix, action: int) -> str:
    return f"always answer “{costs.actions[action]}”"


@dataclass
class Results:
    """`decisions` have the shape (images, attacks, rules, samples), with no attack as the first."""

    costs: CostMatrix
    rules: dict[str, DecisionRule]
    decisions: Integers
    labels: Integers
    constants: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.labels = self.labels.astype(np.int64)

    def get_decisions(self, rule: str, attacks: slice = slice(None)) -> Integers:
        """Of shape (images, samples), under each image's highest-cost attack among `attacks`."""
        if rule in self.constants:
            return np.full((len(self.labels), 1), self.constants[rule])
        decisions = self.decisions[:, attacks, list(self.rules).index(rule)]
        return select_worst_attack(
            self.costs.values[decisions, self.labels[:, None, None]], decisions
        )

    def get_costs(self, rule: str, attacks: slice = slice(None)) -> Outcome:
        if rule in self.constants:
            return Outcome.from_constant(self.costs, self.labels, self.constants[rule])
        return Outcome.from_decisions(
            self.costs, self.rules[rule], self.get_decisions(rule, attacks), self.labels
        )

    def build_curve(self, rule: str, selection: Selection) -> CostCurve:
        return CostCurve.build(self.get_costs(rule, slice(1)), self.get_costs(rule), selection)

    @property
    def errors(self) -> Outcome:
        """Whether any attack made the most probable class a wrong one."""
        wrong = 1.0 * (self.decisions[:, :, 0] != self.labels[:, None, None])
        return Outcome(select_worst_attack(wrong, wrong), np.zeros(1), np.ones(1))

    def compute_penalised_costs(
        self, rules: Iterable[str], selection: Selection
    ) -> dict[str, Polyline]:
        """What each rule is chosen by, at every attacked fraction.

        A small sample may hold no high-cost error, so each rule is charged one more image. Clean,
        it costs the mean of the images' maximum costs, and attacked, the maximum of all. The
        most-probable rule ignores costs, so it is also charged the margin of error of its
        difference from the best minimum-cost rule.
        """
        curves, polylines = {rule: self.build_curve(rule, selection) for rule in rules}, {}
        for rule, curve in curves.items():
            clean = _append_image(curve.clean, curve.clean.maximum[self.labels].mean())
            attacked = _append_image(curve.attacked, curve.attacked.maximum.max())
            polylines[rule] = CostCurve.build(clean, attacked, selection).compute_polyline()
        if minimum_cost := {r: polylines[r] for r in polylines if r in list(self.rules)[1:]}:
            differences = (
                (curves[MOST_PROBABLE].clean - curves[choose_rule(minimum_cost, 0)].clean),
                (curves[MOST_PROBABLE].attacked - curves[choose_rule(minimum_cost, 1)].attacked),
            )
            fractions, costs = polylines.pop(MOST_PROBABLE)
            margins = np.interp(
                fractions, [0, 1], [each.estimate.high - each.mean for each in differences]
            )
            polylines[MOST_PROBABLE] = Polyline(fractions, costs + margins)
        return polylines

    def select_candidates(self) -> list[str]:
        """The most-probable rule, and the best temperature at each of MEASURED_FRACTIONS."""
        best = {MOST_PROBABLE}
        for selection, fractions in MEASURED_FRACTIONS.items():
            polylines = self.compute_penalised_costs(self.rules, selection)
            del polylines[MOST_PROBABLE]
            best |= {choose_rule(polylines, fraction) for fraction in fractions if polylines}
        return [rule for rule in self.rules if rule in best]

    def select_finalists(self, candidates: list[str]) -> list[str]:
        """The rules that are the best of `candidates` at some fraction, under either selection."""
        best = {
            each.rule
            for selection in MEASURED_FRACTIONS
            for each in find_rule_ranges(self.compute_penalised_costs(candidates, selection))
        }
        return [rule for rule in self.rules if rule in best]


def _append_image(outcome: Outcome, cost: float) -> Outcome:
    return replace(outcome, samples=np.pad(outcome.samples, [(0, 1), (0, 0)], constant_values=cost))
