"""The study's datasets and their splits."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from advcost_loaders.files import hash_json, write_atomically
from advcost_loaders.images.image_file import Preprocessing
from advcost_loaders.images.image_set import ImageSet
from advcost_loaders.images.reader import list_images, remove_unreadable
from advcost_loaders.schema import DatasetConfig
from advcost_loaders.tables.cells import normalise_name

DIGITS_TEST_COUNT = 800
type Splits = dict[str, ImageSet]


@dataclass(frozen=True)
class Dataset:
    """Recipes are chosen on "holdout", temperatures on "calibration". Only "test" is scored."""

    splits: Splits
    fingerprint: str

    def get_split(self, split: str, image_count: int | None = None) -> ImageSet:
        if (available := len(self.splits[split])) < (image_count or 1):
            raise ValueError(
                f"The {split} split has {available} images, not {image_count or 'any'}."
            )
        return self.splits[split][:image_count]


def load_dataset(config: DatasetConfig, root: Path, split: str = "train") -> Dataset:
    """A dataset that has at least `split`. `root` is the directory of the parameter file.

    The training images are not read if `split` has none, and `config.test_fingerprint` matches.
    """
    directory = root / Path(config.path or f"data/raw/{config.source}").expanduser()
    source_split = config.calibrate_on if split == "calibration" else split
    if source_split == "test" and config.fingerprint and config.test_fingerprint:
        test = _load_images(directory, config, ["test"])["test"]
        if compute_test_fingerprint(test) == config.test_fingerprint:
            return Dataset(_split_off_calibration({"test": test}, config), config.fingerprint)
    train, test = _load_images(directory, config, ["train", "test"]).values()
    ids = np.concatenate([train.ids, test.ids]).astype("<i8")
    fingerprint = hashlib.sha256(ids.data).hexdigest()[:16]
    if config.fingerprint not in (None, fingerprint):
        raise ValueError(
            f"The images in {directory} have the fingerprint {fingerprint}, but the parameter file "
            f"expects {config.fingerprint}. Restore the images, or change it and rerun."
        )
    splits = {"train": train[config.holdout :], "holdout": train[: config.holdout], "test": test}
    return Dataset(_split_off_calibration(splits, config), fingerprint)


def compute_test_fingerprint(images: ImageSet) -> str:
    return hash_json([images.classes, images.ids.tolist()])[:16]


def _split_off_calibration(splits: Splits, config: DatasetConfig) -> Splits:
    if (source := splits.get(config.calibrate_on)) is None:
        return splits
    count = config.calibration
    return splits | {"calibration": source[:count], config.calibrate_on: source[count:]}


def _load_images(directory: Path, config: DatasetConfig, names: list[str]) -> Splits:
    """`names` are "test" and, before it, perhaps "train"."""
    if config.source == "digits":
        return _load_digits()
    if config.source == "folder":
        return _load_directory(directory, config, names)
    return _load_cifar(config.source, directory, names)


def _load_digits() -> Splits:
    from sklearn.datasets import load_digits

    grey, labels = load_digits(return_X_y=True)
    pixels = np.rint(grey * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, axis=3)
    images = ImageSet.from_pixels([str(digit) for digit in range(10)], pixels, labels)
    return {"train": images[DIGITS_TEST_COUNT:], "test": images[:DIGITS_TEST_COUNT]}


def _load_directory(directory: Path, config: DatasetConfig, split_names: list[str]) -> Splits:
    """`directory` holds test (or val) and, for training, train. Each is a directory or a table."""
    if not directory.exists():
        raise ValueError(
            f"The images are not in {directory}. docs/datasets.md says how to get them."
        )
    classes: Sequence[str] | None = config.classes
    if classes == "imagenet":
        from timm.data import ImageNetInfo

        classes = ImageNetInfo().label_names()
    preprocessing, splits = Preprocessing.from_centre_crop(config.size, config.crop), []

    def find_split(*names: str) -> list[Path]:
        suffixes = "", ".csv", ".tsv", ".txt", ".xlsx"
        paths = [directory / f"{name}{suffix}" for name in names for suffix in suffixes]
        # A table may list the loose images in the directory of its name.
        return [path for path in paths if path.is_file() or any(path.glob("*/"))][:1]

    test_source = find_split("test", "val", "valid", "validation") or [directory / "test"]
    train_source = find_split("train") if "train" in split_names else []
    for source in train_source + test_source:
        image_directory = None
        if config.image_folder:
            image_directory = directory / config.image_folder.format(split=source.stem)
        listing = list_images(source, config.image_column, config.label_column, image_directory)
        listing = replace(listing, root=directory)
        listing = listing if config.stream else remove_unreadable(listing, preprocessing)
        listing.warn_of_omissions()
        names = sorted(set(listing.names))
        classes = classes or sorted({normalise_name(name): name for name in names}.values())
        indices = {normalise_name(name): index for index, name in enumerate(classes)}
        known = {name: indices[key] for name in names if (key := normalise_name(name)) in indices}
        if (unknown := set(names) - known.keys()) and not isinstance(config.classes, list):
            raise ValueError(f"{source} has the class {min(unknown)!r}, which the dataset lacks.")
        paths = [p for p, name in zip(listing.paths, listing.names, strict=True) if name in known]
        labels = [known[name] for name in listing.names if name in known]
        if not paths:
            raise ValueError(f"{source} has none of the dataset's classes.")
        images = ImageSet.from_paths(classes, paths, labels, preprocessing, by_name=config.stream)
        splits.append(images if config.stream else images.load_pixels())
    return {"train": splits[0] if train_source else splits[0][:0], "test": splits[-1]}


def _load_cifar(name: str, directory: Path, split_names: list[str]) -> Splits:
    """From class directories if there are any, else torchvision's download. Cached as one file."""
    cache_path = directory.with_name(f"{directory.name}.npz")
    has_files = (directory / "train").is_dir()
    cache_key = _hash_listing(directory) if has_files else name
    if cache_path.exists():
        with np.load(cache_path, allow_pickle=False) as file:
            stored_key, classes = str(file.get("cache_key")), file["classes"].tolist()
            # Without image files the cache may be the only copy.
            is_valid = stored_key == cache_key or not (has_files or stored_key.startswith("cifar"))
            if is_valid and set(split_names) <= set(file):
                return {
                    key: ImageSet.from_pixels(classes, file[key], file[f"{key}_labels"])
                    for key in split_names
                }
    splits = (
        _load_directory(directory, DatasetConfig(size=32), split_names)
        if has_files
        else _download(name, directory)
    )
    classes = splits["test"].classes
    arrays: dict[str, Any] = {"cache_key": cache_key, "classes": classes}
    for key in split_names:
        arrays |= {key: splits[key].items, f"{key}_labels": splits[key].labels}
    with write_atomically(cache_path) as temporary_path, temporary_path.open("wb") as stream:
        np.savez(stream, **arrays)
    return {
        key: ImageSet.from_pixels(classes, splits[key].items, splits[key].labels)
        for key in split_names
    }


def _hash_listing(directory: Path) -> str:
    """A digest of each file's relative path, size and modification time."""
    entries = []
    for parent, _, names in os.walk(directory, followlinks=True):
        for name in names:
            with suppress(FileNotFoundError):  # a broken link, which the image reader reports
                status = os.stat(f"{parent}/{name}")
                relative_parent = parent.removeprefix(str(directory))
                entries.append((relative_parent, name, status.st_size, status.st_mtime_ns))
    return hash_json(sorted(entries))


def _download(name: str, directory: Path) -> Splits:
    """Torchvision verifies the MD5 of the archive and of each batch before it reads them."""
    import torchvision

    dataset_type = getattr(torchvision.datasets, name.upper())
    try:
        splits = {
            key: dataset_type(directory, train=key == "train", download=True)
            for key in ("train", "test")
        }
    except (OSError, RuntimeError) as error:
        raise ValueError(
            f"Cannot download {name} ({error}). Put it in {directory}/train and "
            f"{directory}/test instead, with a directory for each class."
        ) from None
    return {
        key: ImageSet.from_pixels(each.classes, each.data, each.targets)
        for key, each in splits.items()
    }
