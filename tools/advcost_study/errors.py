"""Errors that a notebook shows as one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class UserError(ValueError):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@contextmanager
def hide_traceback() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise UserError(str(error)) from None


def require_torch(task: str) -> None:
    if find_spec("torch") is None:
        raise UserError(f"{task} needs torch. In the checkout, run: pip install -e '.[torch]'")
