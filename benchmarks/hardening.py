"""The commands for a user's own model, as typed: audit, harden, audit again, compare and ship.

No setting of `harden` was chosen on these tasks.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import networks
import numpy as np
from audit import FEW_QUERIES, WORK, create_directory, prepare_inputs, time_command
from runner import Row, run
from torchvision.utils import save_image

from advcost import CostMatrix
from advcost_audit.findings import Findings

BLOCK_COSTS = {"miss": 20, "false_alarm": 2, "within_sensitive": 1, "within_insensitive": 1}


def measure_task(
    name: str, factory: str, costs: CostMatrix, eps: str, image_directory: Path, stride: int = 1
) -> Iterator[Row]:
    """The audits take every `stride`-th test image."""
    paths = sorted(image_directory.resolve().glob("test/*/*"))[::stride]
    shared, plain, table = prepare_inputs(name, factory, costs, eps, paths)
    hardened, before, after = (create_directory(f"{name}-{end}") for end in ("hardened", *"AB"))
    training = "--weights", plain, "--images", image_directory / "train", "--out", hardened
    seconds = {"harden (s)": time_command("harden", *shared, *training)}
    for weights, out in (plain, before), (hardened / "weights.safetensors", after):
        options = "--weights", weights, "--images", table, "--out", out, *FEW_QUERIES
        seconds[f"audit {out.name[-1]} (s)"] = time_command("audit", *shared, *options)
    seconds["compare (s)"] = time_command("compare", before, after, "--out", hardened / "page")
    start_time = time.perf_counter()
    subprocess.check_output([sys.executable, after / "ship.py", *paths])
    seconds["ship (s)"] = round(time.perf_counter() - start_time, 1)
    comparison = json.loads((hardened / "page" / "comparison.json").read_bytes())
    for version, out in ("plain", before), ("hardened", after):
        yield (
            {"model": version}
            | describe_audit(Findings(out))
            | seconds
            | {"recommendation": comparison["recommendation"]}
        )


def describe_audit(findings: Findings) -> Row:
    """`rule` is the input-dependent rule that the calibration images chose under attack."""
    worst_case = findings.compute_outcome(rule := findings.best_input_dependent)
    return {
        "n": worst_case.n,
        "clean accuracy (%)": f"{findings.estimate_accuracy()[0]:.1f}",
        "rule": rule,
        "clean cost": f"{findings.compute_outcome(rule, 0).estimate}",
        "worst case": f"{worst_case.estimate}",
        "worst case, most probable": f"{findings.compute_outcome('most probable').estimate}",
        "constant": findings.compute_outcome(findings.constant).mean,
    }


def mnist() -> Iterator[Row]:
    """An error costs the difference between the digits."""
    for split, count in ("train", 20000), ("test", 1000):
        images, labels = networks.read_mnist(split)
        for index, label in enumerate(labels[:count].tolist()):
            (directory := WORK / "mnist" / split / str(label)).mkdir(parents=True, exist_ok=True)
            save_image(images[index], directory / f"{index}.png")
    costs = CostMatrix(abs(np.arange(10)[:, None] - np.arange(10)))
    factory = "audited.py:build_small_network_10"
    return measure_task("mnist_small", factory, costs, "0.1", WORK / "mnist")


def cifar10() -> Iterator[Row]:
    """The sensitive classes are the road vehicles."""
    directory = Path("data/raw/cifar10")
    classes = sorted(path.name for path in directory.glob("test/*"))
    costs = CostMatrix.from_groups(classes, ["automobile", "truck"], **BLOCK_COSTS)
    factory = "audited.py:build_small_network_10"
    return measure_task("cifar10_small", factory, costs, "2/255", directory, stride=10)


def animals() -> Iterator[Row]:
    """Tiny ImageNet's first ten classes. The alligator, black widow and centipede are sensitive."""
    source = Path("data/raw/tiny-imagenet-100")
    classes = sorted(path.name for path in source.glob("test/*"))[:10]
    for path in (path for name in classes for path in source.glob(f"*/{name}")):
        shutil.copytree(path, WORK / "animals" / path.relative_to(source), dirs_exist_ok=True)
    costs = CostMatrix.from_groups(classes, ["n01698640", "n01774384", "n01784675"], **BLOCK_COSTS)
    factory = "audited.py:build_resnet18_10"
    return measure_task("animals_resnet", factory, costs, "2/255", WORK / "animals")


if __name__ == "__main__":
    run("hardening", mnist, cifar10, animals)
