"""An audit's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from advcost.arrays import Floats
from advcost.intervals import Estimate
from advcost_audit.compare import FINE_FRACTIONS, Comparison
from advcost_audit.findings import Findings
from advcost_study.report import plots
from advcost_study.report.tables import tidy_outcomes

FRACTIONS = np.geomspace(1e-3, 1, 25)


def _plot_by_fraction(
    fractions: Floats, curves: dict[str, list[Estimate]], selection: str
) -> tuple[Figure, Any]:
    """A line with its interval for each of `curves`, in the order of the colour cycle."""
    figure, axes = plots.create_panels(height=3.6)
    figure.set_figwidth(5.6)
    for label, costs in curves.items():
        means, *ends = np.transpose([(each.mean, each.low, each.high) for each in costs])
        (line,) = axes.plot(100 * fractions, means, label=plots.wrap_label(label))
        axes.fill_between(100 * fractions, *ends, color=line.get_color(), alpha=0.12, linewidth=0)
    plots.set_log_ticks(axes, [0.1, 1, 10, 100])
    axes.set_xlabel(f"inputs attacked (%), under {selection.replace('_', '-')} selection")
    axes.set_ylabel(f"mean cost per image (n = {costs[0].n:,})")
    return figure, axes


def plot_cost_by_fraction(findings: Findings) -> Figure:
    """The rules that are best at some fraction, with the advice drawn thick."""
    rules = [*(each.rule for each in findings.ranges), findings.best_input_dependent]
    curves = {
        rule: [findings.estimate_cost(rule, fraction) for fraction in FRACTIONS]
        for rule in rules
        if rule != findings.constant
    }
    figure, axes = _plot_by_fraction(FRACTIONS, curves, findings.selection)
    constant = findings.compute_outcome(findings.constant).mean
    label = plots.wrap_label(findings.constant)
    axes.plot(100 * FRACTIONS[[0, -1]], [constant] * 2, color="0.25", label=label)
    for rule, line in zip([*curves, findings.constant], [*axes.lines], strict=True):
        for start, end, _ in (each for each in findings.ranges if each.rule == rule):
            fractions = np.geomspace(max(start, FRACTIONS[0]), max(end, FRACTIONS[0]), 25)
            means = [findings.compute_outcome(rule, fraction).mean for fraction in fractions]
            axes.plot(100 * fractions, means, color=line.get_color(), linewidth=4)
    if FRACTIONS[0] <= findings.fraction < 1:
        plots.draw_reference(axes, 100 * findings.fraction, "your fraction", vertical=True)
    if constant > 0 and findings.weighted_costs.values.min() >= 0:
        advised = max(
            findings.compute_outcome(findings.choose_advice(each), each).mean for each in FRACTIONS
        )
        axes.set_ylim(0, min(axes.get_ylim()[1], 2 * max(constant, advised)))
    plots.add_legend(figure, 2)
    return figure


def plot_cost_by_eps(findings: Findings) -> Figure:
    swept = findings.get_costs_by_eps()
    constant = swept[0].pop(findings.constant)
    figure, axes = plots.create_panels()
    scale, unit = findings.threat.axis_scale, findings.threat.axis_unit
    for rule in swept[0]:
        estimates = tidy_outcomes(pd.Series({eps: worst[rule] for eps, worst in swept.items()}))
        plots.draw_curve(axes, scale * estimates["index"], estimates, plots.escape_math(rule))
    plots.draw_reference(axes, constant.mean, "constant decision")
    axes.set(xlabel=f"attacker's eps ({unit}, n = {constant.n:,})", ylabel="worst mean cost found")
    plots.add_legend(figure, 2)
    return figure


def plot_comparison(both: Comparison) -> Figure:
    """Each model under the rule that it advises at each fraction, on the paired images."""
    fractions = np.array(FINE_FRACTIONS[1:])
    curves = {
        f"{letter}: {name}": [both.estimate_cost(index, each) for each in fractions]
        for index, (letter, name) in enumerate(zip("AB", both.names, strict=True))
    }
    figure, _ = _plot_by_fraction(fractions, curves, both.selection)
    plots.add_legend(figure, 2)
    return figure
