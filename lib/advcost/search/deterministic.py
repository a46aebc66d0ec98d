"""The search on a deterministic model: a run ends once its target is reached or out of reach.

The constants were tuned on held-out CIFAR training images with `longer_base`, `resnet_baseline`, a
small CNN and a pretrained ResNet-18, and on the first 2,000 MNIST test images with two networks.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from advcost.pgd_loop import expand_like
from advcost.random_keys import compute_image_keys, derive_keys, sample_start
from advcost.search.margins import ActionMargins
from advcost.search.slots import Problem, Slots, SlotSearch, raise_to_maximum, store_best
from advcost.threat import ThreatModel

PROBE_COUNT = 24  # restarts that are made whatever their prospects, to measure the roughness
ROUGHNESS_FACTOR, MIN_ROUGHNESS = 18, 0.02
NEAREST_FRACTION, MAX_NEAREST_DEFICIT = 0.03, 0.5  # of the images; of an image's gain
PERTURBATION_COUNT = 32  # random starts, which the images share


class Attempt(NamedTuple):
    """One run. Its steps are `step_size` * eps twice, and then shrink by `decay` each.

    It is made if `reach` times the image's gain, and `roughness_weight` times the roughness, would
    close the job's best margin. `reach` is at least `nearest_weight` times what NEAREST_FRACTION of
    the images lack. It waits until `prerequisite_count` earlier attempts have ended.
    """

    step_count: int
    step_size: float = 2.0
    decay: float = 0.8
    reach: float = 0.0
    nearest_weight: float = 0.0
    roughness_weight: float = 1.0
    prerequisite_count: int = 1
    random_start: bool = True
    resumes: bool = False  # from the iterate that came nearest to the target
    min_step_count: int = 3
    momentum: float = 0.35


class Schedule(NamedTuple):
    """After t steps, a margin can rise by min(`gap_factor` * gap, `gain_factor` * gain / t)."""

    attempts: Sequence[Attempt]
    gap_factor: float = 1.6
    gain_factor: float = 3.0
    targets_per_cost: int = 9


FIRST = Attempt(10, decay=0.78, reach=3, prerequisite_count=0, random_start=False, min_step_count=0)
RESTARTS = [
    Attempt(24, decay=0.86, reach=0.04 * weight, nearest_weight=weight)
    for weight in (1, 0.625, 0.375)
]
POLISH = Attempt(16, step_size=0.25, reach=0.01, prerequisite_count=4, resumes=True, momentum=0.7)
ROUGH_RESTARTS = [
    Attempt(10, decay=0.85, roughness_weight=3 / (3 + count), min_step_count=4)
    for count in range(26)
]
VERIFICATION = FIRST._replace(
    step_count=8,
    step_size=0.4,
    decay=0.7,
    reach=0,
    roughness_weight=0,
    random_start=True,
    resumes=True,
)
QUERY = Attempt(20, step_size=0.5, decay=0.92, roughness_weight=0, momentum=0.95)
QUERY_ATTEMPTS = [
    QUERY._replace(reach=3, prerequisite_count=0, random_start=False, min_step_count=5),
    QUERY._replace(
        step_count=60, step_size=0.25, decay=0.96, reach=0.5, resumes=True, min_step_count=20
    ),
]

FULL = Schedule([FIRST, *RESTARTS, POLISH, *ROUGH_RESTARTS])
BRIEF = Schedule([FIRST._replace(reach=1.5)], gap_factor=1.2)
BLACK_BOX = Schedule(QUERY_ATTEMPTS, gap_factor=torch.inf, gain_factor=10, targets_per_cost=3)


class DeterministicSearch(SlotSearch):
    """`best_costs` are those of `best_images`, by a margin of at least `tolerance`.

    `best_margins` and `bounds` are [images, targets]. A bound is what a job's first attempt left
    possible. The roughness measures how far restarts exceed it, as they do if gradients are poor.
    """

    def __init__(
        self,
        problem: Problem,
        margins: ActionMargins,
        threat: ThreatModel,
        slot_count: int,
        schedule: Schedule,
        tolerance: float,
        seed: int,
    ) -> None:
        super().__init__(problem, margins, threat, slot_count, schedule.targets_per_cost)
        images, attempts = problem.images, [*schedule.attempts, VERIFICATION]
        self.schedule, self.attempt_limit = schedule, len(schedule.attempts)
        self.tolerance = self.margin_error = tolerance / margins.temperature
        self.due_margin = 0.0  # the optimized copy's error is left to the verification
        self.best_costs, self.best_margins = problem.floor.clone(), self.clean_margins.clone()
        self.bounds = torch.full_like(self.clean_margins, -torch.inf)
        self.nearest_images = self.best_images.clone()
        self.nearest_margins = torch.full_like(self.gains, -torch.inf)
        self.nearest_jobs = self.next_jobs.new_full([len(images) + 1], -1)
        self.keys = compute_image_keys(images, seed)
        keys = torch.arange(PERTURBATION_COUNT, dtype=torch.int32, device=images.device)
        origin = images.new_zeros(1, *images.shape[1:])
        self.perturbations = sample_start(origin, threat.eps, derive_keys(keys, seed))
        # Each field becomes a tensor, which attempt numbers index.
        self.attempts: Any = Attempt(*images.new_tensor(attempts).T.contiguous())

    def prepare_verification(self, confirmed_costs: Tensor) -> None:
        """Allow one more attempt, on the exact model, at each target within `margin_error`."""
        self.best_costs.copy_(confirmed_costs)
        self.started_counts.fill_(self.attempt_limit)
        self.attempt_limit, self.tolerance = self.attempt_limit + 1, 0.0
        self.due_margin = -self.margin_error

    def find_due_jobs(self) -> Tensor:
        counts, gains = self.started_counts, self.estimate_gains()
        attempts = counts.clamp(max=self.attempt_limit - 1)
        is_ready = (self.target_costs > self.best_costs[:, None]) & (counts < self.attempt_limit)
        is_ready &= self.finished_counts >= self.attempts.prerequisite_count[attempts]
        weights = self.attempts.roughness_weight[attempts]
        nearest_reaches = self.attempts.nearest_weight * self._compute_nearest_deficit(gains)
        reaches = self.attempts.reach.maximum(nearest_reaches)[attempts]
        reaches += weights * self._estimate_roughness(gains)
        is_due = self.best_margins.clamp(max=0) + reaches * gains > self.due_margin
        is_first_restart = is_ready & (counts == 1) & (weights > 0)
        is_due |= (counts == 1) & ((self.bounds > 0) | self.zero_gradient[:, None])
        return is_ready & (is_due | self.find_nearest_jobs() | self._find_probes(is_first_restart))

    def _compute_nearest_deficit(self, gains: Tensor) -> Tensor:
        """The NEAREST_FRACTION quantile of what each image's best failure lacks, over `gains`."""
        has_failed = (self.started_counts > 0) & (self.target_costs > self.best_costs[:, None])
        deficits = (-self.best_margins / gains).where(has_failed, torch.inf).amin(1)
        quantile = deficits.sort().values[math.ceil(NEAREST_FRACTION * (len(deficits) - 1))]
        return quantile.nan_to_num().clamp(max=MAX_NEAREST_DEFICIT)

    def _estimate_roughness(self, gains: Tensor) -> Tensor:
        """From the root mean square by which restarts exceeded their bounds, over `gains`."""
        has_restart = (self.finished_counts > 1) & (self.bounds > -torch.inf)
        excess = ((self.best_margins - self.bounds - 2 * self.margin_error) / gains).clamp(0, 1)
        mean_square = excess.square().where(has_restart, torch.nan).nanmean().nan_to_num()
        return ROUGHNESS_FACTOR * (mean_square.sqrt() - MIN_ROUGHNESS).relu()

    def _find_probes(self, candidates: Tensor) -> Tensor:
        """One of `candidates` for each image, until PROBE_COUNT images have had a restart."""
        has_restart = (self.started_counts > 1).any(1, keepdim=True)
        candidates = candidates & (candidates.cumsum(1) == 1) & ~has_restart
        numbers = candidates.sum(1, keepdim=True).cumsum(0) + has_restart.sum()
        return candidates & (numbers <= PROBE_COUNT)

    def get_starts(self, slots: Slots, images: Tensor) -> Tensor:
        """An attempt that cannot resume, as another target came nearer, takes the first's steps."""
        choices = self.keys[slots.image_index] + 7 * self.targets.take(slots.job) + slots.attempt
        perturbations = self.perturbations.index_select(0, choices % PERTURBATION_COUNT)
        is_random = expand_like(self.attempts.random_start[slots.attempt], images)
        resumes = (self.attempts.resumes[slots.attempt] > 0) & (slots.step == 0)
        is_nearest = self.nearest_jobs[slots.image_index] == slots.job
        slots.attempt.masked_fill_(resumes & ~is_nearest, 0)
        return self.nearest_images.index_select(0, slots.image_index).where(
            expand_like(resumes & is_nearest, images), images.addcmul(perturbations, is_random)
        )

    def get_step_parameters(self, slots: Slots) -> tuple[Tensor, Tensor]:
        attempts, number = self.attempts, slots.attempt
        factors = attempts.decay[number] ** (slots.step - 1).clamp(min=0)
        return attempts.step_size[number] * factors, attempts.momentum[number]

    def observe(self, slots: Slots, logits: Tensor, gaps: Tensor) -> Tensor:
        job, step = slots.job, slots.step
        margins = self._store_highest_costs(slots, logits)
        raise_to_maximum(self.best_margins, job, margins, slots.is_active)
        is_open = self.target_costs.take(job) > self.best_costs[slots.image_index]
        self._store_nearest(slots, margins.where(is_open, -torch.inf))
        bounds = self._compute_bounds(slots, margins, gaps)
        is_early = step < self.attempts.min_step_count[slots.attempt]
        continues = is_open & (is_early | (bounds > 0))
        continues &= step < self.attempts.step_count[slots.attempt]
        is_first = self.finished_counts.take(job) == 0
        raise_to_maximum(self.bounds, job, bounds, slots.is_active & ~continues & is_first)
        return continues

    def _store_highest_costs(self, slots: Slots, logits: Tensor) -> Tensor:
        """Every iterate counts, whichever action it leads to. It returns the targets' margins."""
        index, decisions = slots.image_index, self.margins.decide(logits)
        actions = torch.stack([self.targets.take(slots.job), decisions], 1)
        margins = self.margins.compute(logits, self.problem.labels[index], actions)
        costs = self.problem.costs[index, decisions].where(
            margins[:, 1] >= self.tolerance, -torch.inf
        )
        costs = costs.where(logits.isfinite().all(1), self.problem.costs[index].amax(1))
        store_best(slots, costs, self.best_costs, self.best_images)
        return margins[:, 0].nan_to_num(-torch.inf)

    def _compute_bounds(self, slots: Slots, margins: Tensor, gaps: Tensor) -> Tensor:
        """The highest margin that each run could still reach. It also updates the gains."""
        index, step = slots.image_index, slots.step
        gains, remaining = (
            margins - self.clean_margins.take(slots.job),
            torch.full_like(gaps, torch.inf),
        )
        if self.schedule.gap_factor < torch.inf:  # an estimated gradient has no scale
            gains += gaps * ((step == 0) & (slots.attempt == 0))
            remaining = self.schedule.gap_factor * gaps
        raise_to_maximum(self.gains, index, gains, slots.is_active & gains.isfinite())
        remaining = remaining.fmin(self.schedule.gain_factor * self.gains[index] / step)
        run_best = slots.statistics[:, 0]
        return run_best.copy_(run_best.maximum(margins).where(step > 0, margins)) + remaining

    def _store_nearest(self, slots: Slots, margins: Tensor) -> None:
        """Each image keeps its iterate of highest margin, among the targets that remain open."""
        is_open = self.target_costs.take(self.nearest_jobs[:-1]) > self.best_costs
        self.nearest_margins.masked_fill_(~is_open, -torch.inf)
        rows = store_best(slots, margins, self.nearest_margins, self.nearest_images)
        self.nearest_jobs.index_copy_(0, rows, slots.job)
