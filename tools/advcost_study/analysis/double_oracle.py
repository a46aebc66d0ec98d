"""The game in which the attacker may pick another attack for every image."""

import numpy as np

from advcost.arrays import Floats
from advcost.game import TOLERANCE, Equilibrium, solve_game


def solve_double_oracle(costs: Floats, first_row: int = 0) -> list[Equilibrium]:
    """Each round's equilibrium for `costs` [images, defenders, attacks] (McMahan et al. 2003).

    Each round adds the attacker's best response to the defender's mixture, then the defender's best
    response to the attacker's, until neither gains. Every table has a row for each defender.
    """
    rows, columns, rounds = [first_row], [], list[Equilibrium]()
    defender = np.eye(costs.shape[1])[first_row]
    decimals = 10 - int(np.log10(np.ptp(costs) or 1))  # so that ties break alike on every machine
    while True:
        attacks = np.einsum("d,ida->ia", defender, costs).round(decimals).argmax(axis=1)
        columns.append(costs[np.arange(len(costs)), :, attacks].mean(axis=0))
        table = np.stack(columns, axis=1)
        if rounds:
            row_costs = rounds[-1].table @ rounds[-1].attacker
            if defender @ columns[-1] - row_costs.min() <= TOLERANCE * np.ptp(table):
                return rounds
            rows = sorted({*rows, int(row_costs.round(decimals).argmin())})
        restricted = solve_game(table[rows])
        defender = np.zeros(len(table))
        defender[rows] = restricted.defender
        rounds.append(Equilibrium(table, defender, restricted.attacker))
