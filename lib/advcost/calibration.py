"""Expected calibration error (ECE) and temperature scaling (Guo et al. 2017)."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from advcost.arrays import Floats, Integers, check_labels, check_logits
from advcost.validation import check_choice, check_count, parse_positive

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 100.0
MAX_FLOAT64_LOGITS = 2**23  # beyond this count, exp runs in float32, which is several times faster


@dataclass(frozen=True)
class Reliability:
    """Per confidence bin: the image count, the correct count, and the summed confidence."""

    images: Integers
    right: Floats
    confidence: Floats

    @classmethod
    def from_confidences(cls, confidences: Floats, correct: NDArray[np.bool_], bins: int) -> Self:
        """Bin m of M is ((m - 1) / M, m / M], and the first also holds 0."""
        indices = np.searchsorted(np.arange(1, check_count(bins, "bins")) / bins, confidences)
        return cls(
            np.bincount(indices, minlength=bins),
            np.bincount(indices, correct, bins).astype(float),
            np.bincount(indices, confidences, bins).astype(float),
        )

    @property
    def error(self) -> float:
        """ECE = sum_m |B_m| / n * |accuracy(B_m) - confidence(B_m)|."""
        return float(np.abs(self.right - self.confidence).sum() / self.images.sum())


class Predictions:
    """Logits [images, classes] and labels, validated once for use at many temperatures."""

    def __init__(self, logits: Any, labels: Any) -> None:
        logits = check_logits(logits)
        labels = check_labels(labels, *logits.shape)
        self.correct: NDArray[np.bool_] = logits.argmax(axis=1) == labels
        self._shifted = logits - logits.max(axis=1, keepdims=True)
        self._true_logits = self._shifted[np.arange(len(labels)), labels]
        if self._shifted.size > MAX_FLOAT64_LOGITS:
            self._shifted = self._shifted.astype(np.float32)

    def compute_confidences(self, temperature: float) -> Floats:
        """max_k softmax(z / T)_k for each image, in chunks that fit the CPU's cache."""
        scale = 1 / parse_positive(temperature, "temperature")
        chunks = np.array_split(self._shifted, 1 + self._shifted.size // 2**16)
        sums = [np.exp(chunk * scale).sum(axis=1) for chunk in chunks]
        return 1 / np.concatenate(sums, dtype=float)

    def compute_reliability(self, temperature: float, bins: int) -> Reliability:
        confidences = self.compute_confidences(temperature)
        return Reliability.from_confidences(confidences, self.correct, bins)

    def compute_nll(self, temperature: float) -> float:
        """The mean of -log p(true class), in nats."""
        log_confidences = np.log(self.compute_confidences(temperature))
        return float(-np.mean(self._true_logits / temperature + log_confidences))


def reliability(logits: Any, labels: Any, temperature: float = 1.0, bins: int = 15) -> Reliability:
    """The data of a reliability diagram, for the confidence in the top class."""
    return Predictions(logits, labels).compute_reliability(temperature, bins)


def calibration_error(logits: Any, labels: Any, temperature: float = 1.0, bins: int = 15) -> float:
    """Top-class ECE over equal-width bins, from 0 to 1."""
    return reliability(logits, labels, temperature, bins).error


def fit_temperature(logits: Any, labels: Any, objective: str = "ece", bins: int = 15) -> float:
    """The temperature in [0.01, 100] that minimises "ece" or "nll". It is never worse than 1.

    NLL is convex in 1 / T, so a bounded solver finds its minimum. ECE is discontinuous, and falls
    to 0 as all confidences approach chance. So it is searched on a logarithmic grid within a factor
    of 4 of the NLL temperature, and then on a finer grid.
    """
    from scipy.optimize import minimize_scalar

    check_choice(objective, ["ece", "nll"], "objective")
    predictions = Predictions(logits, labels)

    def compute_loss(temperature: float) -> float:
        if objective == "nll":
            return predictions.compute_nll(temperature)
        return predictions.compute_reliability(temperature, bins).error

    bounds = tuple(np.log([MIN_TEMPERATURE, MAX_TEMPERATURE]))
    solution = minimize_scalar(lambda log: predictions.compute_nll(np.exp(log)), bounds=bounds)
    best = float(np.exp(solution.x))
    if objective == "ece":
        best = round(best, 2)  # so that the grid does not depend on the solver's last digits
        for span in (4, 1.1):
            grid = best * np.geomspace(1 / span, span, 31)
            best = float(min(grid.clip(MIN_TEMPERATURE, MAX_TEMPERATURE), key=compute_loss))
    best = min(1.0, best, key=compute_loss)
    if not 1.01 * MIN_TEMPERATURE < best < MAX_TEMPERATURE / 1.01 or predictions.correct.all():
        warnings.warn(
            f"The temperature {best:.3g} is at a bound of the search or has no optimum: "
            "the predictions are all correct, or carry no information.",
            stacklevel=2,
        )
    return best
