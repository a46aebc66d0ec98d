import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from advcost import CostMatrix, solve_game
from advcost_study.analysis.double_oracle import solve_double_oracle
from advcost_study.analysis.outcomes import Outcome
from advcost_study.analysis.resampling import resample_supports


def test_the_papers_table():
    table = pd.read_csv(ROOT / "data/published/hartnett_game.csv", comment="#", index_col=0)
    game = solve_game(table)
    assert game.value == pytest.approx(3.39)
    assert game.support == ((3,), (5,)) and game.unique
    assert game.dominant == {"defender": [], "attacker": [5]}
    assert game.duplicates["defender"] == [[0, 1]]


@pytest.mark.parametrize(
    ("table", "value", "attacker"),
    [
        ([[0, 1, 10], [1, 0, 10], [3, 3, 0]], 12 / 5, [0.4, 0.4, 0.2]),
        ([[0, 10, 10], [3, 0, 1], [3, 1, 0]], 12 / 5, [0.76, 0.12, 0.12]),
        ([[0, 10, 1], [10, 0, 1], [10, 10, 0]], 5, [0.5, 0.5, 0]),
        ([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], 0, [1 / 3] * 3),
    ],
)
def test_mixed_games(table, value, attacker):
    game = solve_game(table)
    assert game.value == pytest.approx(value, abs=1e-9)
    assert game.attacker == pytest.approx(attacker, abs=1e-9)


def test_the_papers_thousand_classes():
    game = solve_game(CostMatrix.from_groups(1000, range(100)).values)
    assert game.value == pytest.approx(44910999 / 9090950)
    assert round(game.value, 6) == 4.940188
    assert game.attacker[:100].sum() == pytest.approx(3601 / 181819)


@pytest.mark.parametrize("table", [np.ones((2, 3)), [[0, 1], [0, 1], [1, 0]], [[2, 2, 1]]])
def test_degenerate_games_are_not_called_unique(table):
    assert not solve_game(table).unique


@given(
    arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.integers(-3, 3)),
    st.sampled_from([1e-6, 1, 1e6]),
)
def test_nobody_gains_by_deviating(table, scale):
    game = solve_game(table * scale)
    assert (game.defender @ table).max() - (table @ game.attacker).min() < 1e-7
    assert game.defender.sum() == pytest.approx(1) and game.attacker.min() >= 0


@pytest.mark.parametrize("table", [[], [1, 2], [[np.nan]]])
def test_bad_tables(table):
    with pytest.raises(ValueError, match="finite"):
        solve_game(table)


@given(arrays(int, (3, 3, 2), elements=st.integers(0, 9)))
def test_double_oracle_matches_the_game_of_all_per_image_choices(costs):
    choices = itertools.product(range(2), repeat=3)
    whole = np.array([costs[range(3), :, choice].mean(0) for choice in choices]).T
    assert solve_double_oracle(costs * 1.0)[-1].value == pytest.approx(
        solve_game(whole).value, abs=1e-5
    )


def test_a_tie_survives_half_of_the_resamples():
    lead = np.random.default_rng(0).normal(size=400)
    samples = (lead - lead.mean())[:, None], np.zeros((400, 1))
    costs = [[Outcome(each, np.full(1, -9), np.full(1, 9)) for each in samples]]
    assert list(resample_supports(costs).values()) == pytest.approx([0.5, 0.5], abs=0.06)
