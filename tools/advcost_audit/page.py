"""The audit's page: shown in the notebook, and written as one self-contained HTML file."""

import base64
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from IPython.display import HTML
from jinja2 import Environment, PackageLoader

from advcost_loaders.files import write_text
from advcost_study.report.page import Page

_templates = Environment(loader=PackageLoader("advcost_audit", "."), autoescape=True)
_templates.globals["encoded"] = lambda path: base64.b64encode(path.read_bytes()).decode()
MARKUP: Any = _templates.get_template("report.html.j2").module


class AuditPage(Page):
    """Whatever it is given is plain text, never markup."""

    def __init__(self, out: Path) -> None:
        super().__init__(out / "figures")
        self.out, self._sections = out, dict[str, tuple[bool, list[str]]]()

    def _show_html(self, html: str) -> None:
        self._parts.append(html)
        self._show(HTML(html))

    def _show_image(self, path: Path, caption: str) -> None:
        self._show_html(MARKUP.picture(path, caption))

    def start_section(self, title: str, *lines: str, folded: bool = False) -> None:
        """It replaces any earlier section of that title, so that a cell can be run again."""
        self._parts: list[str] = []
        self._sections[title] = folded, self._parts
        if lines:
            self.show_text(*lines)

    def show_text(self, *lines: str) -> None:
        self._show_html(MARKUP.paragraphs(lines))

    def show_code(self, text: str) -> None:
        self._show_html(MARKUP.code(text))

    def show_examples(self, pairs: list[list[tuple[Path, str]]]) -> None:
        self._show_html(MARKUP.pairs(pairs))

    def show_answer(self, answer: list[str], summary: dict[str, Any]) -> None:
        self._set_answer(HTML(MARKUP.paragraphs(answer)))
        title = f"Audit of {summary['model']} ({self.out.resolve().name})"
        files = {
            "summary.json": json.dumps(summary, indent=1, ensure_ascii=False, default=asdict)
            + "\n",
            "report.html": MARKUP.page(title, answer, self._sections),
        }
        for name, text in files.items():
            write_text(self.out / name, text)
