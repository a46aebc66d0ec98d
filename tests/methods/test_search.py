"""robust_cost and robust_accuracy, on models whose answer is known."""

import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from torch import nn
from wrappers import Around, add_noise, make_separated_classes

import advcost
from advcost import CostMatrix, robust_accuracy, robust_cost
from advcost.costs import RULE_NAMES, DecisionRule
from advcost.search.slots import SlotSearch
from advcost_loaders.models.build import build_network


def random_costs(classes, extra=0, seed=0):
    values = np.random.default_rng(seed).integers(1, 100, (classes + extra, classes))
    return CostMatrix(values * (1 - np.eye(*values.shape)), None, list("xyz")[:extra])


@pytest.mark.parametrize(("scale", "uses_bfloat16"), [(1, False), (1000, False), (1, True)])
def test_the_linear_programmes_cost_with_many_levels(scale, uses_bfloat16, monkeypatch):
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: uses_bfloat16)
    (model, images, labels), costs, eps = make_separated_classes(30, 45), random_costs(30), 16 / 255
    weight, bias = (each.detach().double().numpy() for each in model.parameters())

    def reachable(image, answer):
        box = np.c_[image - eps, image + eps].clip(0, 1)
        return linprog(0 * image, weight - weight[answer], bias[answer] - bias, bounds=box).success

    exact = [
        next(action_costs[a] for a in np.argsort(-action_costs) if reachable(image, a))
        for image, action_costs in zip(
            images.flatten(1).numpy(), costs.values.T[labels], strict=True
        )
    ]
    scaled = Around(model, after=lambda z: z * scale)
    result = robust_cost(scaled, images, labels, costs, eps=eps, rule="most_probable")
    assert (result.paid <= exact).all() and result.mean >= 0.995 * np.mean(exact) > 10
    assert result.passes < 20 * 29 / (3 if uses_bfloat16 else 4)


@pytest.mark.parametrize(("temperature", "extra"), [(0.7, 0), (2, 0), (1, 2)])
def test_minimum_cost_matches_an_exhaustive_search(temperature, extra):
    model, images = nn.Linear(2, 4).double(), torch.rand(150, 2).double() * 0.6 + 0.2
    model.weight.data = 9 * torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).double()
    model.bias.data = -model.weight.data.sum(1) / 2
    labels, costs = model(images).argmax(1), random_costs(4, extra, seed=3)
    costs = CostMatrix(costs.values * np.c_[[1] * 4 + [0.4] * extra], None, costs.actions[4:])
    exact = np.max(
        [
            costs.realised(costs.decide(model(images + torch.tensor(shift)), temperature), labels)
            for shift in itertools.product(np.linspace(-0.12, 0.12, 31), repeat=2)
        ],
        axis=0,
    )
    result = robust_cost(model, images, labels, costs, eps=0.12, temperature=temperature)
    assert result.mean >= 0.99 * exact.mean() and (result.answers.max() > 3) == bool(extra)


@given(
    st.integers(2, 5),
    st.integers(0, 2),
    st.sampled_from(RULE_NAMES),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_every_cost_is_what_the_returned_image_costs(classes, extra, rule, eps, seed):
    torch.manual_seed(seed)
    model, images, labels = nn.Linear(5, classes), torch.rand(7, 5), torch.arange(7) % classes
    values = np.random.default_rng(seed).integers(-1, 3, (classes + extra, classes))
    costs = CostMatrix(values, None, list("xy")[:extra])
    result = robust_cost(model, images, labels, costs, eps=eps, rule=rule, keep_images=True)
    decide, found = DecisionRule.from_name(rule, costs).decide, result.adversarial
    assert np.array_equal(result.answers, decide(model(found)))
    assert np.array_equal(result.paid, costs.realised(result.answers, labels))
    assert (result.paid >= costs.realised(decide(model(images)), labels)).all()
    assert (found - images).abs().max() <= eps + 1e-6 and found.min() >= 0 and found.max() <= 1
    assert result.low - 1e-9 <= result.mean <= result.high + 1e-9


def test_costs_are_confirmed_on_the_model_and_not_its_rounded_copy(monkeypatch):
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: True)
    (model, images, labels), costs = make_separated_classes(10, 100), random_costs(10)
    engine = advcost.Engine(model, images)
    result = robust_cost(engine, images, labels, costs, eps=18 / 255, keep_images=True)
    exact = robust_cost(
        advcost.Engine(model, images, reduced=False), images, labels, costs, eps=18 / 255
    )
    assert engine.precision == "bfloat16" and result.mean >= 0.97 * exact.mean > 0
    assert np.array_equal(result.answers, costs.decide(model(result.adversarial)))


