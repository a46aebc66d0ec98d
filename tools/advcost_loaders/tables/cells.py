"""The cells of a table as people save it: CSV with any separator, or a workbook."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable
from itertools import islice, starmap, zip_longest
from pathlib import Path
from typing import Any

Grid = list[list[Any]]
UNCOMPUTED = "a formula that was never computed"


def normalise_name(name: object) -> str:
    """What names are matched by: not case, spacing, underscores, or how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("_", " ").split()).casefold()


def count_filled(row: list[Any]) -> int:
    return len(row) - row.count("")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def read_cells(path: Path, max_rows: int, max_bytes: int) -> Grid:
    """Text is stripped, and a workbook's numbers stay numbers."""
    if not path.is_file():
        raise ValueError(f"{path} does not exist.")
    size, is_workbook = path.stat().st_size, path.suffix.lower() in (".xlsx", ".xlsm")
    if is_workbook and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = max(size, sum(member.file_size for member in archive.infolist()) // 4)
    if size > max_bytes:
        raise ValueError(f"{path} is over the limit of {max_bytes // 10**6:,} MB.")
    grid = (
        _read_workbook(path, max_rows + 1) if is_workbook else _read_delimited(path, max_rows + 1)
    )
    if sum(map(bool, grid)) > max_rows:
        raise ValueError(f"{path} has more rows than the limit allows.")
    return grid


def _collect_rows(rows: Iterable[list[Any]], max_rows: int) -> Grid:
    """Blank rows do not count towards `max_rows`, and a run of them becomes one empty list."""
    grid: Grid = []
    for row in rows:
        if count_filled(row):
            grid.append(row)
            if not (max_rows := max_rows - 1):
                break
        elif grid and grid[-1]:
            grid.append([])
    return grid


def _read_delimited(path: Path, max_rows: int) -> Grid:
    text = read_text(path)

    def parse_rows(delimiter: str, max_rows: int) -> Grid:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return _collect_rows(([cell.strip() for cell in row] for row in reader), max_rows)

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        """Titles and decimal commas mislead csv.Sniffer, so count the rows of full width."""
        widths = [len(row) for row in parse_rows(delimiter, 50) if len(row) > 1]
        return max(map(widths.count, widths), default=0), delimiter != ","

    try:
        best = max("\t;|,", key=score_delimiter)
        return parse_rows(best if score_delimiter(best)[0] else " ", max_rows)
    except csv.Error as error:
        raise ValueError(f"{path} cannot be read as CSV: {error}") from None


def _read_workbook(path: Path, max_rows: int) -> Grid:
    """The one visible sheet that holds a table."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            # A program that cannot compute formulas saves them as 0, and asks Excel to do so.
            needs_recalculation = re.search(
                rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")
            )
        saved, formulas = (load_workbook(path, True, data_only=only) for only in (True, False))
    except (zipfile.BadZipFile, KeyError):
        raise ValueError(f"{path} is not an Excel workbook.") from None

    def convert_cell(value: Any, source: Any) -> Any:
        if value != source and (value is None or (needs_recalculation and value == 0)):
            return UNCOMPUTED
        return "" if value is None else value.strip() if isinstance(value, str) else value

    grids = {}
    for sheet in (each for each in saved.worksheets if each.sheet_state == "visible"):
        sheet.reset_dimensions()
        formulas[sheet.title].reset_dimensions()
        pairs = zip_longest(
            sheet.values, formulas[sheet.title].values if needs_recalculation else (), fillvalue=()
        )
        rows = (
            [*starmap(convert_cell, zip(row, source or row, strict=True))] for row, source in pairs
        )
        grids[sheet.title] = _collect_rows(rows, max_rows)
    saved.close()
    formulas.close()
    tables = [title for title, grid in grids.items() if find_header_row(grid) is not None]
    if len(tables) > 1:
        raise ValueError(f"{path} has a table on each of {', '.join(tables)}. Hide all but one.")
    return grids[tables[0]] if tables else []


def find_header_row(grid: Grid) -> int | None:
    """The first row as wide as the table, except for a blank corner. Narrower ones are titles."""
    widths = [*map(count_filled, islice(grid, 100))]
    rows = [width for width in widths if width > 1]
    if len(rows) < 2:
        return None
    typical_width = max(rows, key=lambda width: (rows.count(width), width))
    return next(index for index, width in enumerate(widths) if width >= max(typical_width - 1, 2))
