"""Includes, presets and grids, and the additions that docs/architecture.md describes."""

import re

import pytest
import yaml
from helpers import ROOT, TRAINING, run_command, write_params
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from advcost import Study, objectives, pni
from advcost_study.presets import expand_values

AXES = st.lists(st.integers(0, 99), min_size=1, max_size=4, unique=True)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_every_committed_record_has_the_recipe_that_the_parameters_give():
    study = Study(ROOT / "params.yaml")
    runs = [(m, run) for m, config in study.models.items() for run in ("training", *config.attacks)]
    assert {study.get_record_path(*key) for key in runs} == set(study.output.glob("runs/*/*.npz"))
    assert [error for key in runs if (error := study.find_error(*key))] == []


def test_own_keys_replace_later_presets_which_replace_earlier_ones():
    presets = {
        "a": {"x": 1, "y": 1, "z": {"p": 1}},
        "b": {"use": "c", "z": {"q": 2}},
        "c": {"y": 2},
    }
    actual = expand_values({"x": 3, "use": ["a", "b"]}, presets)
    assert actual == {"x": 3, "y": 2, "z": {"q": 2}}


@given(AXES, AXES)
def test_a_grid_equals_its_entries_written_out(first, second):
    grid = {"matrix": {"a": first, "b": second}, "steps": "{a}", "eps": "{b}/255"}
    expected = {f"{a}_{b}": {"steps": a, "eps": f"{b}/255"} for a in first for b in second}
    assert expand_values({"{a}_{b}": grid}, {}) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"use": "pgd_"}, "Did you mean 'pgd'"),
        ({"use": "loop"}, "loop uses itself"),
        ({"r1": {}, "r{n}": {"matrix": {"n": [1]}}}, "'r1' is given twice"),
        ({"r{n}": {"matrix": {"n": 1}}}, "matrix"),
        ({"{a}": {"matrix": {k: [*range(99)] for k in "abcdefghi"}}}, "more than 10,000"),
    ],
)
def test_a_bad_preset_or_grid_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        expand_values(values, {"pgd": {}, "loop": {"use": "loop"}})


def test_a_networks_options_are_not_expanded():
    values = {"options": {"use": "attention", "{n}": {"matrix": 3}}}
    assert expand_values(values, {}) == values


def test_the_manuals_example_extends_the_study(tmp_path):
    example = next(each for each in read_code_blocks("pipeline.md", "yaml") if "matrix" in each)
    (tmp_path / "mine.yaml").write_text(f"extends: {ROOT / 'params.yaml'}\n{example}")
    runs = Study(tmp_path / "mine.yaml").models["base_8"].attacks
    assert (runs["plain"].steps, runs["pgd_eps4"].steps, runs["pgd_eps4"].eps) == (20, 5, 4 / 255)


def test_a_changed_preset_applies_to_an_included_file(tmp_path):
    included = {"presets": {"short": TRAINING}, "models": {"m": {"train": {"use": "short"}}}}
    (tmp_path / "models.yaml").write_text(yaml.safe_dump(included))
    (tmp_path / "params.yaml").write_text("include: [models.yaml]\ndatasets: {digits: {}}")
    (tmp_path / "mine.yaml").write_text("extends: params.yaml\npresets: {short: {epochs: 7}}")
    assert Study(tmp_path / "params.yaml").models["m"].train.epochs == TRAINING["epochs"]
    assert Study(tmp_path / "mine.yaml").models["m"].train.epochs == 7


def test_the_manuals_objective_and_pni_variant_need_no_other_change(tmp_path, monkeypatch):
    monkeypatch.setitem(objectives.OBJECTIVES, "entropy", None)  # so that each is removed again
    monkeypatch.setitem(pni.ALPHA_SHAPES, "input_channel", None)
    blocks = read_code_blocks("architecture.md", "python")
    for module, source in zip((objectives, pni), blocks, strict=True):
        exec(source, dict(vars(module)))
    attacks = {"clean": {"images": 50}, "uncertain": {"objective": "entropy", "images": 50}}
    params = write_params(tmp_path, attacks=attacks, pni={"granularity": "input_channel"})
    run_command("train", params)
    study = run_command("attack", params)
    weights = load_file(study.get_weights_path("m"))
    assert (1, 4, 1, 1) in {value.shape for name, value in weights.items() if "alpha" in name}
    clean, attacked = (study.load("m", run)["logits"].std(axis=1).mean() for run in attacks)
    assert attacked < clean
