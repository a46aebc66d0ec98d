"""Running an attack in shards, which can be resumed and shared between processes."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from tqdm import tqdm

from advcost.arrays import Arrays, concatenate_arrays, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine
from advcost.objectives import Margin
from advcost_loaders.files import hash_json
from advcost_loaders.images.image_set import ImageSet
from advcost_study import distributed
from advcost_study.records import Json, Record, RecordError
from advcost_study.store import Result

type ShardFunction = Callable[..., Arrays]  # from images and labels on the device


def store_decisions(
    engine: Engine,
    rules: Sequence[DecisionRule],
    costs: CostMatrix,
    sample_count: int,
    attacked: Sequence[Tensor],
    labels: Tensor,
) -> Arrays:
    """[images, attacks, rules, samples], in the smallest integer type."""
    decisions = [engine.compute_decisions(x, labels, rules, costs, sample_count) for x in attacked]
    return {"decisions": np.stack(decisions, 1).astype(np.min_scalar_type(np.max(decisions)))}


def store_logits(engine: Engine, images: Tensor, dtype: type) -> Arrays:
    with np.errstate(over="ignore"):
        logits: Any = to_array(engine.compute_logits(images)).astype(dtype)
    if not np.isfinite(logits).all():
        raise ValueError("Some logits are NaN or too large to keep. Give the run `defenders`.")
    return {"logits": logits}


def run_shards(
    function: ShardFunction,
    images: ImageSet,
    engines: Sequence[Engine],
    directory: Path,
    *,
    batch_count: int,
    parameters: Json,
    title: str,
    per_image_arguments: Mapping[str, Tensor] | None = None,
) -> Result:
    """Apply `function` to each shard of `batch_count` batches that is not yet in `directory`.

    The first of `engines` is the one attacked. The run's `parameters` seed each shard.
    """
    engine = engines[0]
    size = distributed.broadcast(batch_count * engine.batch_size)
    paths = {start: directory / f"{size}-{start}.npz" for start in range(0, len(images), size)}
    assigned = list(paths)[distributed.get_rank() :: distributed.get_world_size()]
    pending = [start for start in assigned if not Record.load_if_intact(paths[start])]
    with _create_progress_bar(engine, title, len(assigned), len(assigned) - len(pending)) as bar:
        for start in pending:
            indices, seed = slice(start, start + size), int(hash_json([parameters, start])[:8], 16)
            arguments = {
                name: values[indices] for name, values in (per_image_arguments or {}).items()
            }
            result = _run_shard(partial(function, **arguments), images[indices], engines, seed)
            Record({}, *result).save(paths[start])
            bar.update()
    distributed.barrier()
    metadata, arrays = merge_shards([Record.load(path) for path in paths.values()], images)
    settings = {"refusals": engine.refusals, "batch_size": engine.batch_size}
    return distributed.describe_machine(engine.device) | settings | metadata, arrays


def _create_progress_bar(engine: Engine, title: str, shard_count: int, done_count: int) -> Any:
    """A shard can take minutes, so the bar also counts the passes within it."""
    # A smoothed rate would time a shard from the last batch, and underestimate the time left.
    is_quiet = not distributed.is_leader()
    bar = tqdm(
        None, title, shard_count, initial=done_count, miniters=0, smoothing=0, disable=is_quiet
    )

    def show_passes() -> None:
        bar.set_postfix_str(f"{engine.passes:,} passes", refresh=False)
        bar.update(0)

    bar.mininterval, engine.on_batch = 1, show_passes
    return bar


def _run_shard(
    function: ShardFunction, shard: ImageSet, engines: Sequence[Engine], seed: int
) -> Result:
    engine, start_time = engines[0], time.monotonic()
    engine.passes = engine.queries = 0
    with engine.activate(seed), engines[-1].activate(seed):
        arrays = function(*shard.to_tensors(engine.device, engine.dtype))
    usage = {
        "passes": engine.passes,
        "queries": engine.queries,
        "seconds": time.monotonic() - start_time,
        "device": distributed.describe_machine(engine.device)["device"],
        "precision": engine.precision,
    }
    return usage, arrays | {"ids": shard.ids, "labels": shard.labels.astype(np.uint16)}


def merge_shards(shards: list[Record], images: ImageSet) -> Result:
    """The result must cover each image once. It identifies the images by a digest of their ids."""
    arrays = concatenate_arrays([shard.arrays for shard in shards])
    if not np.array_equal(arrays.pop("ids"), images.ids):
        raise RecordError("The shards do not cover each image exactly once.")
    return sum_usage(shards) | {"ids": hash_json(images.ids.tolist())}, arrays


def sum_usage(records: Sequence[Record]) -> Json:
    """The passes, queries and seconds of several records in total, and where they ran."""
    usage: Json = {
        key: round(sum(record.facts[key] for record in records), 2)
        for key in ("passes", "queries", "seconds")
    }
    for key in ("device", "precision") if records else ():
        usage[key] = " and ".join(sorted({record.facts[key] for record in records}))
    return usage


def measure_pass_seconds(engine: Engine, images: ImageSet) -> float:
    """The time of one gradient pass on one image, in a full batch, for runtime estimates."""
    x, labels = images[: engine.batch_size].to_tensors(engine.device, engine.dtype)
    with engine.activate(0):
        for _ in range(2):  # the first call includes the set-up
            start_time = time.perf_counter()
            if engine.profile.is_differentiable:
                engine.make_gradient_function(Margin().compute_loss)(x, labels, labels)[0].cpu()
            else:
                engine.compute_fast_logits(x.repeat_interleave(2, 0)).cpu()
    return (time.perf_counter() - start_time) / len(x)
