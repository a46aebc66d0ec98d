"""What adversarial attacks cost a classifier, and whether noise defends it.

Names are imported on first use, so costs, calibration and games work without torch.
"""

from importlib import import_module
from typing import Any

_NAMES_BY_MODULE = {
    "advcost.calibration": ["calibration_error", "fit_temperature", "reliability"],
    "advcost.costs": ["CostMatrix"],
    "advcost.engine": ["Engine"],
    "advcost.game": ["solve_game"],
    "advcost.obfuscation": ["check_obfuscation"],
    "advcost.objectives": [
        *("CostTarget", "LabelAware", "Margin", "MaxiMin", "RandomTarget", "Untargeted"),
    ],
    "advcost.pgd_attack": ["pgd"],
    "advcost.pni": ["add_pni"],
    "advcost.robust": ["robust_accuracy", "robust_cost"],
    "advcost.smoothing": ["SmoothedClassifier", "certify_cost"],
    "advcost_audit.task": ["load"],
    "advcost_study.records": ["Record"],
    "advcost_study.study": ["Study"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'advcost' has no attribute {name!r}")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ModuleNotFoundError as error:
        if error.name == "torch":
            error.add_note(f"advcost.{name} needs the extra: pip install '.[torch]'")
        raise


def __dir__() -> list[str]:
    return sorted(_MODULES)
