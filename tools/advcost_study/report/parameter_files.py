"""The `notebooks` section of a parameter file."""

from functools import reduce
from pathlib import Path
from typing import Any

from advcost_loaders.schema import Name, parse_value
from advcost_study.parameter_file import MAIN_FILE, ParameterFile

CHECKOUT = Path(__file__).parents[3]
NOTEBOOKS = CHECKOUT / "notebooks"
type Parameters = dict[str, Any]


def read_notebook_parameters(file: ParameterFile) -> dict[str, Parameters]:
    """By each notebook's file name. A key may omit its number, which DVC's -S cannot parse."""
    paths = sorted(NOTEBOOKS.glob("[0-9]*.ipynb"), reverse=True)
    names = {path.stem.partition("_")[2]: path.stem for path in paths}
    notebooks: dict[str, Parameters] = {}
    for layer in file.expand_layers("notebooks"):
        for key, values in parse_value(
            dict[Name, Parameters | None], layer or {}, "notebooks"
        ).items():
            name = names.get(key, key)
            notebooks[name] = notebooks.get(name, {}) | (values or {})
            if values is None:
                del notebooks[name]
    return notebooks


def read_published_parameters(name: str, file: ParameterFile) -> Parameters:
    """Every parameter of a notebook: those of the checkout's params.yaml, updated from `file`."""
    files = ParameterFile.read(CHECKOUT / MAIN_FILE), file
    return reduce(dict.__or__, [read_notebook_parameters(each).get(name, {}) for each in files])
