"""Validation of all configuration by pydantic, with one-line errors. It needs no torch."""

import dataclasses
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import yaml
from pydantic import BeforeValidator, StrictInt, TypeAdapter, ValidationError, model_validator

from advcost.validation import check_choice, parse_number

MAX_IMAGE_SIDE = 1024  # of a model's input
type Number = Annotated[float, BeforeValidator(lambda value: parse_number(value, "the value"))]
type Name = Annotated[str, BeforeValidator(str)]  # YAML reads a key such as 8 as an integer


@dataclasses.dataclass(frozen=True)
class Config:
    """A subclass's fields are the keys of a parameter file, or the options of a command."""

    @model_validator(mode="before")
    @classmethod
    def check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            check_choice(key, cls.__dataclass_fields__, "key")
        return values

    def get_changed_fields(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}


@dataclasses.dataclass(frozen=True)
class DatasetConfig(Config):
    source: Literal["digits", "cifar10", "cifar100", "folder"] = "digits"
    path: str | None = None
    fingerprint: str | None = None
    classes: list[str] | Literal["imagenet"] | None = None
    size: StrictInt = 224
    crop: Number = 1.0
    stream: bool = False
    holdout: StrictInt = 0
    calibration: StrictInt = 0
    calibrate_on: Literal["test", "train"] = "test"
    image_column: str | None = None
    label_column: str | None = None
    image_folder: str | None = None
    test_fingerprint: str | None = None

    @property
    def image_side(self) -> int:
        return {"digits": 8, "folder": self.size}.get(self.source, 32)


_get_adapter = cache(TypeAdapter)


def parse_value(value_type: Any, value: Any, name: str, strict: bool = False) -> Any:
    """`value` as a `value_type`, or a ValueError that gives the first error's path from `name`."""
    try:
        return _get_adapter(value_type).validate_python(value, strict=strict or None)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    keys = [str(key) for key in error["loc"] if not re.fullmatch(r"int|str|float|.*\]", str(key))]
    path = ".".join([name, *keys])
    if error["type"] == "value_error":
        raise ValueError(f"{path}: {error['ctx']['error']}")
    if error["type"] == "literal_error":
        check_choice(error["input"], re.findall("'(.*?)'", error["ctx"]["expected"]), path)
    if error["type"] == "missing":
        raise ValueError(f"{path} is missing.")
    expected = error["msg"].removeprefix("Input should be ").partition(",")[0]
    expected = re.sub(r"a (valid )?dictionary.*", "a mapping", expected)
    expected = expected.replace("valid number", "finite number")
    raise ValueError(f"{path} must be {expected}, not {error['input']!r}.")


def convert_parameter(value_type: Any, value: Any, name: str) -> Any:
    """A command line passes "false", "8/255" and "cat, dog" as text, and the name "24" as 24."""
    candidates = [str(value) if isinstance(value, Path) else value]
    if isinstance(value, str):
        keywords = {"true": True, "false": False, "null": None}
        candidates += [keywords.get(value.lower(), _try_number(value))]
    elif type(value) is int and str in (value_type, *get_args(value_type)):
        candidates += [str(value)]
    if any(get_origin(each) is list for each in (value_type, *get_args(value_type))):
        items = value
        if type(value) in (str, int, float) and "{" not in str(value):
            items = yaml.load(f"[{str(value).strip('[]')}]", yaml.BaseLoader)
        if isinstance(items, list | tuple):
            candidates += [[*items], [*map(_try_number, items)], [*map(str, items)]]
    errors = []
    for candidate in candidates:
        try:
            return parse_value(value_type, candidate, name, strict=True)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _try_number(value: Any) -> Any:
    try:
        return parse_number(value, "the value")
    except ValueError:
        return value
