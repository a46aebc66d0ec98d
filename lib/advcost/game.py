"""Zero-sum games on `table[defender, attacker]`, a cost that the defender minimises."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import linprog

from advcost.arrays import Floats, to_array

TOLERANCE = 1e-7  # as a fraction of the table's range
type Support = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Equilibrium:
    """`defender` and `attacker` are the probabilities of the table's rows and columns."""

    table: Floats
    defender: Floats
    attacker: Floats

    @property
    def value(self) -> float:
        return float(self.defender @ self.table @ self.attacker)

    @property
    def exploitability(self) -> float:
        """The sum of what the two players would gain by deviating. It is 0 at an equilibrium."""
        return float((self.defender @ self.table).max() - (self.table @ self.attacker).min())

    @property
    def support(self) -> Support:
        """The indices of the rows and of the columns that are played."""
        rows, columns = (np.flatnonzero(p > 1e-9).tolist() for p in (self.defender, self.attacker))
        return tuple(rows), tuple(columns)

    @cached_property
    def unique(self) -> bool:
        """Whether each player has exactly one optimal strategy."""
        table = _normalise(self.table)
        return _is_unique(table, self.defender) and _is_unique(-table.T, self.attacker)

    @property
    def duplicates(self) -> dict[str, list[list[int]]]:
        """Groups of identical rows and of identical columns."""
        return {"defender": _group_equal(self.table), "attacker": _group_equal(self.table.T)}

    @property
    def dominant(self) -> dict[str, list[int]]:
        """Strategies that are at least as good as every other, whatever the opponent does."""
        rows = (self.table == self.table.min(axis=0)).all(axis=1)
        columns = (self.table == self.table.max(axis=1, keepdims=True)).all(axis=0)
        return {"defender": rows.nonzero()[0].tolist(), "attacker": columns.nonzero()[0].tolist()}


def solve_game(table: Any) -> Equilibrium:
    """min_x max_y x' table y over mixed strategies, verified against every deviation."""
    costs = to_array(table).astype(np.float64)
    if costs.ndim != 2 or costs.size == 0 or not np.isfinite(costs).all():
        raise ValueError("A game must be a non-empty matrix of finite numbers.")
    row, column = costs.max(axis=1).argmin(), costs.min(axis=0).argmax()
    if costs[row].max() == costs[:, column].min():  # a saddle point
        weights = np.arange(len(costs)) == row, np.arange(len(costs.T)) == column
    else:
        import nashpy  # it is slow to import, and GPU hosts lack it

        weights = nashpy.Game(-1000 * _normalise(costs)).linear_program()
    equilibrium = Equilibrium(costs, *(each.clip(0) / each.clip(0).sum() for each in weights))
    if equilibrium.exploitability > TOLERANCE * np.ptp(costs) + 1e-12 * np.abs(costs).max():
        raise ArithmeticError("The solver's strategies are not an equilibrium.")
    return equilibrium


def _normalise(table: Floats) -> Floats:
    return (table - table.min()) / (np.ptp(table) or 1)


def _group_equal(rows: Floats) -> list[list[int]]:
    groups = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(groups == g).tolist() for g in np.flatnonzero(np.bincount(groups) > 1)]


def _is_unique(table: Floats, strategy: Floats) -> bool:
    """No optimal mixture of the rows gives any row more weight than `strategy` does."""
    bounds = np.full(table.shape[1], (strategy @ table).max() + 1e-12)
    return all(
        -linprog(-row, table.T, bounds, np.ones((1, len(table))), [1]).fun < weight + 1e-5
        for row, weight in zip(np.eye(len(table)), strategy, strict=True)
    )
