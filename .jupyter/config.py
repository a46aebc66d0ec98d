"""JupyterLab's settings for this project: jupyter lab --config .jupyter/config.py"""

from pathlib import Path
from typing import Any


def without_local_details(model: dict[str, Any], **_: Any) -> None:
    """JupyterLab writes its Python's version into a notebook, which git would see as a change."""
    if model["type"] == "notebook" and "language_info" in model["content"]["metadata"]:
        metadata = model["content"]["metadata"]
        metadata["language_info"] = {"name": metadata["language_info"].get("name", "python")}


config = get_config()  # noqa: F821 (Jupyter provides it)
config.ContentsManager.pre_save_hook = without_local_details
config.ServerApp.root_dir = str(Path(__file__).resolve().parents[1])
config.LabApp.default_url = "/lab/tree/notebooks/tour.ipynb"
config.LabApp.app_settings_dir = str(Path(__file__).resolve().parent)
