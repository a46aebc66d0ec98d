"""Finding images and their class names from a table, as data sets ship them."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import islice, zip_longest
from os.path import isfile
from pathlib import Path

import pandas as pd

from advcost.validation import suggest_name
from advcost_loaders.images.listing import (
    MAX_IMAGE_COUNT,
    Listing,
    get_image_suffixes,
    is_hidden,
    walk_files,
)
from advcost_loaders.tables.cells import UNCOMPUTED, count_filled, normalise_name, read_cells

MAX_BYTES, SAMPLED_ROW_COUNT = 1_000_000_000, 200
IMAGE_HEADINGS = r"image|img|file|path|picture|photo", r"id$|name"  # the more specific first
OTHER_IMAGE_HEADINGS = r"mask|seg|thumb|depth|annot"
LABEL_HEADINGS = (
    r"label|class",
    r"(label|class|category|target|diagnosis|dx|species|breed|truth|y)( ?(id|name|index|idx))?",
)


class FileIndex:
    """What a cell names: a path from `root` or, failing that, a file somewhere under it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in islice(walk_files(self.root), 2 * MAX_IMAGE_COUNT):
            if path.suffix.lower() in get_image_suffixes():
                found[path.stem].append(path.relative_to(self.root))
        return found

    def find_by_path(self, cell: str) -> list[Path]:
        return [path] if isfile(path := self.root / cell.replace("\\", "/")) else []

    def find_by_name(self, cell: str) -> list[Path]:
        """With or without its suffix. Any directories in the cell must match the path too."""
        named = Path(cell.replace("\\", "/"))
        has_suffix = named.suffix.lower() in get_image_suffixes()
        found = [
            path
            for path in self._by_stem.get(named.stem if has_suffix else named.name, [])
            if all(map(str.__eq__, path.parent.parts[::-1], named.parent.parts[::-1]))
            and not is_hidden(path)
            and (path.name == named.name or not has_suffix)
        ]
        nearest = [path for path in found if path.parent == named.parent]
        return [self.root / path for path in nearest or found]


def list_table(
    table: Path,
    image_column: str | None = None,
    label_column: str | None = None,
    image_directory: Path | None = None,
) -> Listing:
    """A column is named by its heading, or by its number from 1."""
    rows = [row for row in read_cells(table, MAX_IMAGE_COUNT + 100, MAX_BYTES) if row]
    columns = dict(enumerate(zip_longest(*rows, fillvalue="")))
    frame = pd.DataFrame(columns, dtype=object).astype(str)
    frame = frame.loc[:, (frame != "").any()]
    files = FileIndex(image_directory or table.parent)
    for find in files.find_by_path, files.find_by_name:
        top = frame.head(SAMPLED_ROW_COUNT)
        found = top.map(lambda cell, find=find: bool(find(cell)))
        # Labels such as 0 and 1 may name 0.png and 1.png, but they repeat.
        if image_columns := [
            index for index in top if found[index].any() and top[index].nunique() > len(top) / 4
        ]:
            break
    else:
        raise ValueError(
            f"{table} must list image files with labels, but no column names those in "
            f"{files.root}. If they are elsewhere, give --image-folder."
        )
    first = _find_first_row(
        rows, top[image_columns], int(found[image_columns].any(axis=1).argmax())
    )
    headings = {index: frame.at[first - 1, index] if first else "" for index in frame}
    frame = frame[first:].loc[:, (frame[first:] != "").any()]
    image = _find_image_column(table, headings, image_columns, image_column)
    names = _read_labels(table, frame.drop(columns=image), headings, label_column)
    listing = Listing(files.root, [], [], [])
    disputed = set(frame[image][names.groupby(frame[image]).transform("nunique") > 1])
    for cell, name in zip(frame[image], names, strict=True):
        if not cell or not name or cell in disputed:
            problem = "no image" if not cell else "no label" if not name else "more than one label"
            listing.ignored.append(f"{Path(cell).name or name}: its row has {problem}")
        elif len(paths := find(cell)) > 1:
            raise ValueError(
                f"{cell} in {table} could be {paths[0]} or {paths[1]}. Give --image-folder, the "
                "directory that holds only the intended images."
            )
        else:
            listing.paths.extend(paths or [files.root / cell.replace("\\", "/")])
            listing.names.append(name)
    return listing


