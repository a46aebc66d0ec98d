import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from advcost import CostMatrix


def test_a_miss_cost_of_ten_puts_the_threshold_at_one_eleventh():
    costs = CostMatrix([[0, 10], [1, 0]])
    ill = np.array([1 / 11 - 1e-6, 1 / 11 + 1e-6])
    assert costs.decide(np.log([1 - ill, ill]).T).tolist() == [0, 1]


def test_block_form():
    costs = CostMatrix.from_groups(["a", "b", "c", "d"], ["c", 3])
    assert costs.values.tolist() == [[0, 1, 200, 200], [1, 0, 200, 200], [5, 5, 0, 2], [5, 5, 2, 0]]


def test_the_papers_constant_decision_costs_4_698():
    costs, labels = CostMatrix.from_groups(1000, range(100)), np.arange(1000)
    always = np.full(1000, costs.best_constant(labels))
    assert costs.realised(always, labels).mean() == pytest.approx(4.698)


@given(st.integers(0, 1000), st.floats(0.2, 5))
def test_block_decisions_follow_the_closed_form(seed, temperature):
    logits = np.random.default_rng(seed).normal(size=(50, 8)) * 4
    p = softmax(logits / temperature, axis=1)
    relaxed = p[:, :2].sum(1) < (4 + p[:, 2:].max(1) - 2 * p[:, :2].max(1)) / 202
    assert ((CostMatrix.from_groups(8, [0, 1]).decide(logits, temperature) >= 2) == relaxed).all()


@given(st.integers(0, 1000), st.integers(2, 9))
def test_equal_costs_give_the_most_probable_class(seed, classes):
    logits = np.random.default_rng(seed).normal(size=(20, classes))
    assert (CostMatrix.zero_one(classes).decide(logits) == logits.argmax(1)).all()


def test_an_extra_action_is_taken_when_unsure():
    costs = CostMatrix([[0, 10], [10, 0], [1, 1]], ["no", "yes"], ["refer"])
    assert costs.decide([[5, 0], [0.1, 0], [0, 5]]).tolist() == [0, 2, 1]


def test_an_unusual_order_warns_and_still_works():
    with pytest.warns(UserWarning, match="usual order"):
        assert CostMatrix.from_groups(3, [2], miss=1).values[0, 2] == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CostMatrix.from_groups(["cat", "dog"], ["dgo"]), "Did you mean 'dog'"),
        (lambda: CostMatrix.from_groups(3, [7]), "no class number 7"),
        (lambda: CostMatrix.from_groups(3, []), "At least one class"),
        (lambda: CostMatrix([[0, np.nan], [1, 0]]), "finite"),
        (lambda: CostMatrix(np.eye(2), ["a", "a"]), "used 2 times"),
        (lambda: CostMatrix.zero_one(2).decide([[0.3, 0.7]]), "probabilities"),
        (lambda: CostMatrix.zero_one(2).decide([[3, 1, 2]]), "3 classes"),
        (lambda: CostMatrix.zero_one(2).decide([[3, 1]], 0), "temperature"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
