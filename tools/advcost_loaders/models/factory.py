"""Importing a user's model factory from its present source, and not from a cached module."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from advcost.model_profile import check_model
from advcost.validation import suggest_name


@dataclass
class LocalModules:
    """The modules that factories imported from `directory`, with each one's path and source."""

    directory: Path | None = None
    sources: dict[str, tuple[Path, bytes]] = field(default_factory=dict)
    appended_entry: str | None = None  # of sys.path

    def evict_if_stale(self, directory: Path) -> None:
        """Unload the modules if they are another directory's, or if a source file has changed."""
        if directory == self.directory and all(
            path.is_file() and path.read_bytes() == source for path, source in self.sources.values()
        ):
            return
        for name, (path, _) in self.sources.items():
            sys.modules.pop(name, None)
            with suppress(OSError):  # bytecode is keyed by whole seconds, and can outlive an edit
                Path(importlib.util.cache_from_source(str(path))).unlink()
        self.directory, self.sources = directory, {}

    @contextmanager
    def track_imports(self, directory: Path) -> Iterator[None]:
        """`directory` is first in sys.path within the block, and last afterwards.

        There it serves the imports of a forward pass, and shadows no library in a worker process.
        """
        self.evict_if_stale(directory)
        previous_names = set(sys.modules)
        sys.path.insert(0, str(directory))
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path.remove(str(directory))
            if self.appended_entry in sys.path:
                sys.path.remove(self.appended_entry)
            self.appended_entry = str(directory)
            sys.path.append(self.appended_entry)
            for name in set(sys.modules) - previous_names:
                path = Path(getattr(sys.modules[name], "__file__", None) or "")
                package = directory / name.partition(".")[0]  # and not a virtual environment
                is_local = path.parent == directory or path.is_relative_to(package)
                if is_local and path.suffix == ".py":
                    self.sources[name] = path, path.read_bytes()


_local_modules = LocalModules()


def call_factory(
    name: str, directory: Path, options: dict[str, Any]
) -> tuple[nn.Module, bytes, list[Path]]:
    """The model of "module:function" or "file.py:function", as seen from `directory`.

    Also returns the source of that module, and the paths of the local modules that are imported.
    """
    module_name, _, function_name = name.rpartition(":")
    path = directory / Path(module_name).expanduser() if module_name.endswith(".py") else None
    directory = (path.parent if path else directory).resolve()
    with _local_modules.track_imports(directory):
        try:
            module = (
                _import_file(directory / path.name)
                if path
                else importlib.import_module(module_name)
            )
        except ModuleNotFoundError as error:
            raise ValueError(f"Cannot import the model {name}: {error}.") from None
        if not callable(factory := getattr(module, function_name, None)):
            public_names = [each for each in vars(module) if not each.startswith("_")]
            raise ValueError(
                f"{module_name} has no function {function_name!r}. "
                f"{suggest_name(function_name, public_names)}"
            )
        model = factory if isinstance(factory, nn.Module) else factory(**options)
    check_model(model)
    source_paths = sorted({path for path, _ in _local_modules.sources.values()})
    return model, Path(inspect.getfile(module)).read_bytes(), source_paths


def _import_file(path: Path) -> ModuleType:
    """Under a name of its own, since the file's stem may name an unrelated imported module."""
    if not path.is_file():
        raise ModuleNotFoundError(f"{path.name} does not exist")
    name = f"advcost_factory_{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
