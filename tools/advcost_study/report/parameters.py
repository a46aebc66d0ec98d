"""A running notebook's parameters, which are ordinary variables. Papermill only warns of typos."""

import symtable
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from advcost.validation import check_choice
from advcost_loaders.schema import convert_parameter

INJECTED = "# Parameters\n"  # how papermill starts its cell


def list_variables(cell: str, unused: bool = False) -> list[str]:
    """The variables that `cell` assigns or, with `unused`, those that it never reads."""
    with suppress(SyntaxError):
        table = symtable.symtable(cell, "cell", "exec")
        symbols = [each for each in table.get_symbols() if each.is_assigned()]
        if unused:
            nested = {name for child in table.get_children() for name in child.get_identifiers()}
            symbols = [s for s in symbols if not (s.is_referenced() or s.get_name() in nested)]
        return [each.get_name() for each in symbols]
    return []


def read_parameters(
    namespace: dict[str, Any], types: Mapping[str, Any], defaults: Mapping[str, Any], marker: str
) -> dict[str, Any]:
    """Convert each parameter in place to its type, and refuse any other unused variable.

    The parameter cell is the last one that assigned `marker`. Papermill's cell may follow it.
    """
    for cell in reversed(namespace["In"]):
        is_injected = cell.startswith(INJECTED)
        if is_injected or marker in list_variables(cell):
            for name in list_variables(cell, unused=True):
                check_choice(name, [name] if name.startswith("_") else types, "parameter")
            if not is_injected:
                break
    else:
        raise ValueError(f"Run the cell of parameters first. It must assign `{marker}`.")
    for name, expected in types.items():
        value = namespace.get(name, defaults[name])
        namespace[name] = convert_parameter(expected, value, f"The parameter {name}")
    return {name: namespace[name] for name in types}


def infer_type(default: Any) -> Any:
    if isinstance(default, list):
        return list[str] if any(isinstance(each, str) for each in default) else list[int | float]
    return Any if default is None else type(default)
