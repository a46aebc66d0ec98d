"""Training obeys each setting, or refuses it at start-up."""

import numpy as np
import pytest
import torch
import yaml
from helpers import interrupt, run_command, write_images, write_params
from torch import nn

from advcost import CostMatrix, Study
from advcost.pni import disable_noise
from advcost.threat import L2, Linf
from advcost_audit import cli
from advcost_loaders.images.image_file import Preprocessing
from advcost_loaders.images.image_set import ImageSet
from advcost_study.config import TrainingConfig
from advcost_study.training import loop
from advcost_study.training.batches import Batches
from advcost_study.training.step import TrainingStep


def test_adversarial_training_leaves_frozen_layers_unchanged(convnet):
    model, images, labels = convnet
    frozen, trainable = model[0].requires_grad_(False).weight, model[4].weight
    frozen_before, trainable_before = frozen.clone(), trainable.clone()
    training_step = TrainingStep(model.train(), TrainingConfig("", "", eps=0.05))
    for _ in range(3):
        training_step(images, labels, 1.0)
    assert torch.equal(frozen, frozen_before) and not frozen.requires_grad
    assert not torch.equal(trainable, trainable_before)
    with pytest.raises(ValueError, match="requires_grad"):
        TrainingStep(model.requires_grad_(False), TrainingConfig("", ""))


