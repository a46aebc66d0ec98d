"""No command loses a record, or mixes those of two datasets."""

import multiprocessing
import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import TRAINING, hash_files, run_command, write_images, write_params

from advcost import Record, Study
from advcost_loaders.images.image_file import Preprocessing, count_cores
from advcost_loaders.images.image_set import ImageSet
from advcost_study.shards import merge_shards
from advcost_study.store import RecordStore
from advcost_study.training.batches import StreamedBatches

QUICK = TRAINING | {"epochs": 1, "pni": None}


def write_study(directory, models, data=None):
    values = {"datasets": {"digits": data or {"holdout": 32}}, "models": models}
    (directory / "params.yaml").write_text(yaml.safe_dump(values))
    return directory / "params.yaml"


def run_study(params):
    run_command("train", params)
    return run_command("attack", params)


@pytest.mark.parametrize("output", ["", "output: data\n", "output: elsewhere\n"])
def test_a_copied_parameter_file_reads_the_originals_and_writes_apart(tmp_path, output):
    params = write_params(tmp_path, epochs=1)
    run_study(params)
    before, copy = hash_files(tmp_path / "data"), tmp_path / "mine.yaml"
    copy.write_text(output + params.read_text().replace("steps: 2", "steps: 3"))
    mine = run_study(copy)
    assert (
        not mine.get_record_path("m").exists()
        and mine.load("m", "pgd").recipe["parameters"]["steps"] == 3
    )
    copy.write_text(output + params.read_text().replace("epochs: 1", "epochs: 2"))
    assert (
        len(run_study(copy).load("m")["loss"]) == 2
        and run_command("check", copy).figures != tmp_path / "figures"
    )
    assert hash_files(tmp_path / "data") == before


def test_a_few_lines_extend_a_study_from_another_directory(demo, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"extends: {demo}\nmodels: {{noisy: null, plain: {{attacks: {{pgd: {{steps: 4}}}}}}}}"
    )
    mine = run_command("attack", tmp_path / "mine.yaml")
    assert [*mine.output.rglob("*.npz")] == [mine.get_record_path("plain", "pgd")]
    assert mine.get_run_config("plain", "pgd").restarts == 2 and "noisy" not in mine.models
    (tmp_path / "mine.yaml").write_text("extends: mine.yaml")
    with pytest.raises(ValueError, match="extends itself"):
        Study(tmp_path / "mine.yaml")


def test_lost_weights_are_trained_again_only_by_name(tmp_path):
    models = {"a": {"train": QUICK, "commit_weights": False}, "b": {"train": QUICK}}
    study = run_study(write_study(tmp_path, models))
    study.get_weights_path("a").unlink()
    models["b"]["attacks"] = {"transfer": {"objective": "untargeted", "source": "a", "images": 9}}
    params, before = write_study(tmp_path, models), hash_files(tmp_path / "data/runs")
    with pytest.raises(SystemExit, match="advcost train a"):
        run_study(params)
    assert hash_files(tmp_path / "data/runs") == before
    run_command("train", params, "a")
    assert len(run_study(params).load("b", "transfer")["labels"]) == 9
    study.get_weights_path("b").unlink()
    with pytest.raises(SystemExit, match="Restore it from git"):
        run_command("train", params)


def test_a_replaced_record_and_its_weights_are_kept(tmp_path):
    run_study(write_params(tmp_path, epochs=1))
    before = {v for k, v in hash_files(tmp_path / "data").items() if k.suffix != ".lock"}
    run_study(write_params(tmp_path, epochs=2))
    assert len(before) == 3 and set(hash_files(tmp_path / "data/replaced").values()) == before


def test_records_of_two_datasets_are_refused(tmp_path):
    write_images(tmp_path / "images", 0)
    model = {"train": QUICK | {"images": None}, "attacks": {"clean": {}}}
    data = {"source": "folder", "path": "images", "size": 8, "holdout": 4}
    study = run_study(write_study(tmp_path, {"a": model, "b": model}, data))
    shutil.copy(study.get_record_path("a", "clean"), tmp_path / "old.npz")
    write_images(tmp_path / "images", 1)
    with pytest.raises(SystemExit, match="images have changed since a was trained"):
        run_command("attack", study.params, "a")
    run_command("train", study.params, "a")
    run_command("attack", study.params, "a")
    with pytest.raises(SystemExit, match="trained on different images"):
        run_command("check", study.params)
    shutil.copy(tmp_path / "old.npz", study.get_record_path("a", "clean"))
    assert "fingerprint" in str(Study(study.params).find_error("a", "clean"))


def test_a_name_given_twice_is_refused(tmp_path):
    (tmp_path / "params.yaml").write_text("models:\n  m:\n    attacks:\n      a: {}\n      a: {}\n")
    with pytest.raises(ValueError, match="'a' is given again on line 5"):
        Study(tmp_path / "params.yaml")


@pytest.mark.parametrize(("command", "name"), [("train", "training"), ("attack", "pgd")])
def test_a_second_command_leaves_the_first_ones_record_alone(tmp_path, command, name):
    study = run_study(write_params(tmp_path, epochs=1))
    study.get_record_path("m", name).unlink()
    busy = RecordStore(study.output).lock(study.get_record_path("m", name))
    with busy, pytest.raises(SystemExit, match="Another command is making"):
        run_command(command, study.params)
    assert run_command(command, study.params).find_error("m", name) is None


def test_shards_from_unlike_devices_merge_and_name_both(digits):
    images = digits.get_split("test", 4)
    usage = {"passes": 2, "queries": 0, "seconds": 1, "precision": "float32"}
    shards = [
        Record({}, {"device": device} | usage, {"ids": ids})
        for device, ids in zip(("H100", "A100"), np.split(images.ids, 2), strict=True)
    ]
    facts = merge_shards(shards, images)[0]
    assert (facts["device"], facts["passes"]) == ("A100 and H100", 4)


def test_streamed_images_load_in_processes_that_do_not_fork(tmp_path, monkeypatch):
    write_images(tmp_path, 0)
    paths = sorted(tmp_path.glob("test/*/*.png"))
    images = ImageSet.from_paths("ab", paths, [0, 0, 1, 1], Preprocessing.from_centre_crop(8))
    loader = torch.utils.data.DataLoader(
        StreamedBatches(images, deit=True),
        batch_size=None,
        sampler=[(0, [0, 1, 2, 3])],
        num_workers=1,
        multiprocessing_context=multiprocessing.get_context("spawn"),
    )
    assert next(iter(loader))[1].tolist() == images.labels.tolist()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr("os.cpu_count", lambda: 32)
    assert count_cores() == 8
