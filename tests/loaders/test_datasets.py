import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from advcost import Study
from advcost_loaders.images.datasets import load_dataset
from advcost_loaders.schema import DatasetConfig
from advcost_study.training.batches import shift_randomly


def test_splits_are_disjoint_and_stratified(tmp_path):
    splits = load_dataset(DatasetConfig(holdout=100, calibration=200), tmp_path).splits
    assert len({each for split in splits.values() for each in split.ids}) == 1797
    assert np.ptp(np.bincount(splits["calibration"].labels)) <= 2


def test_a_download_and_class_directories_give_the_same_dataset(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 12, 32, 32, 3), np.uint8)
    for split, images in zip(["test", "train"], pixels, strict=True):
        for index, image in enumerate(images):
            directory = tmp_path / "folders" / split / "abc"[index % 3]
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / f"{99 - index}.png")

    class Download:
        def __init__(self, root, train, download):
            self.classes, self.data, self.targets = list("abc"), pixels[int(train)], [0, 1, 2] * 4

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Download)
    directories, download = (
        load_dataset(DatasetConfig("cifar10", path), tmp_path) for path in ("folders", "new")
    )
    assert directories.fingerprint == download.fingerprint
    assert np.array_equal(directories.get_split("train").items, download.get_split("train").items)
    with pytest.raises(ValueError, match="fingerprint"):
        load_dataset(DatasetConfig("cifar10", "new", fingerprint="0"), tmp_path)


def test_a_failed_download_is_not_kept(tmp_path, monkeypatch):
    def corrupt(*_, **__):
        raise RuntimeError("File not found or corrupted.")

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", corrupt)
    with pytest.raises(ValueError, match="Cannot download cifar10"):
        load_dataset(DatasetConfig("cifar10"), tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


def test_a_study_reads_tables_and_mirrors_no_image_unless_asked(tmp_path):
    (tmp_path / "pictures").mkdir()
    for split in "train", "test":
        rows = [f"{split}{k};{k % 2}.0;9" for k in range(4)]
        (tmp_path / f"{split}.csv").write_text("\r\n".join(["id;kind;age", *rows]))
        for k in range(4):
            Image.new("L", (9, 8), k + len(split) * 9).save(tmp_path / f"pictures/{split}{k}.png")
    (tmp_path / "params.yaml").write_text(
        "datasets:\n"
        "  d: {source: folder, path: ., size: 8, label_column: kind}\n"
        "  c: {source: cifar10}\n"
        "models:\n"
        "  usual: {train: &t {dataset: d, network: x, epochs: 1}}\n"
        "  asked: {train: {<<: *t, augmentation: crop_flip}}\n"
        "  cifar: {train: {<<: *t, dataset: c}}"
    )
    study = Study(tmp_path / "params.yaml")
    assert study.load_dataset("usual").get_split("train").classes == ("0", "1")
    recipes = [study.build_recipe(name)["parameters"].get("augmentation") for name in study.models]
    assert recipes == ["crop", None, None]  # earlier records leave crop_flip unstated
    ramp = torch.arange(1.0, 17).expand(50, 3, 16, 16)
    assert (
        shift_randomly(ramp, mirror=False, flip_vertically=False)[..., 8, 4:12].diff() == 1
    ).all()
