"""The one record cache, for training, attacks, what-ifs, audits and harden."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from advcost.arrays import Arrays
from advcost_loaders.files import archive_file, hash_json
from advcost_study import distributed
from advcost_study.errors import UserError
from advcost_study.records import Json, Record

type Result = tuple[Json, Arrays]  # a record's metadata and arrays


class RecordStore:
    """Records under `root`. Unfinished work is in partial/, and earlier versions in replaced/."""

    def __init__(self, root: Path) -> None:
        self.root, self.partial_directory = root, root / "partial"

    def get_or_compute(
        self, path: Path, recipe: Json, compute: Callable[[Path], Result], force: bool = False
    ) -> Record:
        """The record at `path`, which is computed first unless it has this `recipe`.

        `compute` gets a directory for resuming, which is named by the recipe and then deleted.
        Under torchrun every process calls it, and the first one's result is saved.
        """
        stored = None if force else Record.load_if_intact(path)
        if stored and hash_json(stored.recipe) == hash_json(recipe):
            return stored
        directory = self.partial_directory / hash_json([recipe, path.parts[-2:]])[:16]
        with self.lock(path) if distributed.is_leader() else nullcontext():
            record = Record(recipe, *compute(directory))
            distributed.barrier()
            if distributed.is_leader():
                self.archive(path)
                record.save(path)
                shutil.rmtree(directory, ignore_errors=True)
            distributed.barrier()
        return Record.load(path)

    def archive(self, path: Path) -> None:
        if path.exists():
            archive_file(path, self.root)

    @contextmanager
    def lock(self, path: Path) -> Iterator[None]:
        """Raises if another process is making `path`. A killed process holds no lock."""
        self.partial_directory.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(
                self.partial_directory / f"{path.parent.name}-{path.stem}.lock", timeout=0
            ):
                yield
        except Timeout:
            raise UserError(f"Another command is making {path}. Wait for it to end.") from None
