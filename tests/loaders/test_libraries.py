"""A model that its own library saved gives that library's logits."""

import argparse
import collections

import pytest
import timm
import torch
import torchvision
import transformers

from advcost_loaders.models.build import build_network
from advcost_loaders.models.weights import load_weights

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def assert_equal_logits(network, model, images=IMAGES):
    actual, expected = network.backbone.eval()(images), model.eval()(images)
    torch.testing.assert_close(*(getattr(each, "logits", each) for each in (actual, expected)))


def test_a_local_directory_of_timm_gives_weights_and_class_names(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2)
    timm.models.save_for_hf(model, tmp_path, {"label_names": ["b", "a"]}, safe_serialization=True)
    network = build_network(f"local-dir:{tmp_path}", pretrained=True)
    assert_equal_logits(network, model)
    assert network.class_names == [["b"], ["a"]]


def test_the_arguments_of_timms_trainer_define_the_network(tmp_path):
    options = {"in_chans": 1, "global_pool": "max", "act_layer": "silu"}
    model = timm.create_model("test_resnet", num_classes=3, **options)
    arguments = argparse.Namespace(
        gp="max", model_kwargs={"act_layer": "silu"}, mean=[0.4], std=[0.2]
    )
    torch.save({"state_dict": model.state_dict(), "args": arguments}, tmp_path / "last.pth.tar")
    network = build_network("test_resnet", weights=tmp_path / "last.pth.tar")
    grey = IMAGES[:, :1]
    actual = network.model.eval()(grey.expand(-1, 3, -1, -1))
    torch.testing.assert_close(actual, model.eval()((grey - 0.4) / 0.2))


def test_trainer_arguments_that_add_tensors_define_the_network(tmp_path):
    options = {"depth": 2, "qk_norm": True}
    model = timm.create_model("test_vit", num_classes=3, img_size=32, global_pool="avg", **options)
    arguments = argparse.Namespace(gp="avg", model_kwargs=options, img_size=32)
    torch.save({"state_dict": model.state_dict(), "args": arguments}, tmp_path / "last.pth.tar")
    assert_equal_logits(build_network("test_vit", weights=tmp_path / "last.pth.tar"), model)


def test_three_channel_means_are_refused_for_one_channel(tmp_path):
    torch.save(timm.create_model("test_resnet", in_chans=1).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ValueError, match="one mean and one deviation"):
        build_network("test_resnet", weights=tmp_path / "weights.pt")


def test_a_torchvision_network_with_versioned_state_loads(tmp_path):
    model = torchvision.models.mnasnet0_5(num_classes=2)
    torch.save(model.state_dict(), path := tmp_path / "weights.pt")
    assert_equal_logits(build_network("torchvision/mnasnet0_5", weights=path), model)


def test_save_pretrained_of_transformers_loads_with_string_label_keys(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 32, "patch_size": 16}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    (model := transformers.ViTForImageClassification(config)).save_pretrained(tmp_path)
    (tmp_path / "vit.py").write_text(
        "import transformers\ndef build():\n"
        f"    config = transformers.AutoConfig.from_pretrained({str(tmp_path)!r})\n"
        "    model = transformers.ViTForImageClassification(config)\n"
        "    model.config.id2label = {'1': 'a', '0': 'b'}\n"
        "    return model\n"
    )
    weights = tmp_path / "model.safetensors"
    network = build_network(f"{tmp_path}/vit.py:build", weights=weights, normalise="none")
    assert_equal_logits(network, model)
    assert network.class_names == [["b"], ["a"]]


def test_a_trainers_checkpoint_of_transformers_needs_no_renaming(tmp_path, monkeypatch):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    saved, loaded = (transformers.ResNetForImageClassification(config).eval() for _ in range(2))
    torch.save({"state_dict": saved.state_dict()}, path := tmp_path / "weights.pt")
    monkeypatch.setattr(type(loaded), "from_pretrained", None)
    load_weights(loaded, path)
    torch.testing.assert_close(loaded(IMAGES).logits, saved(IMAGES).logits)


class Config(dict):
    pass


@pytest.mark.parametrize(
    "extra",
    [
        Config(epochs=1),
        collections.defaultdict(list, loss=[1.0]),
        collections.deque([1.0]),
        IMAGES.numpy(),
    ],
)
def test_a_checkpoint_may_hold_containers(tmp_path, extra):
    model = timm.create_model("test_resnet")
    torch.save({"model": model.state_dict(), "extra": extra}, path := tmp_path / "weights.pt")
    assert_equal_logits(build_network("test_resnet", weights=path), model)


def test_another_pickle_protocol_is_named(tmp_path):
    torch.save({"weight": torch.ones(1)}, path := tmp_path / "weights.pt", pickle_protocol=4)
    with pytest.raises(ValueError, match="default pickle_protocol"):
        build_network("test_resnet", weights=path)
