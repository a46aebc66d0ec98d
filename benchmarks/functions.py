"""Seconds for each public function, on a small and a large input."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import advcost
from advcost_loaders.models.build import build_network
from advcost_study.report.tables import write_costs


def build_calls(
    images: int, classes: int, image_count: int, directory: Path
) -> dict[str, Callable[[], object]]:
    generator = np.random.default_rng(0)
    logits = 3 * generator.normal(size=(images, classes))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    costs = advcost.CostMatrix.from_groups(classes, range(classes // 10))
    write_costs(costs, directory / "costs.csv")
    table = generator.random((classes // 2, classes // 2))
    model = build_network("cifar_resnet", blocks=1).model.eval()
    pixels = torch.rand(image_count, 3, 16, 16)
    case = model, pixels, model(pixels).argmax(1)
    wide = build_network("cifar_resnet", classes, blocks=1).model.eval()
    wide_case = wide, pixels, wide(pixels).argmax(1)
    return {
        "CostMatrix.read": lambda: advcost.CostMatrix.read(directory / "costs.csv"),
        "CostMatrix.decide": lambda: costs.decide(logits),
        "calibration_error": lambda: advcost.calibration_error(logits, labels),
        "fit_temperature, ECE": lambda: advcost.fit_temperature(logits, labels),
        "fit_temperature, NLL": lambda: advcost.fit_temperature(logits, labels, "nll"),
        "solve_game": lambda: advcost.solve_game(table),
        "pgd": lambda: advcost.pgd(*case, eps=1 / 255),
        "robust_cost": lambda: advcost.robust_cost(*wide_case, costs, eps=1 / 255),
        "robust_accuracy": lambda: advcost.robust_accuracy(*case, eps=1 / 255),
        "check_obfuscation": lambda: advcost.check_obfuscation(*case, eps=1 / 255, queries=100),
        "add_pni": lambda: advcost.add_pni(
            build_network("cifar_resnet", blocks=classes // 50 + 1).model
        ),
    }


def measure_seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        small = build_calls(1000, 10, 10, Path(directory))
        first = {
            name: min(measure_seconds(call), measure_seconds(call)) for name, call in small.items()
        }
        for name, call in build_calls(50_000, 1000, 200, Path(directory)).items():
            print(f"| `{name}` | {first[name]:.3f} | {measure_seconds(call):.2f} |", flush=True)


if __name__ == "__main__":
    main()
