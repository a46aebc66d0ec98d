"""The optimized copy must compute what the model computes."""

import copy
import gc
import threading
import weakref

import pytest
import torch
from torch import nn
from wrappers import Around

import advcost
from advcost import acceleration
from advcost.pni import disable_noise
from advcost.rewrites import (
    DenseConvolution,
    fold_batch_norm,
    freeze_noise_scales,
    replace_small_convolutions,
)
from advcost_loaders.models.build import build_network

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these compare CPU results")


def randomise_batch_norm(model, images):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in module.weight, module.bias, module.running_mean, module.running_var:
                values.data.uniform_(0.5, 1.5)
    return model.eval()


def count_batch_norms(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


class PartlyFoldable(nn.Module):
    """Only the last BatchNorm may be folded."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(4))

    def forward(self, x):
        x = self.convs[0](x)
        x = self.norms[0](x) + x
        x = self.norms[1](self.convs[1](self.convs[1](x)))
        x = self.norms[2](self.convs[2](x).relu_())
        return self.norms[3](self.convs[3](x)).mean((2, 3))


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (PartlyFoldable, 3),
        (lambda: build_network("cifar_resnet", 4, blocks=1).model, 0),
        (
            lambda: disable_noise(
                advcost.add_pni(build_network("cifar_resnet", 4, blocks=1).model)
            ),
            0,
        ),
        (
            lambda: disable_noise(
                advcost.add_pni(build_network("cifar_resnet", 4, blocks=1).model, "activations")
            ),
            7,
        ),
    ],
)
def test_folding_keeps_the_function(make, left):
    images = torch.rand(3, 3, 8, 8)
    model = randomise_batch_norm(make(), images)
    model_copy = copy.deepcopy(model)
    fold_batch_norm(model_copy, images)
    assert count_batch_norms(model_copy) == left
    torch.testing.assert_close(model_copy(images), model(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("granularity", ["layer", "channel", "element"])
def test_frozen_and_folded_noise_is_the_same_noise(convnet, granularity):
    model, images, _ = convnet
    model_copy = copy.deepcopy(
        randomise_batch_norm(advcost.add_pni(model, granularity=granularity), images)
    )
    freeze_noise_scales(model_copy.requires_grad_(False))
    fold_batch_norm(model_copy, images)
    outputs = [(torch.manual_seed(5), each(images))[1] for each in (model, model_copy)]
    assert count_batch_norms(model_copy) == 0
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)


class Uncopyable(nn.Module):
    """Breaks under channels-last, and cannot be copied."""

    def __init__(self, locked):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(3, 2, 3), nn.Linear(32, 3)
        self.norm = nn.BatchNorm2d(2)
        self.lock = threading.Lock() if locked else None

    def forward(self, x):
        return self.linear(self.norm(self.conv(x)).view(len(x), -1))


@pytest.mark.parametrize("locked", [False, True])
def test_a_model_that_defeats_the_copy_is_attacked_as_it_is(locked):
    model, images = Uncopyable(locked), torch.rand(20, 3, 6, 6)
    labels, engine = model.eval()(images).argmax(1), advcost.Engine(model, images)
    assert ("pickle" if locked else "view size") in engine.refusals[-1]
    assert (model(advcost.pgd(engine, images, labels, eps=0.5)).argmax(1) != labels).all()


class PrecisionSensitive(nn.Linear):
    def forward(self, x):
        return super().forward((x + 300) - 300)  # bfloat16 rounds the image away


@pytest.mark.parametrize(
    ("kind", "reduced", "precision"),
    [
        (nn.Linear, True, "bfloat16"),
        (PrecisionSensitive, True, "float32"),
        (nn.Linear, False, "float32"),
    ],
)
def test_bfloat16_is_used_only_where_it_agrees(monkeypatch, kind, reduced, precision):
    monkeypatch.setattr(acceleration, "has_bfloat16", lambda _: True)
    model, images = kind(30, 3), torch.rand(20, 30)
    engine = advcost.Engine(model, images, reduced=reduced)
    assert engine.precision == precision
    assert torch.equal(engine.compute_logits(images), model(images))
    assert advcost.pgd(engine, images, torch.arange(20) % 3, eps=0.1).dtype == torch.float32


def test_the_copy_goes_with_its_engine(convnet):
    gc.disable()
    try:
        engine = weakref.ref(advcost.Engine(*convnet[:2]))
        assert engine() is None
    finally:
        gc.enable()


def test_randomness_is_noticed(convnet):
    model, images, _ = convnet
    assert not advcost.Engine(
        nn.Sequential(nn.Dropout(), model).train(), images
    ).profile.is_stochastic
    assert advcost.Engine(advcost.add_pni(model), images).profile.is_stochastic


class InPlaceOrSqueezing(nn.Module):
    """Changes its input in place, and loses the axis of a batch of one."""

    def __init__(self, model, how):
        super().__init__()
        self.model, self.how = model, how

    def forward(self, images):
        if self.how == "squeeze":
            return self.model[-1](self.model[:-1](2 * images).squeeze()).log_softmax(1)
        (images if self.how == "in place" else images.data).mul_(2)
        return self.model(images)


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("how", ["in place", "data", "squeeze"])
def test_models_with_common_defects_work(convnet, how, batch_size):
    model, images, _ = convnet
    kept, labels = images.clone(), model(2 * images).argmax(1)
    results = [
        advcost.robust_accuracy(
            each, images, labels, eps=0.02, batch_size=batch_size, keep_images=True
        )
        for each in (InPlaceOrSqueezing(model, how), Around(model, lambda x: 2 * x))
    ]
    assert 0 < results[0].mean == results[1].mean < 1 and not results[0].random
    assert torch.equal(images, kept) and (results[0].adversarial - kept).abs().max() < 0.02 + 1e-6


@pytest.mark.parametrize("noisy", [False, True])
def test_a_model_that_depends_on_its_batch_is_refused(noisy):
    norm = nn.BatchNorm1d(8, track_running_stats=False)
    model = nn.Sequential(nn.Linear(5, 8), norm, nn.Linear(8, 3))
    model = Around(model, after=lambda z: z + noisy * 0.01 * torch.randn_like(z))
    with pytest.raises(ValueError, match="other images in its batch"):
        advcost.robust_accuracy(model, torch.rand(20, 5), torch.arange(20) % 3, eps=0.1)


def test_a_batch_size_applies_to_a_ready_engine(convnet):
    model, images, labels = convnet
    engine, sizes = advcost.Engine(model, images, passes=0), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    advcost.pgd(engine, images, labels, eps=0.1, batch_size=6)
    assert set(sizes) == {6}


@pytest.mark.parametrize(("stride", "bias"), [(1, True), (2, False)])
def test_a_convolution_on_a_tiny_map_becomes_an_equal_matrix(stride, bias):
    model = nn.Sequential(nn.Conv2d(3, 5, 3, stride, 1, bias=bias)).double().requires_grad_(False)
    tiny, large = torch.rand(4, 3, 2, 2).double(), torch.rand(4, 3, 5, 5).double()
    expected = model(tiny), model(large)
    replace_small_convolutions(model, tiny)
    assert isinstance(model[0], DenseConvolution)
    torch.testing.assert_close((model(tiny), model(large)), expected)
