"""Computing a what-if's records while the reader waits."""

import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode
from tqdm import tqdm

from advcost.torch_state import get_default_device
from advcost_study.config import RunConfig
from advcost_study.evaluation import CustomObjective, Evaluator
from advcost_study.records import Record
from advcost_study.shards import measure_pass_seconds
from advcost_study.store import RecordStore
from advcost_study.study import Study

FLOP_BUDGET = 1.1e13  # forward operations times passes: about three minutes on two cores
IMAGE_COUNTS = [20, 50, 100, 200, 500, 1000, 2000]
SETUP_SECONDS = 0.5  # per run
SEARCH_PASSES, CHECKLIST_PASSES = 40, 400  # per image


def estimate_passes(run: RunConfig) -> float:
    """For one image. A forward pass alone counts as half."""
    if run.objective == "checklist":
        return CHECKLIST_PASSES + run.queries
    calls = run.draws * max((each.average for each in (run.defenders or {}).values()), default=1)
    scoring = calls * len(run.snapshots or [1]) / 2
    if run.objective == "clean" or run.is_search:
        return scoring + (SEARCH_PASSES if run.is_search else 0)
    restarts = 0.6 * run.restarts + 0.4 if run.select == "misclassified" else run.restarts
    return scoring + restarts * run.steps * run.eot


def choose_image_count(study: Study, keys: list[tuple[str, str]]) -> int | None:
    """On a CPU, if fewer than the study's. Work is counted and not timed, so a rerun agrees."""
    if get_default_device().type != "cpu":
        return None
    flops, image_counts = 0.0, []
    for model in dict(keys):
        side, network = study.get_dataset_config(model).image_side, study.network(model)
        runs = [study.get_run_config(*key) for key in keys if key[0] == model]
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(2, 3, side, side))
        flops += counter.get_total_flops() / 2 * sum(map(estimate_passes, runs))
        image_counts += [run.images or len(study.load_split(model, "test")) for run in runs]
    affordable = max((n for n in IMAGE_COUNTS if n * flops <= FLOP_BUDGET), default=IMAGE_COUNTS[0])
    return None if max(image_counts) * flops <= FLOP_BUDGET else min(affordable, *image_counts)


def compute_records(
    study: Study, keys: list[tuple[str, str]], objectives: dict[tuple[str, str], CustomObjective]
) -> dict[tuple[str, str], Record]:
    """A run with one of the custom `objectives` is stored in a temporary directory."""
    evaluators = {model: Evaluator(study, model, keep_examples=True) for model in dict(keys)}
    seconds, records = SETUP_SECONDS * len(keys), {}
    for model, evaluator in evaluators.items():
        runs = [study.get_run_config(*key) for key in keys if key[0] == model]
        images = evaluator.dataset.get_split("test")
        pass_count = sum(estimate_passes(run) * len(images[: run.images]) for run in runs)
        seconds += pass_count * measure_pass_seconds(evaluator.get_engine(model, runs[0]), images)
    # The kernel's own stderr shows both in the notebook and in papermill's terminal.
    with redirect_stderr(sys.__stderr__), tempfile.TemporaryDirectory() as directory:
        if keys:
            print(
                f"New runs: {len(keys)}, in about {tqdm.format_interval(seconds)}", file=sys.stderr
            )
        for model, run in keys:
            objective = objectives.get((model, run))
            root = study.output
            path = study.get_record_path(model, run)
            if objective:
                root, path = Path(directory), Path(directory, path.name)
            records[model, run] = evaluators[model].compute_record(
                run, RecordStore(root), path, objective
            )
    return records
