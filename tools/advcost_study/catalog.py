"""The models and records that one parameter file defines."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from advcost.calibration import fit_temperature
from advcost.costs import CostMatrix, DecisionRule
from advcost.validation import check_choice
from advcost_loaders.files import hash_file, hash_json
from advcost_loaders.schema import DatasetConfig, Name, parse_value
from advcost_study import versions
from advcost_study.config import (
    CostConfig,
    DefenderConfig,
    ModelConfig,
    RunConfig,
    Temperature,
    dump_config,
)
from advcost_study.parameter_file import MAIN_FILE, ParameterFile, find_path
from advcost_study.records import Json, Record, RecordError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from advcost_loaders.images.datasets import Dataset
    from advcost_loaders.images.image_set import ImageSet

TRAINING = "training"  # in place of a run's name


class WeightsError(RecordError):
    """A training record is valid, but its weights are missing or altered."""


class Catalog:
    """Finds, validates and loads records. Paths in the parameter file are relative to that file."""

    def __init__(self, params: str | Path | None = None) -> None:
        self.params = find_path(MAIN_FILE) if params is None else Path(params)
        file = ParameterFile.read(self.params)
        self.output, self.figures, self._outputs = file.outputs[0], file.figures, file.outputs
        models = parse_value(dict[Name, Any], file.get_section("models"), "models")
        self.models: dict[str, ModelConfig] = parse_value(dict[Name, ModelConfig], models, "models")
        self.datasets: dict[str, DatasetConfig] = parse_value(
            dict[Name, DatasetConfig], file.get_section("datasets"), "datasets"
        )
        self.file = file
        self.read_patterns: set[str] = set()  # each "model/run" that was loaded or listed
        self._records: dict[tuple[str, str], Record] = {}
        self._weights_paths: dict[str, Path] = {}
        self._datasets: dict[str, Dataset] = {}
        self._temperatures: dict[str, float] = {}
        self._matrices: dict[tuple[str, str], CostMatrix] = {}
        for name, model in self.models.items():
            check_choice(model.train.dataset, self.datasets, f"dataset of {name}:")
            uses_default = model.train.epochs and "augmentation" not in models[name]["train"]
            if uses_default and not self.get_dataset_config(name).source.startswith("cifar"):
                training = replace(model.train, augmentation="crop")  # a mirror may change a label
                self.models[name] = replace(model, train=training)
            for part in (name, *model.attacks):
                if part == TRAINING or not re.fullmatch(r"\w[\w.-]*", part):
                    raise ValueError(f"{part!r} cannot name a model or an attack: it names a file.")

    def get_model_config(self, model: str) -> ModelConfig:
        return self.models[check_choice(model, self.models, "model")]

    def get_run_config(self, model: str, run: str) -> RunConfig:
        owner = self.get_model_config(model)
        return owner.resolve_run(check_choice(run, owner.attacks, f"attack on {model}:"))

    def get_dataset_config(self, model: str) -> DatasetConfig:
        return self.datasets[self.get_model_config(model).train.dataset]

    def load_dataset(self, model: str, split: str = "train") -> "Dataset":
        """The model's dataset, with at least `split`. One that has "train" has every split."""
        from advcost_loaders.images.datasets import load_dataset

        name = self.get_model_config(model).train.dataset
        if name not in self._datasets or split not in self._datasets[name].splits:
            self._datasets[name] = load_dataset(self.datasets[name], self.params.parent, split)
        return self._datasets[name]

    def load_split(self, model: str, split: str, image_count: int | None = None) -> "ImageSet":
        return self.load_dataset(model, split).get_split(split, image_count)

    def images(self, model: str, count: int | None = None) -> "tuple[Tensor, Tensor]":
        """The first of the model's test images, and their labels."""
        return self.load_split(model, "test", count).to_tensors()

    def network(self, model: str) -> "nn.Module":
        """The trained model, in evaluation mode."""
        from advcost_study.networks import load_trained_model

        if not (path := self.find_weights(model)).exists():
            raise ValueError(
                f"The weights of {model} are not kept in git. To train new ones, which invalidate "
                f"its records, run: {self.format_command('train', model)}"
            )
        configs = self.get_model_config(model).train, self.get_dataset_config(model)
        return load_trained_model(
            *configs, self.load(model).facts["classes"], self.params.parent, path
        )

    def build_matrix(self, model: str, config: CostConfig) -> CostMatrix:
        if (key := (model, repr(dump_config(config)))) not in self._matrices:
            self._matrices[key] = config.build_matrix(self.load(model).facts["classes"])
        return self._matrices[key]

    def build_rule(self, model: str, defender: DefenderConfig) -> DecisionRule:
        costs = self.build_matrix(model, defender.costs) if defender.costs else None
        return DecisionRule(
            costs, self.get_temperature(model, defender.temperature), defender.average
        )

    def get_temperature(self, model: str, setting: Temperature = "calibrated") -> float:
        """`setting` as a number. "calibrated" minimises ECE on the model's calibration record."""
        if setting != "calibrated":
            return float(setting)
        if model not in self._temperatures:
            record = self.load(model, "calibration")
            self._temperatures[model] = round(
                fit_temperature(record["logits"], record["labels"]), 3
            )
        return self._temperatures[model]

    def get_record_path(self, model: str, run: str = TRAINING) -> Path:
        """Where this study writes the record."""
        directory, name = (TRAINING, model) if run == TRAINING else (model, run)
        return self.output / "runs" / directory / f"{name}.npz"

    def get_weights_path(self, model: str) -> Path:
        """Where this study writes the weights."""
        is_committed = self.get_model_config(model).commit_weights
        directory = "checkpoints" if is_committed else "checkpoints/local"
        return self.output / directory / f"{model}.safetensors"

    def find_weights(self, model: str) -> Path:
        """Those of the model's training record, which may be in a base study's output."""
        self.load(model)
        return self._weights_paths[model]

    def format_command(self, *arguments: str) -> str:
        options = ["--params", str(self.params)] if self.params != Path(MAIN_FILE) else []
        return shlex.join(["advcost", *arguments, *options])

    def get_algorithm(self, model: str, run: str) -> versions.Algorithm:
        if run == TRAINING:
            return versions.TRAINING
        return versions.SEARCH if self.get_run_config(model, run).is_search else versions.ATTACK

    def build_recipe(self, model: str, run: str = TRAINING) -> Json:
        """Everything that determines a record's result, except its input files' digests."""
        dataset = replace(
            self.get_dataset_config(model), path=None, fingerprint=None, test_fingerprint=None
        )
        recipe: Json = {"method": self.get_algorithm(model, run).version}
        if run == TRAINING:
            training = self.get_model_config(model).train
            recipe |= {"parameters": dump_config(training), "data": dump_config(dataset)}
            return recipe | {"checkpoints": self._hash_checkpoints(training.start_from)}
        config = self.get_run_config(model, run)
        calibrated = {config.source or model} if config.temperature == "calibrated" else set()
        if any(each.temperature == "calibrated" for each in (config.defenders or {}).values()):
            calibrated.add(model)
        return recipe | {
            "parameters": dump_config(config),
            "data": dump_config(dataset),
            "checkpoints": self._hash_checkpoints(model, config.source),
            "temperatures": {name: self.get_temperature(name) for name in sorted(calibrated)},
        }

    def _hash_checkpoints(self, *models: str | None) -> dict[str, str]:
        """The digest of each model's weights, combined with those of any input files."""
        digests = {}
        for name in filter(None, models):
            checkpoint = self.load(name).facts["checkpoint"]
            files = self.load(name).recipe.get("files")
            digests[name] = hash_json([checkpoint, files]) if files else checkpoint
        return digests

    def hash_input_files(self, model: str, source_names: Iterable[str]) -> dict[str, str]:
        """SHA-256 of `options.weights` and of a factory's source files, for those that exist.

        `source_names` are relative to the parameter file. Line endings do not change their digests.
        """
        digests = {}
        for name in source_names:
            if (path := self.params.parent / name).is_file():
                source = path.read_bytes().replace(b"\r\n", b"\n")
                digests[Path(name).as_posix()] = hashlib.sha256(source).hexdigest()
        weights = self.get_model_config(model).train.options.get("weights")
        if weights and (path := Path(weights).expanduser()).is_file():
            digests["options.weights"] = hash_file(path)
        return digests

    def load(self, model: str, run: str = TRAINING) -> Record:
        """A record, or a RecordError that gives the cause and the command that corrects it."""
        self.read_patterns.add(f"{model}/{run}")
        if (model, run) in self._records:
            return self._records[model, run]
        recipe, errors = self.build_recipe(model, run), []
        for output in self._outputs:
            try:
                self._records[model, run] = self._load_verified(model, run, recipe, output)
                return self._records[model, run]
            except RecordError as error:
                errors.append(error)
        command = self.format_command("train" if run == TRAINING else "attack", model)
        raise type(errors[0])(f"{errors[0]} To correct it, run: {command}")

    def _load_verified(self, model: str, run: str, recipe: Json, output: Path) -> Record:
        path, weights = (
            Path(os.path.relpath(output / each.relative_to(self.output)))
            for each in (self.get_record_path(model, run), self.get_weights_path(model))
        )
        record = Record.load(path)
        training = record if run == TRAINING else self.load(model)
        fingerprint = self.get_dataset_config(model).fingerprint or training.recipe["fingerprint"]
        recipe = recipe | {"fingerprint": fingerprint}
        if record.recipe.get("method", 0) >= self.get_algorithm(model, run).oldest_valid:
            del recipe["method"]
        changed = [key for key in recipe if recipe[key] != record.recipe.get(key)]
        if changed == ["parameters"]:
            old, new = record.recipe["parameters"], recipe["parameters"]
            changed = [key for key in old | new if old.get(key) != new.get(key)]
        if stored := record.recipe.get("files"):
            current = self.hash_input_files(model, stored)
            changed += [name for name in stored if current.get(name, stored[name]) != stored[name]]
        if changed:
            raise RecordError(f"{path} is stale: {', '.join(changed)} changed since it was made.")
        if run == TRAINING:
            remedy = (
                "Restore it from git if you can, as new weights invalidate the model's records."
            )
            if not weights.exists() and self.get_model_config(model).commit_weights:
                raise WeightsError(f"{weights} is missing. {remedy}")
            if weights.exists() and hash_file(weights) != record.facts["checkpoint"]:
                raise WeightsError(f"{weights} was altered. {remedy}")
            self._weights_paths[model] = weights
        return record

    def find_error(self, model: str, run: str = TRAINING) -> RecordError | None:
        try:
            self.load(model, run)
        except RecordError as error:
            return error
        return None

    def check(self) -> None:
        """Raise a RecordError that names every missing, altered or stale record."""
        if errors := {
            str(error) for key in self.list_records() if (error := self.find_error(*key))
        }:
            raise RecordError("\n".join(sorted(errors)))
        first_models: dict[str, str] = {}  # by dataset
        for name, model in self.models.items():
            other = first_models.setdefault(model.train.dataset, name)
            if self.load(name).recipe["fingerprint"] != self.load(other).recipe["fingerprint"]:
                raise RecordError(
                    f"{name} and {other} were trained on different images of one dataset. "
                    f"To correct it, run: {self.format_command('run')}"
                )

    def list_records(self, models: str = "*", runs: str = "*") -> list[tuple[str, str]]:
        """The (model, run) pairs that match two glob patterns, in the parameter file's order."""
        self.read_patterns.add(f"{models}/{runs}")
        return [
            (model, run)
            for model in self.models
            if fnmatchcase(model, models)
            for run in (TRAINING, *self.models[model].attacks)
            if fnmatchcase(run, runs)
        ]

    def list_runs(self, model: str, *patterns: str) -> list[str]:
        """The attacks on `model` that match each pattern in turn."""
        self.get_model_config(model)
        keys = (key for pattern in patterns for key in self.list_records(model, pattern))
        return list({run: None for _, run in keys if run != TRAINING})

    def list_devices(self) -> list[str]:
        """Where the records loaded so far were made."""
        return sorted({record.facts["device"] for record in self._records.values()})

    def clear_cache(self) -> None:
        self._records.clear()
        self._temperatures.clear()
        self._matrices.clear()
