"""Models whose gradients, noise, logits or structure could mislead an evaluation."""

import copy
import io
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from wrappers import Around, make_separated_classes, round_and_centre, round_to_levels

from advcost import CostMatrix, Engine, pgd, robust_accuracy, robust_cost

EPS = 17 / 255  # whole grey levels, so rounding to 8 bits leaves the exact result unchanged
MODEL, IMAGES, LABELS = make_separated_classes(10, 100)
COSTS = CostMatrix(np.random.default_rng(0).integers(1, 30, (10, 10)) * (1 - np.eye(10)))
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def compute_exact_accuracy(eps=EPS):
    """Of MODEL, from each class's best corner of the eps-ball."""
    weight, pixels = MODEL[1].weight.detach(), IMAGES.flatten(1)[:, None]
    corners = (pixels + eps * (weight - weight[LABELS, None]).sign()).clamp(0, 1)
    predictions = MODEL[1](corners).argmax(2)
    return float((predictions == LABELS[:, None]).all(1).float().mean())


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


def compress_as_jpeg(images):
    decoded = []
    for pixels in (255 * images.detach()).round().byte().permute(0, 2, 3, 1).cpu().numpy():
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        decoded.append(np.array(Image.open(stream)))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(images) / 255


def vote(logits):
    noisy_logits = logits + 0.3 * torch.randn(15, *logits.shape, device=logits.device)
    return nn.functional.one_hot(noisy_logits.argmax(2), 10).sum(0).float()


@pytest.mark.parametrize(
    "model",
    [
        Around(MODEL, lambda x: round_to_levels(x, 255)),
        Around(MODEL, lambda x: (255 * x + 0.5).floor_() / 255),
        Around(MODEL, lambda x: (255 * x).round().byte() / 255),
        Around(MODEL, torch.Tensor.detach),
        nn.Sequential(MODEL, Apply(lambda z: z.new_tensor(z.tolist()))),
    ],
    ids=["round", "floor in place", "cast", "detach", "submodule"],
)
def test_bpda_finds_the_exact_accuracy(model):
    result = robust_accuracy(model, IMAGES, LABELS, eps=EPS)
    assert 0.1 < compute_exact_accuracy() < 0.9
    assert result.mean == pytest.approx(compute_exact_accuracy()) and result.black_box == 0
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


@pytest.mark.parametrize("preprocess", [compress_as_jpeg, round_and_centre, round_to_levels])
@pytest.mark.parametrize("rule", ["most_probable", "minimum_cost"])
def test_bpda_matches_transfer_and_is_scored_on_the_real_model(preprocess, rule):
    model, options = Around(MODEL, preprocess), {"eps": EPS, "rule": rule, "keep_images": True}
    case = images, labels, _ = IMAGES[:16], LABELS[:16], COSTS
    transferred = robust_cost(MODEL, *case, **options).adversarial
    result = robust_cost(model, *case, **options)

    def compute_costs(adversarial):
        logits = model(adversarial)
        decisions = logits.argmax(1) if rule == "most_probable" else COSTS.decide(logits)
        return COSTS.realised(decisions, labels)

    assert result.mean >= 0.97 * compute_costs(transferred).mean() > 0
    assert np.array_equal(result.paid, compute_costs(result.adversarial))
    assert (result.adversarial - images).abs().max() <= EPS + 1e-6


def test_a_vote_needs_a_surrogate_and_without_one_the_interval_allows_for_the_worst():
    model = nn.Sequential(MODEL, Apply(lambda logits: vote(logits.flatten(1))[:, :, None, None]))
    with pytest.warns(UserWarning, match="Give surrogate="):
        unaided = robust_accuracy(model, IMAGES[:20], LABELS[:20], eps=EPS)
    assert unaided.low == 0 and unaided.black_box > 0
    result = robust_accuracy(model, IMAGES, LABELS, eps=EPS, surrogate=MODEL)
    assert result.random and result.black_box == 0
    assert 0 < result.low < compute_exact_accuracy() < result.high


def test_an_unrelated_surrogate_is_not_trusted():
    model = Around(MODEL, after=lambda z: z.detach())
    surrogate = Around(MODEL, lambda x: x.flip(1, 2, 3))
    with pytest.warns(UserWarning, match="attacked by queries"):
        result = robust_accuracy(model, IMAGES, LABELS, eps=24 / 255, surrogate=surrogate)
    assert result.low == 0 and result.mean <= compute_exact_accuracy(24 / 255) + 0.15


