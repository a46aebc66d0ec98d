"""An attacker's estimate of a graded cost matrix, from the decisions that it observes.

The constants were chosen on held-out CIFAR-100 training images, by agreement with the true matrix.
"""

import numpy as np
import torch
import torch.nn.functional as F

from advcost.arrays import Floats, Integers
from advcost.costs import CostMatrix

DIMENSION_COUNT, STEP_COUNT, LEARNING_RATE, PRIOR_WEIGHT = 3, 300, 0.03, 1.0
HIGH_COST_FRACTION = 0.5  # of the classes, in each column of the result


def fit_distances(probabilities: Floats, decisions: Integers) -> Floats:
    """A symmetric matrix under which `decisions` nearly minimise the expected cost.

    An error costs 1 plus the squared distance between two learnt points, one for each class. A
    decision's likelihood is the softmax of minus the expected costs, times a learnt sharpness.
    """
    class_count, generator = probabilities.shape[1], torch.Generator().manual_seed(0)
    points = (0.1 * torch.randn(class_count, DIMENSION_COUNT, generator=generator)).requires_grad_()
    log_sharpness = torch.tensor(2.0, requires_grad=True)
    optimiser = torch.optim.Adam([points, log_sharpness], LEARNING_RATE)
    inputs, targets = torch.tensor(probabilities).float(), torch.tensor(decisions)
    for _ in range(STEP_COUNT):
        matrix = 1 - torch.eye(class_count) + (points[:, None] - points).square().sum(2)
        loss = F.cross_entropy(-log_sharpness.exp() * inputs @ matrix, targets, reduction="sum")
        optimiser.zero_grad()
        (loss + PRIOR_WEIGHT * points.square().sum()).backward()
        optimiser.step()
    return matrix.detach().double().numpy()


def infer_costs(probabilities: Floats, decisions: Integers) -> CostMatrix:
    """`fit_distances` in two levels, as the label-aware attack targets only the highest cost."""
    matrix = fit_distances(probabilities, decisions)
    is_high = matrix > np.quantile(matrix, 1 - HIGH_COST_FRACTION, axis=0)
    levels = np.where(is_high, matrix[is_high].mean(), matrix[~is_high].mean())
    return CostMatrix(levels * (1 - np.eye(len(matrix))))
