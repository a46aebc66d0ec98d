"""`advcost harden`: fine-tune a user's network against their costs, with the study's trainer."""

import copy
import math
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from advcost.arrays import Arrays, Integers
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import to_engine
from advcost.search.attack import Search
from advcost.validation import check_count
from advcost_audit import demo, directory, preflight
from advcost_audit.options import AuditOptions
from advcost_audit.results import MOST_PROBABLE, Results, calibrate_temperature
from advcost_audit.task import Task
from advcost_loaders.files import hash_file, hash_json
from advcost_loaders.images.image_set import ImageSet
from advcost_loaders.models.weights import save_weights
from advcost_study import versions
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.selection import CostCurve, format_percent
from advcost_study.analysis.selection_intervals import CurveEstimator
from advcost_study.config import TrainingConfig, dump_config
from advcost_study.records import Record
from advcost_study.report import tables
from advcost_study.store import RecordStore, Result
from advcost_study.training.loop import train_model

MIN_IMAGE_COUNT, HOLDOUT_FRACTION, MAX_HOLDOUT_SIZE = 50, 0.15, 600
ROW_NAMES = "original", "fine-tuned", "paired difference"
UPDATE_COUNT, BATCH_SIZE = 800, 64
MIN_CROP_SIDE = 24  # pixels. A shift cuts off too much of a smaller image.
MAX_BYTES_IN_MEMORY = 2 * 10**9  # of pixels. Beyond this they are streamed.


def harden_model(options: AuditOptions, epochs: int | None = None) -> str:
    if epochs is not None:
        check_count(epochs, "epochs")
    directory.check_directory(out := options.get_path("out"), directory.HARDEN_MARKER)
    task = Task(demo.prepare_demo(options, "train") if options.is_demo else options)
    task.listing.warn_of_omissions()
    if len(task.images) < MIN_IMAGE_COUNT:
        raise ValueError(
            f"harden needs {MIN_IMAGE_COUNT} images or more, and does best with thousands."
        )
    try:
        task.network.model.train().eval()
    except NotImplementedError:
        raise ValueError("An exported model cannot be trained. Give the original.") from None
    fingerprint = preflight.compute_fingerprint(task.engine.profile)
    if not [*task.network.backbone.parameters()] or not preflight.has_gradients(fingerprint):
        raise ValueError("This model has no gradients or no weights, so it cannot be trained.")
    split = min(max(round(HOLDOUT_FRACTION * len(task.images)), 15), MAX_HOLDOUT_SIZE)
    holdout, images = task.images[:split], task.images[split:][: options.limit]
    config, costs = _build_config(task, len(images), epochs), task.weight_costs(task.images.labels)
    recipe = {
        "method": versions.TRAINING.version,
        "parameters": hash_json([dump_config(config), options.queries]),
    }
    task.check_class_order()
    recipe |= task.build_recipe(costs, len(images))
    recipe = directory.claim_directory(out, recipe, fingerprint, directory.HARDEN_MARKER)
    store, weights = RecordStore(out), out / "weights.safetensors"
    compute = partial(_fine_tune, task, config, costs, images, holdout, weights)
    record = store.get_or_compute(
        out / directory.TRAINING_RECORD, recipe, compute, force=not weights.exists()
    )
    shutil.rmtree(store.partial_directory, ignore_errors=True)
    kept_original = record.facts.get("kept_original")  # None in a record of 0.2.0
    if kept_original not in (None, _is_original_best(record.arrays, costs, options)):
        changed = ["weights from those that are best at this --attacked and --selection"]
        raise directory.build_conflict_error(out, changed, directory.HARDEN_MARKER)
    summary = _describe_result(record, costs, options)
    return f"{summary}Wrote {weights}. Audit it on other images, with --weights {weights}"


