"""The search's entry point. It decides whose gradients to follow: the model's, or a surrogate's."""

import torch
from torch import Tensor

from advcost.blackbox import MIN_CORRELATION, compute_gradient_correlation
from advcost.bpda import build_bpda_engine, is_ascent_direction
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine
from advcost.pgd_loop import AttackResult, compute_step_sizes, run_pgd
from advcost.search.deterministic import BLACK_BOX, BRIEF, FULL
from advcost.search.direct import DirectSearch
from advcost.threat import ThreatModel

QUERY_COUNT = 1000  # for twenty steps without gradients
TRANSFER_STEP_COUNT = 10


class Search:
    """An attack that maximises what a defender with this `rule` pays, by the matrix `costs`.

    If the model's gradients do not predict its outputs, each image is searched again on the
    `surrogate`, by default the model under BPDA. Unless those gradients prove useful, it is also
    searched by queries, as is any image whose gradient was always zero. A `brief` search makes one
    attempt at each likely target, and so omits the restarts that find the last percent of the cost.
    """

    def __init__(
        self,
        engine: Engine,
        costs: CostMatrix,
        rule: DecisionRule,
        threat: ThreatModel,
        seed: int = 0,
        queries: int = QUERY_COUNT,
        brief: bool = False,
        surrogate: Engine | None = None,
    ) -> None:
        self.engine, self.threat, self.seed, self.queries = engine, threat, seed, queries
        self.schedule = BRIEF if brief else FULL
        self.direct = DirectSearch(engine, costs, rule, threat, seed)
        if (threat, seed) not in engine.gradient_checks:
            with engine.activate(seed):
                engine.gradient_checks[threat, seed] = threat.eps > 0 and self._detect_masking()
        self.has_masked_gradients = engine.gradient_checks[threat, seed]
        if surrogate is None and self.has_masked_gradients:
            surrogate = build_bpda_engine(engine)
        self.surrogate, self.trusts_surrogate = None, False
        if surrogate is not None and threat.eps > 0:
            self.surrogate = DirectSearch(surrogate, costs, rule, threat, seed)
            with surrogate.activate(seed), engine.activate(seed):
                self.trusts_surrogate = is_ascent_direction(engine, surrogate, threat)

    def _detect_masking(self) -> bool:
        engine, profile = self.engine, self.engine.profile
        if compute_gradient_correlation(engine, self.threat) >= MIN_CORRELATION:
            return False
        # A private generator cannot be seeded, so its noise alone lowers the correlation.
        if profile.is_stochastic and not profile.uses_generator and profile.is_differentiable:
            return not is_ascent_direction(engine, engine, self.threat)
        return True

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        floor: Tensor | None = None,
        ceiling: Tensor | None = None,
    ) -> AttackResult:
        """Attack one chunk of images. `zero_gradient` marks those that needed queries.

        It seeks no cost up to an image's `floor`, which other attacks have reached, and none above
        its `ceiling`. Where it finds nothing above the floor, it returns the clean image.
        """
        highest = self.direct.margins.costs[labels].amax(1)
        ceiling = highest if ceiling is None else ceiling.minimum(highest)
        floor = torch.full_like(ceiling, -torch.inf) if floor is None else floor
        best, is_open = images.clone(), (floor < ceiling) & (self.threat.eps > 0)
        needs_queries = is_open & self.has_masked_gradients

        def select(rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            return images[rows], labels[rows], floor[rows], ceiling[rows]

        if len(rows := is_open.nonzero()[:, 0]) and self.engine.profile.is_differentiable:
            best[rows], zero_gradient = self.direct.attack(*select(rows), self.schedule)
            needs_queries[rows] |= zero_gradient
        if len(rows) and self.surrogate:
            best[rows], zero_gradient = self._transfer(self.surrogate, best[rows], *select(rows))
            needs_queries[rows] &= zero_gradient | (not self.trusts_surrogate)
        if len(rows := needs_queries.nonzero()[:, 0]):
            reached = self.direct.measure_costs(best[rows], labels[rows])
            needs_queries[rows] = can_rise = reached < ceiling[rows]
            rows, reached = rows[can_rise], reached[can_rise]
        if len(rows):
            found = self.direct.attack(*select(rows), BLACK_BOX, self.queries).images
            is_higher = self.direct.measure_costs(found, labels[rows]) > reached
            best[rows[is_higher]] = found[is_higher]
        return AttackResult(best, needs_queries)

    def _transfer(
        self,
        surrogate: DirectSearch,
        best: Tensor,
        images: Tensor,
        labels: Tensor,
        floor: Tensor,
        ceiling: Tensor,
    ) -> AttackResult:
        """The highest-cost of `best` and the surrogate's adversarial images, on the real model.

        The search stops just past the surrogate's decision boundary, which need not be the
        model's. So one more run maximises the margin of the action that it reached or came nearest.
        """
        engine, margins = surrogate.engine, surrogate.margins
        engine.passes = engine.queries = 0
        with engine.activate(self.seed):
            found, zero_gradient = surrogate.attack(images, labels, floor, ceiling, self.schedule)
            logits, costs = engine.compute_logits(found), margins.costs[labels]
            is_candidate = costs >= margins.compute_realized_costs(logits, labels)[:, None]
            is_candidate &= costs > costs.amin(1, keepdim=True)
            targets = margins.compute_scores(logits).where(is_candidate, -torch.inf).argmax(1)
            continued = run_pgd(
                engine.make_gradient_function(margins.compute_loss),
                images,
                found,
                labels,
                targets,
                threat=self.threat,
                step_sizes=compute_step_sizes(self.threat.eps, TRANSFER_STEP_COUNT, decay=True),
                momentum=0.5,
            ).images
        self.engine.passes += engine.passes
        self.engine.queries += engine.queries
        candidates = torch.stack([continued, found, best])
        costs = torch.stack([self.direct.measure_costs(each, labels) for each in candidates])
        return AttackResult(candidates[costs.argmax(0), torch.arange(len(best))], zero_gradient)