def test_the_cost_loss_of_mixed_labels_is_the_mixture_of_their_losses(asymmetric_costs):
    training_step = TrainingStep(nn.Linear(3, 4), TrainingConfig("", ""), asymmetric_costs)
    logits, first, second = torch.randn(16, 4), torch.arange(16) % 4, torch.arange(16) // 4
    targets = 0.7 * torch.eye(4)[first] + 0.3 * torch.eye(4)[second]
    expected = 0.7 * training_step.compute_loss(
        logits, first, first
    ) + 0.3 * training_step.compute_loss(logits, second, second)
    torch.testing.assert_close(training_step.compute_loss(logits, targets, targets), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": 0}, "images must be"),
        ({"steps": 0}, "steps must be"),
        ({"warmup": 10}, "warmup"),
        ({"learning_rate": -1}, "learning_rate cannot be negative"),
        ({"cost_weight": 4}, "cost_weight has no effect without costs"),
        ({"eps": 0, "steps": 7}, "steps has no effect without eps"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused_before_training(tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        run_command("train", write_params(tmp_path, **changes))
    assert not (tmp_path / "data").exists()


def test_an_offset_of_each_class_changes_no_cost_loss(asymmetric_costs):
    shifted = CostMatrix(asymmetric_costs.values + np.array([-30, 0, 5, 100]))
    logits, labels = torch.randn(16, 4), torch.arange(16) % 4
    steps = (
        TrainingStep(nn.Linear(3, 4), TrainingConfig("", ""), costs)
        for costs in (shifted, asymmetric_costs)
    )
    torch.testing.assert_close(*(step.compute_loss(logits, labels, labels) for step in steps))


@pytest.mark.parametrize("site", ["weights", "activations"])
def test_start_from_adds_noise_to_a_model_without_any(tmp_path, site):
    values = yaml.safe_load((params := write_params(tmp_path, pni=None)).read_text())
    plain = values["models"]["m"]["train"] | {"epochs": 0}
    values["models"]["noisy"] = {"train": plain | {"start_from": "m", "pni": {"site": site}}}
    values["models"]["stripped"] = {"train": plain | {"start_from": "noisy"}}
    params.write_text(yaml.safe_dump(values))
    study, images = run_command("train", params, "noisy"), torch.rand(4, 3, 8, 8)
    noisy, expected = study.network("noisy"), study.network("m")(images)
    assert not torch.allclose(noisy(images), expected)
    torch.testing.assert_close(disable_noise(noisy)(images), expected)
    with pytest.raises(SystemExit, match="the same noise or none"):
        run_command("train", params, "stripped")


def test_harden_refuses_zero_epochs(tmp_path):
    options = "--model=m.py:f", "--images=images", "--eps=0.1", f"--out={tmp_path}"
    with pytest.raises(SystemExit, match="epochs must be a whole number of 1 or more, not 0"):
        cli.main(["harden", *options, "--epochs=0"])


def test_worker_processes_serve_every_epoch_and_their_count_changes_no_batch(tmp_path, monkeypatch):
    write_images(tmp_path, 0)
    paths = sorted(tmp_path.glob("train/*/*.png"))
    images = ImageSet.from_paths(
        "ab", paths, [0] * 10 + [1] * 10, Preprocessing.from_centre_crop(8)
    )
    training, results = TrainingConfig("", "", batch_size=4, augmentation="deit"), []
    for worker_count in 1, 2:
        monkeypatch.setattr(
            "advcost_study.training.batches.count_cores", lambda count=worker_count: count
        )
        batches, process_ids = Batches(images, training, torch.device("cpu")), set()
        batches.mixup = None
        for seed in range(3):
            results.append(torch.cat([pixels for pixels, _ in batches.iterate_epoch(seed)]))
            process_ids |= {worker.pid for worker in batches.loader._iterator._workers}
        assert len(process_ids) == worker_count
    assert all(map(torch.equal, results[:3], results[3:])) and not torch.equal(*results[:2])


@pytest.mark.skipif(torch.cuda.is_available(), reason="bitwise results need a CPU")
def test_streamed_mixup_training_with_costs_resumes_to_the_same_weights(tmp_path, monkeypatch):
    write_images(tmp_path / "images", 0)
    data = {"source": "folder", "path": "../images", "stream": True, "size": 8, "holdout": 4}
    changes = {"augmentation": "deit", "images": 16, "batch_size": 8, "costs": {"sensitive": 1}}
    expected = run_command("train", write_params(tmp_path / "whole", data, **changes)).load("m")
    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0)
    calls = interrupt(monkeypatch, TrainingStep, "__call__", after=4)
    with pytest.raises(SystemExit, match="resumes"):
        run_command("train", params := write_params(tmp_path / "killed", data, **changes))
    assert (
        run_command("train", params).load("m").facts["checkpoint"] == expected.facts["checkpoint"]
    )
    assert len(calls) == 4 + 4


def test_training_attacks_in_its_own_norm(convnet):
    model, images, labels = convnet
    training_step = TrainingStep(model, TrainingConfig("", "", eps=1.5, norm="l2"))
    changes = (training_step.attack_batch(model, images, labels, [1.5]) - images).flatten(1)
    assert changes.norm(dim=1).tolist() == pytest.approx([1.5] * len(images), abs=0.2)
    assert changes.norm(dim=1).max() <= 1.5 + 1e-5


def test_a_run_takes_the_norm_of_the_training_unless_it_names_another(tmp_path):
    attack = {"objective": "robust_accuracy", "images": 20}
    attacks = {"same": attack, "larger": attack | {"eps": 3}}
    attacks["linf"] = attack | {"eps": 0.05, "norm": "linf"}
    params = write_params(tmp_path, attacks=attacks, eps=0.5, norm="l2", epochs=1, pni=None)
    run_command("train", params)
    study = run_command("attack", params)
    threats = [study.get_run_config("m", name).threat for name in attacks]
    assert threats == [L2(0.5), L2(3), Linf(0.05)]
    norms = [study.load("m", name).recipe["parameters"].get("norm") for name in attacks]
    assert norms == ["l2", "l2", None]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"norm": "l2"}, "a needs an eps"), ({"eps": 8}, "8/255"), ({"eps": 1, "norm": "l1"}, "'l1'")],
)
def test_a_run_with_an_unclear_threat_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        Study(write_params(tmp_path, attacks={"a": {"objective": "untargeted"} | changes}))
