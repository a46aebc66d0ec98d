"""The study's commands. Each makes only what is stale, and imports torch only if it must."""

from __future__ import annotations

__lazy_modules__ = ["advcost_study.catalog", "advcost_study.study"]

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from advcost_study.catalog import TRAINING, WeightsError
from advcost_study.study import Study


def train(
    params: Path, models: Sequence[str] = (), compile: bool = False, only_stale: bool = False
) -> None:
    """Train the models that are stale."""
    study = Study(params)
    for model in filter(study.find_error, _check_names(study, models)):
        study.get_model_config(model).train.check_trainable(model)
    with _join_workers():
        for model in models or study.models:
            _train_if_stale(study, model, compile, is_named=bool(models) and not only_stale)


def attack(
    params: Path,
    models: Sequence[str] = (),
    only: Sequence[str] = (),
    batch_size: int | None = None,
    compile: bool = False,
) -> None:
    """Run the attacks that are stale."""
    study = Study(params)
    with _join_workers():
        for model in _check_names(study, models, only):
            evaluator, runs = None, only or study.get_model_config(model).attacks
            # The calibration run is first, because other recipes hold the temperature it gives.
            for run in sorted(runs, key=lambda name: name != "calibration"):
                if _is_stale(study, model, run):
                    from advcost_study.evaluation import Evaluator
                    from advcost_study.store import RecordStore

                    study.build_recipe(model, run)  # raises if a record that it needs is stale
                    evaluator = evaluator or Evaluator(study, model, batch_size, compile)
                    evaluator.compute_record(
                        run, RecordStore(study.output), study.get_record_path(model, run)
                    )
                    if run == "calibration":
                        study.clear_cache()


def check(params: Path) -> None:
    """Name every record that is missing, altered or stale."""
    from advcost_study.report.inputs import refresh_indexes

    study = Study(params)
    study.check()
    refresh_indexes(study)


def results(params: Path) -> None:
    """Write every estimate to results.csv, beside the figures."""
    from advcost_study.report.tables import write_csv

    study = Study(params)
    write_csv(study.get_results().to_dict("records"), study.figures / "results.csv")


def report(params: Path, notebooks: Sequence[str] = ()) -> None:
    """Rebuild the notebooks, tables and figures from the records."""
    from advcost_study.report.runner import build_report

    if not notebooks:
        check(params)
        results(params)
    build_report(params, notebooks)


def run(params: Path, batch_size: int | None = None, compile: bool = False) -> None:
    """Train, attack and report."""
    train(params, compile=compile)
    attack(params, batch_size=batch_size, compile=compile)
    report(params)


def _join_workers() -> AbstractContextManager[None]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return nullcontext()
    from advcost_study.distributed import join_process_group

    return join_process_group()


def _check_names(study: Study, models: Sequence[str], runs: Sequence[str] = ()) -> Sequence[str]:
    """Every name is validated at once, so that a misspelt one is not found hours later."""
    for model in (models := models or list(study.models)):
        study.get_model_config(model)
        for run in runs:
            study.get_run_config(model, run)
    return models


def _is_stale(study: Study, model: str, run: str = TRAINING) -> bool:
    """Images with no fingerprint in the parameter file are read to see whether they changed."""
    if study.find_error(model, run):
        return True
    dataset = study.get_dataset_config(model)
    if dataset.fingerprint or dataset.source == "digits":
        return False
    return study.load(model, run).recipe["fingerprint"] != study.load_dataset(model).fingerprint


def _train_if_stale(study: Study, model: str, compiled: bool, is_named: bool = False) -> None:
    """Retraining invalidates a model's records, so missing weights need `is_named`."""
    if isinstance(error := study.find_error(model), WeightsError) and not is_named:
        raise error
    if _is_stale(study, model) or (is_named and not study.find_weights(model).exists()):
        from advcost_study.training.record import compute_training_record

        if base_model := study.get_model_config(model).train.start_from:
            _train_if_stale(study, base_model, compiled)
        compute_training_record(study, model, compiled)
