"""A study's records as tidy DataFrames. It needs no torch."""

from __future__ import annotations

__lazy_modules__ = ["pandas"]

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from advcost.arrays import Floats, Integers
from advcost.costs import CostMatrix, DecisionRule
from advcost.validation import check_choice
from advcost_study.analysis.outcomes import Outcome
from advcost_study.catalog import TRAINING, Catalog
from advcost_study.config import CostConfig
from advcost_study.scoring import METRICS, ScoredRun

DECISION_ARRAYS = {"logits", "decisions", "votes"}
COSINE_LIMITS = -np.ones(1), np.ones(1)
type Patterns = str | Iterable[str]  # names, or glob patterns


class Study(Catalog):
    """A defender is a decision rule. "MP" takes the most probable class, and "MC" the minimum cost.

    Wherever `costs` can be given, it is by default `get_costs(model)`.
    """

    def get_cost_config(self, model: str, run: str | None = None) -> CostConfig | None:
        """The costs that `run` assumes or, by default, the first that any run of `model` does."""
        runs = self.get_model_config(model).attacks.values()
        defenders = [each for config in runs for each in (config.defenders or {}).values()]
        configs: list[Any] = [self.get_run_config(model, run)] if run else [*runs, *defenders]
        return next((each.costs for each in configs if each.costs), None)

    def get_costs(self, model: str, run: str | None = None, **changes: Any) -> CostMatrix | None:
        """The matrix of `get_cost_config`, with `changes` such as miss=50."""
        config = self.get_cost_config(model, run)
        return self.build_matrix(model, replace(config, **changes)) if config else None

    def get_sensitive(self, model: str) -> NDArray[np.bool_]:
        """Whether each class is sensitive. Under a cost file, none is."""
        config, classes = self.get_cost_config(model), self.load(model).facts["classes"]
        has_groups = config is not None and not config.sheet
        return np.isin(classes, config.select_sensitive(classes) if config and has_groups else [])

    def get_defender_temperature(self, model: str) -> float:
        return self.get_temperature(model)

    def get_logits(self, model: str, run: str) -> tuple[Floats, Integers]:
        """The logits and the labels, of a run that has no `defenders`."""
        if "logits" not in (record := self.load(model, run)).arrays:
            raise ValueError(
                f"The run {run} of {model} kept no logits. Remove its defenders in the parameter "
                f"file, and run: {self.format_command('attack', model)}"
            )
        return record["logits"].astype(np.float64), record["labels"].astype(np.int64)

    def score_run(self, model: str, run: str, costs: CostMatrix | None = None) -> ScoredRun:
        """A record of logits gets the defenders "MP", "MC" and "MC calibrated"."""
        record, costs = self.load(model, run), costs or self.get_costs(model)
        if not DECISION_ARRAYS & record.arrays.keys():
            raise ValueError(f"The run {run} of {model} kept no decisions.")
        defenders = self.get_run_config(model, run).defenders or {}
        rules = {name: self.build_rule(model, config) for name, config in defenders.items()}
        if not rules:
            rules = {"MP": DecisionRule()} | ({"MC": DecisionRule(costs)} if costs else {})
            if costs and "calibration" in self.get_model_config(model).attacks:
                rules["MC calibrated"] = DecisionRule(costs, self.get_defender_temperature(model))
        return ScoredRun(record, rules, costs)

    def get_decisions(self, model: str, run: str, costs: CostMatrix | None = None) -> pd.DataFrame:
        """One row for each defender, image and noise sample, after the attack's last step."""
        return self.score_run(model, run, costs).tabulate_decisions()

    def get_outcomes(
        self,
        models: Patterns,
        runs: Patterns,
        metric: str = "cost",
        defender: str | None = None,
        costs: CostMatrix | None = None,
        snapshot: int = -1,
    ) -> pd.DataFrame:
        """Cells of per-image values, with a column per run and a row per model and defender.

        The model is left out of the index if `models` is one name, and so is a given `defender`.
        """
        check_choice(metric, METRICS, "metric")
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        keys = self._select_runs(models, runs)
        for model, run in keys:
            scored = self.score_run(model, run, costs)
            for name in [defender] if defender else scored.defenders:
                rows.setdefault((model, name), {})[run] = scored.compute_outcome(
                    metric, name, snapshot
                )
        index = pd.MultiIndex.from_tuples(rows, names=["model", "defender"])
        columns = pd.Index([run for _, run in keys], name="run").unique()
        table = pd.DataFrame(list(rows.values()), index, columns, dtype=object)
        if defender:
            return table.droplevel("defender")
        return table.droplevel("model") if models == keys[0][0] else table

    def get_results(
        self, models: Patterns = "*", runs: Patterns = "*", costs: CostMatrix | None = None
    ) -> pd.DataFrame:
        """One row for each estimate, with its 95% interval. docs/api.md lists the columns."""
        rows = []
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # the bootstrap releases the GIL
            for model, run in self._select_runs(models, runs):
                config, outcomes = (
                    self.get_run_config(model, run),
                    self._collect_outcomes(model, run, costs),
                )
                estimates = pool.map(attrgetter("estimate"), outcomes.values())
                for (name, defender, metric, step), each in zip(outcomes, estimates, strict=True):
                    row: dict[str, Any] = {"model": model, "run": name, "defender": defender}
                    row |= {"eps": config.eps or 0.0, "metric": metric, **vars(each)}
                    row |= {"split": config.split, "norm": config.norm or "linf", "snapshot": step}
                    rows.append(row)
        return pd.DataFrame(rows).astype({"snapshot": "Int64"})

    def get_models(self, models: str = "*", run: str = TRAINING) -> pd.DataFrame:
        """How each model that has `run` was trained. Those without noise come first."""
        configs = {name: self.models[name].train for name, _ in self.list_records(models, run)}
        fields = ["dataset", "network", "eps", "seed", "epochs", "eot", "start_from"]
        rows = {
            name: [getattr(config, field) for field in fields]
            + [str(config.pni or "none"), config.dose, config.cost_weight * bool(config.costs)]
            for name, config in sorted(configs.items(), key=lambda item: item[1].noise_rank)
        }
        self.read_patterns |= {f"{name}/{TRAINING}" for name in rows}
        columns = [*fields, "noise", "noise_scale", "cost_weight"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="model"), columns)

    def _select_runs(self, models: Patterns, runs: Patterns) -> list[tuple[str, str]]:
        """Each pattern must match for at least one model."""
        names, patterns = dict[str, str](), _to_list(runs)
        for pattern in _to_list(models):
            matches = dict(self.list_records(pattern, TRAINING))
            names |= matches or {check_choice(pattern, self.models, "model"): TRAINING}
        for pattern in patterns:
            if not any(self.list_runs(name, pattern) for name in names):
                known = {run: None for name in names for run in self.models[name].attacks}
                check_choice(pattern, known, "run")
        return [(name, run) for name in names for run in self.list_runs(name, *patterns)]

    def _collect_outcomes(
        self, model: str, run: str, costs: CostMatrix | None
    ) -> dict[tuple[str, str, str, int | None], Outcome]:
        """By the run's name, the defender, the metric and the snapshot's step."""
        config, record = self.get_run_config(model, run), self.load(model, run)
        if not DECISION_ARRAYS & record.arrays.keys():
            outcomes: dict[tuple[str, str, str, int | None], Outcome] = {}
            for name, values in record.arrays.items():
                if name == "agreement":
                    outcomes[run, "MP", name, None] = Outcome(values[:, None], *COSINE_LIMITS)
                elif values.ndim == 1 and values.dtype.kind == "f":
                    accuracy = Outcome.from_fractions(values[:, None])
                    outcomes[f"{run}/{name}", "MP", "accuracy", None] = accuracy
            return outcomes
        scored = self.score_run(model, run, costs)
        steps: Sequence[int | None] = config.snapshots or [None]
        return {
            (run, defender, metric, step): outcome
            for snapshot, step in enumerate(steps)
            for defender, metric, outcome in scored.iterate_outcomes(snapshot)
        }


def _to_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)
