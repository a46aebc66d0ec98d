"""A user's model, images and costs, read and matched to one another."""

import json
import math
import os
import re
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from advcost.arrays import Integers
from advcost.costs import CostMatrix
from advcost.engine import Engine
from advcost.model_profile import SAMPLE_SIZE
from advcost.threat import build_threat
from advcost.torch_state import use_seed
from advcost.validation import check_choice
from advcost_audit.class_order import check_class_order
from advcost_audit.directory import AUDIT_MARKER, MODEL_OPTIONS, TRAINING_RECORD
from advcost_audit.options import READER_OPTIONS, AuditOptions
from advcost_audit.preflight import resolve_training_noise
from advcost_loaders.files import hash_file, hash_json, write_text
from advcost_loaders.images.image_file import Preprocessing, decode_images
from advcost_loaders.images.image_set import ImageSet, to_float_images
from advcost_loaders.images.reader import list_images, remove_unreadable
from advcost_loaders.models import library
from advcost_loaders.models.build import Network, build_network
from advcost_loaders.models.weights import load_weights
from advcost_loaders.tables.class_names import ClassNames, read_class_names
from advcost_loaders.tables.frequencies import compute_class_weights
from advcost_study.records import Record
from advcost_study.study import Study


class Task:
    """`images` are in a stratified order, each once, and `costs` in the model's class order."""

    def __init__(self, options: AuditOptions, passes: float = math.inf) -> None:
        """The small files are read first, so that an error in one is reported at once."""
        self.options, get_path = options, options.get_path
        self.threat = build_threat(options.eps or 0, options.norm)
        costs = CostMatrix.read(get_path("costs"), options.rows) if options.costs else None
        names = read_class_names(get_path("classes")) if options.classes else None
        image_directory = get_path("image_folder") if options.image_folder else None
        listing = list_images(
            get_path("images"), options.image_column, options.label_column, image_directory
        )
        self.network = _load_network(options)
        preprocessing = self.network.preprocessing
        self.listing = listing = remove_unreadable(listing, preprocessing)
        sample_paths = listing.paths[:: max(len(listing.paths) // SAMPLE_SIZE, 1)][:SAMPLE_SIZE]
        sample = to_float_images(
            torch.tensor(decode_images(sample_paths, preprocessing))
        ).contiguous()
        self.engine = Engine(
            resolve_training_noise(self.network.model, sample, options.training_noise),
            sample,
            total=len(listing.paths),
            batch_size=options.batch_size,
            passes=passes,
            reduced=self.threat.allows_bfloat16(sample),
        )
        names, class_count = names or self.network.class_names, self.engine.profile.class_count
        if (
            not names
            and class_count == library.IMAGENET_CLASS_COUNT
            and re.match(r"n\d{8}$", listing.names[0])
        ):
            names = library.get_imagenet_names()
        self.classes = classes = ClassNames.infer(
            names, class_count, listing.names, costs.classes if costs else ()
        )
        indices = {
            name: classes.find_index(name, options.images) for name in sorted({*listing.names})
        }
        labels = [indices[name] for name in listing.names]
        images = ImageSet.from_paths(classes.names, listing.paths, labels, preprocessing)
        # A repeated file counts once, or it could be both calibrated on and scored.
        self.images = images[np.unique(images.ids, return_index=True)[1]].stratify()
        self.costs = (
            classes.reorder_costs(costs, options.costs)
            if costs
            else CostMatrix.zero_one(classes.names)
        )

    def weight_costs(self, labels: Integers) -> CostMatrix:
        """With each true class weighted by its frequency in deployment over that in `labels`."""
        if not self.options.frequencies:
            return self.costs
        weights = compute_class_weights(self.options.get_path("frequencies"), self.classes, labels)
        return CostMatrix(self.costs.values * weights, self.costs.classes, self.costs.extra_actions)

    def build_recipe(self, weighted_costs: CostMatrix, image_count: int) -> dict[str, Any]:
        """The model's name has no directory in it, because a report shows it."""
        name = str(self.options.model)
        name = name if name.startswith(("hf-hub:", "torchvision/")) else Path(name).name
        costs = [weighted_costs.actions, weighted_costs.values.tolist(), self.costs.values.tolist()]
        return {
            "model": [name, self.network.compute_digest(), self.options.training_noise],
            "images": hash_json(
                [self.images.ids.tolist(), self.engine.profile.sample[0].shape, image_count]
            ),
            "costs": hash_json(costs),
        }

    def read_training_ids(self) -> list[Any]:
        """The images that `harden` has trained these weights on, if its record is beside them."""
        if not self.options.weights:
            return []
        weights = self.options.get_path("weights")
        record = Record.load_if_intact(weights.with_name(TRAINING_RECORD))
        return (
            [*record["ids"]] if record and record.facts["checkpoint"] == hash_file(weights) else []
        )

    def check_class_order(self, image_count: int | None = None) -> None:
        check_class_order(
            self.engine, self.images[:image_count], is_explicit=bool(self.options.classes)
        )


def _load_network(options: AuditOptions) -> Network:
    file, _, name = str(options.model).rpartition(":")
    weights = options.get_path("weights") if options.weights else None
    if not file.endswith((".yaml", ".yml")):
        with use_seed(0):
            return build_network(
                str(options.model),
                weights=weights,
                weights_key=options.weights_key,
                pretrained=not weights,
                normalise=options.normalise,
                image_side=options.size,
            )
    if options.normalise:
        raise ValueError(f"{options.model} normalises its images itself.")
    study = Study(Path(file).expanduser())
    dataset, model = study.get_dataset_config(name), study.network(name)
    preprocessing = Preprocessing.from_centre_crop(options.size or dataset.image_side, dataset.crop)
    if checkpoint := load_weights(model, weights, options.weights_key) if weights else None:
        checkpoint.check_normalisation(applied=[])
    class_names = [[each] for each in study.load(name).facts["classes"]]
    return Network(model, model, preprocessing, class_names, checkpoint)


def write_model_options(options: AuditOptions, out: Path) -> None:
    """The options that build the network, and the directory that their paths are relative to."""
    names = "model", "weights", "weights_key", "normalise", "size"
    values = {name: getattr(options, name) for name in names}
    values["working_directory"] = os.path.relpath(Path.cwd(), out.resolve())
    write_text(out / MODEL_OPTIONS, json.dumps(values, default=str) + "\n")


def load_audited_model(out: Path) -> nn.Module:
    """The network of the audit in `out`, in evaluation mode and without its preprocessing."""
    if not (out / MODEL_OPTIONS).exists():
        raise ValueError(f"{out} has no {MODEL_OPTIONS}. Run its audit command again.")
    values = json.loads((out / MODEL_OPTIONS).read_bytes())
    with chdir(out / values.pop("working_directory")):
        network = _load_network(AuditOptions(**values, images="", eps=1))
    name, digest, _ = json.loads((out / AUDIT_MARKER).read_bytes())["model"]
    if network.compute_digest() != digest and not name.endswith(".demo:network"):
        raise ValueError(f"The code or weights of {name} have changed since the audit in {out}.")
    return network.backbone.eval()


class Loaded(NamedTuple):
    model: nn.Module
    images: Tensor
    labels: Tensor
    costs: CostMatrix


def load(model: str, images: str | Path, *, limit: int | None = None, **options: Any) -> Loaded:
    """The arguments of `robust_cost`, read as an audit reads them and with its options' names."""
    for name in options:
        check_choice(name, READER_OPTIONS, "option")
    task = Task(AuditOptions(model, images=str(images), eps=1, limit=limit, **options), passes=0)
    task.listing.warn_of_omissions()
    task.check_class_order(limit)
    return Loaded(task.engine.model.eval(), *task.images[:limit].to_tensors(), task.costs)
