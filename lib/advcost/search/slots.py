"""Many PGD runs in one batch. Each has a slot, which is refilled as soon as the run ends.

A job is a pair of an image and a target action, and an attempt is one run on a job. A step has no
data-dependent shape and never waits for the device, so it can be replayed as a CUDA graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from advcost.cuda_graph import CudaGraph
from advcost.pgd_loop import GradientFunction, expand_like
from advcost.search.margins import ActionMargins
from advcost.threat import ThreatModel

STEPS_PER_SYNC = 4
NARROW_WIDTH_DIVISOR = 8  # each width needs a capture, so there are two
MIN_REACHABLE_MARGIN = -1e20  # below it are only dominated actions and masked classes


class Problem(NamedTuple):
    """A chunk of images, their clean `logits`, and their `costs` [images, actions].

    Only a cost above an image's `floor` is sought.
    """

    images: Tensor
    labels: Tensor
    logits: Tensor
    costs: Tensor
    floor: Tensor


class Slots(NamedTuple):
    """One row per slot. An idle slot keeps a real image, so that its logits stay finite."""

    is_active: Tensor
    image_index: Tensor
    job: Tensor  # into the flattened [images, targets]
    attempt: Tensor
    step: Tensor
    x: Tensor
    velocity: Tensor
    statistics: Tensor  # [slots, 4], for a subclass to use


class SlotSearch(ABC):
    """A subclass decides which jobs are due, how a run moves, and when it ends.

    `targets`, `target_costs`, `clean_margins` and the counts are [images, targets]. Each image's
    targets are in descending order of cost, with at most `targets_per_cost` of equal cost.
    """

    def __init__(
        self,
        problem: Problem,
        margins: ActionMargins,
        threat: ThreatModel,
        slot_count: int,
        targets_per_cost: int,
    ) -> None:
        self.problem, self.margins, self.threat = problem, margins, threat
        images, labels = problem.images, problem.labels
        scores = margins.compute_scores(problem.logits)
        self.targets, costs = select_targets(problem, scores, targets_per_cost)
        self.clean_margins = margins.compute(problem.logits, labels, self.targets)
        self.target_costs = costs.where(self.clean_margins > MIN_REACHABLE_MARGIN, -torch.inf)
        self.started_counts = torch.zeros_like(self.targets)
        self.finished_counts = torch.zeros_like(self.targets)
        self.gains = torch.zeros_like(problem.floor)  # the most that any margin of an image rose
        self.best_images = torch.cat([images, images[:1]])  # the last row absorbs masked writes
        self.zero_gradient = (self.target_costs > -torch.inf).any(1)
        self.pass_count = labels.new_zeros(())
        self.priorities, self.next_jobs = torch.zeros_like(self.gains), torch.zeros_like(labels)
        self.slot_count = min(slot_count, len(images))
        zeros, x = torch.zeros_like(labels[: self.slot_count]), images[: self.slot_count]
        counters, velocity = (zeros.clone() for _ in range(4)), torch.zeros_like(x)
        self.slots = Slots._make(
            [zeros.bool(), *counters, x.clone(), velocity, x.new_zeros(len(x), 4)]
        )

    @abstractmethod
    def find_due_jobs(self) -> Tensor:
        """[images, targets]: whether a job deserves another attempt now."""

    @abstractmethod
    def get_starts(self, slots: Slots, images: Tensor) -> Tensor:
        """Where the attempt in each slot starts."""

    @abstractmethod
    def get_step_parameters(self, slots: Slots) -> tuple[Tensor, Tensor]:
        """Each slot's step size, as a multiple of eps, and its momentum."""

    @abstractmethod
    def observe(self, slots: Slots, logits: Tensor, gaps: Tensor) -> Tensor:
        """Record the iterates, and return whether each run continues.

        `gaps` are Frank-Wolfe gaps: what each margin could still gain if the model were linear.
        """

    def run(
        self, compute_gradient: GradientFunction, capture: bool, on_sync: Callable[[int], object]
    ) -> None:
        """Run until no job is due. `on_sync` gets the active slots' passes since its last call.

        Without `capture`, a batch holds exactly the active slots.
        """
        step = partial(self.run_step, compute_gradient)
        graph = CudaGraph(step, differentiable=False, warmup_count=1)
        positions = torch.arange(self.slot_count, device=self.targets.device)
        narrow_width, demand = self.slot_count // NARROW_WIDTH_DIVISOR, self._rank_jobs()
        while True:
            width, pass_count = torch.stack([demand, self.pass_count]).tolist()
            self.pass_count.zero_()
            on_sync(pass_count)
            if width == 0:
                return
            if capture:
                for _ in range(STEPS_PER_SYNC):
                    demand = graph(positions[:narrow_width] if width <= narrow_width else positions)
            else:
                demand = step(positions[:width])

    def run_step(self, compute_gradient: GradientFunction, positions: Tensor) -> Tensor:
        """One step on len(`positions`) slots. It returns the number that the next could use."""
        rows = self.slots.is_active.byte().argsort(descending=True, stable=True)[: len(positions)]
        slots = self._refill(Slots(*(each.index_select(0, rows) for each in self.slots)), positions)
        images = self.problem.images.index_select(0, slots.image_index)
        is_new = expand_like(slots.step == 0, images)
        x = self.threat.project(self.get_starts(slots, images).where(is_new, slots.x), images)
        slots = slots._replace(x=x)
        labels = self.problem.labels[slots.image_index]
        gradient, logits = compute_gradient(x, labels, self.targets.take(slots.job))
        magnitudes = gradient.nan_to_num_().abs().flatten(1).mean(1)
        has_gradient = slots.is_active & (magnitudes > 0)
        self.zero_gradient &= ~self.find_any_slot(slots, has_gradient)
        self.pass_count += slots.is_active.sum()
        linear_maximum = self.threat.find_linear_maximum(gradient, images)
        gaps = linear_maximum.sub_(x).mul_(gradient).flatten(1).sum(1)
        continues = slots.is_active & self.observe(slots, logits, gaps)
        has_ended = slots.is_active & ~continues
        self.finished_counts.view(-1).scatter_add_(0, slots.job, has_ended.long())
        step_sizes, momenta = self.get_step_parameters(slots)
        velocity = slots.velocity.mul_(expand_like(momenta * (slots.step > 0), x))
        velocity.addcdiv_(gradient, expand_like(magnitudes.clamp(min=1e-37), x))
        direction = self.threat.compute_direction(velocity)
        x = x.addcmul(direction, expand_like(step_sizes * self.threat.eps, x))
        slots = slots._replace(is_active=continues, step=slots.step + continues, x=x)
        for stored, updated in zip(self.slots, slots, strict=True):
            stored.index_copy_(0, rows, updated)
        return self._rank_jobs()

    def _rank_jobs(self) -> Tensor:
        """Each image offers one job: the due one with the fewest attempts, then the highest cost.

        An image offers none during the first two steps at a new target, which often succeed.
        """
        slots, (image_count, target_count) = self.slots, self.targets.shape
        is_opening = slots.is_active & (slots.attempt == 0) & (slots.step <= 2)
        is_due = self.find_due_jobs() & ~self.find_any_slot(slots, is_opening)[:, None]
        attempts, columns = self.started_counts.to(self.gains).where(is_due, torch.inf).min(1)
        torch.neg(attempts, out=self.priorities)
        rows = torch.arange(image_count, device=columns.device)
        torch.add(columns, rows, alpha=target_count, out=self.next_jobs)
        return (slots.is_active.sum() + attempts.isfinite().sum()).clamp(max=self.slot_count)

    def _refill(self, slots: Slots, positions: Tensor) -> Slots:
        """The idle slots, which follow the active ones, get the jobs of highest priority."""
        priorities, indices = self.priorities.sort(descending=True, stable=True)
        ranks = (positions - slots.is_active.sum()).clamp(min=0)
        is_new = ~slots.is_active & (priorities[ranks] > -torch.inf)
        index = indices[ranks].where(is_new, slots.image_index)
        job = self.next_jobs[index].where(is_new, slots.job)
        attempt = self.started_counts.take(job).where(is_new, slots.attempt)
        self.started_counts.view(-1).scatter_add_(0, job, is_new.long())
        is_active, step = slots.is_active | is_new, slots.step.where(~is_new, 0)
        return Slots(
            is_active, index, job, attempt, step, slots.x, slots.velocity, slots.statistics
        )

    def find_any_slot(self, slots: Slots, mask: Tensor) -> Tensor:
        """[images]: whether `mask` holds in any of an image's slots."""
        return torch.zeros_like(self.next_jobs).scatter_add_(0, slots.image_index, mask.long()) > 0

    def find_nearest_jobs(self) -> Tensor:
        """[images, targets]: the job of highest clean margin, for each image that has had none."""
        margins = self.clean_margins.where(self.target_costs > -torch.inf, -torch.inf)
        is_nearest = torch.zeros_like(margins).scatter_(1, margins.argmax(1, keepdim=True), 1) > 0
        return is_nearest & (self.started_counts == 0).all(1, keepdim=True)

    def estimate_gains(self) -> Tensor:
        """[images, 1]. An image's own gain can be small by chance, so the median is its minimum."""
        median = self.gains.sort(descending=True).values.take((self.gains > 0).sum() // 2)
        return self.gains.maximum(median)[:, None]


def select_targets(problem: Problem, scores: Tensor, count_per_cost: int) -> tuple[Tensor, Tensor]:
    """The actions above each floor, and their costs, which are -inf where a row is padded."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    costs, by_cost = problem.costs.gather(1, order).sort(dim=1, descending=True, stable=True)
    is_kept = costs > problem.floor[:, None]
    is_kept[:, count_per_cost:] &= costs[:, count_per_cost:] != costs[:, :-count_per_cost]
    kept = is_kept.byte().argsort(dim=1, descending=True, stable=True)
    kept = kept[:, : max(int(is_kept.sum(1).max()), 1)]
    targets = order.gather(1, by_cost).gather(1, kept)
    return targets, costs.where(is_kept, -torch.inf).gather(1, kept)


def raise_to_maximum(values: Tensor, indices: Tensor, updates: Tensor, mask: Tensor) -> None:
    """values.flat[indices] = max(values.flat[indices], updates) where `mask` holds."""
    values.view(-1).scatter_reduce_(0, indices, updates.where(mask, -torch.inf), "amax")


def store_best(slots: Slots, scores: Tensor, best_scores: Tensor, best_images: Tensor) -> Tensor:
    """Keep each image's iterate of highest score. It returns the row that each slot wrote."""
    index = slots.image_index
    is_better = slots.is_active & (scores > best_scores[index])
    raise_to_maximum(best_scores, index, scores, is_better)
    is_better &= scores == best_scores[index]
    # Two slots that tie must not both write, as a GPU would mix their pixels.
    numbers = torch.arange(1, len(scores) + 1, device=scores.device) * is_better
    winners = index.new_zeros(len(best_scores)).scatter_reduce_(0, index, numbers, "amax")
    rows = index.where(is_better & (numbers == winners[index]), len(best_scores))
    best_images.index_copy_(0, rows, slots.x)
    return rows
