"""PGD with random starts, restarts and EoT (Madry et al. 2018). FGSM is one step."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from advcost.engine import CHUNK_BATCH_COUNT, Engine, to_engine
from advcost.inputs import to_batch
from advcost.objectives import (
    Objective,
    ObjectiveFunction,
    Untargeted,
    compute_margin,
    to_objective,
)
from advcost.pgd_loop import AttackResult, StopCondition, compute_step_sizes, run_pgd
from advcost.random_keys import compute_image_keys, derive_keys, sample_start
from advcost.threat import ThreatModel, build_threat, parse_distance
from advcost.validation import check_choice, check_count

SELECTION_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class PgdAttack:
    """An attack on images that are on the active engine's device. `pgd` describes the fields."""

    engine: Engine
    objective: Objective
    threat: ThreatModel
    step_sizes: Sequence[float]
    restarts: int = 1
    eot: int = 1
    momentum: float = 0.0
    random_start: bool = True
    select: str = "objective"
    seed: int = 0

    def __post_init__(self) -> None:
        check_count(self.restarts, "restarts")
        check_choice(self.select, ["objective", "misclassified", "first"], "select")
        if self.select == "first" and self.engine.profile.is_stochastic:
            raise ValueError(
                'select="first" would stop at one noise sample of this stochastic model.'
            )
        self.objective.bind(self.engine.profile.logits)

    def __call__(
        self, images: Tensor, labels: Tensor, on_step: Callable[[int, Tensor], None] | None = None
    ) -> AttackResult:
        keys = compute_image_keys(images, self.seed)
        active = torch.arange(len(images), device=images.device)
        best, best_scores = images.clone(), images.new_full(labels.shape, -torch.inf)
        zero_gradient = torch.ones_like(labels, dtype=torch.bool)
        # The last misclassified restart is kept, so in reverse order an image stops at its first.
        is_reversed, stops_early = self.select == "misclassified", self.select == "first"
        for restart in sorted(range(self.restarts), reverse=is_reversed):
            clean, truth = images[active], labels[active]
            targets = self.objective.choose_targets(truth, keys[active], restart)
            start = sample_start(clean, self.threat.eps, derive_keys(keys[active], restart))
            result = run_pgd(
                self.engine.make_gradient_function(self.objective.compute_loss, self.eot),
                clean,
                start if self.random_start else clean,
                truth,
                targets,
                threat=self.threat,
                step_sizes=self.step_sizes,
                momentum=self.momentum,
                should_stop=detect_success(self.engine, self.objective, truth)
                if stops_early
                else None,
                on_step=on_step,
            )
            if self.restarts == 1:
                return result
            zero_gradient[active] &= result.zero_gradient
            scores = self._compute_scores(result.images, truth, targets)
            if is_reversed:
                is_better = (scores > 0) | (restart == 0)
            elif stops_early or restart == 0:
                is_better = scores >= best_scores[active]
            else:
                is_better = scores > best_scores[active]
            best[active[is_better]] = result.images[is_better]
            best_scores[active[is_better]] = scores[is_better]
            if self.select != "objective":
                active = active[~is_better if is_reversed else scores < torch.inf]
            if not len(active):
                break
        return AttackResult(best, zero_gradient)

    def _compute_scores(self, images: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        """A score is infinite if the logits are not finite, or "first" has nothing more to gain."""
        if self.select == "misclassified":
            return compute_margin(self.engine.compute_logits(images), labels)
        samples = []
        for _ in range(SELECTION_SAMPLE_COUNT if self.engine.profile.is_stochastic else 1):
            logits = self.engine.compute_logits(images)
            is_final = ~logits.isfinite().all(1)
            if self.select == "first":
                is_final |= self.objective.compute_success_margin(logits, labels) > 0
            scores = self.objective.compute_score(logits, labels, targets)
            samples.append(scores.masked_fill(is_final, torch.inf))
        return torch.stack(samples).mean(0)


def detect_success(engine: Engine, objective: Objective, labels: Tensor) -> StopCondition:
    """Holds once the success margin exceeds the optimized model's error."""
    return lambda indices, _, logits: (
        objective.compute_success_margin(logits, labels[indices]) > engine.optimized.tolerance
    )


def pgd(
    model: nn.Module | Engine,
    images: Any,
    labels: Any = None,
    *,
    eps: float | str,
    norm: str = "linf",
    steps: int = 10,
    step_size: float | str | None = None,
    restarts: int = 1,
    eot: int = 1,
    objective: Objective | ObjectiveFunction | None = None,
    seed: int = 0,
    momentum: float = 0.0,
    decay: bool = False,
    random_start: bool = True,
    select: str = "objective",
    batch_size: int | None = None,
) -> Tensor:
    """Images within `eps` in the `norm` "linf" or "l2" that maximise `objective`.

    The objective defaults to cross-entropy, and the step to 2.5 eps / steps. Each step averages
    the gradients of `eot` noise samples. `select` chooses each image's restart:

    - "objective": the highest objective, as a mean of 8 samples on a stochastic model.
    - "misclassified": the last that one sample misclassifies, else the first (Popovic et al.).
    - "first": as "objective", but an image stops once it is misclassified or, with LabelAware,
      once it has its highest cost. For a deterministic model only.

    The result is float32, or float64 for float64 images, on the device of `images`.
    """
    threat, (images, labels) = build_threat(eps, norm), to_batch(images, labels)
    objective = Untargeted() if objective is None else to_objective(objective)
    first_step = None if step_size is None else parse_distance(step_size, "step_size", norm)
    step_sizes = compute_step_sizes(threat.eps, steps, first_step, decay)
    engine = to_engine(
        model, images, batch_size, steps * restarts * check_count(eot, "eot"), threat
    )
    batch_count, zero_gradient_count = 1 if select == "objective" else CHUNK_BATCH_COUNT, 0
    with engine.activate(seed):
        result = images.detach().to(torch.promote_types(images.dtype, torch.float32), copy=True)
        attack = PgdAttack(
            engine,
            objective,
            threat,
            step_sizes,
            restarts,
            eot,
            momentum,
            random_start,
            select,
            seed,
        )
        for indices, chunk, chunk_labels in engine.iterate_chunks(images, labels, batch_count):
            if threat.eps > 0:
                result[indices], zero_gradient = attack(chunk, chunk_labels)
                zero_gradient_count += int(zero_gradient.sum())
    if zero_gradient_count:
        warnings.warn(
            f"The gradient was zero or NaN for {zero_gradient_count} of {len(images)} images, so "
            "they were not attacked. robust_accuracy handles saturated and masked gradients.",
            stacklevel=2,
        )
    return result
