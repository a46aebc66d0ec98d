import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT
from torch import nn

import advcost
from advcost.pni import disable_noise, find_noise_layers, sample_normal
from advcost_loaders.models.build import build_network
from advcost_loaders.models.denoising import Denoise
from advcost_loaders.models.weights import load_weights, save_weights


def count_parameters(model):
    return sum(value.numel() for value in model.parameters())


def test_resnet20_has_the_published_size():
    assert count_parameters(build_network("cifar_resnet", 10).model) == 269_722


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("resnet_baseline", 60_192_808), ("resnet_denoise", 71_341_608), ("resnext", 126_801_704)],
)
def test_the_full_size_denoising_networks(name, parameters):
    options = advcost.Study(ROOT / "params.imagenet.yaml").get_model_config(name).train.options
    with torch.device("meta"):
        model = build_network("denoising", 1000, **options | {"weights": None}).model
        assert model(torch.empty(2, 3, 224, 224)).shape == (2, 1000)
    assert count_parameters(model) == parameters


@pytest.mark.parametrize(("name", "layers"), [("w_layer_4", 53), ("deit_layer_4", 12)])
def test_the_papers_noise_sites(name, layers):
    train = advcost.Study(ROOT / "params.imagenet.yaml").get_model_config(name).train
    with torch.device("meta"):
        model = advcost.add_pni(
            build_network(train.network, 100, **train.options | {"pretrained": False}).model,
            layers=train.pni.layers,
        )
    assert len(find_noise_layers(model)) == layers


@pytest.mark.parametrize(("channels", "embedded"), [(4, False), (20, False), (4, True)])
def test_denoising_is_the_non_local_mean(channels, embedded):
    block, x = Denoise(channels, embedded).eval(), torch.randn(2, channels, 3, 4)
    assert torch.equal(block(x), x)
    block.conv = nn.Identity()
    weights = torch.einsum("ncij,nckl->nijkl", x, x) / 12
    if embedded:
        scores = torch.einsum("ncij,nckl->nijkl", block.embedding_theta(x), block.embedding_phi(x))
        weights = (scores / (channels / 2) ** 0.5).flatten(3).softmax(3).view_as(scores)
    torch.testing.assert_close(block(x), x + torch.einsum("nijkl,nckl->ncij", weights, x))


