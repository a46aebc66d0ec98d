"""Reading a parameter file, with those that it includes and extends, and choosing its output."""

import os
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

import yaml

from advcost.validation import check_choice
from advcost_loaders.schema import Name, parse_value
from advcost_study.presets import Values, expand_values, merge_values

MAIN_FILE = "params.yaml"
INCLUDED_KEYS = ["notebooks", "datasets", "presets", "shared", "models"]
KEYS = ["extends", "include", "output", "figures", *INCLUDED_KEYS]


@dataclass(frozen=True)
class ParameterFile:
    """`layers` are the unexpanded contents of each file, with the base first.

    Records are read from each of `outputs` in turn, and written only to the first.
    """

    layers: list[Values]
    outputs: list[Path]
    figures: Path

    @classmethod
    def read(cls, path: Path, extended_by: tuple[Path, ...] = ()) -> Self:
        """A file never writes to the output of params.yaml, or of a file that it extends."""
        if path.resolve() in extended_by:
            raise ValueError(f"{path} extends itself.")
        values, main_path = _read_yaml(path, path.parent, KEYS), path.with_name(MAIN_FILE)
        included = parse_value(list[str], values.get("include", []), "include")
        layers = [
            *(_read_yaml(path.parent / name, path.parent, INCLUDED_KEYS) for name in included),
            values,
        ]
        output, figures = _get_directories(path, values)
        if "extends" in values:
            base_path = (
                path.parent / Path(parse_value(str, values["extends"], "extends")).expanduser()
            )
            base = cls.read(base_path, (*extended_by, path.resolve()))
            layers = [*base.layers, base._relocate_datasets(base_path.parent, path.parent), *layers]
        elif path.name != MAIN_FILE and main_path.exists():
            main_output, main_figures = _get_directories(
                main_path, _read_yaml(main_path, path.parent, KEYS)
            )
            base = cls([], [main_output], main_figures)
        else:
            return cls(layers, [output], figures)

        def avoid_base(key: str, directory: Path, taken: list[Path]) -> Path:
            is_free = key in values and directory.resolve() not in map(Path.resolve, taken)
            return directory if is_free else path.parent / "scratch" / path.stem / directory.name

        outputs = [avoid_base("output", output, base.outputs), *base.outputs]
        return cls(layers, outputs, avoid_base("figures", figures, [base.figures]))

    def get_section(self, key: str) -> Any:
        """The merged value of a top-level key. A changed preset applies to every layer."""
        return reduce(merge_values, self.expand_layers(key) or [{}]) or {}

    def expand_layers(self, key: str) -> list[Any]:
        presets = reduce(merge_values, [layer.get("presets", {}) for layer in self.layers])
        presets = parse_value(dict[Name, dict[Any, Any]], presets, "presets")
        return [expand_values(layer[key], presets) for layer in self.layers if key in layer]

    def _relocate_datasets(self, directory: Path, new_directory: Path) -> Values:
        """A layer that makes this file's dataset paths absolute, for a file in `new_directory`."""
        if directory.resolve() == new_directory.resolve():
            return {}
        datasets = parse_value(dict[Name, Values], self.get_section("datasets"), "datasets")
        paths = {
            name: Path(dataset.get("path") or f"data/raw/{dataset.get('source')}").expanduser()
            for name, dataset in datasets.items()
        }
        return {
            "datasets": {name: {"path": str(directory.resolve() / paths[name])} for name in paths}
        }


def find_path(name: str | Path) -> Path:
    """From the working directory or one above it, as JupyterLab works in notebooks/."""
    path = Path(name).expanduser()
    above = (directory / path for directory in (Path.cwd(), *Path.cwd().parents))
    return Path(os.path.relpath(next(filter(Path.exists, above), path)))


def _get_directories(path: Path, values: Values) -> tuple[Path, Path]:
    output = parse_value(str, values.get("output", "data"), "output")
    figures = parse_value(str, values.get("figures", "figures"), "figures")
    return path.parent / output, path.parent / figures


def _read_yaml(path: Path, directory: Path, keys: list[str]) -> Values:
    """The paths of its cost files are relative to `directory`."""
    try:
        loader = yaml.CSafeLoader(path.read_bytes())
        if root := loader.get_single_node():
            _check_duplicate_keys(root, set())
        values = root and loader.construct_document(root)
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"Cannot read the parameter file {path}: {error}") from None
    values = parse_value(dict[Name, Any], _resolve_cost_files(values, directory), str(path))
    for key in values:
        check_choice(key, keys, f"key in {path}:")
    return values


def _check_duplicate_keys(node: yaml.Node, visited: set[yaml.Node]) -> None:
    """PyYAML would keep the last of two entries with one key."""
    if node in visited or isinstance(node, yaml.ScalarNode):
        return
    visited.add(node)
    children, names = node.value, set()
    if isinstance(node, yaml.MappingNode):
        children = [value for _, value in node.value]
        for key, _ in node.value:
            if (name := str(key.value)) in names and name != "<<":
                raise yaml.YAMLError(f"{name!r} is given again on line {key.start_mark.line + 1}.")
            names.add(name)
    for child in children:
        _check_duplicate_keys(child, visited)


def _resolve_cost_files(value: Any, directory: Path) -> Any:
    if not isinstance(value, dict):
        return value
    resolved = {key: _resolve_cost_files(item, directory) for key, item in value.items()}
    if isinstance(cost_file := value.get("sheet"), str):
        resolved["sheet"] = str(directory / Path(cost_file).expanduser())
    return resolved
