"""`advcost compare`: which model to ship, as text, as a page and as JSON."""

import json
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from advcost_audit import charts
from advcost_audit.compare import FINE_FRACTIONS, Comparison
from advcost_audit.page import MARKUP
from advcost_audit.wording import describe_threat
from advcost_loaders.files import write_text
from advcost_study.analysis.selection import Selection, format_percent
from advcost_study.report import tables

SHOWN_CLASS_COUNT = 10


def compare_audits(
    first: Path,
    second: Path,
    attacked: float | None = None,
    selection: Selection = "worst_case",
    out: Path | None = None,
) -> str:
    both = Comparison(first, second, 1.0 if attacked is None else attacked, selection)
    answer = _describe_recommendation(both)
    sections = {
        "Each model under its advised rule": both.tabulate_fractions(),
        "The classes that contribute most to A minus B": both.tabulate_classes()[
            :SHOWN_CLASS_COUNT
        ],
        "Under the same kind of rule": both.tabulate_rules(),
        "The models": both.tabulate_models(),
    }
    lines = [*answer]
    for title, rows in sections.items():
        lines += ["", f"{title}:", tables.format_cells(rows, both.decimals).to_string(index=False)]
    if out:
        _write_page(both, answer, sections, out / "comparison.html")
        text = json.dumps(both.build_summary(), indent=1, ensure_ascii=False, default=asdict)
        write_text(out / "comparison.json", text + "\n")
        lines += ["", f"Wrote {out / 'comparison.html'}"]
    return "\n".join(lines)


def _describe_recommendation(both: Comparison) -> list[str]:
    spec, difference = f".{both.decimals}f", both.difference
    threat = f"If {describe_threat(both.audits[0])}:"
    if letter := both.recommendation:
        index, saving = (0, difference * -1) if letter == "A" else (1, difference)
        advice = (
            f"ship {letter} ({both.names[index]}), with the rule “{both.audits[index].advised}”. "
            f"It costs {saving:{spec}} less per image than the other does under its own. "
            f"An audit with --attacked {both.fraction:g} --selection {both.selection} writes that "
            "rule to ship.py."
        )
    elif both.unreliable_winner:
        advice = (
            f"these audits cannot tell which model to ship. {both.unreliable_winner} seems to "
            "cost less, but it misleads the attacks, so its cost is too low by an unknown amount."
        )
    elif count := both.required_image_count:
        advice = (
            f"these images cannot tell which model to ship. A minus B is {difference:{spec}} per "
            f"image. If that difference is real, about {count:,} scored images would show it."
        )
    else:
        advice = "the two have the same mean cost on these images, so cost favours neither."
    return [
        f"{threat} {advice}",
        _describe_ranges(both),
        f"A is {both.names[0]} and B is {both.names[1]}, paired on {difference.n:,} images. "
        "Brackets and bands are 95% intervals.",
    ]


def _describe_ranges(both: Comparison) -> str:
    """Only where the paired interval excludes zero."""
    parts = []
    for letter, group in groupby(FINE_FRACTIONS, both.find_lower_cost):
        start, *others = dict.fromkeys(map(format_percent, group))
        if letter != "unclear":
            span = f"from {start} to {others[-1]}" if others else f"at {start}"
            parts.append(f"{letter} costs clearly less {span} of inputs attacked")
    return f"{'; '.join(parts) or 'Neither costs clearly less at any attacked fraction'}."


def _write_page(
    both: Comparison, answer: list[str], sections: dict[str, tables.Rows], path: Path
) -> None:
    parts = {title: [tables.format_html(rows, both.decimals)] for title, rows in sections.items()}
    with TemporaryDirectory() as directory:
        charts.plot_comparison(both).savefig(image := Path(directory, "costs.png"), dpi=120)
        picture = MARKUP.picture(image, "Each model's mean cost against the fraction attacked")
    next(iter(parts.values())).insert(0, picture)
    title = f"Which to ship: {' or '.join(both.names)}?"
    write_text(path, MARKUP.page(title, answer, {key: (False, parts[key]) for key in parts}))