def _build_config(task: Task, image_count: int, epochs: int | None) -> TrainingConfig:
    """A large network without BatchNorm, such as a transformer, needs a lower learning rate."""
    model, batch_size = task.network.model, min(task.options.batch_size or BATCH_SIZE, image_count)
    is_large = sum(parameter.numel() for parameter in model.parameters()) > 10**6
    has_batch_norm = any("BatchNorm" in type(module).__name__ for module in model.modules())
    image_side = min(task.engine.profile.sample.shape[2:])
    return TrainingConfig(
        "",
        "",
        epochs=epochs or math.ceil(UPDATE_COUNT / (image_count // batch_size)),
        batch_size=batch_size,
        learning_rate=2e-4 if is_large and not has_batch_norm else 2e-3,
        alpha_learning_rate=0,
        augmentation="crop" if image_side >= MIN_CROP_SIDE else "none",
        eps=task.threat.eps,
        norm=task.options.norm,
        steps=2,
        step=0.75,
        seed=task.options.seed,
    )


def _fine_tune(
    task: Task,
    config: TrainingConfig,
    costs: CostMatrix,
    images: ImageSet,
    holdout: ImageSet,
    weights: Path,
    state_directory: Path,
) -> Result:
    network, holdout = task.network, holdout.load_pixels()
    before = _compute_decisions(task, task.engine.model, holdout, costs)
    if len(images) * holdout.items[0].size <= MAX_BYTES_IN_MEMORY:
        images = images.load_pixels()
    model = network.model.float().train()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        model.requires_grad_()  # frozen for inference, which selects no layers to fine-tune
    original_state = copy.deepcopy(model.state_dict())
    metadata, history = train_model(
        model, config, costs, images, holdout, state_directory, "harden"
    )
    evaluated = preflight.resolve_training_noise(
        model, task.engine.profile.sample, task.options.training_noise
    )
    arrays = {"before": before, "after": _compute_decisions(task, evaluated, holdout, costs)}
    arrays["labels"], ids = holdout.labels[-len(before) :], task.read_training_ids()
    if kept_original := _is_original_best(arrays, costs, task.options):
        model.load_state_dict(original_state)
    else:
        ids += [*images.ids]
    data_config = network.checkpoint.data_config if network.checkpoint else {}
    save_weights(network.backbone, weights, use_float16=False, **data_config)
    metadata |= {"checkpoint": hash_file(weights), "kept_original": kept_original}
    return metadata, arrays | history | {"ids": np.unique(np.array(ids, images.ids.dtype))}


def _is_original_best(arrays: Arrays, costs: CostMatrix, options: AuditOptions) -> bool:
    fraction = 1.0 if options.attacked is None else options.attacked
    original, tuned = (x.compute_outcome(fraction) for x in _build_curves(arrays, costs, options))
    return original.mean <= tuned.mean


def _build_curves(arrays: Arrays, costs: CostMatrix, options: AuditOptions) -> list[CostCurve]:
    """Before and after fine-tuning, under the calibrated minimum-cost rule."""
    rules = {MOST_PROBABLE: DecisionRule(), "minimum cost": DecisionRule(costs)}
    results = (Results(costs, rules, arrays[key], arrays["labels"]) for key in ("before", "after"))
    return [each.build_curve("minimum cost", options.selection or "worst_case") for each in results]


def _compute_decisions(
    task: Task, model: nn.Module, holdout: ImageSet, costs: CostMatrix
) -> Integers:
    """[images, (clean, attacked), (most probable, minimum cost), 1].

    The first third of `holdout` sets the temperature, and the other images are attacked.
    """
    options, (images, labels), split = task.options, holdout.to_tensors(), len(holdout) // 3
    engine = to_engine(model, images, options.batch_size, math.inf, task.threat)
    with engine.activate(options.seed):
        images, labels = engine.to_device(images), labels.to(engine.device)
        rule = DecisionRule(
            costs, calibrate_temperature(engine.compute_logits(images[:split]), labels[:split])
        )
        images, labels = images[split:], labels[split:]
        attacked = Search(engine, costs, rule, task.threat, options.seed, options.queries)(
            images, labels
        ).images
        rules = [DecisionRule(), rule]
        return np.stack(
            [engine.compute_decisions(x, labels, rules, costs) for x in (images, attacked)], 1
        )


def _describe_result(record: Record, costs: CostMatrix, options: AuditOptions) -> str:
    labels, curves = record["labels"], _build_curves(record.arrays, costs, options)
    accuracies = [
        Outcome.from_accuracy(record[key][:, 0, 0], labels) for key in ("before", "after")
    ]
    accuracies.append(accuracies[1] - accuracies[0])
    estimators = [*map(CurveEstimator, curves), CurveEstimator(*reversed(curves))]
    fractions: dict[str, float] = {"clean cost": 0, "worst-case cost": 1}
    if options.attacked is not None:
        fractions[f"cost, {format_percent(options.attacked)[:-1]} in 100 attacked"] = (
            options.attacked
        )
    rows = [
        {"": name, "clean accuracy (%)": accuracy.estimate}
        | {column: estimator.estimate(fraction) for column, fraction in fractions.items()}
        for name, accuracy, estimator in zip(ROW_NAMES, accuracies, estimators, strict=True)
    ]
    decimals = max(2 - math.floor(math.log10(abs(curves[0].attacked.mean) or 1)), 2)
    text = (
        f"On {len(labels):,} held-out images, under the calibrated minimum-cost rule, with 95% "
        f"intervals:\n{tables.format_cells(rows, decimals).to_string(index=False)}\n"
        "If the model was first trained on these images, their costs are too low.\n"
    )
    if record.facts.get("kept_original"):
        text += "Fine-tuning did not lower the cost, so the original weights are kept.\n"
    elif record.facts["collapsed"]:
        text += "Robustness collapsed in training, so the best epoch is kept.\n"
    return text
