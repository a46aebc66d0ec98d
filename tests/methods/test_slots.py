"""The search's batching, and the properties that a CUDA graph of its step relies on."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only
from wrappers import Around, make_separated_classes

import advcost
from advcost.costs import RULE_NAMES
from advcost.search import slots
from advcost.search.slots import Problem, Slots, SlotSearch, select_targets, store_best

ORDINAL = advcost.CostMatrix(abs(torch.arange(10)[:, None] - torch.arange(10)))
EPS = {"linf": 16 / 255, "l2": 0.7}


def make_case(is_stochastic):
    model, images, labels = make_separated_classes(10, 64)
    noisy = Around(model, lambda x: x + 0.03 * torch.randn_like(x))
    return noisy if is_stochastic else model, images, labels, ORDINAL


def list_addresses(search):
    tensors = [each for each in vars(search).values() if isinstance(each, torch.Tensor)]
    return [each.data_ptr() for each in (*tensors, *search.slots)]


@pytest.mark.parametrize("norm", EPS)
@pytest.mark.parametrize("rule", RULE_NAMES)
@pytest.mark.parametrize("is_stochastic", [False, True])
def test_a_step_reads_no_value_on_the_host(monkeypatch, norm, rule, is_stochastic):
    """A fake tensor has no data, so reading a value or using it as a shape raises an error."""
    demands = []

    def run_fake_step(search, compute_gradient, *_):
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            fake = object.__new__(type(search))
            vars(fake).update(tree_map_only(torch.Tensor, mode.from_tensor, vars(search)))
            demands.append(fake.run_step(compute_gradient, torch.arange(8)))

    monkeypatch.setattr(SlotSearch, "run", run_fake_step)
    advcost.robust_cost(*make_case(is_stochastic), eps=EPS[norm], norm=norm, rule=rule)
    assert demands and all(each.shape == () for each in demands)


@pytest.mark.parametrize("is_stochastic", [False, True])
def test_fixed_widths_with_idle_slots_find_the_same_cost(monkeypatch, is_stochastic):
    """A replay repeats writes to the captured addresses, so a step must update state in place."""
    expected = advcost.robust_cost(*make_case(is_stochastic), eps=EPS["linf"])
    run, run_step, widths = SlotSearch.run, SlotSearch.run_step, set()

    def run_checked_step(search, compute_gradient, positions):
        widths.add(len(positions))
        addresses = list_addresses(search)
        demand = run_step(search, compute_gradient, positions)
        assert list_addresses(search) == addresses
        return demand

    monkeypatch.setattr(slots, "CudaGraph", lambda function, **_: function)
    monkeypatch.setattr(SlotSearch, "run_step", run_checked_step)
    monkeypatch.setattr(SlotSearch, "run", lambda search, f, _, g: run(search, f, True, g))
    actual = advcost.robust_cost(*make_case(is_stochastic), eps=EPS["linf"])
    assert widths <= {8, 64} and expected.mean > 0.5
    assert actual.mean == pytest.approx(expected.mean, rel=0.05 if is_stochastic else 0.01)


def test_few_sequential_calls_suffice(trained_on_digits, scored, monkeypatch):
    run_step, widths = SlotSearch.run_step, []

    def run_counted_step(search, compute_gradient, positions):
        widths.append(len(positions))
        return run_step(search, compute_gradient, positions)

    monkeypatch.setattr(SlotSearch, "run_step", run_counted_step)
    result = advcost.robust_accuracy(trained_on_digits(0.1), *scored, eps=0.1)
    assert len(widths) <= 120 and result.passes < 12 and 0.1 < result.mean < 0.9


def test_slots_that_tie_do_not_share_a_row():
    index, scores = torch.tensor([0, 0, 0, 1, 1]), torch.tensor([2.0, 2.0, 1.0, 9.0, 3.0])
    is_active, x = torch.tensor([True, True, True, False, True]), torch.arange(5.0)[:, None]
    state = Slots(is_active, index, index, index, index, x, x, x)
    best_scores, best_images = torch.tensor([0.0, 3.0]), torch.full((3, 1), -1.0)
    assert store_best(state, scores, best_scores, best_images).tolist() == [2, 0, 2, 2, 2]
    assert best_scores.tolist() == [2, 3] and best_images[:2, 0].tolist() == [1, -1]


def test_targets_are_the_highest_scores_at_each_cost_above_the_floor():
    costs = torch.tensor([[0.0, 1, 1, 1, 5, 5], [0, 1, 1, 1, 5, 5]])
    problem = Problem(None, None, None, costs, floor=torch.tensor([0.0, 1.0]))
    scores = torch.tensor([9.0, 1, 3, 2, 4, 5]).expand(2, -1)
    targets, target_costs = select_targets(problem, scores, count_per_cost=2)
    assert targets[0].tolist() == [5, 4, 2, 3] and targets[1, :2].tolist() == [5, 4]
    assert target_costs.tolist() == [[5, 5, 1, 1], [5, 5, -torch.inf, -torch.inf]]
