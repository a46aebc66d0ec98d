"""The study under a reader's own parameters. It writes only to the scratch directory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from advcost.threat import build_threat
from advcost.validation import check_count, parse_positive
from advcost_loaders.files import hash_json
from advcost_study.catalog import TRAINING
from advcost_study.config import CostConfig, RunConfig, Temperature, get_used_fields
from advcost_study.errors import require_torch
from advcost_study.records import Record
from advcost_study.study import Study
lazy from advcost_study import live

BLOCK_COSTS = ["sensitive", "miss", "false_alarm", "within_sensitive", "within_insensitive"]
type RunKey = tuple[str, str]  # a model's name and a run's


@dataclass(frozen=True)
class Overrides:
    """None keeps the study's value. docs/notebooks.md explains each field."""

    eps: float | None = None
    norm: str | None = None
    steps: int | None = None
    images: int | None = None
    seed: int | None = None
    eot: int | None = None
    restarts: int | None = None
    costs: str | None = None
    sensitive: int | list[str] | None = None
    miss: float | None = None
    false_alarm: float | None = None
    within_sensitive: float | None = None
    within_insensitive: float | None = None
    temperature: float | None = None
    attack: bool = True

    def __post_init__(self) -> None:
        for name, value in self.get_given("steps", "images", "seed", "eot", "restarts").items():
            check_count(value, name, minimum={"seed": 0, "images": 2}.get(name, 1))
        for name, value in self.get_given("eps", "temperature").items():
            parse_positive(value, name)
        build_threat(self.eps or 0, self.norm or "linf")
        if self.norm and not self.eps:
            raise ValueError("norm needs an eps, such as 0.5 for l2 or 8/255 for linf.")
        if self.costs and (blocks := self.get_given(*BLOCK_COSTS)):
            raise ValueError(f"{min(blocks)} has no effect on costs that come from a sheet.")

    @classmethod
    def from_parameters(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: values[name] for name in cls.__dataclass_fields__ if name in values})

    def get_given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def retargets_attacks(self) -> bool:
        """Whether the attacker knows the new costs. It does if it has to attack again anyway."""
        return self.attack or bool(self.get_given("eps", "steps", "seed", "eot", "restarts"))

    def apply_to_costs(self, costs: CostConfig) -> CostConfig:
        return (
            CostConfig(sheet=self.costs)
            if self.costs
            else replace(costs, **self.get_given(*BLOCK_COSTS))
        )

    def _apply_to_rule(self, costs: CostConfig | None, temperature: Temperature) -> dict[str, Any]:
        if temperature == "calibrated" and self.temperature:
            temperature = self.temperature
        return {"costs": costs and self.apply_to_costs(costs), "temperature": temperature}

    def apply_to_run(self, run: RunConfig) -> RunConfig:
        """FGSM keeps its one step, and an attack without EoT stays without it."""
        if run.split != "test":
            return run
        used = get_used_fields(run.objective)
        changes = self.get_given("images", *used & {"seed"})
        if self.eps and "eps" in used:
            run = run.with_threat(self.eps, self.norm or run.norm or "linf")
        if self.eot and run.eot > 1:
            changes["eot"] = self.eot
        if self.restarts and "restarts" in used and not run.snapshots:
            changes["restarts"] = self.restarts
        if self.steps and "steps" in used and run.steps > 1:
            changes["steps"] = self.steps
            if run.snapshots:
                changes["snapshots"] = [*(s for s in run.snapshots if s < self.steps), self.steps]
            if run.step and run.step * self.steps < 1:  # or the steps would not reach eps
                changes["step"] = 1 / self.steps
        if self.retargets_attacks:
            changes |= self._apply_to_rule(run.costs, run.temperature)
        if run.defenders:
            changes["defenders"] = {
                name: replace(each, **self._apply_to_rule(each.costs, each.temperature))
                for name, each in run.defenders.items()
            }
        return replace(run, **changes)


