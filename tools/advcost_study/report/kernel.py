"""Keeping a live kernel from mixing the results of different parameters."""

import traceback
from collections.abc import Iterable
from typing import Any

from IPython import get_ipython

from advcost_study.errors import UserError
from advcost_study.report.parameters import list_variables


def reset_results(namespace: dict[str, Any], cells: Iterable[str], kept: Iterable[str]) -> None:
    """Delete the variables that `cells` assign, and from now on show bad input as one line.

    Those in `kept`, and a reader's own, stay. A cell that needs a deleted one says what to run.
    """
    shell = get_ipython()
    names = {name for cell in cells for name in list_variables(shell.transform_cell(cell))}
    for name in names.difference(kept):
        namespace.pop(name, None)

    def show_error(_shell: Any, kind: type, error: Exception, stack: Any, **_: Any) -> list[str]:
        *_frames, (frame, _line) = traceback.walk_tb(stack)
        module = frame.f_globals.get("__name__", "")
        if isinstance(error, NameError) and error.name in names:
            error = UserError(
                f"`{error.name}` has not been computed with the present parameters. "
                "Run all the cells again, from the top."
            )
        elif isinstance(error, ValueError) and module.startswith("advcost"):
            error = UserError(str(error))
        shell.showtraceback((type(error), error, stack))
        return []

    shell.set_custom_exc((NameError, ValueError), show_error)
