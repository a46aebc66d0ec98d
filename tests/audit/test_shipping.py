"""ship.py applies the rule that was audited, and the README's commands lead to it."""

import copy
import csv
import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from audit_helpers import BRIGHT, DARK, open_audit, run_audit
from PIL import ExifTags, Image

from advcost_audit import breakdown
from advcost_audit.shipping import write_rule
from advcost_audit.task import load_audited_model

README = Path(__file__).parents[2] / "README.md"


def test_the_readme_commands_run_as_typed_from_a_wheel(tmp_path, tmp_path_factory, monkeypatch):
    target = tmp_path_factory.mktemp("site-packages")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", target
    subprocess.check_call([sys.executable, "-m", "pip", "install", *options, README.parent])
    monkeypatch.setenv("PYTHONPATH", str(target))
    monkeypatch.chdir(tmp_path)
    code = "import advcost_audit; print(advcost_audit.__file__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith(str(target))
    block = re.search(r"(?ms)^advcost audit --demo.*?(?=```)", README.read_text())[0]
    *commands, ship = (shlex.split(line, comments=True) for line in block.splitlines())
    for program, *arguments in commands:
        subprocess.check_call([target / "bin" / program, *arguments])
    comparison = json.loads(Path("comparison/comparison.json").read_text())
    assert comparison["recommendation"] == "B" and comparison["difference"]["low"] > 0
    titles = {re.search("<title>(.*)<", path.read_text())[1] for path in Path().glob("*/*.html")}
    assert len(titles) == 3
    (image,) = tmp_path.glob(ship[2])
    output = subprocess.check_output(
        [sys.executable, tmp_path / ship[1], image], cwd="/", text=True
    )
    with open("after/figures/images.csv", newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if Path(row["file"]).name == image.name)
    assert output == f"{image}\t{row['clean answer']}\n"


def save_sixteen_bit(pixels, path):
    Image.fromarray(pixels.astype(np.uint16) * 257).save(path)


def save_transparent(pixels, path):
    Image.fromarray(np.dstack([0 * pixels, 255 - pixels])).save(path)


def save_palette(pixels, path):
    Image.fromarray(pixels).convert("P").save(path)


