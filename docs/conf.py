"""Sphinx's settings for `make site`, which renders the README, the docs and the notebooks."""

from typing import Any

project = html_title = "advcost"
extensions = ["myst_nb"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
suppress_warnings = ["myst.header"]  # headings within a cell's output
html_search_scorer = "docs/search_scorer.js"  # Sphinx opens it from the working directory
html_static_path, html_css_files = ["site.css"], ["site.css"]

CONTENTS = """
```{toctree}
:hidden:
:glob:
:caption: Notebooks
notebooks/tour
notebooks/[0-9]*
notebooks/audit
```
```{toctree}
:hidden:
:glob:
:caption: Manual
docs/*
CHANGELOG
```
"""


def add_contents(_app: Any, name: str, source: list[str]) -> None:
    """Here and not in the README, where other readers would see it as code."""
    if name == root_doc:
        source[0] += CONTENTS


def setup(app: Any) -> None:
    app.connect("source-read", add_contents)
