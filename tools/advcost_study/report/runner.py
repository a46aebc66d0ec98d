"""Running notebooks with papermill, and leaving their bytes the same each time."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
lazy import papermill

from advcost.validation import check_choice
from advcost_loaders.files import write_text
from advcost_study.errors import require_torch
from advcost_study.parameter_file import MAIN_FILE, ParameterFile
from advcost_study.report.parameter_files import (
    CHECKOUT,
    NOTEBOOKS,
    read_notebook_parameters,
    read_published_parameters,
)
lazy from advcost_study.report import saved_notebooks

# jsonschema, which nbformat imports, takes a second to load this optional checker of URI formats.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]

SUMMARY = "00_summary"
LIVE_NOTEBOOKS = ["tour", "audit"]  # these need torch, and are rebuilt only by name


@contextmanager
def use_own_kernel(**variables: str) -> Iterator[None]:
    """The kernel "python3" is this interpreter, whatever else the user has registered."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        specification = {"argv": [*command, "--log-level=CRITICAL"], "language": "python"}
        specification["display_name"] = "Python 3"
        write_text(Path(directory, "kernels/python3/kernel.json"), json.dumps(specification))
        with patch.dict(os.environ, variables, JUPYTER_PATH=directory, IPYTHONDIR=directory):
            yield


def execute_notebook(source: Path, parameters: dict[str, Any]) -> Any:
    """The executed notebook. Bad input to a cell is raised as a ValueError.

    The kernel starts first, so that it loads its libraries while this process loads papermill.
    """
    kernel = AsyncKernelManager(kernel_name="python3")
    preload = "--IPKernelApp.exec_lines=__import__('advcost_study.notebook') and None"
    run_sync(kernel.start_kernel)(extra_arguments=[preload, "--HistoryManager.enabled=False"])
    try:
        with tempfile.TemporaryDirectory() as directory:
            return papermill.execute_notebook(
                source,
                Path(directory, source.name),
                parameters,
                kernel_name="python3",
                km=kernel,
                progress_bar=False,
                stderr_file=sys.stderr,
                request_save_on_cell_execute=False,
            )
    except papermill.PapermillExecutionError as error:
        user_errors = ("ValueError", "UserError", "RecordError", "WeightsError", "NoGradientError")
        if error.ename in user_errors or error.evalue.startswith("[Errno "):
            raise ValueError(f"{source.name}: {error.evalue}") from None
        raise
    finally:
        run_sync(kernel.shutdown_kernel)(now=True)


def _rebuild_notebook(params: Path, name: str, staging_directory: Path) -> None:
    """The figures change only once the whole notebook has run."""
    file = ParameterFile.read(params)
    published, figures = read_published_parameters(name, file), file.figures
    source = params.parent / "notebooks" / f"{name}.ipynb"  # a DVC experiment has its own checkout
    is_in_place = params.name == MAIN_FILE and figures == params.parent / "figures"
    if not (is_in_place := is_in_place and source.exists()):
        source = NOTEBOOKS / source.name
    notebook = execute_notebook(source, published | {"params": str(params)})
    shutil.rmtree(figures / name, ignore_errors=True)
    shutil.copytree(staging_directory / name, figures / name)
    if name == SUMMARY:
        shutil.move(figures / name / "all_claims.csv", figures / "claims.csv")
    if not is_in_place:
        saved_notebooks.write_notebook(notebook, figures / source.name)
    elif not saved_notebooks.publish_notebook(notebook, source, published):
        print(f"{source.name} holds your own parameters, so only its figures are rebuilt.")
    print(f"Rebuilt {name}", flush=True)


def _write_metrics(figures: Path) -> None:
    metrics: dict[str, float] = {}
    for path in sorted(figures.glob("[0-9]*/answer.json")):
        metrics |= json.loads(path.read_bytes()).get("metrics", {})
    write_text(figures / "metrics.json", json.dumps(metrics, indent=1) + "\n")


def build_report(params: Path, names: Sequence[str]) -> None:
    """Rebuild the named notebooks, or all of the study's, with the summary last.

    The study of params.yaml is written back into notebooks/. Any other goes beside its figures.
    """
    file = ParameterFile.read(params)
    known = list(read_notebook_parameters(file) or read_notebook_parameters(_read_main_file()))
    chosen = [check_choice(Path(name).stem, known + LIVE_NOTEBOOKS, "notebook") for name in names]
    chosen = chosen or known
    with (
        tempfile.TemporaryDirectory() as directory,
        use_own_kernel(ADVCOST_PUBLISH=directory, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"),
    ):
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 3)) as pool:
            others = [name for name in reversed(chosen) if name not in (SUMMARY, *LIVE_NOTEBOOKS)]
            list(pool.map(lambda name: _rebuild_notebook(params, name, Path(directory)), others))
        if SUMMARY in chosen:
            _rebuild_notebook(params, SUMMARY, Path(directory))
        for name in (name for name in LIVE_NOTEBOOKS if name in chosen):
            require_torch(f"The {name} notebook")
            parameters = {"out": "scratch/audit-notebook"} if name == "audit" else {}
            notebook = execute_notebook(path := NOTEBOOKS / f"{name}.ipynb", parameters)
            saved_notebooks.remove_injected_cell(notebook)
            saved_notebooks.remove_progress_bars(notebook)
            saved_notebooks.write_notebook(notebook, path)
    _write_metrics(file.figures)


def _read_main_file() -> ParameterFile:
    return ParameterFile.read(CHECKOUT / MAIN_FILE)