def save_rotated(pixels, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(path, exif=exif)


@pytest.mark.parametrize("save", [save_sixteen_bit, save_transparent, save_palette, save_rotated])
def test_ship_reproduces_the_audit_from_another_directory(inputs, tmp_path, save):
    names = "dark,\n'quoted'", "é bright"
    for level in range(30, 226, 4):
        (directory := tmp_path / "images" / names[level > 127]).mkdir(parents=True, exist_ok=True)
        save(np.full((4, 6), level, np.uint8), directory / f"{level}.png")
    with open(tmp_path / "costs.csv", "w", newline="") as file:
        rows = [["true \\ predicted", *names], [names[0], 0, 5], [names[1], 9, 0]]
        csv.writer(file).writerows(rows)
    options = {"images": str(tmp_path / "images"), "costs": str(tmp_path / "costs.csv")}
    findings = run_audit(open_audit(inputs, out := tmp_path / "out", **options))
    findings.advised = list(findings.rules)[-1]
    write_rule(findings, out)
    answer, model = runpy.run_path(out / "ship.py")["answer"], load_audited_model(out)
    rows = breakdown.tabulate_images(findings)
    actual = [answer(model, tmp_path / "images" / row["file"]) for row in rows]
    assert actual == [row["clean answer"] for row in rows] and len(set(actual)) == 2


def write_label_table(inputs, directory):
    paths = sorted(Path(inputs["images"]).glob("*/<i>*"))
    with open(directory / "labels.csv", "w", newline="") as file:
        rows = ([path.parent.name, "other", path.name] for path in paths)
        csv.writer(file, delimiter=";").writerows([["first", "second", "image"], *rows])
    table = {"images": str(directory / "labels.csv"), "label_column": "first"}
    return table | {"image_folder": inputs["images"]}


def write_frequencies(inputs, directory):
    (directory / "counts.csv").write_text(f"class,count\n{DARK},99\n{BRIGHT},1\n")
    return {"frequencies": str(directory / "counts.csv")}


def write_class_order(inputs, directory):
    (directory / "classes.txt").write_text(f"{BRIGHT}\n{DARK}\n")
    return {"variant": "Backwards", "classes": str(directory / "classes.txt")}


def write_timm_checkpoint(inputs, directory):
    """One input channel, the trainer's own preprocessing, and a second copy of the weights."""
    torch.manual_seed(0)
    options = {"depth": 1, "embed_dim": 8, "patch_size": 4}
    model = timm.create_model("test_vit", num_classes=2, in_chans=1, img_size=8, **options)
    other_state, levels = copy.deepcopy(model.state_dict()), torch.linspace(-1, 1, 32)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        logits = model(levels.view(-1, 1, 1, 1).expand(-1, 1, 8, 8))
        model.zero_grad()
        torch.nn.functional.cross_entropy(logits, (levels > 0).long()).backward()
        optimiser.step()
    arguments = {"model_kwargs": options, "img_size": 8, "mean": [0.5], "std": [0.4]}
    content = {"best": model.state_dict(), "ema": other_state, "args": arguments}
    torch.save(content, path := directory / "weights.pt")
    return {"model": "test_vit", "weights": str(path), "weights_key": "best"}


@pytest.mark.parametrize(
    "options",
    [
        write_label_table,
        write_frequencies,
        write_class_order,
        write_timm_checkpoint,
        {"size": 3, "normalise": "0.1,0.8"},
        {"variant": "Pair", "norm": "l2", "eps": 0.3},
        {"limit": 100, "batch_size": 7},
    ],
)
def test_ship_reproduces_the_audit_under_each_option_and_rule(inputs, tmp_path, options):
    options = options(inputs, tmp_path) if callable(options) else options
    findings = run_audit(open_audit(inputs, out := tmp_path / "out", queries=1, **options))
    model, paths = load_audited_model(out), Path(inputs["images"]).glob("*/*")
    paths_by_name = {path.name: path for path in paths}
    for rule in findings.curves:
        findings.advised = rule
        write_rule(findings, out)
        answer = runpy.run_path(out / "ship.py")["answer"]
        rows = [row for row in breakdown.tabulate_images(findings) if "clean answer" in row]
        actual = [answer(model, paths_by_name[Path(row["file"]).name]) for row in rows]
        assert actual == [row["clean answer"] for row in rows] and len(rows) > 150
        assert rule != "most probable" or len(set(actual)) == 2


@pytest.mark.parametrize(("choice", "expected"), [("keep", {DARK, BRIGHT}), ("drop", {DARK})])
def test_ship_keeps_the_noise_that_was_audited(inputs, tmp_path, choice, expected):
    case = open_audit(inputs, tmp_path, "Shy", training_noise=choice, limit=20, queries=1)
    findings = run_audit(case)
    findings.advised = "most probable"
    write_rule(findings, tmp_path)
    answer, model = runpy.run_path(tmp_path / "ship.py")["answer"], load_audited_model(tmp_path)
    path = Path(inputs["images"], DARK, "<i>127.png")
    assert {answer(model, path) for _ in range(40)} == expected


def test_a_model_that_changed_after_its_audit_is_refused(inputs, tmp_path):
    source = Path(inputs["model"].rpartition(":")[0]).read_text()
    (tmp_path / "mine.py").write_text(source)
    open_audit(inputs | {"model": f"{tmp_path}/mine.py:Brightness"}, tmp_path / "out")
    (tmp_path / "mine.py").write_text(source.replace("30 *", "-30 *"))
    with pytest.raises(ValueError, match="changed since the audit"):
        load_audited_model(tmp_path / "out")
