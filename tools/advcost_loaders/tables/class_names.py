"""Matching the classes of a model, its images and a cost file, by name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from advcost.costs import CostMatrix
from advcost.validation import suggest_name
from advcost_loaders.tables.cells import normalise_name, read_text
from advcost_loaders.tables.cost_file import MAX_CLASS_COUNT


class ClassNames:
    """The model's outputs in order. A whole number that names none of them is an index."""

    def __init__(self, spellings: Sequence[Sequence[str]], is_order_assumed: bool = False) -> None:
        self.names = [each[0] for each in spellings]
        self.is_order_assumed = is_order_assumed
        self._indices: dict[str, set[int]] = defaultdict(set)
        for index, each in enumerate(spellings):
            for name in each:
                self._indices[normalise_name(name)].add(index)

    @classmethod
    def infer(cls, known: list[list[str]] | None, output_count: int, *seen: Iterable[str]) -> Self:
        """With no `known` names, numbers are indices and words are sorted, as by ImageFolder."""
        if output_count > MAX_CLASS_COUNT:
            raise ValueError(
                f"The model has {output_count} outputs. The limit is {MAX_CLASS_COUNT}."
            )
        if known is not None:
            if len(known) != output_count:
                raise ValueError(
                    f"The model has {output_count} outputs, but {len(known)} class names."
                )
            return cls(known)
        label_names, *others = ({normalise_name(name): name for name in names} for names in seen)
        if all(re.fullmatch(r"-?\d+", name) for name in label_names):
            numbers = sorted({int(name) for name in label_names})
            if len(numbers) == output_count and numbers != list(
                range(output_count)
            ):  # such as from 1
                return cls(
                    [[str(n), *(k for k in label_names if int(k) == n)] for n in numbers], True
                )
            return cls([[str(index)] for index in range(output_count)])
        for names in (label_names, *(other | label_names for other in others)):
            if len(names) == output_count:
                return cls([[name] for name in sorted(names.values())], is_order_assumed=True)
        raise ValueError(
            f"The model has {output_count} outputs and the images have {len(label_names)} "
            "classes, so their order is unknown. Give --classes, a file that names each output "
            "on a line of its own."
        )

    def find_index(self, name: str, source: object) -> int:
        found = self._indices.get(normalise_name(name), set())
        if not found and name.strip().isdecimal() and int(name) < len(self.names):
            return int(name)
        if len(found) > 1:
            options = " or ".join(self.names[index] for index in sorted(found))
            raise ValueError(f"The class {name!r} in {source} could be {options}.")
        if not found:
            raise ValueError(
                f"The model has no class {name!r}, which is in {source}. "
                f"{suggest_name(name, self.names)} --classes names the model's outputs."
            )
        return min(found)

    def reorder_costs(self, costs: CostMatrix, source: object) -> CostMatrix:
        """The matrix in the model's order."""
        indices = [self.find_index(name, source) for name in costs.classes]
        if missing := set(range(len(self.names))) - set(indices):
            raise ValueError(f"{source} has no costs for the class {self.names[min(missing)]!r}.")
        if len(indices) > len(self.names):
            raise ValueError(f"{source} names one of the model's classes twice.")
        columns = np.argsort(indices)
        rows = np.r_[columns, len(columns) : len(costs.actions)]
        return CostMatrix(costs.values[np.ix_(rows, columns)], self.names, costs.extra_actions)


def read_class_names(path: Path) -> list[list[str]]:
    """Each output's spellings, in order: from lines, numbered lines, or a JSON list or mapping."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return _parse_json_names(path, text)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = [re.fullmatch(r"(\d+)\s*[,;:\t]\s*(.+)", line) for line in lines]
    numbered = {int(pair[1]): [pair[2].strip('"'), pair[0]] for pair in pairs if pair}
    if all(pairs[1:]) and sorted(numbered) == list(range(sum(map(bool, pairs)) or 1)):
        return [numbered[index] for index in sorted(numbered)]
    return [[line, *re.findall(r"^n\d{8}\b", line)] for line in lines]


def _parse_json_names(path: Path, text: str) -> list[list[str]]:
    try:
        names = json.loads(text)
        if isinstance(names, dict):
            names = names.get("id2label", names)
            by_name = all(type(each) is int for each in names.values())
            numbered = {
                int(v) if by_name else int(k): k if by_name else v for k, v in names.items()
            }
            names = [numbered[index] for index in range(len(names))]
        return [[*map(str, each)] if isinstance(each, list) else [str(each)] for each in names]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} must list the classes, or number them from 0.") from None
