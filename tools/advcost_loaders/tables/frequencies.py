"""How often each class occurs in deployment."""

import re
from pathlib import Path

import numpy as np

from advcost.arrays import Floats, Integers
from advcost_loaders.tables.cells import count_filled, normalise_name, read_cells
from advcost_loaders.tables.class_names import ClassNames
from advcost_loaders.tables.cost_file import MAX_BYTES, MAX_CLASS_COUNT, parse_numbers

HEADINGS = r"\b(class|label|name)", r"\b(freq|count|share|prevalence|percent|proportion)"


def read_frequencies(path: Path) -> list[tuple[str, float]]:
    """The class comes first and its frequency second, unless headings say otherwise."""
    grid = read_cells(path, 2 * MAX_CLASS_COUNT, MAX_BYTES)
    rows = [
        [*map(str, row)]
        for row in grid
        if count_filled(row) > 1 and normalise_name(row[0]) != "total"
    ]
    columns = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    if rows and not any(re.match(r"\W*\d", cell) for cell in rows[0][columns[0] + 1 :]):
        header, *rows = rows
        named = [
            [index for index, cell in enumerate(header) if re.search(words, normalise_name(cell))]
            for words in HEADINGS
        ]
        if len(named[1]) == 1 and len(others := set(named[0]) - set(named[1])) == 1:
            columns = [*others, *named[1]]
    if len(columns) != 2:
        raise ValueError(f'{path} needs one column headed "class" and one headed "frequency".')
    pairs = [[row[index] if index < len(row) else "" for index in columns] for row in rows]
    cells = {(name, "frequency"): text.rstrip("% ") for name, text in pairs}
    if len(cells) < len(pairs):
        raise ValueError(f"{path} gives a class twice.")
    if len({text.endswith("%") for _, text in pairs if text != "0"}) > 1:
        raise ValueError(f"{path} mixes percentages with other numbers. Write them all one way.")
    return list(zip((name for name, _ in pairs), parse_numbers(cells), strict=True))


def compute_class_weights(path: Path, classes: ClassNames, labels: Integers) -> Floats:
    """Per class, its frequency in deployment over its frequency among the images."""
    expected = np.full(len(classes.names), np.nan)
    for name, value in read_frequencies(path):
        if np.isfinite(expected[index := classes.find_index(name, path)]):
            raise ValueError(f"{path} gives the class {name!r} twice.")
        expected[index] = value
    observed = np.bincount(labels, minlength=len(expected)) / len(labels)
    for is_invalid, problem in (
        (np.isnan(expected) & (observed > 0), "no frequency"),
        (expected < 0, "a negative frequency"),
        ((expected > 0) & (observed == 0), "a frequency, but there are no images to score,"),
    ):
        if is_invalid.any():
            raise ValueError(f"{path} has {problem} for {classes.names[is_invalid.argmax()]!r}.")
    if not np.nansum(expected):
        raise ValueError(f"The frequencies in {path} are all zero.")
    return np.divide(
        expected / np.nansum(expected), observed, out=np.ones_like(observed), where=observed > 0
    )
