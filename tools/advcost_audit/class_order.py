"""Whether a model's outputs fit the labels: at any number of classes, and any balance."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc, log_softmax
from scipy.stats import rankdata

from advcost.arrays import Floats, Integers, to_array
from advcost.engine import Engine
from advcost_loaders.images.image_set import ImageSet

TARGET_IMAGE_COUNT, MIN_PER_CLASS, MAX_IMAGE_COUNT = 300, 20, 10_000
SIGNIFICANCE_LEVEL = 1e-4  # the chance that a model in the right order seems to be in another
CLEAR_GAIN = 0.05  # in accuracy: what it takes to overrule the user's own list of classes
CAUSES = (
    "The likely causes are the class order (see --classes), folders that are not classes, and the "
    "preprocessing: a factory's model gets RGB in [0, 1], unless you give --normalise."
)


def check_class_order(engine: Engine, images: ImageSet, is_explicit: bool) -> None:
    """Stop if the outputs fit the labels far better in another order, or hardly at all."""
    counts = np.bincount(images.labels)
    per_class_limit = min(
        max(TARGET_IMAGE_COUNT // (counts > 0).sum(), MIN_PER_CLASS),
        MAX_IMAGE_COUNT // (counts > 0).sum(),
    )
    by_class = np.argsort(images.labels, kind="stable")
    rank = np.arange(len(images)) - np.repeat(counts.cumsum() - counts, counts)
    sample = images[by_class[rank < per_class_limit]]
    with engine.activate(0):
        starts = range(0, len(sample), engine.batch_size)
        batches = (
            engine.to_device(sample[start : start + engine.batch_size].to_tensor())
            for start in starts
        )
        logits = np.nan_to_num(to_array(torch.cat([*map(engine.compute_fast_logits, batches)])))
    predictions, labels, names = logits.argmax(axis=1), sample.labels, images.classes
    weights = counts[labels] / np.bincount(labels)[labels] / len(images)
    accuracy = weights @ (predictions == labels)
    if output := _find_misplaced_output(predictions, labels, len(names), CLEAR_GAIN * is_explicit):
        taken, fits = (names[each] for each in output)
        raise ValueError(
            f"Clean accuracy is {accuracy:.0%}, and is far better in another class order. Output "
            f"{output[0]}, taken as {taken!r}, fits {fits!r}. Name the outputs with --classes."
        )
    chance = np.bincount(predictions, weights, len(names))[labels] @ weights
    is_near_chance = accuracy - chance < 0.05 * (1 - chance)
    if is_near_chance and not _is_informative(logits, labels, weights):
        raise ValueError(
            f"Clean accuracy is only {accuracy:.0%}, where chance is {chance:.0%}. {CAUSES}"
        )


def _find_misplaced_output(
    predictions: Integers, labels: Integers, classes: int, gain: float
) -> list[int]:
    """An output and the class that it fits. Each half of the images tests the other's order."""
    won = lost = 0
    found: list[int] = []
    for half in 0, 1:
        fitted = np.arange(len(labels)) % 2 == half
        confusion = 1.5 * np.eye(classes)  # so that one stray prediction moves nothing
        np.add.at(confusion, (predictions[fitted], labels[fitted]), 1)
        order = linear_sum_assignment(confusion, maximize=True)[1]
        is_correct = predictions[~fitted] == labels[~fitted]
        is_correct_reordered = order[predictions[~fitted]] == labels[~fitted]
        won = won + (is_correct_reordered & ~is_correct).sum()
        lost = lost + (is_correct & ~is_correct_reordered).sum()
        if (is_correct_reordered & ~is_correct).any():
            output = int(
                np.bincount(predictions[~fitted][is_correct_reordered & ~is_correct]).argmax()
            )
            found = [output, int(order[output])]
    clear = won - lost > gain * len(labels) and bdtrc(won - 1, won + lost, 0.5) < SIGNIFICANCE_LEVEL
    return found if clear else []


def _is_informative(logits: Floats, labels: Integers, weights: Floats) -> bool:
    """A sound model of a rare class may never name it, and yet rank its images first.

    One that is preprocessed wrongly may rank them too, but is overconfident in its errors.
    """
    log_p, rows = log_softmax(logits, axis=1), np.arange(len(labels))
    own_rank = (rankdata(log_p, axis=0)[rows, labels] - 0.5) / len(labels)
    clear = (own_rank.mean() - 0.5) * np.sqrt(12 * len(labels)) > 3
    return bool(clear and -log_p[rows, labels] @ weights < np.log(logits.shape[1]) + 2)
