"""A cache never answers for other content."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import run_command, write_params
from PIL import Image

from advcost import Study
from advcost_loaders.images.datasets import compute_test_fingerprint, load_dataset
from advcost_loaders.models.build import build_network
from advcost_loaders.schema import DatasetConfig

FACTORY = """
from torch import nn
import factory_settings

def build():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10))
    model.values = {value}, factory_settings.VALUE
    return model
"""


def write_factory(directory, value, helper_value, name="model"):
    directory.mkdir(exist_ok=True)
    (directory / f"{name}.py").write_text(FACTORY.format(value=value))
    (directory / "factory_settings.py").write_text(f"VALUE = {helper_value}")


@pytest.mark.parametrize("name", ["model.py:build", "model:build"])
def test_a_factory_and_its_helpers_come_from_their_own_present_source(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for version, *values in ("v1", 1, 1), ("v2", 2, 2), ("v2", 3, 2), ("v2", 3, 4), ("v1", 5, 6):
        write_factory(tmp_path / version, *values)
        assert build_network(name, directory=tmp_path / version).backbone.values == tuple(values)


def test_a_factory_file_may_have_the_name_of_an_imported_module(tmp_path):
    write_factory(tmp_path, 1, 2, name="shutil")
    assert build_network(f"{tmp_path}/shutil.py:build").backbone.values == (1, 2)
    assert sys.modules["shutil"] is shutil


def test_a_training_record_follows_its_source_files_and_starting_weights(tmp_path):
    write_factory(tmp_path, 1, 1)
    weights = tmp_path / "start.pt"
    torch.save(build_network("model.py:build", directory=tmp_path).backbone.state_dict(), weights)
    options = {"network": "model.py:build", "options": {"weights": str(weights)}, "pni": None}
    params = write_params(tmp_path, attacks={"clean": {"images": 9}}, epochs=0, **options)
    edits = {
        "model.py": lambda: write_factory(tmp_path, 2, 1),
        "factory_settings.py": lambda: write_factory(tmp_path, 2, 2),
        "options.weights": lambda: torch.save(new_state, weights),
    }
    new_state = build_network("model.py:build", directory=tmp_path).backbone.state_dict()
    run_command("train", params)
    for name, edit in edits.items():
        assert run_command("attack", params).find_error("m", "clean") is None
        edit()
        assert f"stale: {name} changed" in str(Study(params).find_error("m"))
        assert "checkpoints changed" in str(run_command("train", params).find_error("m", "clean"))
    weights.unlink()
    assert Study(params).find_error("m") is None


def write_cifar(directory, seed):
    generator = np.random.default_rng(seed)
    for split in "train", "test":
        for label in "ab":
            (directory / split / label).mkdir(parents=True, exist_ok=True)
            pixels = generator.integers(0, 256, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(directory / split / label / "0.png")


def test_the_cifar_cache_follows_its_own_directory(tmp_path):
    def get_fingerprint(path):
        return load_dataset(DatasetConfig("cifar10", path), tmp_path).fingerprint

    write_cifar(tmp_path / "cifar10", 0)
    write_cifar(tmp_path / "cifar10.1", 1)
    first, second = get_fingerprint("cifar10"), get_fingerprint("cifar10.1")
    cache_time = (tmp_path / "cifar10.npz").stat().st_mtime_ns
    assert get_fingerprint("cifar10") == first != second
    assert (tmp_path / "cifar10.npz").stat().st_mtime_ns == cache_time
    write_cifar(tmp_path / "cifar10", 1)
    assert get_fingerprint("cifar10") == second
    shutil.rmtree(tmp_path / "cifar10")
    assert get_fingerprint("cifar10") == second


def test_an_attack_on_test_images_reads_no_training_image(tmp_path):
    write_cifar(tmp_path / "cifar10", 0)
    config = DatasetConfig("cifar10", "cifar10")
    whole = load_dataset(config, tmp_path)
    digest = compute_test_fingerprint(whole.get_split("test"))
    config = replace(config, fingerprint=whole.fingerprint, test_fingerprint=digest)
    (tmp_path / "cifar10.npz").unlink()
    test_only = load_dataset(config, tmp_path, "test")
    assert "train" not in test_only.splits and "train" not in np.load(tmp_path / "cifar10.npz")
    assert np.array_equal(test_only.get_split("test").items, whole.get_split("test").items)
    assert np.array_equal(
        load_dataset(config, tmp_path).splits["train"].ids, whole.splits["train"].ids
    )
    write_cifar(tmp_path / "cifar10", 1)
    with pytest.raises(ValueError, match="have the fingerprint"):
        load_dataset(config, tmp_path, "test")
