"""The highest cost that can be forced on a linear or one-layer ReLU network, by exact solvers."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from torch import Tensor, nn

from advcost.arrays import Floats
from advcost.costs import CostMatrix

type Reachable = Callable[[Floats, Floats, int], bool]  # from the corners of the box, and a class


def _get_weights(layer: nn.Linear) -> tuple[Floats, Floats]:
    return layer.weight.detach().cpu().double().numpy(), layer.bias.detach().cpu().double().numpy()


def build_linear_solver(layer: nn.Linear) -> Reachable:
    weight, bias = _get_weights(layer)
    return lambda low, high, action: (
        linprog(
            np.zeros(len(low)),
            weight - weight[action],
            bias[action] - bias,
            bounds=np.c_[low, high],
        ).success
    )


def build_relu_solver(first: nn.Linear, second: nn.Linear) -> Reachable:
    """The unknowns are the pixels, the hidden values, and whether each hidden unit is on."""
    (inner, shift), (outer, bias) = _get_weights(first), _get_weights(second)
    units, pixels = inner.shape
    one, none = np.eye(units), np.zeros((units, units))

    def is_reachable(low: Floats, high: Floats, action: int) -> bool:
        centre, radius = inner @ (low + high) / 2 + shift, np.abs(inner) @ (high - low) / 2
        lowest, highest = (centre - radius).clip(max=0), (centre + radius).clip(min=0)
        wins = np.pad(outer[action] - outer, [(0, 0), (pixels, units)])
        constraints = [
            LinearConstraint(np.hstack([-inner, one, none]), lb=shift),
            LinearConstraint(np.hstack([-inner, one, -np.diag(lowest)]), ub=shift - lowest),
            LinearConstraint(np.hstack([0 * inner, one, -np.diag(highest)]), ub=0),
            LinearConstraint(wins, lb=bias - bias[action]),
        ]
        bounds = Bounds(np.r_[low, np.zeros(2 * units)], np.r_[high, highest, np.ones(units)])
        is_integer = np.r_[np.zeros(pixels + units), np.ones(units)]
        return milp(
            0 * is_integer, integrality=is_integer, bounds=bounds, constraints=constraints
        ).success

    return is_reachable


def find_highest_costs(
    reachable: Reachable, images: Tensor, labels: Tensor, costs: CostMatrix, eps: float
) -> Floats:
    realized_costs = []
    for image, action_costs in zip(
        images.flatten(1).cpu().double().numpy(), costs.values.T[labels.tolist()], strict=True
    ):
        low, high = (image - eps).clip(0, 1), (image + eps).clip(0, 1)
        realized_costs.append(
            next(action_costs[a] for a in np.argsort(-action_costs) if reachable(low, high, a))
        )
    return np.array(realized_costs)
