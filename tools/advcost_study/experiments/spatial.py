"""The exact worst case over a grid of rotations and translations (Engstrom et al. 2019)."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import affine

from advcost.arrays import Arrays, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import Engine
from advcost_study.config import RunConfig
from advcost_study.shards import store_decisions


def search_grid(
    engine: Engine,
    rules: Sequence[DecisionRule],
    costs: CostMatrix,
    run: RunConfig,
    images: Tensor,
    labels: Tensor,
) -> Arrays:
    """Each rule's decision of highest cost. The grid includes the image itself, and fills in black.

    It has `run.steps` angles on each side, up to `run.angle` degrees. Along each axis it moves the
    image by `run.shift` pixels either way, or not at all.
    """
    if engine.profile.is_stochastic:
        raise ValueError("The spatial objective needs a deterministic model.")
    angles = np.unique(np.arange(-run.steps, run.steps + 1) * run.angle / run.steps).tolist()
    shifts, candidates = sorted({-run.shift, 0, run.shift}), []
    for angle, right, down in product(angles, shifts, shifts):
        moved = affine(images, angle, [right, down], 1, [0], InterpolationMode.BILINEAR)
        candidates.append(store_decisions(engine, rules, costs, 1, [moved], labels)["decisions"])
    decisions = np.concatenate(candidates, axis=1)
    worst = costs.values[decisions, to_array(labels)[:, None, None, None]].argmax(1, keepdims=True)
    return {"decisions": np.take_along_axis(decisions, worst, axis=1)}