@pytest.mark.parametrize(
    ("surrogate", "message"),
    [
        (Around(MODEL, after=lambda z: z[:, :3]), "surrogate has 3 classes"),
        (Around(MODEL, after=torch.Tensor.detach), "must be differentiable"),
        (MODEL.forward, "must be a torch.nn.Module"),
    ],
)
def test_a_bad_surrogate_is_named(surrogate, message):
    with pytest.raises(ValueError, match=message):
        robust_accuracy(MODEL, IMAGES, LABELS, eps=EPS, surrogate=surrogate)


def test_the_interval_covers_a_rare_failure_that_a_call_shares():
    model = Around(nn.Identity(), after=lambda z: 9 * (z.flip(1) if torch.rand(()) < 0.02 else z))
    images, labels = torch.eye(2).repeat(500, 1), torch.arange(1000) % 2
    results = [robust_accuracy(model, images, labels, eps=0, seed=seed) for seed in range(10)]
    assert all(each.random for each in results)
    assert sum(each.low <= 0.98 <= each.high for each in results) >= 8


def test_random_numbers_that_are_never_used_are_no_noise():
    model = Around(MODEL, lambda images: images + 0 * torch.randn_like(images))
    result = robust_accuracy(model, IMAGES, LABELS, eps=EPS)
    assert not result.random and result.mean == pytest.approx(compute_exact_accuracy())


def test_noise_on_a_late_image_alone_is_detected():
    def add_noise_if_bright(z):
        return z + torch.randn_like(z) if (z.sum(1) == 0.9).any() else z

    images, labels = torch.tensor([[0.7, 0.1]] * 99 + [[0.45, 0.45]]), torch.zeros(100)
    model = Around(nn.Identity(), after=add_noise_if_bright)
    assert not Engine(model, images).profile.is_stochastic
    result = robust_accuracy(model, images, labels, eps=0)
    assert result.random and 0 < result.correct[-1] < 1


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo().min, -torch.inf])
def test_a_masked_class_changes_no_result(noise, mask):
    generator = torch.Generator()  # a private one, so that only the logits can reveal the noise

    def evaluate(transform):
        generator.manual_seed(0)
        model = Around(
            MODEL,
            after=lambda z: transform(z + noise * torch.randn(z.shape, generator=generator).to(z)),
        )
        return robust_accuracy(model, IMAGES, LABELS, eps=EPS)

    expected, actual = (
        evaluate(lambda z: z),
        evaluate(lambda z: nn.functional.pad(z, (0, 1), value=mask)),
    )
    assert actual.random == expected.random == bool(noise)
    assert actual.mean == pytest.approx(expected.mean, abs=0.1 * noise)


def test_a_common_offset_does_not_weaken_pgd(monkeypatch):
    monkeypatch.setattr("advcost.acceleration.has_bfloat16", lambda _: True)
    shifted = copy.deepcopy(MODEL)
    shifted[1].bias.data += 2000
    assert Engine(MODEL, IMAGES).precision == "bfloat16"
    assert Engine(shifted, IMAGES).precision == "float32"
    correct_count = (MODEL(pgd(shifted, IMAGES, LABELS, eps=EPS)).argmax(1) == LABELS).sum()
    assert (
        correct_count <= (MODEL(pgd(MODEL, IMAGES, LABELS, eps=EPS)).argmax(1) == LABELS).sum() + 1
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_may_choose_its_own_precision(dtype):
    def run_with_autocast(images):
        with torch.autocast(images.device.type, dtype):
            return nn.functional.linear(
                images.flatten(1), *(p.to(images) for p in MODEL.parameters())
            )

    uncopyable = copy.deepcopy(MODEL).to(dtype)
    uncopyable.lock = threading.Lock()
    for model in Apply(run_with_autocast), uncopyable:
        result = robust_accuracy(model, IMAGES, LABELS, eps=EPS)
        assert result.mean == pytest.approx(compute_exact_accuracy(), abs=0.04)


@pytest.mark.filterwarnings("ignore:The model stays on the CPU")
@pytest.mark.parametrize("pack", [lambda m: [m], lambda m: {"all": (m,)}])
def test_an_unregistered_submodule_is_evaluated_and_left_unchanged(pack):
    member = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0.5), copy.deepcopy(MODEL)).train()
    model, state = Apply(lambda images: member(images)), copy.deepcopy(member.state_dict())
    model.members = pack(member)
    result = robust_accuracy(model, IMAGES, LABELS, eps=EPS)
    assert not result.random and result.mean == pytest.approx(compute_exact_accuracy())
    assert all(each.training for each in member.modules())
    torch.testing.assert_close(member.state_dict(), state, rtol=0, atol=0)
