"""The record format: per-image outputs, and the recipe that made them, in one .npz file."""

import hashlib
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from advcost.arrays import Arrays
from advcost_loaders.files import hash_json, write_atomically
from advcost_study import versions
from advcost_study.errors import UserError

type Json = dict[str, Any]


class RecordError(UserError):
    """A record is missing, altered or stale."""


@dataclass(frozen=True)
class Record:
    """`recipe` is the configuration that determines the result, and `facts` are its metadata."""

    recipe: Json
    facts: Json
    arrays: Arrays

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def truncate(self, image_count: int | None) -> Self:
        """An attack record on its first images, with their fraction of its passes."""
        arrays = {name: array[:image_count] for name, array in self.arrays.items()}
        passes = self.facts["passes"] * (len(arrays["labels"]) / len(self["labels"]))
        return type(self)(self.recipe, self.facts | {"passes": passes}, arrays)

    @property
    def content_digest(self) -> str:
        return hash_json(
            {
                name: [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
                for name, array in self.arrays.items()
            }
        )

    @property
    def checksum(self) -> str:
        return hash_json([self.recipe, self.facts, self.content_digest])

    def save(self, path: Path) -> None:
        header = {"format": versions.RECORD_FORMAT, "recipe": self.recipe, "facts": self.facts}
        header["checksum"] = self.checksum
        members: Json = {"header": np.bytes_(json.dumps(header)), **self.arrays}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **members)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        if not Path(path).is_file():
            raise RecordError(f"{path} is missing.")
        try:
            with open(path, "rb") as stream, np.load(stream, allow_pickle=False) as file:
                arrays = dict(file)
            header = json.loads(arrays.pop("header").item())
            is_newer = header["format"] > versions.RECORD_FORMAT
            record = None if is_newer else cls(header["recipe"], header["facts"], arrays)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise RecordError(f"{path} was altered: it cannot be read as a record.") from error
        if record is None:
            raise ValueError(f"{path} has format {header['format']}. Upgrade advcost to read it.")
        if record.checksum != header.get("checksum"):
            raise RecordError(f"{path} was altered: its checksum does not match.")
        return record

    @classmethod
    def load_if_intact(cls, path: Path) -> Self | None:
        try:
            return cls.load(path)
        except RecordError:
            return None
