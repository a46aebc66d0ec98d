"""An audit's findings in plain words."""

import numpy as np

from advcost.intervals import Estimate
from advcost_audit.findings import CONSTANT_QUESTION, Findings
from advcost_study.analysis.selection import format_percent

RARE_FRACTION = 0.001
SELECTIONS = {
    "worst_case": "and the attacker picks which",
    "uniform": "and the attacked inputs are a uniform random sample",
}
VERDICTS = {
    "obfuscated": "Obfuscation verdict: obfuscated. The model misleads gradient attacks, so they "
    "overestimate its robustness. Its true worst case may be well above the figures here.",
    "not detected": "Obfuscation verdict: not detected. Six checks found no sign of hidden "
    "gradients. That is no guarantee: a stronger attack can only raise the cost.",
    "inconclusive": "Obfuscation verdict: inconclusive. These images cannot settle all six checks.",
}


def _format_percent(fraction: Estimate) -> str:
    return f"{fraction:.1f}".replace(" [", "% [")


def _describe_choice(findings: Findings, fraction: float) -> str:
    rule, spec = findings.choose_advice(fraction), f".{findings.decimals}f"
    cost = findings.estimate_cost(rule, fraction)
    constant = findings.compute_outcome(findings.constant).mean
    competitor = findings.choose_input_dependent(fraction)
    other = findings.estimate_cost(competitor, fraction)
    doubt = ""
    if cost.mean > min(constant, other.mean):
        names = rule, competitor if rule == findings.constant else findings.constant
        first, second = (findings.compute_choice_costs(name, fraction) for name in names)
        doubt = (
            " The advice has the higher cost here, but the calibration images chose it. On them it "
            f"costs {first[0]:{spec}} against {second[0]:{spec}}, before small-sample penalties "
            f"of {first[1]:{spec}} and {second[1]:{spec}} for costly errors that they may lack."
        )
    if rule != findings.constant:
        return (
            f"use “{rule}”, which costs {cost:{spec}} per image. Ignoring the image, and "
            f"always answering “{findings.costs.actions[findings.constant_action]}”, costs "
            f"{constant:{spec}}.{doubt}"
        )
    return (
        f"{rule}, which costs {constant:{spec}} per image. The best input-dependent rule, "
        f"“{competitor}”, costs {other:{spec}}.{doubt}"
    )


def describe_threat(findings: Findings) -> str:
    threat = findings.threat
    budget = threat.description.format(threat.axis_scale * threat.eps)
    if findings.fraction == 1:
        return f"every input is attacked, {budget}"
    fraction = format_percent(findings.fraction)
    return f"{fraction} of inputs are attacked, {budget}, {SELECTIONS[findings.selection]}"


def describe_advice(findings: Findings) -> list[str]:
    lines = [f"If {describe_threat(findings)}: {_describe_choice(findings, findings.fraction)}"]
    if not findings.facts["gradients"]:
        lines[0] = (
            "Gradients cannot attack this model, so its worst case is unknown and it must not be "
            f"taken as safe. What follows rests on approximate gradients and on queries. {lines[0]}"
        )
    if findings.fraction == 1:
        lines.append(
            "That assumes all inputs are attacked, and --attacked sets another fraction. If "
            f"attacks are rare, {SELECTIONS[findings.selection]}, at 1 in "
            f"{1 / RARE_FRACTION:,.0f}: {_describe_choice(findings, RARE_FRACTION)}"
        )
    verdict = VERDICTS[findings.verdict]
    if failed := [check.name for check in findings.checklist.checks if check.outcome == "fails"]:
        verdict += f" Checks that it fails: {', '.join(failed)}."
    return [*lines, verdict, _describe_sufficiency(findings)]


def _describe_sufficiency(findings: Findings) -> str:
    images = f"The {len(findings.labels):,} scored images were"
    if findings.has_enough_images and findings.verdict == "obfuscated":
        return f"{images} enough to settle that verdict."
    if findings.has_enough_images:
        return f"{images} enough to settle the verdict, and {CONSTANT_QUESTION}."
    questions = [question for question, is_open in findings.open_questions.items() if is_open]
    words = f"{images} too few to settle {', or '.join(questions)}."
    if better := [f"“{name}”" for name, each in findings.excess_costs.items() if each.high < 0]:
        words += (
            f" On them, {' and '.join(better)} did clearly better than this advice, which rests "
            "on the calibration images. Audit again with more images before you ship."
        )
    return words