def test_a_thousand_classes_take_few_passes():
    (model, images, labels), costs = make_separated_classes(1000, 4), random_costs(1000)
    result = robust_cost(model, images, labels, costs, eps=0.1, rule="most_probable")
    assert result.mean > 90 and result.passes < 200


def exact_margin(model, images, labels, eps):
    gaps = model.weight[labels, None] - model.weight
    logits = model(images)
    margins = logits.gather(1, labels[:, None]) - logits - eps * gaps.abs().sum(2)
    return margins.scatter(1, labels[:, None], torch.inf).amin(1)


@pytest.mark.parametrize("scale", [1, 1000, 0.001])
def test_exact_on_a_linear_model_at_any_logit_scale(linear, scale):
    model, images, labels = linear
    survives = exact_margin(*linear, 0.04) > 0
    result = advcost.robust_accuracy(
        Around(model, after=lambda z: z * scale), images, labels, eps=0.04
    )
    assert 0 < result.low < result.mean < result.high < 1 and not result.random
    assert torch.equal(result.correct.bool(), survives)


def test_the_expected_accuracy_of_a_noisy_linear_model():
    model, images = nn.Linear(20, 2), torch.rand(1500, 20) * 0.6 + 0.2
    model.bias.data = -model(images).mean(0).detach() + model.bias.data
    labels = model(images).argmax(1)
    deviation = 0.1 * (model.weight[0] - model.weight[1]).norm()
    exact = torch.special.ndtr(exact_margin(model, images, labels, 0.02) / deviation).mean().item()
    noisy = Around(model, lambda x: x + 0.1 * torch.randn_like(x))
    result = advcost.robust_accuracy(noisy, images, labels, eps=0.02)
    assert result.random and result.mean == pytest.approx(exact, abs=0.015)


def test_broken_images_get_no_more_work(trained_on_digits, scored):
    result = advcost.robust_accuracy(trained_on_digits(0), *scored, eps=0.5)
    assert result.mean == 0 and result.passes < 3


def test_no_weaker_than_pgd_and_never_above_clean(trained_on_digits, scored):
    model, (images, labels) = trained_on_digits(0.1), scored
    result = advcost.robust_accuracy(model, *scored, eps=0.1, keep_images=True)
    by_pgd = model(advcost.pgd(model, *scored, eps=0.1, restarts=5)).argmax(1) == labels
    assert result.mean <= by_pgd.float().mean()
    assert (result.correct <= (model(images).argmax(1) == labels)).all()
    assert torch.equal(result.correct.bool(), model(result.adversarial).argmax(1) == labels)
    assert (result.adversarial - images).abs().max() <= 0.1 + 1e-6


@pytest.mark.parametrize("select", ["objective", "misclassified"])
def test_restarts_do_not_select_on_the_scoring_noise(trained_on_digits, scored, select):
    model, (images, labels) = Around(trained_on_digits(0), add_noise), scored
    clean = advcost.robust_accuracy(model, *scored, eps=0)
    found = advcost.pgd(model, *scored, eps=1e-6, steps=1, restarts=30, select=select)
    assert (found - images).abs().max() < 2e-6
    assert (
        clean.low
        < advcost.robust_accuracy(model, found, labels, eps=0, seed=1).mean
        < clean.high
        < 1
    )


@pytest.mark.parametrize("rule", RULE_NAMES)
def test_a_stochastic_model_is_searched_for_its_highest_cost_decision_too(rule):
    (model, images, labels), costs = make_separated_classes(10, 100), random_costs(10)
    options = {"eps": 20 / 255, "rule": rule, "keep_images": True}
    noisy = Around(model, lambda x: x + 0.03 * torch.randn_like(x))
    informed = robust_cost(model, images, labels, costs, **options).adversarial
    competitor = robust_cost(noisy, informed, labels, costs, eps=0, rule=rule)
    result = robust_cost(noisy, images, labels, costs, **options)
    assert result.random and result.mean >= 0.98 * competitor.mean > 5


@pytest.mark.parametrize("site", ["weights", "activations"])
def test_noise_is_not_taken_for_a_misleading_gradient(site):
    model, images = (
        advcost.add_pni(build_network("cifar_resnet", 4, blocks=1).model, site),
        torch.rand(12, 3, 8, 8),
    )
    result = robust_accuracy(model, images, model.eval()(images).argmax(1), eps=1 / 255)
    assert result.random and result.mean > 0 and result.black_box == 0


