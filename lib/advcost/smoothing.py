"""Randomized smoothing of a decision rule, and a proved upper bound on its cost in L2."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advcost.arrays import Integers, check_labels, to_array
from advcost.certificate import CertifiedCost, SmoothedRule, summarize_certificates
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import CHUNK_BATCH_COUNT, Engine
from advcost.inputs import to_batch
from advcost.threat import parse_distance
from advcost.validation import check_choice, check_count, parse_number, parse_positive


class GaussianNoise(nn.Module):
    """It is not clipped to [0, 1], and stays on in evaluation mode."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, images: Tensor) -> Tensor:
        return images.add(torch.randn_like(images), alpha=self.sigma)


def count_votes(
    engine: Engine, images: Tensor, rules: Sequence[DecisionRule], sigma: float, sample_count: int
) -> Integers:
    """[images, rules, actions]: each rule's decisions on `sample_count` noisy copies of an image.

    The engine must be active. The copies are made a few batches at a time.
    """
    if engine.profile.is_stochastic:
        raise ValueError(
            "Smoothing needs a deterministic model. This one has noise of its own, which the "
            "samples of a batch may share."
        )
    counts = [len(rule.costs.actions) for rule in rules if rule.costs]
    votes = np.zeros((len(images), len(rules), max([engine.profile.class_count, *counts])), int)
    total, size = len(images) * sample_count, CHUNK_BATCH_COUNT * engine.batch_size
    for start in range(0, total, size):
        indices = np.arange(start, min(start + size, total)) // sample_count
        copies = GaussianNoise(sigma)(images[indices.tolist()])
        logits = to_array(engine.compute_fast_logits(copies))
        for rule_index, rule in enumerate(rules):
            np.add.at(votes[:, rule_index], (indices, rule.decide(logits)), 1)
    return votes


class SmoothedClassifier:
    """The decision rule that `certify_cost` is about. Call it on images for their actions.

    It counts the decisions of `rule` on `sample_count` noisy copies, and applies a `SmoothedRule`.
    With a `fallback` action, it returns that where the votes leave the winner in doubt at level
    `alpha`. Without one it returns the sample's winner, which may then not be the true one.
    """

    def __init__(
        self,
        model: nn.Module | Engine,
        costs: CostMatrix,
        *,
        sigma: float = 0.25,
        sample_count: int = 1000,
        alpha: float = 0.001,
        rule: str = "minimum_cost",
        temperature: float = 1.0,
        offsets: Any = None,
        fallback: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        if not isinstance(costs, CostMatrix):
            raise ValueError(f"costs must be an advcost.CostMatrix, not {type(costs).__name__}.")
        self.model, self.costs, self.batch_size = model, costs, batch_size
        self.sigma, self.alpha = parse_positive(sigma, "sigma"), parse_number(alpha, "alpha")
        if not 0 < self.alpha < 1:
            raise ValueError(f"alpha is a probability between 0 and 1, not {alpha!r}.")
        self.sample_count = check_count(sample_count, "sample_count")
        self.base_rule = DecisionRule.from_name(rule, costs, temperature)
        self.rule = SmoothedRule.from_rule(self.base_rule, len(costs.actions), offsets)
        self.fallback = None
        if fallback is not None:
            self.fallback = costs.actions.index(check_choice(fallback, costs.actions, "fallback"))

    def count_votes(self, images: Tensor, seed: int) -> Integers:
        """[images, actions]. The first call prepares the model for images of this shape."""
        if not isinstance(engine := self.model, Engine):
            total = len(images) * self.sample_count
            engine = self.model = Engine(engine, images, total=total, batch_size=self.batch_size)
        self.costs.check_output_count(engine.profile.class_count)
        settings = [self.base_rule], self.sigma, self.sample_count
        with engine.activate(seed):
            chunks = images.split(CHUNK_BATCH_COUNT * engine.batch_size)
            counts = [count_votes(engine, engine.to_device(x), *settings)[:, 0] for x in chunks]
        votes = np.concatenate(counts)
        return np.pad(votes, [(0, 0), (0, len(self.costs.actions) - votes.shape[1])])

    def __call__(self, images: Any, seed: int | None = None) -> Integers:
        """The default seed is random, as an attacker who knew the noise could exploit it."""
        seed = secrets.randbits(32) if seed is None else seed
        votes = self.count_votes(to_batch(images)[0], seed)
        if self.fallback is None:
            return self.rule.decide(votes)
        candidates = self.rule.find_reachable(votes, 0, self.alpha)
        return np.where(candidates.sum(axis=1) == 1, candidates.argmax(axis=1), self.fallback)


def certify_cost(
    model: nn.Module | Engine,
    images: Any,
    labels: Any = None,
    costs: CostMatrix | None = None,
    *,
    radius: float | str = 0.25,
    seed: int = 0,
    **options: Any,
) -> CertifiedCost:
    """An upper bound on mean_i max_{|x - x_i|_2 <= radius} costs[decision(x), y_i].

    The decision is that of `SmoothedClassifier(model, costs, **options)` with unlimited samples.
    Each image's bound holds with probability 1 - alpha. With a `fallback` it is that of the
    classifier as called, with `sample_count` samples, and holds with probability 1 - 2 alpha.
    """
    if isinstance(labels, CostMatrix) and costs is None:  # after a DataLoader
        labels, costs = None, labels
    smoothed = SmoothedClassifier(model, costs, **options)  # type: ignore[arg-type]
    rho, alpha = parse_distance(radius, "radius", "l2") / smoothed.sigma, smoothed.alpha
    images, labels = to_batch(images, labels)
    labels = check_labels(labels, len(images), len(smoothed.costs.classes))
    votes = smoothed.count_votes(images, seed)
    reachable = smoothed.rule.find_reachable(votes, rho, alpha)
    if smoothed.fallback is not None:
        reachable[:, smoothed.fallback] |= smoothed.rule.find_unsettled(votes, rho, alpha)
        alpha *= 2
    return summarize_certificates(reachable, labels, smoothed.costs, alpha)
