"""How near a decision rule is to taking each action."""

import torch
from torch import Tensor

from advcost.costs import CostMatrix, DecisionRule
from advcost.model_outputs import unmask_logits
from advcost.objectives import compute_preference

TOP_COMPETITOR_COUNT = 4  # the cheaper actions of highest score
SIMILAR_COMPETITOR_COUNT = 2  # the cheaper actions whose rows of the cost matrix are most similar
SOFT_MINIMUM_WIDTH = 0.025  # in standard deviations of an image's logits
BLOCK_SIZE = 2**17  # logits times actions, in one call


class ActionMargins:
    """An action's margin is the least by which the rule prefers it to a cheaper one, in logits.

    If it is positive, the rule takes that action or one that costs at least as much. `costs` is
    [true class, action]. `logits` give the output count, the device and the dtype.
    """

    def __init__(self, costs: CostMatrix, rule: DecisionRule, logits: Tensor) -> None:
        costs.check_output_count(logits.shape[1])
        self.class_count, self.action_count = len(costs.classes), logits.shape[1]
        self.temperature, self.assumed_costs, self.has_extra_logits = 1.0, None, False
        if rule.costs is not None:
            self.assumed_costs = logits.new_tensor(rule.costs.values)
            self.similarities = -torch.cdist(self.assumed_costs, self.assumed_costs)
            self.temperature, self.action_count = rule.temperature, len(self.assumed_costs)
            self.has_extra_logits = logits.shape[1] > self.class_count
        self.costs = logits.new_tensor(costs.values[: self.action_count]).T.contiguous()

    def compute_scores(self, logits: Tensor) -> Tensor:
        """[images, actions]. The rule prefers a higher score."""
        if self.assumed_costs is None:
            return logits.detach()
        probabilities = (logits.detach()[:, : self.class_count] / self.temperature).softmax(1)
        return -probabilities @ self.assumed_costs.T

    def decide(self, logits: Tensor) -> Tensor:
        actions = self.compute_scores(logits).argmax(1)
        if not self.has_extra_logits:
            return actions
        return actions.where((top := logits.argmax(1)) < self.class_count, top)

    def compute_realized_costs(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Logits that are not finite have the highest cost."""
        realized = self.costs[labels, self.decide(logits)]
        return realized.where(logits.isfinite().all(1), self.costs[labels].amax(1))

    def compute(self, logits: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        """The margin of each of `actions` [images, count], in blocks that bound the memory."""
        margins = logits.new_empty(actions.shape)
        width = 2 + BLOCK_SIZE // logits.numel()
        for block, output in zip(actions.split(width, 1), margins.split(width, 1), strict=True):
            output.copy_(self._compare_with_competitors(logits, labels, block).amin(2))
        return margins

    def compute_loss(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        """The margin of each target, with a soft minimum over its competitors.

        That is biased by about its width, so the width shrinks as the margin approaches zero.
        """
        preferences = self._compare_with_competitors(logits, labels, targets[:, None])[:, 0]
        width = SOFT_MINIMUM_WIDTH * unmask_logits(logits).std(1)
        width = width.minimum(4 * preferences.detach().amin(1).abs()).clamp(min=1e-20)
        return -width * (-preferences / width[:, None]).logsumexp(1)

    def _compare_with_competitors(self, logits: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        """[images, actions, competitors], and infinite where too few actions are cheaper."""
        costs = self.costs[labels]
        is_cheaper = costs[:, None] < costs.gather(1, actions)[..., None]
        scores = self.compute_scores(logits)[:, None].where(is_cheaper, -torch.inf)
        ranks, competitors = scores.topk(min(TOP_COMPETITOR_COUNT, self.action_count - 1))
        if self.assumed_costs is None:
            others = logits.gather(1, competitors.flatten(1)).view_as(competitors)
            preferences = logits.gather(1, actions)[..., None] - others
            return preferences.where(ranks > -torch.inf, torch.inf)
        similarities = self.similarities[actions].where(is_cheaper, -torch.inf)
        similarities, similar = similarities.topk(SIMILAR_COMPETITOR_COUNT)
        ranks, competitors = (
            torch.cat([ranks, similarities], 2),
            torch.cat([competitors, similar], 2),
        )
        differences = self.assumed_costs[competitors] - self.assumed_costs[actions][:, :, None]
        logits = logits / self.temperature
        preferences = compute_preference(logits[:, None, None, : self.class_count], differences)
        preferences = preferences.where(ranks > -torch.inf, torch.inf)
        if not self.has_extra_logits:
            return preferences
        # An extra logit that is the largest overrides the rule, with a cheaper action or not.
        extra_logit, extra_index = logits[:, self.class_count :].max(1)
        excess = (extra_logit - logits[:, : self.class_count].amax(1)).view(-1, 1, 1)
        extra_action = (self.class_count + extra_index).view(-1, 1, 1)
        is_cheaper = is_cheaper.take_along_dim(extra_action, 2)
        return preferences.minimum(-excess).where(is_cheaper, preferences.maximum(excess))
