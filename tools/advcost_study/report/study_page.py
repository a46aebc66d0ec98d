"""A notebook of the study: its parameters, the runs that it reads, its claims and its answer."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.display import Markdown

from advcost.validation import check_choice
from advcost_loaders.files import write_text
from advcost_study.errors import UserError, hide_traceback
from advcost_study.parameter_file import MAIN_FILE, find_path
from advcost_study.report import names, plots, tables
from advcost_study.report.claims import Verdict, read_claims
from advcost_study.report.inputs import write_index
from advcost_study.report.kernel import reset_results
from advcost_study.report.page import Page
from advcost_study.report.parameter_files import CHECKOUT, NOTEBOOKS, read_published_parameters
from advcost_study.report.parameters import infer_type, read_parameters
from advcost_study.study import Study
from advcost_study.what_if import Overrides, WhatIf

PUBLISH = "ADVCOST_PUBLISH"  # a directory, set by `advcost report` and by nothing else
CHANGED = "The parameters have changed. Run all the cells again, from the top."
RESCORED = (
    "The defender uses your values, but the attacks assumed the study's, and were only "
    "**rescored**. With `attack` set to true, they run again."
)
type Runs = Mapping[str, Iterable[str]]  # each model's run names or glob patterns


class StudyPage(Page):
    """`study` follows the parameters, and `published_study` does not.

    `what_if` holds those that differ from the published ones. With any, no verdict is given.
    A new page deletes the notebook's earlier results, so all have this page's `parameters`.
    """

    def __init__(self, name: str, namespace: dict[str, Any]) -> None:
        self.name, self._namespace = name, namespace
        with hide_traceback():
            source = json.loads((NOTEBOOKS / f"{name}.ipynb").read_bytes())["cells"]
            study = Study(find_path(namespace.get("params", MAIN_FILE)))
            defaults = read_published_parameters(name, study.file)
            values = self._read_parameters(defaults)
            if values.get("costs"):
                values["costs"] = str(find_path(values["costs"]))
            self.study = WhatIf(study, Overrides.from_parameters(values), self.show_text)
        self.published_study = WhatIf(study, Overrides())
        self.question = "".join(source[0]["source"]).partition("\n")[0].removeprefix("# ")
        self.what_if = {k: v for k, v in self.parameters.items() if v != defaults.get(k, v)}
        self.findings: dict[str, str] = {}
        self._claims = read_claims(CHECKOUT / "data" / "claims" / f"{name}.yaml")
        self._verdicts: dict[str, dict[str, Verdict]] = {key: {} for key in self._claims}
        self._required: list[tuple[str, str]] = []
        cells = [cell for cell in source if cell["cell_type"] == "code"]
        reset_results(namespace, ["".join(cell["source"]) for cell in cells[1:]], values)
        super().__init__(
            Path(os.environ.get(PUBLISH, study.params.parent / "scratch/figures"), name)
        )
        get_ipython().events.register("post_run_cell", self._withdraw_if_outdated)

    def _read_parameters(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """A parameter has its type in Overrides, or else that of its published value."""
        defaults, fields = {"params": MAIN_FILE} | defaults, Overrides.__dataclass_fields__
        types = {k: fields[k].type if k in fields else infer_type(v) for k, v in defaults.items()}
        values = read_parameters(self._namespace, types, defaults, "params")
        self.parameters = {name: copy.copy(value) for name, value in values.items()}
        return values

    @property
    def _is_outdated(self) -> bool:
        """An object such as a tensor is a reader's reuse of the name, and no new parameter."""
        current = {name: self._namespace.get(name) for name in self.parameters}
        return any(
            isinstance(value, str | int | float | list | dict | None) and value != expected
            for value, expected in zip(current.values(), self.parameters.values(), strict=True)
        )

    def _withdraw_if_outdated(self, _result: object) -> None:
        if self._is_outdated:
            self._answer.update(Markdown(f"*{CHANGED}*"))
            get_ipython().events.unregister("post_run_cell", self._withdraw_if_outdated)

    def _check_current(self) -> None:
        if self._is_outdated:
            raise UserError(CHANGED)

    def _format_caption(self, caption: str) -> str:
        label = f" With {names.format_parameters(self.what_if)}." if self.what_if else ""
        return caption + label

    def show_text(self, text: str) -> None:
        self._show(Markdown(text))

    def _list_keys(self, runs: Runs) -> list[tuple[str, str]]:
        """A name without a wildcard is kept even if the study lacks it."""
        return [
            (model, run)
            for model, patterns in runs.items()
            for pattern in patterns
            for run in (self.study.list_runs(model, pattern) if "*" in pattern else [pattern])
        ]

    def require_runs(self, runs: Runs) -> None:
        """Load each model's runs, and compute any that are new.

        Each objective in the parameter `own` attacks the first model, with maxi-min's steps.
        """
        self._required += self._list_keys(runs)
        for name, objective in self.parameters.get("own", {}).items():
            self.study.add_custom_run(next(iter(runs)), name, objective, "maximin")
        with hide_traceback():
            self.study.prepare_records(keys := [*self._required, *self.study.custom_runs])
        # These are a what-if even if the parameter file sets them, as an experiment does.
        self.what_if |= self.study.overrides.get_given(*Overrides.__dataclass_fields__)
        if not self.parameters.get("attack"):
            del self.what_if["attack"]
        if any(self.study.is_rescored(model) for model in runs):
            self.findings["rescored"] = RESCORED
        computed = [run for run in keys if "examples" in self.study.load(*run).arrays]
        if computed and PUBLISH not in os.environ:
            self._show_examples(*computed[-1])

    def _show_examples(self, model: str, run: str) -> None:
        record, classes = self.study.load(model, run), self.study.load(model).facts["classes"]
        titles = [
            [f"{classes[label]}, seen as {classes[before]}", f"seen as {classes[after]}"]
            for label, (before, after) in zip(record["labels"][:4], record["seen"], strict=False)
        ]
        caption = f"The first images under “{names.get_title(run)}”, and their most probable class."
        self.show_figure("examples", plots.plot_examples(record["examples"][:4], titles), caption)

    def has_runs(self, runs: Runs) -> bool:
        """Whether the study has these runs under the present parameters. It says if not."""
        keys = self._list_keys({model: runs[model] for model in runs if model in self.study.models})
        is_complete = all(model in self.study.models for model in runs)
        if keys and is_complete and all(self.study.is_unchanged(*key) for key in keys):
            return True
        self.study.read_patterns |= {f"{model}/training" for model in runs}
        self.show_text("*Left out: the study has no such runs under these parameters.*")
        return False

    def list_available_runs(self, model: str, *patterns: str) -> list[str]:
        """The matching runs that need no new attack."""
        return [
            run
            for run in self.study.list_runs(model, *patterns)
            if (model, run) in self._required or self.study.is_unchanged(model, run)
        ]

    def read_published(self, name: str, index: str | list[str]) -> pd.DataFrame:
        """A paper's own numbers."""
        path = CHECKOUT / "data" / "published" / f"{name}.csv"
        return pd.read_csv(path, comment="#", index_col=index)

    def add_findings(self, subject: object = "", /, **texts: str) -> None:
        """Show each text, and add it to the answer. The first is the notebook's headline.

        It replaces any earlier one of the same key and `subject`, so a cell can be run again.
        """
        self.show_text("\n\n".join(texts.values()))
        self.findings |= {f"{key} {subject}".strip(): text for key, text in texts.items()}

    def add_claim(self, key: str, ours: Any, premise: bool = True, **words: Any) -> None:
        """Judge a claim of data/claims/ by a number, or by one or many estimates or outcomes."""
        self._check_current()
        claim = self._claims[check_choice(key, self._claims, "claim")]
        if claim.equals is None:
            cells = pd.Series(np.asarray(ours, dtype=object).ravel()).dropna()
            ours = [getattr(cell, "estimate", cell) for cell in cells]
        verdict = claim.compute_verdict(
            ours if claim.equals is None else float(ours), premise, **words
        )
        self._verdicts[key][verdict.claim] = verdict

    def format_verdict(self, key: str) -> str:
        """A sentence on the claim that was last judged under `key`."""
        *_, verdict = self._verdicts[key].values()
        return "" if self.what_if else f"That claim is **{tables.format_verdict(vars(verdict))}**."

    def show_answer(self, figure: str | None = None, **metrics: Any) -> None:
        """Show the claims, and put the findings at the top. `figure` joins them in the summary.

        `metrics` are the headline figures that `dvc metrics show` lists.
        """
        self._check_current()
        if not self.findings.keys() - {"rescored"}:
            raise UserError("There is no finding yet. Run all the cells again, from the top.")
        verdicts = [vars(each) for texts in self._verdicts.values() for each in texts.values()]
        answer = "\n".join(f"- {text.strip()}" for text in self.findings.values())
        if self.what_if:
            (self.directory / "claims.csv").unlink(missing_ok=True)
            self.show_text("A what-if gives no verdict on a paper.")
            label = names.escape_markdown(names.format_parameters(self.what_if))
            answer = f"*What if {label}?*\n\n{answer}"
        elif verdicts:
            tables.write_csv(verdicts, self._get_output_path("claims.csv"))
            self.show_text(tables.format_claims(verdicts))
        headline = next(iter(self.findings.values()))
        contents = {
            "question": self.question,
            "answer": answer,
            "headline": headline,
            "figure": figure,
            "what_if": names.format_parameters(self.what_if),
            "metrics": {key: round(float(value), 4) for key, value in metrics.items()},
        }
        text = json.dumps(contents, indent=1, ensure_ascii=False)
        write_text(self._get_output_path("answer.json"), text + "\n")
        if devices := self.study.list_devices():
            answer += f"\n\nBrackets and bars are 95% intervals. Runs: {', '.join(devices)}."
        if PUBLISH in os.environ:
            patterns = set(self.study.read_patterns)
            write_index(self.study.study, self.name, patterns, self.parameters.get("costs"))
        self._set_answer(Markdown(f"**Answer.**\n\n{answer}"))
