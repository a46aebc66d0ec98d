"""The rows of an audit's tables: by attacked fraction, rule, attack, pair of classes and file."""

from typing import Any

import numpy as np

from advcost.certificate import SmoothedRule, summarize_certificates
from advcost.intervals import Estimate
from advcost_audit.findings import Findings
from advcost_audit.results import Results
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.selection import format_percent

Rows = list[dict[str, Any]]

ALPHA = 0.001  # the probability that one image's certificate is wrong


def tabulate_ranges(findings: Findings) -> Rows:
    rows = []
    for each, after in zip(findings.ranges, [*findings.ranges[1:], None], strict=True):
        rows.append(
            {
                "fraction attacked": f"{format_percent(each.start)} to {format_percent(each.end)}",
                "best rule": each.rule,
                "clean cost": findings.curves[each.rule].clean.estimate,
                "worst-case cost": findings.curves[each.rule].attacked.estimate,
                "break-even (%)": after
                and findings.estimate_break_even(each.rule, after.rule) * 100,
            }
        )
    return rows if len(rows) > 1 else [{k: v for k, v in rows[0].items() if v is not None}]


def tabulate_rules(findings: Findings) -> Rows:
    return [
        {
            "rule": rule,
            "clean cost": curve.clean.estimate,
            "worst-case cost": curve.attacked.estimate,
            "highest-cost errors": findings.count_highest_cost_errors(rule),
        }
        for rule, curve in findings.curves.items()
    ]


def tabulate_attacks(findings: Findings) -> Rows:
    """Each search seeks only what those before it missed, so a row includes the rows above."""
    names = [*findings.records["scored"].facts["attacks"], "worst for each image"]
    ends = [*range(1, len(names)), None]
    return [
        {"attack": name}
        | {rule: findings.scored.get_costs(rule, slice(end)).estimate for rule in findings.rules}
        for name, end in zip(names, ends, strict=True)
    ]


def tabulate_class_pairs(findings: Findings, max_count: int = 10) -> Rows:
    frequencies = findings.compute_frequencies(findings.best_input_dependent, 1)
    actions = findings.costs.actions
    totals = frequencies * findings.weighted_costs.values
    highest_cost = np.unravel_index(np.argsort(-totals, axis=None)[:max_count], totals.shape)
    return [
        {
            "true class": actions[true],
            "decision": actions[action],
            "images": round(frequencies[action, true] * len(findings.labels)),
            "adds to the mean cost": totals[action, true],
        }
        for action, true in zip(*highest_cost, strict=True)
        if totals[action, true] > 0
    ]


def _tabulate_decisions(results: Results, files: list[str], rule: str) -> Rows:
    actions = np.array(results.costs.actions, dtype=object)
    columns = {
        "file": files,
        "true class": actions[results.labels],
        "clean answer": actions[results.get_decisions(rule, slice(1))[:, 0]],
        "attacked answer": actions[results.get_decisions(rule)[:, 0]],
        "clean cost": results.get_costs(rule, slice(1)).image_means,
        "worst-case cost": results.get_costs(rule).image_means,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def tabulate_images(findings: Findings) -> Rows:
    """Every image that was used, under the advised rule."""
    splits = {
        "calibration": (findings.choice, findings.facts["calibration_files"]),
        "scored": (findings.scored, findings.facts["files"]),
    }
    rows = []
    for split, (results, files) in splits.items():
        attacked = _tabulate_decisions(results, files, findings.advised)
        others = [{"file": file} for file in files[len(attacked) :]]
        rows += [{"file": row["file"], "split": split} | row for row in attacked]
        rows += [row | {"split": "not attacked"} for row in others]
    return rows


def tabulate_files(findings: Findings) -> Rows:
    """The files that cost more than their best decision would, with the highest cost first."""
    rows = _tabulate_decisions(
        findings.scored, findings.facts["files"], findings.best_input_dependent
    )
    minimum = findings.weighted_costs.values.min(axis=0)[findings.labels]
    high_cost = [
        row for row, best in zip(rows, minimum, strict=True) if row["worst-case cost"] > best
    ]
    return sorted(high_cost, key=lambda row: (-row["worst-case cost"], row["clean cost"]))


def tabulate_checks(findings: Findings) -> Rows:
    return [
        {
            "check": check.name,
            "what is measured": check.measure,
            "effect (points)": check.effect * 100,
            "n": check.effect.n,
            "outcome": check.outcome,
        }
        for check in findings.checklist.checks
    ]


def tabulate_certificates(findings: Findings) -> Rows:
    """The smoothed model's cost for each `--certify`, with every input attacked."""
    rows, costs, base_rule = [], findings.weighted_costs, findings.calibrated_rule
    for record in (each for each in findings.records.values() if "sigma" in each.facts):
        sigma, labels = record.facts["sigma"], record["labels"].astype(np.int64)
        rule = SmoothedRule.from_rule(base_rule, record["clean"].shape[1])
        clean, attacked = (
            Outcome.from_decisions(costs, base_rule, rule.decide(record[key])[:, None], labels)
            for key in ("clean", "attacked")
        )
        reachable = rule.find_reachable(record["clean"], findings.threat.eps / sigma, ALPHA)
        bound = summarize_certificates(reachable, labels, costs, ALPHA)
        rows.append(
            {
                "sigma": sigma,
                "no attack": clean.estimate,
                "attack": Outcome.from_worst([clean, attacked]).estimate,
                "certified": Estimate(bound.mean, bound.low, bound.high, bound.n),
                "constant decision": Outcome.from_constant(costs, labels).estimate,
            }
        )
    return sorted(rows, key=lambda row: row["sigma"])
