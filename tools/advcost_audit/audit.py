"""An audit before its attacks: the task, split, validated and matched to its directory."""

from typing import Any

import numpy as np

from advcost.arrays import to_array
from advcost_audit import demo, directory, preflight
from advcost_audit.options import AuditOptions
from advcost_audit.task import Task, write_model_options
from advcost_loaders.models.build import has_one_channel
from advcost_study import versions
from advcost_study.records import Record

MIN_IMAGE_COUNT = 10
CALIBRATION_FRACTION, MAX_CALIBRATION_IMAGES = 0.3, 2000
MAX_VERIFIED_IMAGES = 128
MAX_TRAINING_OVERLAP = 0.05  # of the images. Datasets repeat a few between their splits.


class Audit(Task):
    """The `calibration` images choose the rule, and the `scored` images measure it."""

    def __init__(self, options: AuditOptions) -> None:
        self.out = options.get_path("out")
        directory.check_directory(self.out)
        super().__init__(demo.prepare_demo(options) if options.is_demo else options)
        if len(self.images) < MIN_IMAGE_COUNT:
            raise ValueError(
                f"An audit needs {MIN_IMAGE_COUNT} images or more, and a useful one 1,000."
            )
        if options.certify and self.engine.profile.is_stochastic:
            raise ValueError("--certify needs a deterministic model. This one has its own noise.")
        self._check_training_overlap()
        split = min(round(CALIBRATION_FRACTION * len(self.images)), MAX_CALIBRATION_IMAGES)
        self.calibration, self.scored = self.images[:split], self.images[split:][: options.limit]
        self.weighted_costs = self.weight_costs(self.scored.labels)
        recipe: dict[str, Any] = {"method": versions.AUDIT_VERSION}
        recipe |= self.build_recipe(self.weighted_costs, len(self.scored))
        recipe["parameters"] = {
            "eps": self.threat.eps,
            "queries": options.queries,
            "seed": options.seed,
        }
        if options.norm != "linf":
            recipe["parameters"]["norm"] = options.norm
        if not directory.is_finished(self.out):
            self.check_class_order(split + len(self.scored))
        fingerprint = preflight.compute_fingerprint(self.engine.profile)
        self.has_gradients = preflight.has_gradients(fingerprint)
        self.recipe = directory.claim_directory(self.out, recipe, fingerprint)
        self._check_stored_logits()
        write_model_options(self.options, self.out)

    def _check_training_overlap(self) -> None:
        overlap = np.isin(self.images.ids, self.read_training_ids())
        if overlap.mean() > MAX_TRAINING_OVERLAP:
            raise ValueError(
                f"{self.options.get_path('weights')} was trained on {overlap.sum():,} of these "
                f"{len(self.images):,} images, so their costs would be too low. Audit it on others."
            )

    def _check_stored_logits(self) -> None:
        """A deterministic model must still give the logits that its stored audit began with."""
        record = Record.load_if_intact(self.out / "records/calibration.npz")
        if not record or self.engine.profile.is_stochastic:
            return
        stored = record["logits"][:MAX_VERIFIED_IMAGES]
        with self.engine.activate(0):
            logits = self.engine.compute_logits(
                self.engine.to_device(self.images[: len(stored)].to_tensor())
            )
        if not directory.match_logits(stored, to_array(logits)):
            raise directory.build_conflict_error(self.out, [directory.CHANGED_OUTPUTS])

    def describe_inputs(self) -> dict[str, Any]:
        """The metadata of the record `inputs`: what the report needs, without the model."""
        network, listing, profile = self.network, self.listing, self.engine.profile
        files = [listing.format_path(path) for path in self.images.items]
        split = len(self.calibration)
        weights = self.options.weights and self.options.get_path("weights").name
        if network.checkpoint and network.checkpoint.key:
            weights = f"“{network.checkpoint.key}” in {weights}"
        return {
            "format": versions.AUDIT_FORMAT,
            "classes": self.classes.names,
            "extra_actions": list(self.costs.extra_actions),
            "order_assumed": self.classes.is_order_assumed,
            "random": profile.is_stochastic,
            "gradients": self.has_gradients,
            "weights": weights,
            "feeding": {
                "steps": network.preprocessing.code,
                "mean": network.preprocessing.mean,
                "std": network.preprocessing.std,
                "grey": has_one_channel(network.backbone) and network.backbone is not network.model,
                "part": preflight.find_logits_accessor(profile),
                "shape": profile.sample.shape[2:],
            },
            "files": files[split:][: len(self.scored)],
            "calibration_files": files[:split],
            "calibration": split,
            "beyond_limit": len(files) - split - len(self.scored),
            "repeats": len(listing.paths) - len(files),
            "unreadable": listing.unreadable,
            "ignored": listing.format_ignored(),
        }
