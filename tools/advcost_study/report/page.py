"""What a notebook shows and saves."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import HTML, Image, Markdown, display
from matplotlib.figure import Figure

from advcost_study.report import tables

PENDING = "*The answer appears here once the last cell has run.*"


class Page:
    """Shows tables and figures, and saves them in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.decimals, self._has_answer = directory, 2, False
        self._answer = display(Markdown(PENDING), display_id=True)
        warnings.filterwarnings("ignore", "IProgress not found")  # timm's import asks for widgets

    def _get_output_path(self, name: str) -> Path:
        self.directory.mkdir(parents=True, exist_ok=True)
        return self.directory / name

    def _check_current(self) -> None:
        """Raise if this page's parameters are no longer the notebook's."""

    def _format_caption(self, caption: str) -> str:
        return caption

    def _show(self, output: Any) -> None:
        """Anything shown after the answer may have changed it."""
        self._check_current()
        if self._has_answer:
            self._answer.update(Markdown(PENDING))
            self._has_answer = False
        display(output)

    def _set_answer(self, answer: Any) -> None:
        self._answer.update(answer)
        self._has_answer = True

    def _show_html(self, html: str) -> None:
        self._show(HTML(html))

    def _show_image(self, path: Path, caption: str) -> None:
        self._show(Image(path.read_bytes(), alt=caption))
        self._show_html(tables.format_caption(caption))

    def show_table(
        self, name: str, table: tables.Table, caption: str = "", max_rows_shown: int | None = None
    ) -> None:
        self._check_current()
        rows, caption = tables.to_rows(table), self._format_caption(caption)
        tables.write_csv(rows, self._get_output_path(f"{name}.csv"))
        path, shown = self._get_output_path(f"{name}.tex"), rows[:max_rows_shown]
        tables.write_latex(shown, path, self.decimals, caption or name.replace("_", " "))
        self._show_html(tables.format_caption(caption) + tables.format_html(shown, self.decimals))

    def show_figure(self, name: str, figure: Figure, caption: str) -> None:
        plt.close(figure)
        self._check_current()
        figure.savefig(path := self._get_output_path(f"{name}.png"), dpi=120, facecolor="white")
        figure.set_layout_engine("none")  # so that the layout is not computed again
        figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
        self._show_image(path, self._format_caption(caption))
