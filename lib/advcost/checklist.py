"""The verdict on gradient obfuscation: Athalye et al.'s five signs (2018), and two more."""

from dataclasses import dataclass, field

import numpy as np

from advcost.arrays import Arrays
from advcost.intervals import Estimate, estimate_difference, estimate_mean

STEP_COUNT, UNBOUNDED_STEP_COUNT, EOT_SAMPLE_COUNT = 10, 50, 25
EPS_FACTORS = (0.5, 2, 4)
BLACK_BOX_ATTACKS = {"black box": "score_based", "random sampling": "random"}  # by check name
FAIL_THRESHOLD = 0.01  # a check fails if its whole interval is above this fraction of images
PASS_THRESHOLD = 0.05  # and otherwise passes if its whole interval is below this one


@dataclass(frozen=True)
class Check:
    """`effect` is a fraction of the images. It is at most 0 for a model without obfuscation."""

    name: str
    measure: str
    effect: Estimate

    @property
    def outcome(self) -> str:
        if self.effect.low > FAIL_THRESHOLD:
            return "fails"
        return "passes" if self.effect.high < PASS_THRESHOLD else "unclear"


@dataclass(frozen=True)
class Checklist:
    checks: tuple[Check, ...]
    accuracies: Arrays = field(repr=False)

    @property
    def verdict(self) -> str:
        """One of "obfuscated", "not detected" and "inconclusive". None of them means robust."""
        outcomes = {check.outcome for check in self.checks}
        if "fails" in outcomes:
            return "obfuscated"
        return "inconclusive" if "unclear" in outcomes else "not detected"

    def __str__(self) -> str:
        lines = [f"{c.name}: {c.outcome}, {c.effect * 100:.1f} points" for c in self.checks]
        return "\n".join([f"Verdict: {self.verdict}", *lines])


def evaluate_checklist(accuracies: Arrays, look_count: int = 1) -> Checklist:
    """`accuracies` has each image's accuracy [images] under each attack of obfuscation.py.

    The black-box attacks may have stopped early, at one of `look_count` image counts.
    """
    white_box, sampled = accuracies["white_box"], accuracies["random"]
    black_box = min(
        (accuracies[k] for k in ("score_based", "transfer") if k in accuracies), key=np.mean
    )
    # Equal accuracy is no sign of obfuscation, since eps may be too small to matter.
    *smaller_eps, largest_eps = (accuracies[f"sweep_{factor:g}"] for factor in EPS_FACTORS)
    checks: tuple[Check, ...] = (
        Check(
            "one step",
            "accuracy under PGD minus that under one step",
            estimate_difference(white_box, accuracies["one_step"]),
        ),
        Check(
            "black box",
            "accuracy under PGD minus that under the better black-box attack",
            estimate_difference(white_box[: len(black_box)], black_box, look_count),
        ),
        Check(
            "unbounded",
            "accuracy left with no limit on eps",
            estimate_mean(accuracies["unbounded"]),
        ),
        Check(
            "random sampling",
            "images that survive PGD but fall to a random perturbation",
            estimate_mean(white_box[: len(sampled)] - sampled > 0.5, look_count=look_count),
        ),
        Check(
            "eps sweep",
            f"accuracy at {EPS_FACTORS[-1]:g} eps minus the lowest at a smaller eps",
            estimate_difference(largest_eps, min(white_box, *smaller_eps, key=np.mean)),
        ),
        Check(
            "EoT",
            f"accuracy under PGD minus that with EoT-{EOT_SAMPLE_COUNT}",
            estimate_difference(white_box, accuracies["eot"]),
        ),
    )
    if "gradient_test" in accuracies:
        measure = "accuracy under PGD minus that once images with poor gradients are attacked again"
        effect = estimate_difference(white_box, accuracies["gradient_test"])
        checks += (Check("gradient test", measure, effect),)
    return Checklist(checks, accuracies)