def describe_tolerance(findings: Findings) -> str:
    factor, competitor = findings.tolerance
    competitor = f"“{competitor}”" if competitor in findings.rules else "a constant decision"
    if factor < 1:
        return f"On the scored images, {competitor} already has the lower mean cost."
    if factor < 1.05:
        return f"The smallest error in your costs could make {competitor} the cheaper."
    if factor > 100:
        return "No error in your costs, short of a hundredfold, would change the advice."
    return (
        f"Each of your costs could be off by a factor of {np.floor(10 * factor) / 10:g}, all in "
        f"the least helpful direction, before {competitor} became the cheaper on the scored images."
    )


def _describe_highest_cost(findings: Findings) -> str:
    costs = findings.costs
    if len(findings.choice.rules) == 1:
        return "Every mistake costs the same, so the minimum-cost rule is the most-probable one."
    (action, true), *ties = np.argwhere(costs.values == costs.values.max())
    example = f"answering “{costs.actions[action]}” when the truth is “{costs.actions[true]}”"
    if not ties:
        return f"The highest-cost error is {example}. It costs {costs.values.max():,.10g}."
    return (
        f"{len(ties) + 1:,} errors tie for the highest cost, {costs.values.max():,.10g}. "
        f"One is {example}."
    )


def describe_setting(findings: Findings) -> list[str]:
    """What the audit took its inputs to mean, for the user to check."""
    facts, costs, preprocessing = findings.facts, findings.costs, findings.facts["feeding"]
    clean, attacked = findings.estimate_accuracy()
    height, width = preprocessing["shape"]
    kind = "stochastic" if facts["random"] else "deterministic"
    weights = f", with weights from {facts['weights']}" if facts["weights"] else ""
    scale = "normalised as in the code below" if preprocessing["mean"] else "with values 0 to 1"
    lines = [
        _describe_highest_cost(findings),
        f"The model is {kind}{weights}. It gets images of {width} by {height} pixels, {scale}. "
        f"Its most probable class is correct on {_format_percent(clean)} of clean images, and "
        f"{_format_percent(attacked)} under attack.",
    ]
    if facts["order_assumed"]:
        names = ", ".join(costs.classes[:8]) + (" and so on" if len(costs.classes) > 8 else "")
        lines.append(f"Its outputs were taken to be the classes in sorted order: {names}.")
    if not np.array_equal(costs.values, findings.weighted_costs.values):
        lines.append(
            "Each true class's costs are weighted by its frequency in deployment over that among "
            "the images, both in the scores and in the minimum-cost rule. Ship the matrix in "
            "decision_costs.csv."
        )
    return [*lines, *_describe_images(findings)]


def _describe_images(findings: Findings) -> list[str]:
    facts, costs, labels = findings.facts, findings.costs, findings.labels
    unused = facts["beyond_limit"] + len(facts["files"]) - len(labels)
    counts = {
        "could not be read": len(facts["unreadable"]),
        "passed over, such as hidden files and those that are no image": len(facts["ignored"]),
        "repeats of another file": facts["repeats"],
        "beyond the limit on images": unused,
    }
    left_out = "; ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    lines = [
        f"{facts['calibration']:,} images set the temperature and chose the rule, and "
        f"{len(labels):,} others were scored. "
        + (f"Left out: {left_out}." if left_out else "No file was left out.")
    ]
    if absent := sorted(set(range(len(costs.classes))) - set(labels)):
        lines.append(
            f"{len(absent)} of the classes, such as “{costs.classes[absent[0]]}”, had no "
            "scored image. Mistakes on them are not in these costs."
        )
    return lines


def describe_rules(findings: Findings) -> list[str]:
    costs, labels = findings.costs, findings.labels
    exposed = (costs.values.max(axis=0) == costs.values.max())[labels].sum()
    mix = [
        f"{name} ({fraction:.0%})"
        for name, fraction in zip(findings.curves, findings.game.defender, strict=True)
        if fraction >= 0.005
    ]
    temperatures = f"The calibrated temperature is {findings.facts['temperature']:g}."
    if len(findings.choice.rules) > 1:
        temperatures += (
            " The calibration images chose among temperatures up to 40 times that, and those that "
            "were best at some attacked fraction are measured here."
        )
    lines = [
        f"{temperatures} A highest-cost error is possible on {exposed:,} of the scored images.",
        "A defender who may pick a rule at random, with every input attacked, does best on the "
        f"calibration images with: {', '.join(mix)}. That makes no allowance for their number.",
    ]
    if similar := [name for name, gap in findings.excess_costs.items() if gap.low <= 0 <= gap.high]:
        lines.append(f"Within the interval of the advised rule's cost: {'; '.join(similar)}.")
    return lines
