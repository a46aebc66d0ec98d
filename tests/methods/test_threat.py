"""The threat models, and L2 attacks against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize
from torch import nn
from wrappers import Around, make_separated_classes, round_to_levels

import advcost
from advcost.threat import L2, THREAT_MODELS, build_threat

ORDERS = {"linf": torch.inf, "l2": 2}


def measure_distances(first, second, norm):
    return (first - second).flatten(1).norm(ORDERS[norm], dim=1)


def make_saturated_images(count, size):
    """About a third of the pixels are exactly 0 or 1."""
    return (1.5 * torch.rand(count, size).double() - 0.25).clamp(0, 1)


@given(st.sampled_from(list(THREAT_MODELS)), st.floats(0, 1), st.floats(0, 9), st.integers(0, 99))
def test_a_projection_is_allowed_and_idempotent(norm, eps, scale, seed):
    torch.manual_seed(seed)
    images, threat = make_saturated_images(5, 12), build_threat(eps, norm)
    x = threat.project(images + scale * torch.randn_like(images), images)
    assert x.min() >= 0 and x.max() <= 1 and measure_distances(x, images, norm).max() <= eps + 1e-9
    assert torch.allclose(threat.project(x, images), x, atol=1e-7)


@pytest.mark.parametrize("eps", [0.1, 1, 2.5])
def test_the_l2_projection_is_the_nearest_allowed_image(eps):
    images = make_saturated_images(6, 30)
    far = images + torch.randn_like(images)
    projections = L2(eps).project(far, images).numpy()
    for image, target, actual in zip(images.numpy(), far.numpy(), projections, strict=True):
        ball = {"type": "ineq", "fun": lambda x, image=image: eps**2 - np.square(x - image).sum()}
        expected = minimize(
            lambda x, target=target: np.square(x - target).sum(),
            image,
            bounds=[(0, 1)] * 30,
            constraints=ball,
            tol=1e-10,
        ).x
        assert actual == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_the_l2_direction_has_unit_length_at_any_scale(scale):
    direction = L2(1).compute_direction(scale * torch.tensor([[3.0, -4.0]]))
    assert direction[0].tolist() == pytest.approx([0.6, -0.8] if scale else [0, 0])


def compute_l2_margins(model, images, labels, eps):
    """The smallest margin within eps, if no pixel reaches 0 or 1."""
    logits, norms = model(images), (model.weight[labels, None] - model.weight).norm(dim=2)
    margins = logits.gather(1, labels[:, None]) - logits - eps * norms
    return margins.scatter(1, labels[:, None], torch.inf).amin(1)


def make_linear_case(class_count):
    model, images = nn.Linear(40, class_count), torch.rand(300, 40) * 0.4 + 0.3
    model.bias.data -= model(images).mean(0).detach()
    return model, images, model(images).argmax(1)


def test_l2_robust_accuracy_is_exact_on_a_linear_model():
    case = make_linear_case(7)
    result = advcost.robust_accuracy(*case, eps=0.05, norm="l2", keep_images=True)
    assert 0.1 < result.mean < 0.9
    assert torch.equal(result.correct.bool(), compute_l2_margins(*case, 0.05) > 0)
    assert measure_distances(result.adversarial, case[1], "l2").max() <= 0.05 + 1e-6


def test_l2_pgd_reaches_the_optimum_of_a_linear_model():
    model, images, labels = make_linear_case(2)
    attacked = advcost.pgd(model, images, labels, eps=0.1, norm="l2", steps=20, step_size=0.1)
    actual = compute_l2_margins(model, attacked, labels, 0)
    assert torch.allclose(actual, compute_l2_margins(model, images, labels, 0.1), atol=1e-5)


def test_the_l2_search_is_exact_where_the_pixel_range_binds():
    model, images, eps = nn.Linear(40, 2).double(), make_saturated_images(200, 40), 1.2
    model.bias.data += torch.tensor([0.9, 0]) - model(images).mean(0).detach()
    gradient = (model.weight[1] - model.weight[0]).detach()

    def find_optimum(image):
        def move(factor):
            return (image + factor * gradient).clamp(0, 1)

        return move(brentq(lambda factor: float((move(factor) - image).norm()) - eps, 0, 1e6))

    expected = model(torch.stack([*map(find_optimum, images)])).argmax(1) == 0
    result = advcost.robust_accuracy(model, images, [0] * 200, eps=eps, norm="l2")
    assert 0.1 < result.mean < 0.9 and torch.equal(result.correct.bool(), expected)


def test_the_expected_l2_accuracy_of_a_noisy_linear_model():
    model, images, labels = make_linear_case(2)
    deviation = 0.05 * (model.weight[0] - model.weight[1]).norm()
    margins = compute_l2_margins(model, images, labels, 0.05).detach()
    noisy = Around(model, lambda x: x + 0.05 * torch.randn_like(x))
    result = advcost.robust_accuracy(noisy, images, labels, eps=0.05, norm="l2")
    assert result.mean == pytest.approx(
        torch.special.ndtr(margins / deviation).mean().item(), abs=0.02
    )


def test_the_l2_checklist_tells_masked_gradients_from_sound_ones():
    model, images, labels = make_separated_classes(10, 200)
    options = {"eps": 0.8, "norm": "l2", "queries": 400}
    sound = advcost.check_obfuscation(model, images, labels, **options)
    masked = advcost.check_obfuscation(Around(model, round_to_levels), images, labels, **options)
    assert (sound.verdict, masked.verdict) == ("not detected", "obfuscated")
    assert 0.1 < sound.accuracies["white_box"].mean() < 0.9


@pytest.mark.parametrize(
    ("eps", "norm", "message"),
    [(1, "L2", "Unknown norm 'L2'"), (1, 2, "Unknown norm 2"), (-1, "l2", "cannot be negative")],
)
def test_a_bad_threat_is_named(linear, eps, norm, message):
    with pytest.raises(ValueError, match=message):
        advcost.pgd(*linear, eps=eps, norm=norm)
