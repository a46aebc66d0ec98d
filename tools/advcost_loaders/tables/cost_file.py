"""Cost files as people save them."""

import math
import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from advcost.arrays import Floats
from advcost.costs import CostMatrix
from advcost.validation import check_choice, suggest_name
from advcost_loaders.tables.cells import (
    UNCOMPUTED,
    Grid,
    count_filled,
    find_header_row,
    normalise_name,
    read_cells,
)

MAX_CLASS_COUNT, MAX_EXTRA_ACTIONS = 2000, 100
MAX_BYTES = 50_000_000
_WORDS = {
    "predicted": r"predict\w*|pred|actions?|decisions?",
    "true": r"true|truth|actual",
}
_DIRECTIONS = r"\b(rows?|col\w*|top|side|left|across|down|horizontal\w*|vertical\w*)\b|[←-↙]"
_SUMMARY = re.compile(
    r"((grand|row|column|class|base|sub) ?)?(totals?|sum|average|avg|mean|median|max\w*|min|"
    r"minimum|prevalence|frequency|priors?|share|proportion|counts?|support|weights?|rate|n)"
    r"( costs?| per \w+| of \w+| ?\(.*\)| ?%)?:?"
)


def _read_orientation(corner: str, rows: str | None, path: Path) -> str:
    """In "predicted \\ true", the first word names the rows. Any other wording is unclear."""
    text, stated = normalise_name(corner), None
    for first, second in ("predicted", "true"), ("true", "predicted"):
        parted = rf"\b({_WORDS[first]})( \w+)? ?[\\/|] ?({_WORDS[second]})\b"
        if re.search(parted, text) and not re.search(_DIRECTIONS, text):
            stated = first
    if rows is not None and stated not in (None, check_choice(rows, _WORDS, "value of rows")):
        raise ValueError(f"{path} says {corner!r} in its corner, which contradicts rows={rows!r}.")
    if not (orientation := rows or stated):
        raise ValueError(
            f'{path} does not say which way round it is. Pass rows="predicted" or rows="true", '
            'or write "predicted \\ true" or "true \\ predicted" in its corner cell.'
        )
    return orientation


def parse_numbers(cells: dict[tuple[str, str], Any]) -> list[float]:
    """One decimal mark serves the sheet. "1,200" and "1.200" are read only if others settle it."""
    texts = {
        key: re.sub(r"[\s'’$€£]", "", cell).replace("−", "-")  # noqa: RUF001
        for key, cell in cells.items()
        if isinstance(cell, str) and not cell.isdecimal()
    }
    marked = {text for text in texts.values() if "," in text or "." in text}
    patterns = {
        mark: re.compile(
            rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
        )
        for mark, group in (".,", ",.")
    }
    match_counts = {
        mark: sum(bool(p.fullmatch(text)) for text in marked) for mark, p in patterns.items()
    }
    mark, group = ".," if match_counts["."] >= match_counts[","] else ",."
    values: list[float] = []
    for key, cell in cells.items():
        if isinstance(cell, str) and cell.isdecimal() and len(cell) < 300:
            values.append(float(cell))
            continue
        where, text = f"The cell ({key[0]}, {key[1]})", texts.get(key)
        if cell == "":
            raise ValueError(f"{where} is blank. Write 0 if that decision is free.")
        if cell == UNCOMPUTED:
            raise ValueError(f"{where} holds {cell}. Open the file in a spreadsheet, and save it.")
        if text in marked and match_counts["."] == match_counts[","] == len(marked):
            raise ValueError(
                f"{where} holds {cell!r}, whose mark could be a decimal or a thousands mark. "
                "Write it without grouping, or with another number of decimals."
            )
        value = cell if type(cell) in (int, float) else math.nan
        if text is not None and re.match(r"[+-]?[.,]?\d", text) and patterns[mark].fullmatch(text):
            value = float(text.replace(group, "").replace(mark, "."))
        if not math.isfinite(value):
            raise ValueError(f"{where} holds {cell!r}, which is not a number like the others.")
        values.append(value)
    return values


def _index_names(names: list[str], side: str) -> dict[str, int]:
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        if not name:
            raise ValueError(f"One of the {side} classes has costs but no name.")
        if indices.setdefault(normalise_name(name), index) != index:
            raise ValueError(f"{name!r} appears twice among the {side} classes.")
    return indices


