"""The search on one model, which trusts that model's gradients or estimates them by queries."""

from functools import partial

import torch
from torch import Tensor

from advcost.blackbox import make_spsa_gradient
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine
from advcost.model_outputs import wrap_model
from advcost.objectives import compute_target_margin
from advcost.pgd_attack import SELECTION_SAMPLE_COUNT
from advcost.pgd_loop import (
    AttackResult,
    Forward,
    compute_gradient_agreement,
    compute_input_gradient,
)
from advcost.pni import use_fixed_scales
from advcost.search.deterministic import DeterministicSearch, Schedule
from advcost.search.margins import ActionMargins
from advcost.search.slots import Problem, SlotSearch
from advcost.search.stochastic import CLEAN_SAMPLE_COUNT, NoiseProfile, StochasticSearch
from advcost.threat import ThreatModel
from advcost.torch_state import use_ieee_float32

CALIBRATION_BATCH_COUNT = 4


class DirectSearch:
    """It maximises `costs` for a defender with this `rule`. The engine must be active to use it."""

    def __init__(
        self, engine: Engine, costs: CostMatrix, rule: DecisionRule, threat: ThreatModel, seed: int
    ) -> None:
        self.engine, self.costs, self.rule = engine, costs, rule
        self.threat, self.seed = threat, seed
        with engine.activate(seed):
            self.margins = ActionMargins(costs, rule, engine.profile.logits)
            self.noise = self._measure_noise() if engine.profile.is_stochastic else None

    def _measure_noise(self) -> NoiseProfile:
        profile, agreement = self.engine.profile, 1.0
        if profile.is_differentiable:
            classes = self.engine.compute_fast_logits(profile.sample).topk(2).indices.T
            gradient = self.engine.make_gradient_function(compute_target_margin)
            agreement = float(compute_gradient_agreement(gradient, profile.sample, *classes).mean())
        min_deviation = 1e-3 * profile.logit_noise / self.margins.temperature
        return NoiseProfile(agreement, min_deviation)

    def attack(
        self,
        images: Tensor,
        labels: Tensor,
        floor: Tensor,
        ceiling: Tensor,
        schedule: Schedule,
        queries: int = 0,
    ) -> AttackResult:
        """With `queries`, the gradients are estimated from that many for each twenty steps."""
        engine, costs = self.engine, self.margins.costs[labels].minimum(ceiling[:, None])
        if self.noise is None:
            logits = engine.compute_logits(images)
            floor = floor.maximum(self.margins.compute_realized_costs(logits, labels))
            problem = Problem(images, labels, logits, costs, floor)
            return self._attack_deterministic(problem, schedule, queries)
        samples = torch.stack(
            [engine.compute_fast_logits(images) for _ in range(CLEAN_SAMPLE_COUNT)]
        )
        problem = Problem(images, labels, samples.mean(0), costs, floor.maximum(costs.amin(1)))
        settings = self.margins, self.threat, engine.batch_size, schedule.targets_per_cost
        search = StochasticSearch(problem, *settings, samples, self.noise)
        # The slots hold few and selected images, whose statistics would give atypical noise.
        optimized, batches = engine.optimized, images.split(engine.batch_size)
        batches = () if queries else batches[:CALIBRATION_BATCH_COUNT]
        with use_fixed_scales(optimized.model, optimized.eager_forward, batches):
            self._run_search(search, optimized.eager_forward, queries)
        was_attacked = (search.started_counts > 0).any(1)
        return AttackResult(search.best_images[:-1], search.zero_gradient & was_attacked)

    def _attack_deterministic(
        self, problem: Problem, schedule: Schedule, queries: int
    ) -> AttackResult:
        """The optimized copy finds the images, and the model itself confirms their costs.

        The targets that the copy's error left in doubt then get one attempt on the model itself.
        """
        engine, result, confirmed = self.engine, problem.images.clone(), problem.floor.clone()
        settings = self.margins, self.threat, engine.batch_size, schedule
        search = DeterministicSearch(problem, *settings, engine.optimized.tolerance / 2, self.seed)

        def confirm_costs() -> None:
            if len(rows := (search.best_costs > confirmed).nonzero()[:, 0]):
                found = search.best_images[rows]
                actual = self.measure_costs(found, problem.labels[rows])
                higher = (actual > confirmed[rows]).nonzero()[:, 0]
                result[rows[higher]], confirmed[rows[higher]] = found[higher], actual[higher]

        self._run_search(search, engine.optimized.eager_forward, queries)
        confirm_costs()
        if not queries:
            search.prepare_verification(confirmed)
            with use_ieee_float32():
                self._run_search(search, wrap_model(engine.model), queries)
            confirm_costs()
        return AttackResult(result, search.zero_gradient)

    def _run_search(self, search: SlotSearch, forward: Forward, queries: int) -> None:
        engine, loss = self.engine, self.margins.compute_loss

        def report_progress(pass_count: int) -> None:
            engine.passes += 0 if queries else pass_count  # the engine counts queries itself
            engine.on_batch()

        if queries:
            search.run(
                make_spsa_gradient(engine, loss, self.threat, queries), False, report_progress
            )
        else:
            gradient = partial(compute_input_gradient, forward, loss)
            search.run(gradient, engine.optimized.is_capturable, report_progress)

    def measure_costs(self, images: Tensor, labels: Tensor) -> Tensor:
        """What the rule itself costs on the model itself, as a mean if that is stochastic."""
        count = SELECTION_SAMPLE_COUNT if self.noise else 1
        decisions = self.engine.compute_decisions(images, labels, [self.rule], self.costs, count)
        return self.margins.costs[labels].gather(1, labels.new_tensor(decisions[:, 0])).mean(1)
