"""Claims, and verdicts computed from intervals or identities."""

import math
from dataclasses import dataclass
from pathlib import Path

import yaml
from scipy.special import ndtri

from advcost.intervals import Estimate
from advcost_loaders.schema import Config, Name, parse_value


@dataclass(frozen=True)
class Verdict:
    """A row of figures/claims.csv."""

    paper: str
    item: str
    claim: str
    published: str
    ours: float
    low: float
    high: float
    n: int | None
    verdict: str
    reason: str


@dataclass(frozen=True)
class Claim(Config):
    """That a quantity `equals` a value, or else lies `above` one limit and `below` another.

    `source` is "paper: item". With `negate`, the quantity is minus the estimate that is given.
    `without_premise` is the reason for an unresolved verdict if the experiment cannot test it.
    """

    source: str
    text: str
    published: Name = ""
    above: float = 0.0
    below: float = math.inf
    equals: float | None = None
    negate: bool = False
    without_premise: str = ""

    def compute_verdict(
        self, ours: float | list[Estimate], premise: bool = True, **words: object
    ) -> Verdict:
        """`words` fill the placeholders of the text."""
        paper, item = self.source.split(": ")
        text = self.text.format(**words)
        if not isinstance(ours, list):
            assert self.equals is not None
            is_equal = math.isclose(self.equals, ours, abs_tol=1e-6)
            verdict = "reproduced" if is_equal else "contradicted"
            reason = f"The two values {'agree' if is_equal else 'differ'}, with no sampling error."
            published = f"{self.equals:.6g}"
            return Verdict(paper, item, text, published, ours, ours, ours, None, verdict, reason)
        estimates = [each * -1 for each in ours] if self.negate else ours
        shown, verdict = evaluate_claim(estimates, self.above, self.below)
        reason = self._explain_verdict(shown, verdict, len(estimates))
        if not premise:
            verdict, reason = "unresolved", self.without_premise
        values = shown.mean, shown.low, shown.high, shown.n
        return Verdict(paper, item, text, self.published, *values, verdict, reason)

    def _explain_verdict(self, shown: Estimate, verdict: str, count: int) -> str:
        claimed = f"between {self.above:g} and {self.below:g}"
        if math.isinf(self.below):
            claimed = f"above {self.above:g}"
        elif math.isinf(self.above):
            claimed = f"below {self.below:g}"
        limit = self.above if shown.low <= self.above else self.below
        subject = "The interval" if count == 1 else f"The least favourable of {count} intervals"
        if verdict == "reproduced":
            return f"{subject} lies {claimed}."
        if verdict == "contradicted":
            widened = ", even when widened for that many comparisons" if count > 1 else ""
            return f"{subject} has no value {claimed}{widened}."
        if shown.high < self.above or shown.low > self.below:
            return f"{subject} includes {limit:g} when it is widened for that many comparisons."
        return f"{subject} includes {limit:g}."


def read_claims(path: Path) -> dict[str, Claim]:
    values = yaml.load(path.read_bytes(), yaml.CSafeLoader) if path.exists() else {}
    return parse_value(dict[Name, Claim], values, path.name)


def evaluate_claim(
    estimates: list[Estimate], above: float = 0.0, below: float = math.inf
) -> tuple[Estimate, str]:
    """Whether every estimate lies between two limits, and the estimate least in favour.

    One cell can contradict a claim, so that takes an interval widened for their number, as in the
    first step of Holm's method. To be reproduced it needs them all, which needs no correction.
    """
    widening = ndtri(1 - 0.025 / len(estimates)) / ndtri(0.975)

    def compute_margin(low: float, high: float) -> float:
        return min(low - above, below - high)

    def compute_widened_margin(each: Estimate) -> float:
        return compute_margin(
            *(each.mean + widening * (end - each.mean) for end in (each.high, each.low))
        )

    if compute_widened_margin(refuting := min(estimates, key=compute_widened_margin)) < 0:
        return refuting, "contradicted"
    weakest = min(estimates, key=lambda each: compute_margin(each.low, each.high))
    return weakest, "reproduced" if compute_margin(weakest.low, weakest.high) > 0 else "unresolved"
