"""Validation of scalar arguments. Each function returns the value, or raises a ValueError."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """A sentence that gives the choice most similar to `name`, or else lists the choices."""
    names = list(choices)
    if matches := get_close_matches(str(name), names, n=1, cutoff=0.5):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


def check_choice(value: object, choices: Iterable[str], name: str) -> str:
    if value not in (names := list(choices)):
        raise ValueError(f"Unknown {name} {value!r}. {suggest_name(value, names)}")
    return str(value)


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of {minimum} or more, not {value!r}.")
    return int(value)


def parse_number(value: Any, name: str) -> float:
    """A finite number, given as one or as text such as "8/255", "5%" or "1e-5"."""
    try:
        text = value.replace("%", "/100") if isinstance(value, str) else ""
        numerator, denominator = text.split("/") if "/" in text else (value, 1)
        result = float(numerator) / float(denominator)
    except (ValueError, TypeError, ZeroDivisionError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return result


def parse_positive(value: Any, name: str) -> float:
    if (result := parse_number(value, name)) <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return result


def parse_fraction(value: Any, name: str) -> float:
    if not 0 <= (result := parse_number(value, name)) <= 1:
        raise ValueError(f"{name} is a fraction from 0 to 1, such as 0.05 or 5%, not {value!r}.")
    return result
