"""Two audits of the same images, paired, from their records alone."""

from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

from advcost.costs import CostMatrix
from advcost.intervals import Estimate
from advcost_audit.findings import Findings
from advcost_audit.results import MOST_PROBABLE
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.selection import CostCurve, Selection, format_percent
from advcost_study.analysis.selection_intervals import CurveEstimator
from advcost_study.report.tables import Rows

FRACTIONS = 0, 0.001, 0.01, 0.1, 0.5, 1
FINE_FRACTIONS = 0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *np.arange(1, 11) / 10
POWER = 0.8  # the chance that `required_image_count` images detect the observed difference


class Comparison:
    """Each audit uses the rule that it advises, which its own calibration images chose."""

    def __init__(self, first: Path, second: Path, fraction: float, selection: Selection) -> None:
        self.audits = a, b = [Findings(path, fraction, selection) for path in (first, second)]
        ids = [each.records["inputs"]["ids"][: len(each.labels)] for each in self.audits]
        _, *self.indices = np.intersect1d(ids[0], ids[1], return_indices=True)
        unlike = {
            "norms": type(a.threat) is not type(b.threat),
            "eps": not np.isclose(a.threat.eps, b.threat.eps),
            "scored images or class names": len(self.indices[0]) < 0.5 * min(map(len, ids)),
            "costs or frequencies": not _have_equal_costs(a.weighted_costs, b.weighted_costs),
        }
        if differences := [name for name in unlike if unlike[name]]:
            raise ValueError(
                f"{first} and {second} have different {differences[0]}, so they cannot be paired."
            )
        self.decimals = max(a.decimals, b.decimals)
        paths = first.resolve(), second.resolve()
        self.names = [path.name for path in paths]
        if self.names[0] == self.names[1]:
            self.names = [f"{path.parent.name}/{path.name}" for path in paths]
        self.fraction, self.selection = fraction, selection
        self._get_estimator = cache(self._build_estimator)
        self.difference = self.estimate_difference(fraction)

    def _choose_rules(self, fraction: float, rules: list[str] | None) -> list[tuple[int, str]]:
        """Each audit's index and rule, which defaults to its advice."""
        return list(enumerate(rules or [each.choose_advice(fraction) for each in self.audits]))

    def _get_curve(self, index: int, rule: str) -> CostCurve:
        return self.audits[index].curves[rule][self.indices[index]]

    def _build_estimator(self, *choices: tuple[int, str]) -> CurveEstimator:
        return CurveEstimator(*starmap(self._get_curve, choices))

    def _compute_outcomes(self, fraction: float, rules: list[str] | None = None) -> list[Outcome]:
        curves = starmap(self._get_curve, self._choose_rules(fraction, rules))
        return [curve.compute_outcome(fraction) for curve in curves]

    def estimate_cost(self, index: int, fraction: float) -> Estimate:
        """Of one model, on the paired images and under its advised rule."""
        return self._get_estimator(self._choose_rules(fraction, None)[index]).estimate(fraction)

    def estimate_difference(self, fraction: float, rules: list[str] | None = None) -> Estimate:
        return self._get_estimator(*self._choose_rules(fraction, rules)).estimate(fraction)

    def find_lower_cost(self, fraction: float, rules: list[str] | None = None) -> str:
        difference = self.estimate_difference(fraction, rules)
        return "A" if difference.high < 0 else "B" if difference.low > 0 else "unclear"

    @property
    def unreliable_winner(self) -> str | None:
        """The model of lower cost, if that cost rests on attacks that the model misleads."""
        letter = self.find_lower_cost(self.fraction)
        audit = dict(zip("AB", self.audits, strict=True)).get(letter)
        is_attacked = audit and self.fraction > 0 and audit.advised != audit.constant
        return letter if audit and is_attacked and audit.verdict == "obfuscated" else None

    @property
    def recommendation(self) -> str | None:
        letter = self.find_lower_cost(self.fraction)
        return None if letter == "unclear" or self.unreliable_winner else letter

    @property
    def required_image_count(self) -> int | None:
        """To two figures, from the interval's margin on the side of zero."""
        gap = self.difference * np.sign(self.difference.mean)
        if gap.low > 0 or gap.mean <= 1e-12 * np.ptp(self.audits[0].weighted_costs.values):
            return None
        margin = (gap.mean - gap.low) * (1 + ndtri(POWER) / ndtri(0.975))
        return int(float(f"{gap.n * (margin / gap.mean) ** 2:.2g}"))

    def _build_row(self, fraction: float, rules: list[str] | None = None) -> dict[str, Any]:
        a, b = (each.mean for each in self._compute_outcomes(fraction, rules))
        return {
            "attacked": format_percent(fraction),
            "A": a,
            "B": b,
            "A minus B": self.estimate_difference(fraction, rules),
            "lower cost": self.find_lower_cost(fraction, rules),
        }

    def tabulate_fractions(self) -> Rows:
        rows = []
        for fraction in sorted({*FRACTIONS, self.fraction}):
            a, b = (each.choose_advice(fraction) for each in self.audits)
            rows.append(self._build_row(fraction) | {"rule of A": a, "rule of B": b})
        return rows

    def tabulate_rules(self) -> Rows:
        rows = []
        for fraction in 0, 1:
            best = [each.choose_input_dependent(fraction) for each in self.audits]
            rows.append({"rule": MOST_PROBABLE} | self._build_row(fraction, [MOST_PROBABLE] * 2))
            rows.append({"rule": "best input-dependent"} | self._build_row(fraction, best))
        return rows

    def tabulate_classes(self) -> list[dict[str, Any]]:
        """Each true class's mean costs, in order of its contribution to the difference."""
        a, b = self._compute_outcomes(self.fraction)
        labels, rows = self.audits[0].labels[self.indices[0]], list[dict[str, Any]]()
        for label in np.unique(labels):
            mask = labels == label
            row = {"true class": self.audits[0].costs.classes[label], "images": int(mask.sum())}
            contribution = float((a - b)[mask].mean * mask.mean())
            rows.append(row | {"A": a[mask].mean, "B": b[mask].mean, "contribution": contribution})
        return sorted(rows, key=lambda row: -abs(row["contribution"]))

    def tabulate_models(self) -> Rows:
        rows = []
        for letter, name, audit in zip("AB", self.names, self.audits, strict=True):
            clean, attacked = audit.estimate_accuracy()
            row = {"model": letter, "audit": name, "obfuscation": audit.verdict}
            rows.append(row | {"clean accuracy (%)": clean, "attacked accuracy (%)": attacked})
        return rows

    def build_summary(self) -> dict[str, Any]:
        return {
            "format": 1,
            "attacked_share": self.fraction,
            "selection": self.selection,
            "recommendation": self.recommendation,
            "rules": {key: each.advised for key, each in zip("AB", self.audits, strict=True)},
            "difference": self.difference,
            "required_images": self.required_image_count,
            "models": self.tabulate_models(),
            "fractions": self.tabulate_fractions(),
            "classes": self.tabulate_classes(),
        }


def _have_equal_costs(a: CostMatrix, b: CostMatrix) -> bool:
    """By name, as two models may order their classes differently."""
    if {*a.actions} != {*b.actions} or {*a.classes} != {*b.classes}:
        return False
    order = [b.actions.index(name) for name in a.actions]
    return np.allclose(a.values, b.values[np.ix_(order, order[: len(a.classes)])])
