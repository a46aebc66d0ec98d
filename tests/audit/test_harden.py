"""advcost harden, on the digits."""

import json
from pathlib import Path

import pytest
import torch
from helpers import hash_files
from PIL import Image
from safetensors.torch import load_file

import advcost
from advcost_audit import cli
from advcost_study.report.tables import write_costs


@pytest.fixture(autouse=True)
def write_inputs(trained_on_digits, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "from torch import nn\ndef build():\n"
        "  return nn.Sequential(nn.Flatten(), nn.Linear(192, 48), nn.ReLU(), nn.Linear(48, 10))"
    )
    torch.save(trained_on_digits(0).state_dict(), "plain.pt")
    for split, images in (
        ("train", digits.get_split("train")),
        ("test", digits.get_split("test", 300)),
    ):
        for number, (pixels, label) in enumerate(zip(images.items, images.labels, strict=True)):
            Path(split, str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{split}/{label}/{number}.png")
    costs = advcost.CostMatrix.from_groups(10, [3, 8], miss=20, false_alarm=2)
    write_costs(costs, Path("costs.csv"))
    write_costs(advcost.CostMatrix(costs.values - 30), Path("offset.csv"))


def run_harden(out, weights="plain.pt", images="train", costs="costs.csv", more=()):
    options = f"--model mine.py:build --eps 0.1 --epochs 3 --images {images} --costs {costs}"
    cli.main(["harden", *options.split(), *more, "--weights", weights, "--out", out])
    return load_file(f"{out}/weights.safetensors")


def test_an_offset_of_the_costs_changes_nothing():
    torch.testing.assert_close(run_harden("offset", costs="offset.csv"), run_harden("plain"))


def test_harmful_training_leaves_the_original_weights(monkeypatch, capsys):
    monkeypatch.setattr("advcost_study.training.loop.compute_rate_factor", lambda *_: -3)
    original = torch.load("plain.pt", weights_only=True)
    torch.testing.assert_close(run_harden("out"), dict(original), rtol=0, atol=0)
    assert "the original weights are kept" in capsys.readouterr().out


def test_a_rerun_is_refused_if_its_attacked_fraction_favours_the_other_weights():
    expected = run_harden("out")
    torch.testing.assert_close(run_harden("out", more=["--attacked=90%"]), expected)
    with pytest.raises(SystemExit, match="best at this --attacked"):
        run_harden("out", more=["--attacked=0"])
    torch.testing.assert_close(load_file("out/weights.safetensors"), expected)


def test_a_second_hardening_remembers_the_images_of_the_first():
    run_harden("first")
    run_harden("second", "first/weights.safetensors", "test")
    options = "--model mine.py:build --eps 0.1 --images train --weights second/weights.safetensors"
    with pytest.raises(SystemExit, match="would be too low"):
        cli.main(["audit", *options.split(), "--out", "audit"])


def test_hardening_lowers_the_worst_case_resumes_and_spares_the_original(
    tmp_path, monkeypatch, capsys
):
    shared = [
        "--model",
        "mine.py:build",
        "--costs",
        "costs.csv",
        "--eps",
        "0.1",
        "--images",
        "train",
    ]
    harden, original = ["harden", *shared, "--weights", "plain.pt", "--out"], hash_files(tmp_path)
    cli.main([*harden, "whole"])
    assert "held-out images" in capsys.readouterr().out
    assert original.items() <= hash_files(tmp_path).items()
    before, after = (
        advcost.load("mine.py:build", "test", weights=weights, costs="costs.csv")
        for weights in ("plain.pt", "whole/weights.safetensors")
    )
    before.model.load_state_dict(load_file("whole/weights.safetensors"))
    before.model.load_state_dict(torch.load("plain.pt", weights_only=True))
    assert advcost.robust_cost(*after, eps=0.1).high < advcost.robust_cost(*before, eps=0.1).low

    with monkeypatch.context() as patched:
        patched.setattr("advcost_study.training.loop.SAVE_INTERVAL", 0)
        patched.setattr(
            "advcost_study.training.loop.detect_collapse", lambda robust: len(robust) == 3 and 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            cli.main([*harden, "stopped"])
    assert list(Path("stopped/partial").glob("*/state-1.pt"))
    cli.main([*harden, "stopped"])
    assert len({Path(out, "weights.safetensors").read_bytes() for out in ("whole", "stopped")}) == 1
    assert json.loads(Path("whole/harden.json").read_text())["model"][0] == "mine.py:build"
    again = [*shared, "--weights", "whole/weights.safetensors", "--out"]
    with pytest.raises(SystemExit, match="holds another"):
        cli.main(["harden", *again, "whole"])
    with pytest.raises(SystemExit, match="would be too low"):
        cli.main(["audit", *again, "audit"])
