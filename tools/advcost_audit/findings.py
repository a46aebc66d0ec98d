"""From an audit's records to its advice. It needs no model, images or torch."""

import math
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from advcost.calibration import calibration_error
from advcost.checklist import evaluate_checklist
from advcost.costs import CostMatrix
from advcost.game import Equilibrium
from advcost.intervals import Estimate
from advcost.threat import build_threat
from advcost_audit.directory import EPS_FACTORS, read_previous_summary
from advcost_audit.results import Results, build_rules, name_constant
from advcost_study import versions
from advcost_study.analysis.double_oracle import solve_double_oracle
from advcost_study.analysis.outcomes import Outcome, stack_means
from advcost_study.analysis.selection import Selection, choose_rule, find_rule_ranges
from advcost_study.analysis.selection_intervals import CurveEstimator
from advcost_study.records import Record

CONSTANT_QUESTION = "whether the model beats a constant decision"


class Findings:
    """Rules are chosen on the calibration images, and their costs are measured on the others.

    A `fraction` of the inputs is attacked, and `selection` says which. Each defaults to that of the
    directory's last report, and then to all inputs and "worst_case". Under them, `advised` is the
    best rule, and `best_input_dependent` the best but for the `constant` decision. `curves` give
    the costs of each rule that was measured, and of the constant decision.
    """

    def __init__(
        self, out: Path, attacked: float | None = None, selection: Selection | None = None
    ) -> None:
        self.records = {path.stem: Record.load(path) for path in (out / "records").glob("*.npz")}
        if not (inputs := self.records.get("inputs")):
            raise ValueError(
                f"{out} holds no finished audit in a format since 0.2.0. "
                "Run its audit command again."
            )
        if (stored_format := inputs.facts.get("format", 2)) > versions.AUDIT_FORMAT:
            raise ValueError(
                f"{out} has the audit format {stored_format}. Upgrade advcost to read it."
            )
        self.facts, parameters = inputs.facts, inputs.recipe["parameters"]
        self.norm = parameters.get("norm", "linf")
        self.threat = build_threat(parameters["eps"], self.norm)
        previous = read_previous_summary(out)
        self.fraction: float = previous.get("attacked_share", 1.0) if attacked is None else attacked
        self.selection: Selection = selection or previous.get("selection", "worst_case")
        self.costs, self.weighted_costs = (
            CostMatrix(inputs[name], self.facts["classes"], self.facts["extra_actions"])
            for name in ("costs", "priced")
        )
        self._all_rules = build_rules(self.weighted_costs, self.facts["temperature"])
        self.calibrated_rule = [*self._all_rules.values()][:2][-1]
        self.rules = {name: self._all_rules[name] for name in self.records["scored"].facts["rules"]}
        self.labels = self.records["scored"]["labels"].astype(np.int64)
        self.constant_action = self.weighted_costs.best_constant(self.labels)
        self.constant = name_constant(self.weighted_costs, self.constant_action)
        self.scored = self._collect_within_eps(1, len(self.labels))
        self.choice = self._build_results(
            *map(self.records["choice"].arrays.get, ("decisions", "labels"))
        )
        names = [*self.rules, self.constant]
        self.curves = {rule: self.scored.build_curve(rule, self.selection) for rule in names}
        self._estimators = {rule: CurveEstimator(curve) for rule, curve in self.curves.items()}
        self._polylines = self.choice.compute_penalised_costs(
            [self.constant, *self.rules], self.selection
        )
        self.ranges = find_rule_ranges(self._polylines)
        self.advised = self.choose_advice(self.fraction)
        self.best_input_dependent = self.choose_input_dependent(self.fraction)
        checked = self.records["checklist"]
        self.checklist = evaluate_checklist(checked.arrays, checked.facts["looks"])

    def _build_results(self, decisions: Any, labels: Any) -> Results:
        constants = {self.constant: self.constant_action}
        return Results(self.weighted_costs, self._all_rules, decisions, labels, constants)

    def _collect_within_eps(self, factor: float, image_count: int) -> Results:
        """Under every attack that kept within `factor` times eps.

        Where an attack was not run on an image, the clean decisions stand in.
        """
        eps_factors = {"scored": 1, "checklist": 1} | EPS_FACTORS
        clean, parts = self.records["scored"]["decisions"][:image_count, :1], []
        for name in (name for name in eps_factors if eps_factors[name] <= factor):
            stored = self.records[name]["decisions"][:image_count]
            parts.append(
                np.concatenate([stored, clean[len(stored) :].repeat(stored.shape[1], axis=1)])
            )
        return self._build_results(np.concatenate(parts, axis=1), self.labels[:image_count])

    def choose_advice(self, fraction: float) -> str:
        return choose_rule(self._polylines, fraction)

    def choose_input_dependent(self, fraction: float) -> str:
        """The best rule other than the constant decision."""
        polylines = {rule: each for rule, each in self._polylines.items() if rule != self.constant}
        return choose_rule(polylines, fraction)

    def compute_choice_costs(self, rule: str, fraction: float) -> tuple[float, float]:
        """Its mean cost on the calibration images, and the small-sample penalty added to that."""
        mean = self.choice.build_curve(rule, self.selection).compute_outcome(fraction).mean
        return mean, float(self._polylines[rule].interpolate(fraction)) - mean

    def compute_outcome(self, rule: str, fraction: float | None = None) -> Outcome:
        return self.curves[rule].compute_outcome(self.fraction if fraction is None else fraction)

    def estimate_cost(self, rule: str, fraction: float | None = None) -> Estimate:
        return self._estimators[rule].estimate(self.fraction if fraction is None else fraction)

    def estimate_excess(self, rule: str, other: str) -> Estimate:
        """How much more `rule` costs than `other`."""
        if rule == other:
            return Estimate(0.0, 0.0, 0.0, len(self.labels))
        return CurveEstimator(self.curves[rule], self.curves[other]).estimate(self.fraction)

    @cached_property
    def excess_costs(self) -> dict[str, Estimate]:
        others = (rule for rule in self.curves if rule != self.advised)
        return {rule: self.estimate_excess(rule, self.advised) for rule in others}

    def estimate_break_even(self, first: str, second: str) -> Estimate:
        return CurveEstimator(self.curves[first], self.curves[second]).estimate_break_even()

    @cached_property
    def tolerance(self) -> tuple[float, str]:
        """The factor by which every cost could be off before a competitor won, and its name.

        The competitors are the constant decisions or, for a constant, the input-dependent rules.
        Each keeps its decisions. The advice wins while factor * excess < saving / factor, where
        those are summed over the matrix entries that cost it more than the competitor, and less.
        """
        values, frequencies = self.weighted_costs.values, self.compute_frequencies(self.advised)
        costs, decisions = values * frequencies, range(len(values))
        by_action = np.stack([costs.clip(min=0).sum(axis=1), costs.clip(max=0).sum(axis=1)], 1)
        competitors = {
            name_constant(self.weighted_costs, index): np.r_[
                costs[index] - values[index] * frequencies.sum(axis=0),
                np.delete(by_action, index, 0).sum(axis=0),
            ]
            for index in decisions
        }
        if self.advised == self.constant:
            competitors = {
                rule: (costs - values * self.compute_frequencies(rule)).ravel()
                for rule in self.rules
            }
        factors = [
            (math.sqrt(-each.clip(max=0).sum() / max(each.clip(min=0).sum(), 1e-300)), name)
            for name, each in competitors.items()
            if name != self.advised and np.abs(each).max() > 1e-12 * np.abs(values).max()
        ]
        return min(factors, default=(1.0, self.constant))

    def compute_frequencies(self, rule: str, fraction: float | None = None) -> Any:
        """How often the rule takes each action on each true class, as a fraction of all inputs."""
        fraction = self.fraction if fraction is None else fraction
        frequencies = np.zeros_like(self.weighted_costs.values)
        probabilities = self.curves[rule].compute_attack_probabilities(fraction)
        for attacks, weight in (slice(1), 1 - probabilities), (slice(None), probabilities):
            decisions = self.scored.get_decisions(rule, attacks)
            np.add.at(frequencies, (decisions, self.labels[:, None]), weight / decisions.size)
        return frequencies

    @cached_property
    def game(self) -> Equilibrium:
        """With every input attacked, on the calibration images."""
        attacks = [slice(index, index + 1) for index in range(self.choice.decisions.shape[1])]
        costs = [[self.choice.get_costs(rule, each) for rule in self.curves] for each in attacks]
        return solve_double_oracle(stack_means(costs).swapaxes(1, 2))[-1]

    @property
    def decimals(self) -> int:
        """Enough for three figures of the lowest worst-case cost, whatever the costs' unit."""
        means = (abs(each.attacked.mean) for each in self.curves.values())
        return max(2 - math.floor(math.log10(min(filter(None, means), default=1))), 0)

    def get_costs_by_eps(self) -> dict[float, dict[str, Outcome]]:
        """The worst cases in the eps sweep. An attack at one eps counts at every larger eps."""
        swept = self.records[next(iter(EPS_FACTORS))]
        rules, image_count = [*swept.facts["rules"], self.constant], len(swept["labels"])
        results = {
            self.threat.scale(each).eps: self._collect_within_eps(each, image_count)
            for each in (1, *EPS_FACTORS.values())
        }
        return {0.0: {rule: self.curves[rule].clean[:image_count] for rule in rules}} | {
            eps: {rule: results[eps].get_costs(rule) for rule in rules} for eps in sorted(results)
        }

    def estimate_accuracy(self) -> tuple[Estimate, Estimate]:
        """In percent, of most-probable decisions: clean, and under each image's worst attack."""
        clean = Outcome.from_accuracy(self.scored.decisions[:, 0, 0], self.labels)
        attacked = Outcome(100 - 100 * self.scored.errors.samples, clean.minimum, clean.maximum)
        return clean.estimate, attacked.estimate

    def count_highest_cost_errors(self, rule: str) -> int:
        """How many images get one of the matrix's highest costs under attack."""
        costs = self.costs.values[self.scored.get_decisions(rule), self.labels[:, None]]
        return round((costs == self.costs.values.max()).mean(axis=1).sum())

    @property
    def verdict(self) -> str:
        return self.checklist.verdict if self.facts["gradients"] else "obfuscated"

    @cached_property
    def open_questions(self) -> dict[str, bool]:
        """What more images might settle."""
        saving = self.estimate_excess(self.constant, self.best_input_dependent)
        decided = saving.high < 0 if self.advised == self.constant else saving.low > 0
        return {
            "the obfuscation verdict": self.verdict == "inconclusive",
            CONSTANT_QUESTION: not decided,
            "which rule is best": any(each.high < 0 for each in self.excess_costs.values()),
        }

    @property
    def has_enough_images(self) -> bool:
        return not any(self.open_questions.values())

    def build_summary(self) -> dict[str, Any]:
        facts, fitted, rule = self.facts, self.records["calibration"], self.rules.get(self.advised)
        clean, attacked = self.estimate_accuracy()
        factor, competitor = self.tolerance
        return {
            "format": 1,
            "model": self.records["inputs"].recipe["model"][0],
            "weights": facts["weights"],
            "norm": self.norm,
            "eps": self.threat.eps,
            "eps_255": round(255 * self.threat.eps, 6),
            "device": self.records["scored"].facts["device"],
            "classes": facts["classes"],
            "images": {
                "calibration": facts["calibration"],
                "scored": len(self.labels),
                "beyond_limit": facts["beyond_limit"] + len(facts["files"]) - len(self.labels),
                "repeats": facts["repeats"],
                "unreadable": facts["unreadable"],
                "ignored": facts["ignored"],
            },
            "random": facts["random"],
            "gradients": facts["gradients"],
            "calibrated_temperature": facts["temperature"],
            "calibration_error": calibration_error(
                fitted["logits"], fitted["labels"], facts["temperature"]
            ),
            "attacked_share": self.fraction,
            "selection": self.selection,
            "advised_rule": self.advised,
            "advised_temperature": rule.temperature if rule and rule.costs else None,
            "advised_cost": asdict(self.estimate_cost(self.advised)),
            "clean_cost": asdict(self.curves[self.advised].clean.estimate),
            "worst_case_cost": asdict(self.curves[self.advised].attacked.estimate),
            "rules_by_share": [each._asdict() for each in self.ranges],
            "cost_tolerance": {"factor": min(factor, 1e6), "rival": competitor},
            "constant_answer": self.costs.actions[self.constant_action],
            "constant_cost": asdict(self.curves[self.constant].attacked.estimate),
            "saving": asdict(self.estimate_excess(self.constant, self.advised)),
            "clean_accuracy": asdict(clean * 0.01),
            "attacked_accuracy": asdict(attacked * 0.01),
            "equilibrium": dict(zip(self.curves, self.game.defender.tolist(), strict=True)),
            "verdict": self.verdict,
            "checks": {
                c.name: {"outcome": c.outcome, **asdict(c.effect)} for c in self.checklist.checks
            },
            "enough_images": bool(self.has_enough_images),
        }
