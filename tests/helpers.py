"""Functions that several test modules share."""

import hashlib
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from advcost import Study
from advcost_audit import cli

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
TRAINING = {
    "dataset": "digits",
    "network": "cifar_resnet",
    "options": {"blocks": 1, "width": 4},
    "eps": 0.05,
    "epochs": 3,
    "images": 256,
    "batch_size": 64,
    "pni": {},
}


def write_params(directory, data=None, attacks=None, **changes):
    directory.mkdir(exist_ok=True)
    attacks = attacks or {"pgd": {"objective": "untargeted", "images": 100, "steps": 2, "eot": 2}}
    values = {
        "datasets": {"digits": data or {"holdout": 32}},
        "models": {"m": {"train": TRAINING | changes, "attacks": attacks}},
    }
    (directory / "params.yaml").write_text(yaml.safe_dump(values))
    return directory / "params.yaml"


def run_command(command, params, *more):
    cli.main([command, "--params", str(params), *more])
    return Study(params)


def interrupt(monkeypatch, owner, name, after):
    """Stop at call number `after`. Returns the list of calls."""
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == after:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def hash_files(directory):
    return {p: hashlib.md5(p.read_bytes()).hexdigest() for p in directory.rglob("*") if p.is_file()}


def write_images(directory, seed):
    generator = np.random.default_rng(seed)
    for index in range(24):
        path = directory / ("train" if index < 20 else "test") / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).save(path)


def read_answer(notebook):
    outputs = (cell.outputs[0] for cell in notebook.cells if cell.get("outputs"))
    return next(outputs).data["text/markdown"]
