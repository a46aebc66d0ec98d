"""The one training set-up and loop. It is resumable, and stops if robustness collapses."""

import copy
import math
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from advcost.costs import CostMatrix
from advcost.pgd_loop import compute_step_sizes
from advcost.pni import find_noise_layers
from advcost.torch_state import get_default_device, use_evaluation_mode, use_seed
from advcost_loaders.files import hash_json, write_atomically
from advcost_loaders.images.image_set import ImageSet
from advcost_study import distributed
from advcost_study.config import TrainingConfig
from advcost_study.store import Result
from advcost_study.training.batches import Batches
from advcost_study.training.step import TrainingStep

MAX_VALIDATION_IMAGES = 512
SAVE_INTERVAL = 30.0  # seconds, checked between epochs


def train_model(
    model: nn.Module,
    config: TrainingConfig,
    costs: CostMatrix | None,
    images: ImageSet,
    validation_images: ImageSet,
    state_directory: Path,
    title: str,
    compiled: bool = False,
) -> Result:
    """Train `model` in place, on the default device. The arrays have one row per epoch."""
    device = get_default_device()
    metadata = distributed.describe_machine(device)
    if not config.epochs:
        return metadata | {"precision": "float32", "collapsed": False, "seconds": 0.0}, {}
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    step, batches = TrainingStep(model, config, costs, compiled), Batches(images, config, device)
    validation_set = validation_images[:MAX_VALIDATION_IMAGES].to_tensors(device)
    state_path = state_directory / f"state-{distributed.get_world_size()}.pt"
    state: dict[str, Any] = {"epochs": [], "seconds": 0.0}
    if state_path.exists():
        state = torch.load(state_path, map_location=device, weights_only=True)
        model.load_state_dict(state["model"])
        step.restore_optimiser(state["optimiser"])
    epochs, has_collapsed, save_time = state["epochs"], False, time.monotonic()
    step_count, is_quiet = config.epochs * len(batches), not distributed.is_leader()
    with tqdm(
        desc=title, total=step_count, initial=len(epochs) * len(batches), disable=is_quiet
    ) as bar:
        for epoch in range(len(epochs), config.epochs):
            start_time, loss = time.monotonic(), torch.zeros((), device=device)
            seed = int(hash_json([config.seed, epoch])[:7], 16)  # so that any epoch can resume
            with use_seed(seed + distributed.get_rank(), device):
                for index, batch in enumerate(batches.iterate_epoch(seed), epoch * len(batches)):
                    loss += step(*batch, compute_rate_factor(config, (index + 0.5) / step_count))
                    bar.update()
                batch_size = batches.size // distributed.get_world_size()
                clean, robust = _validate_model(step, *validation_set, batch_size)
            if not loss.isfinite():
                raise ValueError(f"{title}: the loss is not finite. Lower the learning rate.")
            alpha = [noise.alpha.abs().mean().item() for noise in find_noise_layers(model).values()]
            epochs.append(
                {
                    "loss": loss.item() / len(batches),
                    "clean": clean,
                    "robust": robust,
                    "alpha": alpha,
                }
            )
            bar.set_postfix(clean=f"{clean:.3f}", robust=f"{robust:.3f}", refresh=False)
            state["seconds"] += time.monotonic() - start_time
            robust_history = [each["robust"] for each in epochs]
            if robust == max(robust_history):
                state["best"] = copy.deepcopy(model.state_dict())
            if has_collapsed := bool(config.eps) and detect_collapse(robust_history):
                warnings.warn(
                    f"{title}: robustness collapsed. Keeping the best epoch.", stacklevel=2
                )
                model.load_state_dict(state["best"])
                break
            if distributed.is_leader() and time.monotonic() - save_time > SAVE_INTERVAL:
                state |= {"model": model.state_dict(), "optimiser": step.optimiser.state_dict()}
                with write_atomically(state_path) as temporary_path:
                    torch.save(state, temporary_path)
                save_time = time.monotonic()
    metadata["precision"] = "bfloat16" if step.uses_bfloat16(validation_set[0]) else "float32"
    metadata |= {"collapsed": has_collapsed, "seconds": round(state["seconds"], 1)}
    return metadata, {
        key: np.array([each[key] for each in epochs], np.float32) for key in epochs[0]
    }


def compute_rate_factor(config: TrainingConfig, progress: float) -> float:
    """A linear warm-up, then a half cosine, as fractions of the peak learning rate."""
    if progress < config.warmup:
        return config.first_rate + (1 - config.first_rate) * progress / config.warmup
    angle = math.pi * (progress - config.warmup) / (1 - config.warmup)
    return config.last_rate + (1 - config.last_rate) * (1 + math.cos(angle)) / 2


def detect_collapse(robust_accuracies: list[float]) -> bool:
    """Catastrophic overfitting: PGD accuracy has lost 15 points, and half of its best value."""
    best = max(robust_accuracies)
    return robust_accuracies[-1] < min(best - 0.15, best / 2)


def _validate_model(
    step: TrainingStep, images: Tensor, labels: Tensor, batch_size: int
) -> list[float]:
    """Clean and PGD-5 accuracy."""
    model, step_sizes = step.model, compute_step_sizes(step.config.eps, 5)
    correct_counts = torch.zeros(2, device=images.device)
    with use_evaluation_mode(model):
        for clean, truth in zip(images.split(batch_size), labels.split(batch_size), strict=True):
            for index, x in enumerate([clean, step.attack_batch(model, clean, truth, step_sizes)]):
                with torch.no_grad():
                    correct_counts[index] += (
                        step.compute_logits(model, x).argmax(1) == truth
                    ).sum()
    return [distributed.broadcast(value) for value in (correct_counts / len(images)).tolist()]
