"""Digests, atomic writes and archived copies."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8", errors="replace", newline="\n")


def archive_file(path: Path, root: Path) -> Path:
    """Copy a file under `root` to root/replaced/, with a digest of its content in its name."""
    target = root / "replaced" / path.relative_to(root)
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(path, target.with_stem(f"{path.stem}-{hash_file(path)[:8]}")))
