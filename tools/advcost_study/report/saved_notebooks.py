"""Saving an executed notebook, with the same bytes each time and without losing a reader's edit."""

import ast
import json
import re
from pathlib import Path
from typing import Any

import nbformat

from advcost_loaders.files import write_text
from advcost_study.parameter_file import MAIN_FILE


def _get_tags(cell: Any) -> list[str]:
    return cell.metadata.get("tags", [])


def write_notebook(notebook: Any, path: Path, **metadata: Any) -> None:
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    } | metadata
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code, 1):
        for counted in (each for each in (cell, *cell.outputs) if "execution_count" in each):
            counted.execution_count = number
    heading = ""
    for number, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown":
            heading = [heading, *re.findall("(?m)^#+ (.*)", cell.source)][-1]
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": _get_tags(cell)} if _get_tags(cell) else {}
        if "hide-input" in _get_tags(cell):
            cell.metadata["jupyter"] = {"source_hidden": True}
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                alt = output.metadata.get("image/png", {}).get("alt", f"Figure: {heading}")
                cell.metadata["mystnb"] = {"image": {"alt": alt}}  # for the static site
    write_text(path, nbformat.writes(notebook) + "\n")


def remove_injected_cell(notebook: Any) -> None:
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in _get_tags(c)]


def remove_progress_bars(notebook: Any) -> None:
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]


def read_saved_parameters(notebook: Any) -> dict[str, Any] | None:
    """The values in the parameter cell, or None if it holds more than literal assignments."""
    (cell,) = (cell for cell in notebook.cells if "parameters" in _get_tags(cell))
    try:
        lines: list[Any] = ast.parse(cell.source).body
        return {line.targets[0].id: ast.literal_eval(line.value) for line in lines}
    except ValueError, SyntaxError, AttributeError:
        return None


def publish_notebook(notebook: Any, path: Path, parameters: dict[str, Any]) -> bool:
    """Replace `path`, with `parameters` in its parameter cell, unless a reader has edited that.

    The notebook's metadata holds the values that were last published, to detect such an edit.
    """
    saved, parameters = nbformat.read(path, 4), {"params": MAIN_FILE} | parameters
    values = read_saved_parameters(saved)
    if not values or values not in (parameters, saved.metadata.get("published_parameters")):
        return False
    if any("injected-parameters" in _get_tags(cell) for cell in saved.cells):
        return False
    remove_injected_cell(notebook)
    (cell,) = (cell for cell in notebook.cells if "parameters" in _get_tags(cell))
    comments = dict(re.findall(r"^(\w+) = .*?(  # [^\"]*?)?$", cell.source, re.MULTILINE))
    cell.source = "\n".join(
        f"{name} = {_format_literal(value)}{comments.get(name, '')}"
        for name, value in parameters.items()
    )
    write_notebook(notebook, path, published_parameters=parameters)
    return True


def _format_literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)