class WhatIf(Study):
    """Finds each run by its recipe: among the study's, in the cache, or else by computing it."""

    def __init__(
        self, study: Study, overrides: Overrides, notify: Callable[[str], None] = print
    ) -> None:
        vars(self).update(vars(study), _records={}, output=study.params.parent / "scratch/what-if")
        self.study, self.overrides, self.notify = study, overrides, notify
        self.custom_runs: dict[RunKey, tuple[str, Any]] = {}  # a template run, and an objective

    def add_custom_run(self, model: str, name: str, objective: Any, template: str) -> None:
        """An attack with the steps of the run `template`. It is not cached, as code may change."""
        if name in self.get_model_config(model).attacks or name == TRAINING:
            raise ValueError(f"The study already has an attack named {name!r}. Choose another.")
        self.custom_runs[model, name] = template, objective
        self._records.pop((model, name), None)

    def get_run_config(self, model: str, run: str) -> RunConfig:
        template, _ = self.custom_runs.get((model, run), (run, None))
        return self.overrides.apply_to_run(self.study.get_run_config(model, template))

    def get_cost_config(self, model: str, run: str | None = None) -> CostConfig | None:
        config = self.study.get_cost_config(model, run)
        return config and self.overrides.apply_to_costs(config)

    def get_defender_temperature(self, model: str) -> float:
        return self.overrides.temperature or self.get_temperature(model)

    def is_rescored(self, model: str) -> bool:
        """Whether the defender has other costs or another temperature than the attacks assumed."""
        has_new_costs = self.get_costs(model) is not self.study.get_costs(model)
        has_changed = has_new_costs or self.overrides.temperature is not None
        return has_changed and not self.overrides.retargets_attacks

    def list_runs(self, model: str, *patterns: str) -> list[str]:
        custom = [run for run in patterns if (model, run) in self.custom_runs]
        return super().list_runs(model, *patterns) + custom

    def _compute_cache_key(self, model: str, run: str) -> str:
        """Of everything but the image count."""
        recipe = self.build_recipe(model, run) | {
            "fingerprint": self.load(model).recipe["fingerprint"]
        }
        recipe["parameters"].pop("images", None)
        return hash_json([recipe, run] if (model, run) in self.custom_runs else recipe)[:16]

    def get_record_path(self, model: str, run: str = TRAINING) -> Path:
        image_count = self.get_run_config(model, run).images or "all"
        return self.output / model / f"{self._compute_cache_key(model, run)}-{image_count}.npz"

    def _iterate_candidates(self, model: str, run: str) -> Iterator[Record]:
        """The stored runs that differ from this one at most in their image count."""
        if (model, run) in self.custom_runs:
            return
        config = replace(self.get_run_config(model, run), images=None)
        for name in sorted(self.get_model_config(model).attacks, key=lambda name: name != run):
            if replace(self.study.get_run_config(model, name), images=None) == config:
                yield self.study.load(model, name)
        paths = (self.output / model).glob(f"{self._compute_cache_key(model, run)}-*.npz")
        yield from filter(None, map(Record.load_if_intact, sorted(paths)))

    def find_record(self, model: str, run: str) -> Record | None:
        """A run on more images serves too, because the images always come in one order."""
        if (model, run) not in self._records:
            image_count = self.get_run_config(model, run).images
            for record in self._iterate_candidates(model, run):
                has_all_images = "images" not in record.recipe["parameters"]
                if len(record["labels"]) >= image_count if image_count else has_all_images:
                    self._records[model, run] = record.truncate(image_count)
                    break
        return self._records.get((model, run))

    def is_unchanged(self, model: str, run: str) -> bool:
        """Whether the study has exactly this run, on enough images."""
        if not self.list_records(model, run):
            return False
        old, new = self.study.get_run_config(model, run), self.get_run_config(model, run)
        return replace(new, images=old.images) == old and self.find_record(model, run) is not None

    def prepare_records(self, keys: Iterable[RunKey]) -> None:
        """Compute those that are missing, all on the same images. Equal runs are computed once."""
        keys = list({self.get_record_path(*key): key for key in keys}.values())
        if all(self.find_record(*key) for key in keys):
            return
        require_torch("A new attack")
        if self.overrides.images is None:
            changed = [key for key in keys if not self.is_unchanged(*key)]
            if image_count := live.choose_image_count(self, changed):
                self.overrides = replace(self.overrides, images=image_count)
                self._records.clear()
                self.notify(
                    f"With no GPU, this takes {image_count:,} images. `images` chooses another."
                )
        missing = [key for key in keys if not self.find_record(*key)]
        objectives = {key: objective for key, (_, objective) in self.custom_runs.items()}
        self._records |= live.compute_records(self, missing, objectives)

    def load(self, model: str, run: str = TRAINING) -> Record:
        if run == TRAINING:
            return self.study.load(model)
        if not self.find_record(model, run):
            self.prepare_records([(model, run)])
        return self._records[model, run]
