import copy
import itertools
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import advcost
from advcost import pgd
from advcost.objectives import Untargeted
from advcost.pgd_loop import compute_input_gradient
from advcost.random_keys import compute_image_keys, derive_keys, sample_uniform


def list_objectives(costs):
    cost_sensitive = [advcost.CostTarget, advcost.MaxiMin, advcost.LabelAware]
    return [None, advcost.RandomTarget(), *(kind(costs, 1.5) for kind in cost_sensitive)]


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize("eps", [0.01, 0.3])
def test_the_closed_form_optimum_of_a_binary_linear_model(steps, eps):
    model, images, labels = nn.Linear(9, 2), torch.rand(30, 9), torch.arange(30) % 2
    best = (images + eps * (model.weight[1 - labels] - model.weight[labels]).sign()).clamp(0, 1)
    assert torch.allclose(pgd(model, images, labels, eps=eps, steps=steps), best, atol=1e-6)


def test_textbook_fgsm(linear):
    model, images, labels = linear
    points = images.clone().requires_grad_()
    F.cross_entropy(model(points), labels).backward()
    found = pgd(*linear, eps=0.1, steps=1, step_size=0.1, random_start=False)
    assert torch.allclose(found, images + 0.1 * points.grad.sign())


def test_eot_is_the_mean_of_separate_gradients(linear):
    model, images, labels = linear
    scales = [0.5, -1.0, 2.0]
    by_hand = [
        scale * (F.softmax(scale * model(images), 1) - F.one_hot(labels, 4)) @ model.weight
        for scale in scales
    ]
    sample_count = iter(scales)
    found = compute_input_gradient(
        lambda x: next(sample_count) * model(x),
        Untargeted().compute_loss,
        images,
        labels,
        labels,
        3,
    )
    assert torch.allclose(found[0], sum(by_hand) / 3, atol=1e-7)


@pytest.mark.parametrize("site", ["weights", "activations"])
def test_eot_variance_falls_with_the_samples(convnet, site):
    model, images, labels = convnet
    engine = advcost.Engine(advcost.add_pni(model, site), images)
    with engine.activate(0):
        gradients = [
            engine.make_gradient_function(Untargeted().compute_loss, sample_count)
            for sample_count in (1, 8)
        ]
        one, eight = (
            torch.stack(
                [g(engine.to_device(images), *[labels.to(engine.device)] * 2)[0] for _ in range(80)]
            )
            .var(0)
            .sum()
            for g in gradients
        )
    assert (one / eight).item() == pytest.approx(8, rel=0.25)


@given(st.floats(0, 1), st.integers(1, 4), st.integers(1, 3), st.integers(2, 3), st.integers(0, 4))
def test_results_stay_in_the_ball_and_in_range(eps, steps, restarts, classes, which):
    images = (torch.rand(6, 5) * 1.4 - 0.2).clamp(0, 1)
    objective = list_objectives(advcost.CostMatrix.from_groups(classes, [1]))[which]
    found = pgd(
        nn.Linear(5, classes),
        images,
        torch.arange(6) % classes,
        eps=eps,
        steps=steps,
        restarts=restarts,
        objective=objective,
    )
    assert (found - images).abs().max() <= eps + 1e-6 and found.min() >= 0 and found.max() <= 1


def test_eps_zero_returns_the_input_bit_for_bit(linear, asymmetric_costs):
    for objective in list_objectives(asymmetric_costs):
        assert torch.equal(pgd(*linear, eps=0, restarts=2, objective=objective), linear[1])


def test_restarts_never_worsen_any_image(convnet):
    model, images, labels = convnet
    attack = partial(pgd, model.double(), images.double(), labels, eps=0.1, steps=2, step_size=0.05)
    losses = [
        F.cross_entropy(model(attack(restarts=r)), labels, reduction="none") for r in (1, 2, 5)
    ]
    assert all((later >= earlier - 1e-9).all() for earlier, later in itertools.pairwise(losses))
    assert losses[-1].sum() > losses[0].sum()


def test_stopping_early_breaks_at_least_as_many(convnet):
    model, _, labels = convnet
    first, last = (
        model(pgd(*convnet, eps=0.02, restarts=3, select=how)).argmax(1) == labels
        for how in ("first", "misclassified")
    )
    assert 0 < first.sum() < len(labels) and (first <= last).all()


@pytest.mark.parametrize("rounded", [False, True])
def test_only_unbroken_images_are_restarted(monkeypatch, linear, rounded):
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: rounded)
    model, images, labels = linear[0].float(), linear[1].float(), linear[2]
    passes = []
    for restarts in (1, 2):
        engine = advcost.Engine(model, images)
        options = {"objective": advcost.Margin(), "select": "first", "restarts": restarts}
        attacked = pgd(engine, images, labels, eps=0.05, **options)
        passes.append(engine.passes)
        if restarts == 1:
            survivors = int((model(attacked).argmax(1) == labels).sum())
    assert 0 < survivors < len(images) and survivors <= passes[1] - passes[0] <= 10 * survivors


def test_starts_and_targets_ignore_batch_size_and_order(linear):
    model, images, labels = linear
    attack = partial(
        pgd, model, eps=0.1, steps=1, step_size=0.1, restarts=2, objective=advcost.RandomTarget()
    )
    whole = attack(images, labels, batch_size=64)
    assert all(torch.equal(whole, attack(images, labels, batch_size=size)) for size in (1, 7))
    assert torch.equal(whole.flip(0)[:9], attack(images.flip(0)[:9], labels.flip(0)[:9]))
    assert not torch.equal(whole, attack(images, labels, seed=1))