def _drop_remarks(body: Grid, top: list[Any]) -> tuple[Grid, list[Any]]:
    """Drop a last column of words, unless it is named as a class."""
    cells, classes = [row[-1] for row in body], {normalise_name(row[0]) for row in body}
    words = [cell for cell in cells if isinstance(cell, str) and re.match(r"[^\W\d]{2}", cell)]
    if (
        words
        and len(words) == count_filled(cells)
        and UNCOMPUTED not in words
        and normalise_name(top[-1]) not in classes
    ):
        return [row[:-1] for row in body], top[:-1]
    return body, top


def _unescape_name(cell: Any) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a name such as "-ve"."""
    return re.sub(r"^'(?='*[=+\-@])", "", str(cell))


def _check_no_summaries(
    path: Path, values: Floats, actions: list[str], detached: list[str]
) -> None:
    """Summary rows would be read as actions. `detached` are those below a blank row."""
    classes = values.shape[1]
    for index, name in enumerate(actions):
        named = bool(_SUMMARY.fullmatch(normalise_name(name)))
        if index < classes and not named:
            continue
        row = values[index]
        others = np.delete(values, index, 0) if index < classes else values[:index]
        derived = np.ptp(row) > 0 and any(
            np.allclose(row, each, 1e-3) for each in (others.sum(0), others.mean(0))
        )
        if derived or (index >= classes and (named or name in detached)):
            raise ValueError(
                f"{path} has figures for {name!r}, which seems to be no action. Remove them. If it "
                "is one, name it as an action, such as 'refer', with no blank row above it."
            )


def _check_not_rewards(path: Path, values: Floats) -> None:
    among = values[: values.shape[1]]
    correct, minimum, maximum = among.diagonal(), among.min(axis=0), among.max(axis=0)
    is_maximum, is_minimum = ((correct == end) & (minimum < maximum) for end in (maximum, minimum))
    if is_maximum.mean() >= 0.5 and is_maximum.sum() > is_minimum.sum():
        raise ValueError(
            f"In {path} the correct decision has the highest value, so it holds rewards, scores or "
            "counts, and not costs. To make costs of rewards, take each from the highest."
        )


def read_cost_file(path: Path, rows: str | None) -> CostMatrix:
    grid = read_cells(path, 2 * MAX_CLASS_COUNT, MAX_BYTES)
    if (start := find_header_row(grid)) is None:
        raise ValueError(f"{path} holds no table with names along its top and down its left side.")
    end = max(index for index, row in enumerate(grid) if count_filled(row) > 1)
    table = grid[start:end] + list(takewhile(bool, grid[end:]))  # notes may follow a blank row
    lines = list(filter(None, table))
    used = sorted({index for row in lines for index, cell in enumerate(row) if cell != ""})
    shorter, longer = sorted([len(lines) - 1, len(used) - 1])
    if shorter > MAX_CLASS_COUNT + 1 or longer > MAX_CLASS_COUNT + MAX_EXTRA_ACTIONS:
        raise ValueError(
            f"{path} is over the limit of {MAX_CLASS_COUNT} classes "
            f"and {MAX_EXTRA_ACTIONS} actions."
        )
    (corner, *top), *body = (
        [row[index] if index < len(row) else "" for index in used] for row in lines
    )
    body, top = _drop_remarks(body, top)
    names = [[_unescape_name(row[0]) for row in body], [*map(_unescape_name, top)]]
    attached_count = len(list(takewhile(bool, table[2:]))) + 1
    flipped = _read_orientation(str(corner), rows, path) == "true"
    predicted, true = names[::-1] if flipped else names
    actions, classes = _index_names(predicted, "predicted"), _index_names(true, "true")
    extras = [name for name in predicted if normalise_name(name) not in classes]
    if len(true) > MAX_CLASS_COUNT:
        raise ValueError(f"{path} is over the limit of {MAX_CLASS_COUNT} classes.")
    if missing := [name for name in true if normalise_name(name) not in actions]:
        hint = (
            f" {extras[0]!r} is not a true class. {suggest_name(extras[0], missing)}"
            if extras
            else ""
        )
        raise ValueError(f"{path} has no costs for predicting {missing[0]!r}.{hint}")
    cells = {
        (str(row[0]), name): cell
        for row in body
        for name, cell in zip(names[1], row[1:], strict=True)
    }
    values = np.reshape(parse_numbers(cells), (len(body), len(top)))
    order = [actions[normalise_name(name)] for name in (*true, *extras)]
    values = (values.T if flipped else values)[order]
    detached = names[0][attached_count:] if attached_count >= len(true) else []
    _check_no_summaries(path, values, [*true, *extras], detached)
    _check_not_rewards(path, values)
    return CostMatrix(values, true, extras)
