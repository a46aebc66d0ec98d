"""Tables whose cells may be estimates, for the screen, CSV and LaTeX."""

import html
import re
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from advcost.costs import CostMatrix
from advcost.intervals import Estimate
from advcost_study.analysis.outcomes import Outcome
from advcost_study.report.names import escape_markdown, get_title

type Rows = Iterable[Mapping[str, Any]]
type Table = Rows | pd.DataFrame
TEXT_CLASSES = "tex2jax_ignore mathjax_ignore"  # Jupyter then reads no mathematics into a $


def tidy_outcomes(outcomes: pd.Series | pd.DataFrame) -> pd.DataFrame:
    """A row for each outcome or estimate, with its index levels, mean, low, high and n."""
    cells = (outcomes.stack() if isinstance(outcomes, pd.DataFrame) else outcomes).dropna()
    columns = list(Estimate.__dataclass_fields__)
    rows = [attrgetter(*columns)(_to_cell(cell)) for cell in cells]
    return pd.DataFrame(rows, cells.index, columns).reset_index()


def to_rows(table: Table) -> list[Mapping[str, Any]]:
    """A DataFrame's named index becomes columns, and its runs and rules get their titles."""
    if not isinstance(table, pd.DataFrame):
        return list(table)
    titled = table.rename(index=get_title, columns=get_title)
    frame = titled.reset_index() if any(table.index.names) else titled
    return [
        {get_title(column): _to_cell(value) for column, value in row.items()}
        for row in frame.to_dict("records")
    ]


def _to_cell(value: Any) -> Any:
    if isinstance(value, Outcome):
        return value.estimate
    return None if pd.isna(value) else value


def format_cells(rows: Rows, decimals: int) -> pd.DataFrame:
    """Percentages and points get one decimal, ECE three, and other numbers `decimals`."""

    def format_cell(column: str, value: Any) -> str:
        digits = 1 if re.search("%|points", column) else 3 if "ECE" in column else decimals
        return f"{value:z.{digits}f}" if isinstance(value, Estimate | float) else str(value)

    cells = [{k: format_cell(k, v) for k, v in row.items() if v is not None} for row in rows]
    return pd.DataFrame(cells, columns=_list_columns(rows)).fillna("")


def format_html(rows: Rows, decimals: int = 2) -> str:
    """Escaped, in a box that scrolls on a narrow screen."""
    table = format_cells(rows, decimals).to_html(index=False, border=0, justify="left")
    table = re.sub(r"(\d) \[(\S+), (\S+?)\]", r"\1 <small>[\2,&nbsp;\3]</small>", table)
    table = re.sub("<(t[dh])>", r'<\1 style="text-align: left">', table)
    table = "".join(line.strip() for line in table.splitlines())
    return f'<div class="{TEXT_CLASSES}" style="overflow-x: auto">{table}</div>'


def format_caption(caption: str) -> str:
    return caption and f'<p class="{TEXT_CLASSES}"><em>{html.escape(caption)}</em></p>'


def format_verdict(claim: Mapping[str, Any]) -> str:
    """Our own hypotheses have nothing to reproduce."""
    verdict: str = claim["verdict"]
    return verdict.replace("reproduced", "supported") if claim["paper"] == "new" else verdict


def format_claims(claims: Rows) -> str:
    """Rows of claims.csv as a Markdown list. One that has a `notebook` links to it."""
    lines = []
    for claim in claims:
        item = claim["item"].capitalize()
        if notebook := claim.get("notebook"):
            item = f"[{item}]({notebook}.ipynb)"
        ours = f"{round(claim['ours'], 6):z.7g}"
        if not pd.isna(claim["n"]):
            estimate = Estimate(claim["ours"], claim["low"], claim["high"], claim["n"])
            decimals = 3 if estimate.high - estimate.low < 0.2 else 2
            ours = f"{estimate:.{decimals}f}, n = {estimate.n:,}"
        published = f"Published: {claim['published']}. " if claim["published"] else ""
        lines.append(
            f"- {item}: **{format_verdict(claim)}**. {escape_markdown(claim['claim'])}.<br>"
            f"{published}Ours: {ours}. {claim['reason']}"
        )
    return "\n".join(lines)


def _list_columns(rows: Rows) -> list[str]:
    return list({column: None for row in rows for column in row})


def write_csv(rows: Rows, path: Path) -> None:
    """An estimate takes three columns. Text that a spreadsheet would run gets an apostrophe."""
    rows, columns = list(rows), {}
    for name in _list_columns(rows):
        cells = [_to_cell(row.get(name)) for row in rows]
        columns[name] = [each.mean if isinstance(each, Estimate) else each for each in cells]
        for end in ("low", "high") * any(isinstance(each, Estimate) for each in cells):
            columns[f"{name} {end}"] = [getattr(each, end, None) for each in cells]
    path.parent.mkdir(parents=True, exist_ok=True)
    escaped = {_escape_cell(name): [*map(_escape_cell, cells)] for name, cells in columns.items()}
    pd.DataFrame(escaped, dtype=object).to_csv(path, index=False, lineterminator="\n")


def write_costs(costs: CostMatrix, path: Path) -> None:
    """A file that CostMatrix.read takes, with the costs unrounded."""
    frame = pd.DataFrame(
        costs.values, [*map(_escape_cell, costs.actions)], [*map(_escape_cell, costs.classes)]
    )
    frame.to_csv(
        path, index_label="predicted \\ true", lineterminator="\n", float_format=_format_exactly
    )


def _format_exactly(value: float) -> str:
    """Never with three decimals, which could be taken for a group of thousands."""
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(float(value)).removesuffix(".0"))


def _escape_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{round(value, 6) + 0.0:.6g}"
    return f"'{value}" if isinstance(value, str) and re.match(r"'*[=+\-@\t\r]", value) else value


_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or it would be read as an argument of the line break before it
    "*": "{*}",
    "\n": " ",
}


def write_latex(rows: Rows, path: Path, decimals: int = 2, caption: str = "") -> None:
    """A booktabs table, labelled tab:<directory>:<file>. Numeric columns are right-aligned."""
    escapes, alignments = str.maketrans(_LATEX), ""
    for column in _list_columns(rows):
        alignments += "l" if any(isinstance(row.get(column), str) for row in rows) else "r"
    frame = format_cells(rows, decimals).map(lambda text: text.translate(escapes))
    frame = frame.rename(columns=lambda text: text.translate(escapes))
    label = re.sub(r"[^\w:]", "_", f"tab:{path.parent.name}:{path.stem}")
    text = frame.to_latex(
        index=False, column_format=alignments, caption=caption.translate(escapes), label=label
    )
    path.write_text(text, "utf-8", newline="\n")
