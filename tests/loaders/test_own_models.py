"""Models, checkpoints, class lists and batches as people have them."""

import argparse
import os
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import timm
import torch
import torchvision.models as zoo
from PIL import Image
from timm.utils import CheckpointSaver, ModelEmaV3
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import advcost
from advcost_audit.class_order import check_class_order
from advcost_loaders.images.image_set import ImageSet
from advcost_loaders.models.build import build_network
from advcost_loaders.models.weights import load_weights
from advcost_loaders.tables.class_names import ClassNames, read_class_names


class Packed(nn.Module):
    def __init__(self, body, pack):
        super().__init__()
        self.body, self.pack = body, pack

    def forward(self, images):
        return self.pack(self.body(images), images.flatten(1))


def compute_error_rates(model, *batch):
    return advcost.robust_accuracy(model, *batch, eps=0.05).paid.tolist()


@pytest.mark.parametrize(
    "pack",
    [
        lambda z, features: (z, features),
        lambda z, features: [features, z, None],
        lambda z, _: (z.softmax(1), z),
        lambda z, features: OrderedDict(hidden=features, logits=z),
        lambda z, _: {"out": z, "loss": z.sum()},
        lambda z, _: namedtuple("Outputs", "aux logits")(-z, z),
        lambda z, _: z[..., None, None],
    ],
)
def test_logits_are_found_in_what_a_model_returns(convnet, pack):
    model, *batch = convnet
    assert compute_error_rates(Packed(model, pack), *batch) == compute_error_rates(model, *batch)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda z, _: (z, -z), "Wrap it"),
        (lambda z, features: (z, features[:, :2]), "Wrap it"),
        (lambda z, _: z.sigmoid(), "sigmoid"),
        (lambda z, _: 100 * z.softmax(1), "probabilities"),
        (lambda z, _: z.argmax(1), "float tensor"),
        (lambda z, _: checkpoint(torch.neg, z, use_reentrant=True), "use_reentrant=False"),
    ],
)
def test_other_outputs_get_their_remedy(convnet, pack, message):
    with pytest.raises(ValueError, match=message):
        compute_error_rates(Packed(convnet[0], pack), *convnet[1:])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_exported_models_are_attacked_as_they_are(convnet):
    model, images, labels = convnet
    any_batch = ({0: torch.export.Dim("n")},)
    exported = torch.export.export(model, (images,), dynamic_shapes=any_batch).module()
    assert compute_error_rates(exported, images, labels) == compute_error_rates(
        model, images, labels
    )
    with pytest.raises(ValueError, match="dynamic batch"):
        compute_error_rates(torch.export.export(model, (images,)).module(), images, labels)


def test_every_usual_form_of_a_batch_gives_one_result(convnet):
    model, images, labels = convnet
    levels = (images * 255).byte()
    correct, pairs = (
        compute_error_rates(model, levels / 255, labels),
        TensorDataset(levels / 255, labels),
    )
    for batch in (
        (levels, labels[:, None]),
        (levels.permute(0, 2, 3, 1).numpy(), labels.tolist()),
        (levels.numpy() / 255, np.eye(3)[labels]),
        (DataLoader(pairs, 5),),
        (pairs,),
        (DataLoader([{"pixel_values": x, "labels": y} for x, y in pairs], 7),),
    ):
        assert compute_error_rates(model, *batch) == correct
    costs = advcost.CostMatrix.zero_one(3)
    assert advcost.robust_cost(model, pairs, costs, eps=0.05).paid.tolist() == correct
    assert torch.equal(*(advcost.pgd(model, *x, eps=0.1) for x in ([pairs], [levels, labels])))
    with pytest.raises(ValueError, match="channels, height, width"):
        compute_error_rates(model, images.permute(0, 2, 3, 1), labels)


def test_timms_own_checkpoint_gives_its_averaged_weights_and_its_sizing(tmp_path):
    network = timm.create_model("test_resnet", num_classes=3)
    averaged, args = (
        ModelEmaV3(network),
        argparse.Namespace(model="", img_size=48, mean=[0.4], std=None),
    )
    network.fc.weight.data += 1
    optimiser = torch.optim.SGD(network.parameters(), 0.1)
    saver = CheckpointSaver(network, optimiser, args, averaged, checkpoint_dir=str(tmp_path))
    saver.save_checkpoint(0, metric=np.float64(1))
    built = build_network("test_resnet", weights=tmp_path / "model_best.pth.tar")
    assert torch.equal(built.backbone.fc.weight, averaged.module.fc.weight)
    assert built.checkpoint.key == "state_dict_ema" and built.preprocessing.mean == (0.4,) * 3
    assert built.preprocessing(Image.new("RGB", (90, 70))).size == (48, 48)
    raw = build_network("test_resnet", weights=tmp_path / "last.pth.tar", weights_key="state_dict")
    assert torch.equal(raw.backbone.fc.weight, network.fc.weight)