def _find_first_row(rows: list[list[object]], image_cells: pd.DataFrame, first_found: int) -> int:
    """The first under any titles and headings. Its file may be missing, as may those after it."""

    def get_pattern(row: int) -> list[str]:
        cells = (re.sub(r"\d+", "0", cell) for cell in image_cells.loc[row])
        return [
            "*" if Path(cell).suffix.lower() in get_image_suffixes() else cell for cell in cells
        ]

    wide = [index for index in range(first_found) if count_filled(rows[index]) > 1]
    unlike = [index for index in wide if get_pattern(index) != get_pattern(first_found)]
    named = [
        index
        for index in unlike
        if re.search("|".join(IMAGE_HEADINGS), normalise_name(get_pattern(index)))
    ]
    return (named or unlike or [-1])[-1] + 1 if unlike else min([*wide, first_found])


def _find_column(table: Path, headings: dict[int, str], name: str) -> int:
    matches = [
        index
        for index, heading in headings.items()
        if normalise_name(heading) == normalise_name(name)
    ]
    if not matches and name.strip().isdecimal() and int(name) - 1 in headings:
        return int(name) - 1
    if len(matches) != 1:
        hint = suggest_name(name, filter(None, headings.values()))
        raise ValueError(f"{table} has no single column {name!r}. {hint}")
    return matches[0]


def _build_choice_error(
    table: Path, headings: dict[int, str], among: list[int], kind: str
) -> ValueError:
    choices = ", ".join(headings[index] or str(index + 1) for index in among[:12])
    return ValueError(f"{table} has no clear {kind} column. Give --{kind}-column: {choices}?")


def _find_image_column(
    table: Path, headings: dict[int, str], image_columns: list[int], chosen: str | None
) -> int:
    if chosen:
        return _find_column(table, headings, chosen)
    names = {index: normalise_name(headings[index]) for index in image_columns}
    for words in "", *IMAGE_HEADINGS:
        fitting = [
            index
            for index, name in names.items()
            if re.search(words, name) and not re.search(OTHER_IMAGE_HEADINGS, name)
        ]
        if len(fitting) == 1:
            return fitting[0]
    raise _build_choice_error(table, headings, list(headings), "image")


def _read_labels(
    table: Path, frame: pd.DataFrame, headings: dict[int, str], chosen: str | None
) -> pd.Series:
    """From one column, or from a column of 0s and 1s for each class. "1.0" is the label "1"."""
    names = {index: normalise_name(headings[index]) for index in frame}
    columns = [index for index in frame if headings[index]] or list(frame)
    if chosen:
        parts = [chosen] if normalise_name(chosen) in names.values() else chosen.split(",")
        columns = [
            _find_column(table, {index: headings[index] for index in frame}, part) for part in parts
        ]
    else:
        named = (
            [index for index in names if re.fullmatch(w, names[index])] for w in LABEL_HEADINGS
        )
        columns = next(filter(None, named), columns)
    cells = frame[columns].replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    if (cells == UNCOMPUTED).any(axis=None):
        raise ValueError(f"{table} holds {UNCOMPUTED}. Open it in a spreadsheet, and save it.")
    if len(columns) == 1:
        return cells[columns[0]]
    marks = cells.replace({"1": "True", "TRUE": "True", "0": "", "False": "", "FALSE": ""})
    if not (columns and marks.isin(["", "True"]).all(axis=None) and all(map(names.get, columns))):
        raise _build_choice_error(table, headings, columns, "label")
    if (invalid_count := int(((marks == "True").sum(axis=1) != 1).sum())) > 0:
        raise ValueError(
            f"{table} has columns of 0s and 1s, but {invalid_count} rows do not mark exactly one. "
            "Give each image one class, or list the classes' columns as --label-column a,b,c."
        )
    return (marks == "True").idxmax(axis=1).map(headings)