class Released:
    """Weights in the released layout, and the network that they mean, written independently."""

    def __init__(self):
        self.file, self.generator = {}, np.random.default_rng(0)

    def new(self, key, *shape, low=-0.3, high=0.3):
        self.file[key + ":0"] = self.generator.uniform(low, high, shape).astype(np.float32)
        return torch.tensor(self.file[key + ":0"])

    def conv(self, x, name, outputs, kernel=1, stride=1, pad=(0, 0), groups=1, norm=True):
        weight = self.new(f"{name}/W", kernel, kernel, x.shape[1] // groups, outputs)
        x = F.conv2d(F.pad(x, pad * 2), weight.permute(3, 2, 0, 1), stride=stride, groups=groups)
        if not norm:
            return x
        keys = "mean/EMA", "variance/EMA", "gamma", "beta"
        return F.batch_norm(
            x, *(self.new(f"{name}/bn/{k}", outputs, low=0.2, high=0.6) for k in keys)
        )

    def __call__(self, images, denoise):
        x = self.conv(images.flip(1) * 2 - 1, "conv0", 2, 7, 2, (2, 3)).relu()
        x = F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 3, 2)
        for stage, (stride, pad) in enumerate([(1, (1, 1)), (2, (0, 1))]):
            name, width = f"group{stage}/block0", 8 * stride
            y = self.conv(x, f"{name}/conv1", width // 2).relu()
            y = self.conv(y, f"{name}/conv2", width // 2, 3, stride, pad, groups=2).relu()
            x = (
                self.conv(y, f"{name}/conv3", width)
                + self.conv(x, f"{name}/convshortcut", width, stride=stride)
            ).relu()
            flat, name = (
                x.flatten(2),
                f"{name}/non_local" if denoise == "block" else f"group{stage}_denoise",
            )
            weights = flat.mT @ flat / flat.shape[2]
            if denoise == "stage":
                query, key = (
                    self.conv(x, f"{name}/embedding_{k}", width // 2, norm=False).flatten(2)
                    for k in ("theta", "phi")
                )
                weights = (query.mT @ key / (width / 2) ** 0.5).softmax(2)
            x = x + self.conv((flat @ weights.mT).view_as(x), f"{name}/conv", width)
        return x.mean((2, 3)) @ self.new("linear/W", 16, 5) + self.new("linear/b", 5)


@pytest.mark.parametrize("denoise", ["stage", "block"])
def test_released_weights_load_with_bgr_and_tensorflow_padding(tmp_path, denoise):
    released, images, path = Released(), torch.rand(2, 3, 32, 32), tmp_path / "weights.npz"
    expected = released(images, denoise)
    np.savez(path, **released.file)
    options = {
        "depths": [1, 1],
        "width": 2,
        "inner": 4,
        "groups": 2,
        "denoise": denoise,
        "weights": path,
    }
    torch.testing.assert_close(
        build_network("denoising", 5, **options).model.eval()(images),
        expected,
        atol=1e-4,
        rtol=1e-4,
    )
    del released.file["group1/block0/conv2/bn/beta:0"]
    np.savez(path, **released.file)
    with pytest.raises(ValueError, match="no key group1/block0/conv2/bn/beta"):
        build_network("denoising", 5, **options)


@pytest.mark.parametrize(
    ("site", "granularity", "shapes"),
    [
        ("weights", "layer", [(1,), (1,)]),
        ("weights", "channel", [(6, 1, 1, 1), (3, 1)]),
        ("weights", "element", [(6, 3, 3, 3), (3, 96)]),
        ("activations", "layer", [(1,), (1,)]),
        ("activations", "channel", [(6, 1, 1), (3,)]),
        ("activations", "element", [(6, 4, 4), (3,)]),
    ],
)
def test_pni_is_learnable_and_redrawn_in_evaluation(convnet, site, granularity, shapes):
    model, images, _ = convnet
    plain = model(images)
    noises = find_noise_layers(advcost.add_pni(model, site, granularity, example=images))
    assert [noise.alpha.shape for noise in noises.values()] == shapes and list(noises) == ["0", "4"]
    model(images).square().sum().backward()
    assert all(noise.alpha.grad.any() for noise in noises.values())
    assert not torch.equal(model(images), model(images))
    assert torch.equal(disable_noise(copy.deepcopy(model))(images), plain)


def test_the_noise_has_a_quarter_of_the_weights_deviation_and_is_shared_by_a_batch():
    layer = nn.Linear(200, 200)
    weight = layer.weight.detach().clone()
    advcost.add_pni(layer)
    assert ((layer.weight - weight).std() / weight.std()).item() == pytest.approx(0.25, rel=0.02)
    assert torch.allclose(*layer(torch.ones(2, 200)), atol=1e-6)
    layer.weight.sum().backward()
    assert (layer.parametrizations.weight.original.grad == 1).all()  # the deviation is detached


def test_activation_noise_differs_between_images():
    assert not torch.allclose(*advcost.add_pni(nn.Linear(4, 9), "activations")(torch.ones(2, 4)))


def test_bad_noise_settings(convnet):
    with pytest.raises(ValueError, match="Did you mean 'weights'"):
        advcost.add_pni(convnet[0], "weight")
    with pytest.raises(ValueError, match="matches"):
        advcost.add_pni(convnet[0], layers="*fc2")
    with pytest.raises(ValueError, match="already"):
        advcost.add_pni(advcost.add_pni(convnet[0]))


def test_checkpoints_keep_large_variances(convnet, tmp_path):
    model = convnet[0]
    model[1].running_var.fill_(1e6)
    save_weights(model, tmp_path / "w.safetensors")
    model[1].running_var.fill_(1)
    load_weights(model, tmp_path / "w.safetensors")
    assert (model[1].running_var == 1e6).all()


def test_wrapped_state_dicts_load_and_pickles_do_not(tmp_path):
    source, target, path = nn.Linear(3, 2), nn.Linear(3, 2), tmp_path / "w.pt"
    torch.save({"epoch": 3, "state_dict": source.state_dict(prefix="module._orig_mod.")}, path)
    load_weights(target, path)
    assert torch.equal(source.weight, target.weight)
    with pytest.raises(ValueError, match="shape"):
        load_weights(nn.Linear(3, 4), path)
    for write in (lambda: torch.save(source, path), lambda: path.write_text("<html>Not found")):
        write()
        with pytest.raises(ValueError, match="never loaded"):
            load_weights(target, path)


@pytest.mark.parametrize("shape", [(64, 16, 31, 33), (999_999,)])
def test_bfloat16_noise_is_standard_normal_independent_and_seeded(shape):
    like = torch.empty(shape, dtype=torch.bfloat16)
    like = like.contiguous(memory_format=torch.channels_last) if like.ndim == 4 else like
    torch.manual_seed(0)
    noise = sample_normal(like)
    assert (noise.shape, noise.stride(), noise.dtype) == (like.shape, like.stride(), like.dtype)
    values = noise.double().flatten()
    assert [float((values**power).mean()) for power in (1, 2, 3, 4)] == pytest.approx(
        [0, 1, 0, 3], abs=0.03
    )
    assert all(abs(float((values * values.roll(lag)).mean())) < 0.005 for lag in range(1, 9))
    assert not torch.equal(noise, sample_normal(like))
    torch.manual_seed(0)
    assert torch.equal(noise, sample_normal(like))
