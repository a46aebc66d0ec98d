"""Finding images and their class names in a directory of class directories."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from PIL import Image

MAX_IMAGE_COUNT = 2_000_000
SPLIT = re.compile(
    r"(.*[-_ ])?(train|training|test|testing|val|valid|validation|dev|eval|holdout|fold|split)"
    r"[-_ ]?(\d*|set|data|images)",
    re.IGNORECASE,
)


@dataclass
class Listing:
    """Image files with their class `names`. `ignored` and `unreadable` list causes."""

    root: Path
    paths: list[Path]
    names: list[str]
    ignored: list[str]
    unreadable: list[str] = field(default_factory=list)

    @cached_property
    def _common_directory(self) -> str:
        return os.path.commonpath({os.path.abspath(path.parent) for path in self.paths})

    def format_path(self, path: Path) -> str:
        """Never an absolute path, because reports are shared."""
        if path.is_relative_to(self.root) and (self.root.is_absolute() or not path.is_absolute()):
            return _replace_surrogates(path.relative_to(self.root).as_posix())
        return _replace_surrogates(Path(os.path.relpath(path, self._common_directory)).as_posix())

    def format_ignored(self) -> list[str]:
        return [*map(_replace_surrogates, self.ignored)]

    def warn_of_omissions(self) -> None:
        if omitted := [*self.unreadable, *self.format_ignored()]:
            message = f"{len(omitted):,} files are left out, such as {omitted[0]}."
            warnings.warn(message, stacklevel=3)


def _replace_surrogates(name: str) -> str:
    return name.encode(errors="replace").decode()


@cache
def get_formats() -> list[str]:
    """All that Pillow opens, except PostScript, for which it would run another program."""
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


@cache
def get_image_suffixes() -> set[str]:
    return {
        suffix for suffix, name in Image.registered_extensions().items() if name in get_formats()
    }


def is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


def is_image(path: Path) -> bool:
    """By its suffix or, failing that, by its first bytes."""
    if path.suffix.lower() in get_image_suffixes():
        return True
    try:
        with Image.open(path, formats=get_formats()):
            return True
    except (OSError, Image.DecompressionBombError):
        return False


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In order, and through links, except those that lead back up."""
    if (real := directory.resolve()) not in ancestors:
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if entry.is_dir():
                yield from walk_files(directory / entry.name, ancestors | {real})
            elif entry.is_file() or not os.path.exists(entry):  # a broken link, but no pipe
                yield directory / entry.name


def list_class_directories(directory: Path) -> Listing:
    """The images under directory/<class>/, and the class of each."""
    if not directory.is_dir():
        raise ValueError(f"The image directory {directory} does not exist.")
    listing, subdirectories = Listing(directory, [], [], []), dict[str, set[str]]()
    for path in walk_files(directory):
        if is_hidden(name := path.relative_to(directory)):
            listing.ignored.append(f"{name.as_posix()}: it is hidden")
        elif not is_image(path):
            listing.ignored.append(f"{name.as_posix()}: it is no image that Pillow opens")
        elif len(name.parts) == 1:
            listing.ignored.append(f"{name}: it is in no class directory")
        else:
            listing.paths.append(path)
            listing.names.append(name.parts[0])
            subdirectories.setdefault(name.parts[0], set()).add(
                name.parts[1] * (len(name.parts) > 2)
            )
    if not listing.paths:
        example = "".join(f" It ignored {each}." for each in listing.ignored[-1:])
        raise ValueError(
            f"{directory} needs a directory of images for each class. "
            f"Or give a table of labels.{example}"
        )
    _check_no_splits(directory, subdirectories)
    return listing


def _check_no_splits(directory: Path, subdirectories: dict[str, set[str]]) -> None:
    """`subdirectories` gives each directory's subdirectories, with "" for images of its own.

    A class may be called "train", so one such name among many is no split.
    """
    splits = [name for name in subdirectories if SPLIT.fullmatch(name)]
    nested = [name for name in splits or subdirectories if len(subdirectories[name] - {""}) > 1]
    if nested and (2 * len(splits) >= len(subdirectories) or len(subdirectories) == 1):
        examples = " or ".join(str(directory / name) for name in nested[:3])
        raise ValueError(
            f"{directory} holds splits of a data set, and not classes. "
            f"Name one, such as {examples}."
        )
    if len(splits) > max(len(subdirectories) / 2, 1):
        raise ValueError(
            f"{directory} holds the splits {' and '.join(splits)}, and not classes. Name a "
            "directory that has a subdirectory for each class, or give a table of labels."
        )