class Touching:
    def __reduce__(self):
        return open, (os.environ["TOUCHED"], "w")


def test_a_frameworks_extras_are_passed_over_and_never_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TOUCHED", str(tmp_path / "touched"))
    source, target, path = nn.Linear(3, 2), nn.Linear(3, 2), tmp_path / "w.ckpt"
    state = source.state_dict(prefix="backbone.") | {"criterion.weight": torch.ones(2)}
    torch.save({"state_dict": state, "hyper_parameters": {"root": path, "x": Touching()}}, path)
    assert load_weights(target, path).key == "state_dict.backbone"
    assert torch.equal(source.weight, target.weight) and not (tmp_path / "touched").exists()
    torch.save({"student": source.state_dict(), "teacher": nn.Linear(3, 2).state_dict()}, path)
    with pytest.raises(ValueError, match=r"student or teacher.*--weights-key"):
        load_weights(target, path)
    torch.save(nn.Sequential(source, nn.Linear(2, 2)).state_dict(), path)
    with pytest.raises(ValueError, match=r"lacks, such as 1\.weight"):
        load_weights(nn.Sequential(target), path)


def test_torchvision_builds_what_its_released_weights_imply(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    released, stand_in = zoo.GoogLeNet_Weights.DEFAULT, zoo.googlenet(init_weights=False)
    (cache := tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(stand_in.state_dict(), file := cache / released.url.rpartition("/")[2])
    assert build_network("torchvision/googlenet", pretrained=True).backbone.transform_input
    stand_in.fc = nn.Linear(1024, 3)
    torch.save(stand_in.state_dict(), tmp_path / "tuned.pt")
    tuned = build_network("torchvision/googlenet", weights=tmp_path / "tuned.pt").backbone
    assert tuned.transform_input and torch.equal(tuned.fc.weight, stand_in.fc.weight)
    monkeypatch.setenv("TOUCHED", str(tmp_path / "touched"))
    torch.save(Touching(), file)
    with pytest.raises(ValueError, match="Cannot get pretrained"):
        build_network("torchvision/googlenet", pretrained=True)
    assert not (tmp_path / "touched").exists()
    with torch.device("meta"):
        assert build_network("torchvision/vit_h_14").backbone.image_size == 518


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\ufeffemu\r\n\r\ncat \r\n"),
        ("c.csv", "ClassId,Name\n1,cat\n0,emu\n"),
        ("c.json", '["emu", "cat"]'),
        ("c.json", '{"cat": 1, "emu": 0}'),
        ("config.json", '{"id2label": {"1": "cat", "0": "emu"}}'),
    ],
)
def test_lists_of_classes(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert ClassNames(read_class_names(tmp_path / name)).names == ["emu", "cat"]


def test_labels_from_one_are_not_shifted():
    assert ClassNames.infer(None, 3, ["1", "2", "3"]).find_index("3", "x") == 2


def sample_gaussian_logits(classes, labels, separation, order=None):
    """Images about class means, and the best possible model of them."""
    rng = np.random.default_rng(0)
    means = rng.choice([-separation, separation], (classes, 48))
    pixels = np.rint(128 + means[labels] + rng.normal(0, 20, (len(labels), 48))).astype(np.uint8)
    layer, weight = nn.Linear(48, classes), torch.tensor(means * 255 / 400).float()
    prior = torch.tensor(np.bincount(labels) / len(labels)).log().float()
    order = order or list(range(classes))
    layer.weight.data, layer.bias.data = weight[order], (prior - weight.sum(1) * 128 / 255)[order]
    images = ImageSet.from_pixels([*map(str, range(classes))], pixels.reshape(-1, 1, 48, 1), labels)
    return advcost.Engine(nn.Sequential(nn.Flatten(), layer), images.to_tensor()), images


@pytest.mark.parametrize("classes", [2, 21, 300])
def test_two_swapped_outputs_are_noticed_among_any_number(classes):
    labels, swapped = np.arange(20 * max(classes, 5)) % classes, [1, 0, *range(2, classes)]
    for separation in 4, 20:
        check_class_order(*sample_gaussian_logits(classes, labels, separation), is_explicit=False)
    with pytest.raises(ValueError, match="another class order"):
        check_class_order(*sample_gaussian_logits(classes, labels, 20, swapped), is_explicit=False)


def test_a_sound_model_of_a_rare_class_passes_and_a_useless_one_does_not():
    labels = 1 * (np.arange(2000) < 40)
    check_class_order(*sample_gaussian_logits(2, labels, 2.5), is_explicit=False)
    with pytest.raises(ValueError, match="chance"):
        check_class_order(*sample_gaussian_logits(2, labels, 0.01), is_explicit=False)