def test_keyed_numbers_are_uniform_and_independent():
    keys = compute_image_keys(torch.rand(200, 3, 4, 4), 0)
    first, second = (sample_uniform(derive_keys(keys, restart), 500) for restart in range(2))
    assert first.histc(10, 0, 1).tolist() == pytest.approx([10_000] * 10, rel=0.04)
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].abs() < 0.015


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_random_state_are_left_as_found(convnet, fails):
    model, images, labels = convnet
    advcost.add_pni(model).train()[2].eval()
    model[1].weight.grad = torch.ones(6)
    before, state = copy.deepcopy(model), torch.get_rng_state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            pgd(*convnet, eps=0.1, objective=lambda logits, labels: 1 / 0)
    else:
        pgd(model, images, labels, eps=0.1, restarts=2)
    assert torch.equal(state, torch.get_rng_state()) and not images.requires_grad
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [p.grad.tolist() for p in model.parameters() if p.grad is not None] == [[1] * 6]
    assert all(p.requires_grad for p in model.parameters())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(convnet, context):
    model, images, labels = convnet
    costs = advcost.CostMatrix.from_groups(3, [1])
    attack = partial(pgd, model, eps=0.05, objective=advcost.MaxiMin(costs))
    search = partial(advcost.robust_cost, model, costs=costs, eps=0.05)
    attacked, cost = attack(images, labels), search(images, labels).mean
    with context():
        assert torch.equal(attack(images.clone(), labels.clone()), attacked)
        assert search(images.clone(), labels.clone()).mean == cost


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_any_precision_of_model(convnet, dtype):
    model, images, labels = convnet
    found = pgd(model.to(dtype), images, labels, eps=0.25 / 255)
    assert found.dtype == torch.float32 and next(model.parameters()).dtype == dtype
    assert (found - images).abs().max().item() == pytest.approx(0.25 / 255, rel=1e-3)


def test_rounding_error_in_the_range_passes_and_text_eps_parses(convnet):
    model, images, labels = convnet
    images[0, 0, 0, 0] = -3e-8
    assert torch.equal(pgd(model, images, labels, eps="8/255"), pgd(*convnet, eps=8 / 255))


def apply_after(model, change):
    model.register_forward_hook(lambda _module, _inputs, output: change(output))
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, x, y: {"images": x - 0.5}, "run from -0.*normalisation inside"),
        (lambda m, x, y: {"images": x.clamp(max=0) + 1.01}, r"must lie in \[0, 1\]"),
        (lambda m, x, y: {"images": (x * 255).long()}, "floats in"),
        (lambda m, x, y: {"eps": 8}, "Did you mean 8/255"),
        (lambda m, x, y: {"step_size": 2}, "Did you mean 2/255"),
        (lambda m, x, y: {"steps": 0}, "steps"),
        (lambda m, x, y: {"labels": None}, "true labels"),
        (lambda m, x, y: {"labels": y + 5}, "numbered 0 to 2"),
        (lambda m, x, y: {"objective": "maximin"}, "objective must be"),
        (lambda m, x, y: {"model": apply_after(m, torch.Tensor.detach)}, "not differentiable"),
        (lambda m, x, y: {"model": apply_after(m, lambda z: z.softmax(1))}, "probabilities"),
        (lambda m, x, y: {"model": apply_after(m, lambda z: z[:, 0])}, "single logit"),
        (lambda m, x, y: {"model": advcost.add_pni(m), "select": "first"}, "one noise sample"),
    ],
)
def test_bad_input_is_named(convnet, change, message):
    given = dict(zip(["model", "images", "labels"], convnet, strict=True), eps=0.1)
    with pytest.raises(ValueError, match=message):
        pgd(**given | change(*convnet))


def test_steps_that_cannot_reach_eps_warn(convnet):
    with pytest.warns(UserWarning, match="cannot reach"):
        pgd(*convnet, eps=0.1, step_size=0.001)


@pytest.mark.parametrize("change", [lambda z: z.detach() + 0 * z, lambda z: z + (z - z).sqrt()])
def test_zero_and_nan_gradients_are_counted(convnet, change):
    model, images, labels = convnet
    with pytest.warns(UserWarning, match="zero or NaN for 24 of 24"):
        assert pgd(apply_after(model, change), images, labels, eps=0.1).isfinite().all()


def test_out_of_memory_names_a_batch_size(convnet):
    def greedy(logits):
        if len(logits) > 8:
            raise torch.OutOfMemoryError
        return logits

    with pytest.raises(ValueError, match="Try a batch size of 12"):
        pgd(apply_after(convnet[0], greedy), *convnet[1:], eps=0.1)


def test_what_is_held_at_once_grows_with_neither_samples_nor_images():
    def most_held(images, eot):
        outputs, held = weakref.WeakSet(), []

        def watch(_module, _inputs, output):
            outputs.add(output)
            held.append(sum(map(len, outputs)))

        model = advcost.add_pni(nn.Linear(5, 3))
        model.register_forward_hook(watch)
        case = torch.rand(images, 5), torch.arange(images) % 3
        pgd(model, *case, eps=0.001, steps=2, eot=eot, batch_size=8)
        return max(held)

    assert most_held(40, 5) == most_held(400, 5) == most_held(40, 50)
