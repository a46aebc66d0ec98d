"""The search on a stochastic model: an image's runs compete, on estimates of their expected costs.

The constants were tuned on held-out CIFAR-10 training images, with `w_channel_8`, `dose_2_5` and
two small CNNs with noise injection.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from advcost.search.margins import ActionMargins
from advcost.search.slots import Problem, Slots, SlotSearch, raise_to_maximum, store_best
from advcost.threat import ThreatModel

CLEAN_SAMPLE_COUNT = 3
CLEAN_DISCOUNT = 2.0  # in standard deviations, as those few samples may overestimate a clean cost
MAX_STEP_COUNT = 128
STEP_SIZE_SCALE = 16  # step t is min(2, STEP_SIZE_SCALE / t) times eps
DEFICIT_FACTOR = 0.7  # after t steps, a mean margin lacks DEFICIT_FACTOR / t of its gain
GAP_FACTOR = 1.1  # what a run may gain, as a multiple of its first gap without noise
UNTRIED_GAIN_FACTOR = 1.5  # of the most that an image's other targets gained
MIN_IMPROVEMENT = 0.0004  # times the step number, as a fraction of the range of an image's costs
CHALLENGER_FACTOR = 4  # on that minimum, for a run that is not its image's best
ERROR_FACTOR = 1.5  # the variance of a weighted mean of t margins, times t, over that of one
TYPICAL_AGREEMENT, MIN_AGREEMENT = 0.6, 0.04
MAX_MARGIN = 1e15  # its square must be finite


class NoiseProfile(NamedTuple):
    agreement: float  # the mean cosine between two samples of a gradient
    min_deviation: float  # of a margin


class StochasticSearch(SlotSearch):
    """Each job gets one run, along the mean of all its gradients.

    `problem.logits` is the mean of `samples` [samples, images, outputs]. `values` [images,
    targets] are the runs' expected costs, and `best_values` those of `best_images`.
    """

    def __init__(
        self,
        problem: Problem,
        margins: ActionMargins,
        threat: ThreatModel,
        slot_count: int,
        targets_per_cost: int,
        samples: Tensor,
        noise: NoiseProfile,
    ) -> None:
        super().__init__(problem, margins, threat, slot_count, targets_per_cost)
        agreement = max(noise.agreement, MIN_AGREEMENT)
        self.slowdown = max(TYPICAL_AGREEMENT / agreement, 1)  # of convergence
        self.gap_factor = GAP_FACTOR * agreement**0.5  # noise inflates a gradient's norm
        sampled = [margins.compute(logits, problem.labels, self.targets) for logits in samples]
        variances = torch.stack(sampled).var(0).where(self.target_costs > -torch.inf, torch.nan)
        variances = (variances + variances.nanmedian()) / 2  # as each has few samples
        self.clean_variances = variances.nan_to_num(0).clamp(min=noise.min_deviation**2)
        self.lowest_costs, highest_costs = problem.costs.aminmax(dim=1, keepdim=True)
        self.min_improvements = MIN_IMPROVEMENT * (highest_costs - self.lowest_costs)[:, 0]
        clean_values = self._estimate_untried_costs(self.clean_margins, -CLEAN_DISCOUNT)
        self.best_values = clean_values.nan_to_num(-torch.inf).amax(1).maximum(problem.floor)
        self.values = self.best_values[:, None].expand_as(clean_values).clone()

    def _estimate_untried_costs(self, margins: Tensor, offset: float) -> Tensor:
        z_scores = margins / self.clean_variances.sqrt() + offset
        return _mix_costs(z_scores, self.target_costs, self.lowest_costs)

    def find_due_jobs(self) -> Tensor:
        margins = self.clean_margins + UNTRIED_GAIN_FACTOR * self.estimate_gains()
        required = (self.values.amax(1).maximum(self.best_values) + self.min_improvements)[:, None]
        is_due = (self._estimate_untried_costs(margins, 1) > required) | self.find_nearest_jobs()
        return is_due & (self.started_counts == 0) & (self.target_costs > required)

    def get_starts(self, slots: Slots, images: Tensor) -> Tensor:
        return images

    def get_step_parameters(self, slots: Slots) -> tuple[Tensor, Tensor]:
        number = slots.step.to(self.gains) + 1
        return (STEP_SIZE_SCALE / number).clamp(max=2), torch.ones_like(number)

    def observe(self, slots: Slots, logits: Tensor, gaps: Tensor) -> Tensor:
        """A run continues while its remaining gain would add enough to its image's best value.

        A run that is not the best may have been unlucky, so it also gains one standard error.
        """
        index, job, step = slots.image_index, slots.job, slots.step.to(gaps)
        mean, variance, fallback_cost, gain = self._update_statistics(slots, logits, gaps)
        raise_to_maximum(self.gains, index, gain, slots.is_active)
        deficit = DEFICIT_FACTOR * (self.slowdown / step).clamp(max=0.5)
        remaining = gain * deficit.where(step > 0, 1)
        squared_error = variance * ERROR_FACTOR / step.where(step > 0, CLEAN_SAMPLE_COUNT)
        deviation, costs = (variance + squared_error).sqrt(), self.target_costs.take(job)
        values = _mix_costs(mean / deviation, costs, fallback_cost)
        changes = (values - self.values.take(job)).where(slots.is_active, 0)
        self.values.view(-1).scatter_add_(0, job, changes)
        incumbents = self.values[index].amax(1).maximum(self.best_values[index])
        is_challenger = self.values.take(job) < incumbents
        remaining += squared_error.sqrt() * is_challenger
        bounds = _mix_costs((mean + remaining) / deviation, costs, fallback_cost)
        progress = (step / self.slowdown).clamp(min=1)
        minimum = self.min_improvements[index] * progress / self.slowdown
        minimum = minimum.where(~is_challenger, CHALLENGER_FACTOR * minimum)
        continues = (bounds - incumbents > minimum) & (progress < MAX_STEP_COUNT)
        store_best(slots, values.where(~continues, -torch.inf), self.best_values, self.best_images)
        return continues

    def _update_statistics(self, slots: Slots, logits: Tensor, gaps: Tensor) -> Tensor:
        """[4, slots]: the margin's running mean and variance, the cost of a failure, and the gain.

        Later steps weigh more. A failure leads to the cheaper action of highest score.
        """
        job, step = slots.job, slots.step.to(gaps)
        labels, costs = (
            self.problem.labels[slots.image_index],
            self.problem.costs[slots.image_index],
        )
        margins = self.margins.compute(logits, labels, self.targets.take(job)[:, None])[:, 0]
        margins = margins.nan_to_num(MAX_MARGIN).clamp(-MAX_MARGIN, MAX_MARGIN)
        is_cheaper = costs < self.target_costs.take(job)[:, None]
        scores = self.margins.compute_scores(logits).where(is_cheaper, -torch.inf)
        fallback_cost = costs.gather(1, scores.argmax(1, keepdim=True))[:, 0]
        clean_margin, clean_variance = self.clean_margins.take(job), self.clean_variances.take(job)
        mean, variance, mean_fallback_cost, gain = slots.statistics.T
        residuals = (margins - mean).square().where(step > 2, clean_variance)
        updated = [
            mean.lerp(margins, 2 / (step + 1)),
            variance.lerp(residuals, 2 / (step + 4)),
            mean_fallback_cost.lerp(fallback_cost, 2 / (step + 1)),
            gain.maximum(mean - clean_margin),
        ]
        initial = torch.stack([clean_margin, clean_variance, fallback_cost, self.gap_factor * gaps])
        return slots.statistics.T.copy_(torch.stack(updated).where(step > 0, initial))


def _mix_costs(z_scores: Tensor, high: Tensor, low: Tensor) -> Tensor:
    """The expected cost, if it is `high` with probability Phi(`z_scores`) and otherwise `low`."""
    return low + (high - low) * torch.special.ndtr(z_scores)