def test_the_interval_covers_a_model_whose_batch_shares_its_sample():
    """One call in four gets every image wrong."""
    images, labels = torch.eye(2).repeat(200, 1), torch.arange(400) % 2
    model = Around(nn.Identity(), after=lambda z: (z - 0.5) * random.choice([-1, 1, 1, 1]))
    results = [robust_accuracy(model, images, labels, eps=0, seed=seed) for seed in range(40)]
    assert sum(each.low <= 0.75 <= each.high for each in results) >= 36
    assert np.median([each.high - each.low for each in results]) < 0.1


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_broken_logits_are_never_robustness(value):
    model, images, labels = make_separated_classes(4, 40)

    def breaks(_module, inputs, logits):
        off_grid = (255 * inputs[0] - (255 * inputs[0]).round()).abs().flatten(1).amax(1) > 0.01
        return logits.masked_fill(off_grid[:, None], value)

    model.register_forward_hook(breaks)
    costs = random_costs(4)
    assert robust_accuracy(model, images, labels, eps=0.002).mean == 0
    result = robust_cost(model, images, labels, costs, eps=0.002)
    assert np.array_equal(result.paid, costs.values.max(axis=0)[labels])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"costs": np.ones((4, 4))}, "must be an advcost.CostMatrix"),
        ({"costs": CostMatrix.zero_one(3)}, "4 classes and the costs 3"),
        ({"rule": "minimum cost"}, "Did you mean 'minimum_cost'"),
        ({"temperature": 0}, "above 0"),
        ({"eps": 8}, "8/255"),
    ],
)
def test_bad_input_is_named(linear, asymmetric_costs, change, message):
    with pytest.raises(ValueError, match=message):
        robust_cost(*linear, **{"costs": asymmetric_costs, "eps": 0.1} | change)


@pytest.mark.parametrize("rule", RULE_NAMES)
@pytest.mark.parametrize("reject_cost", [0.5, 30, 200])
def test_an_extra_logit_is_an_extra_action(rule, reject_cost):
    """The model rejects an input near the centre, where no class logit exceeds 1."""
    model, images = nn.Linear(2, 5).double(), torch.rand(150, 2).double() * 0.6 + 0.2
    model.weight.data = 9 * torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0]]).double()
    model.bias.data = torch.tensor([0, 0, 0, 0, 1]) - model.weight.data.sum(1) / 2
    labels = model(images)[:, :4].argmax(1)
    costs = CostMatrix(np.r_[random_costs(4).values, [[reject_cost] * 4]], None, ["reject"])
    decide = DecisionRule.from_name(rule, costs).decide
    assert decide(model(torch.full((1, 2), 0.5).double())) == [4]
    exact = np.max(
        [
            costs.realised(decide(model(images + torch.tensor(shift))), labels)
            for shift in itertools.product(np.linspace(-0.12, 0.12, 21), repeat=2)
        ],
        axis=0,
    )
    result = robust_cost(model, images, labels, costs, eps=0.12, rule=rule, keep_images=True)
    assert np.array_equal(result.answers, decide(model(result.adversarial)))
    assert result.low <= result.mean <= result.high and result.mean >= 0.98 * exact.mean()


def test_block_costs_over_a_thousand_classes_take_few_passes():
    case, costs = make_separated_classes(1000, 20), CostMatrix.from_groups(1000, range(10))
    assert robust_cost(*case, costs, eps=0.04).passes < 60


def test_activation_noise_has_one_scale_during_a_search(convnet, monkeypatch):
    """A slot batch holds selected images, so its own statistics would give other noise."""
    model, images, labels = convnet
    engine, scales = advcost.Engine(advcost.add_pni(model, "activations"), images), []
    run_step, noise = SlotSearch.run_step, engine.optimized.model[0].noise

    def run_recorded_step(*arguments):
        scales.append(noise.compute_scale(torch.randn(4)).item())
        return run_step(*arguments)

    monkeypatch.setattr(SlotSearch, "run_step", run_recorded_step)
    robust_accuracy(engine, images, labels, eps=0.02)
    expected = noise.alpha * nn.functional.conv2d(images, model[0].weight, model[0].bias).std()
    assert len(scales) > 1 and scales == pytest.approx([expected.item()] * len(scales), rel=0.02)
    assert noise.fixed_scale is None


def test_a_rounded_copy_does_not_restart_the_targets_within_its_error(monkeypatch):
    model, images, labels = make_separated_classes(10, 300)
    expected = robust_accuracy(
        advcost.Engine(model, images, reduced=False), images, labels, eps=0.07
    )
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: True)
    actual = robust_accuracy(model, images, labels, eps=0.07)
    assert 0.1 < actual.mean == expected.mean < 0.9 and actual.passes < 1.5 * expected.passes
