"""Expansion of a parameter file's presets (`use`) and grids (`matrix`) into plain mappings."""

import math
import re
from functools import reduce
from itertools import product
from typing import Any

from advcost.validation import check_choice
from advcost_loaders.schema import Name, parse_value

type Values = dict[str, Any]
PLACEHOLDER = re.compile(r"\{(\w+)\}")
MAX_GRID_SIZE = 10_000


def merge_values(base: Any, changes: Any) -> Any:
    """Mappings merge key by key, at every depth, and null removes a key."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {key: merge_values(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}


def expand_values(value: Any, presets: Values, active: tuple[str, ...] = ()) -> Any:
    """`use` inserts the keys of the named presets. A later preset, or an own key, replaces one.

    `active` names the presets that are being expanded. A network's `options` are left as they are.
    """
    if not isinstance(value, dict):
        return value
    inherited: Values = {}
    own: Values = {}
    for key, item in value.items():
        if key == "use" and isinstance(item, str | list):
            for name in [item] if isinstance(item, str) else item:
                if check_choice(name, presets, "preset") in active:
                    raise ValueError(f"The preset {name} uses itself.")
                inherited |= expand_values(presets[name], presets, (*active, name))
            continue
        if key == "options":
            entries = [(key, item)]
        elif isinstance(item, dict) and "matrix" in item and PLACEHOLDER.search(str(key)):
            entries = _expand_grid(key, item, presets, active)
        else:
            entries = [(key, expand_values(item, presets, active))]
        for name, entry in entries:
            if name in own:
                raise ValueError(f"{name!r} is given twice, the second time by {key!r}.")
            own[name] = entry
    return inherited | own


def _expand_grid(
    name: str, template: Values, presets: Values, active: tuple[str, ...]
) -> list[tuple[str, Any]]:
    """One entry per combination. An axis lists values, or maps each value to further settings."""
    template = dict(template)
    axes = parse_value(
        dict[Name, list[Any] | dict[Any, Any]], template.pop("matrix"), f"{name}.matrix"
    )
    if math.prod(map(len, axes.values())) > MAX_GRID_SIZE:
        raise ValueError(f"The matrix of {name} has more than {MAX_GRID_SIZE:,} combinations.")
    entries = []
    for combination in product(*axes.values()):
        variables = dict(zip(axes, combination, strict=True))
        layers = [axis[variables[key]] for key, axis in axes.items() if isinstance(axis, dict)]
        expanded = [
            expand_values(_substitute(layer, variables), presets, active)
            for layer in (template, *layers)
        ]
        entries.append((str(_substitute(name, variables)), reduce(merge_values, expanded)))
    return entries


def _substitute(value: Any, variables: Values) -> Any:
    """Text that is one placeholder takes its variable's type. An inner grid's are left in place."""
    if isinstance(value, dict):
        return {_substitute(k, variables): _substitute(v, variables) for k, v in value.items()}
    if isinstance(value, list):
        return [_substitute(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if match := PLACEHOLDER.fullmatch(value):
        return variables.get(match[1], value)
    return PLACEHOLDER.sub(lambda match: str(variables.get(match[1], match[0])), value)
