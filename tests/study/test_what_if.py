"""Notebooks under a reader's parameters and edits, through papermill and on a live kernel."""

import re
import subprocess
import sys
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, hash_files, read_answer
from hypothesis import given
from hypothesis import strategies as st

from advcost import CostMatrix, Record, Study, pgd
from advcost_study import live
from advcost_study.config import RunConfig
from advcost_study.report import runner, tables
from advcost_study.what_if import Overrides, WhatIf


def run_papermill(demo, notebook, **parameters):
    words = [word for pair in parameters.items() for word in ("-p", *map(str, pair))]
    command = [sys.executable, "-m", "papermill", runner.NOTEBOOKS / f"{notebook}.ipynb"]
    with runner.use_own_kernel():
        return subprocess.run(
            [*command, "out.ipynb", *words], cwd=demo.parent, capture_output=True, text=True
        )


def test_new_costs_rescore_and_leave_the_figures_alone(demo_copy):
    figures, scratch = Study(demo_copy).figures, demo_copy.parent / "scratch"
    before = hash_files(figures)
    changes = {"miss": "1e2", "sensitive": "3, 8", "temperature": "3/2"}
    done = run_papermill(demo_copy, "03_cost_attacks", model="denoising", **changes)
    assert done.returncode == 0, done.stderr
    message = read_answer(nbformat.read(demo_copy.parent / "out.ipynb", 4))
    assert "rescored" in message and "miss = 100" in message and "temperature = 1.5" in message
    assert hash_files(figures) == before and not (scratch / "what-if").exists()
    old, new = (
        pd.read_csv(f / "03_cost_attacks/table_1.csv") for f in (figures, scratch / "figures")
    )
    assert old["accuracy (%)"][:5].equals(new["accuracy (%)"][:5])
    assert not old["cost"].equals(new["cost"])


def test_a_new_attack_is_made_shown_and_cached_and_gives_no_verdict(demo_copy):
    before = hash_files(demo_copy.parent / "scratch/digits")
    changes = {"model": "noisy", "baseline": "plain", "eps": "6/255", "eot": 2, "images": 40}
    done = run_papermill(demo_copy, "06_pni_eot", **changes)
    assert done.returncode == 0, done.stderr
    out, cache = demo_copy.parent / "out.ipynb", demo_copy.parent / "scratch/what-if"
    message, cached = read_answer(nbformat.read(out, 4)), hash_files(cache)
    assert "eps = 6/255, images = 40, eot = 2" in message and re.search(
        r"\b40 \w* ?images", message
    )
    assert "attack" in out.read_text() and "reproduced" not in out.read_text()
    assert (demo_copy.parent / "scratch/figures/06_pni_eot/examples.png").exists()
    assert run_papermill(demo_copy, "06_pni_eot", **changes).returncode == 0
    assert read_answer(nbformat.read(out, 4)) == message and hash_files(cache) == cached
    assert hash_files(demo_copy.parent / "scratch/digits") == before


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ({"temprature": 2}, "Did you mean 'temperature'"),
        ({"miss": "lots"}, "miss must be a finite number"),
        ({"eps": 6}, "Did you mean 6/255"),
    ],
)
def test_papermill_refuses_a_bad_parameter(demo_copy, parameter, message):
    done = run_papermill(demo_copy, "03_cost_attacks", model="denoising", **parameter)
    assert done.returncode != 0 and message in done.stderr
    assert not (demo_copy.parent / "scratch/figures").exists()


def test_a_run_of_the_study_is_found_under_any_name_and_on_fewer_images():
    study = Study(ROOT / "params.yaml")
    found = WhatIf(study, Overrides(eps=8 / 255, eot=5, images=70)).find_record(
        "w_layer_8", "eot_25"
    )
    assert np.array_equal(found["decisions"], study.load("w_layer_8", "eot_5")["decisions"][:70])
    assert found.facts["passes"] == pytest.approx(70 * 50)
    assert not WhatIf(study, Overrides(eot=5)).is_unchanged("w_layer_8", "eot_25")
    assert not WhatIf(study, Overrides(images=2001)).is_unchanged("w_layer_8", "eot_25")


def test_an_attack_targets_a_cost_file_only_if_asked(demo_copy):
    costs = CostMatrix(np.abs(np.arange(10)[:, None] - np.arange(10)) ** 2)
    tables.write_costs(costs, cost_file := demo_copy.parent / "costs.csv")
    study, changes = Study(demo_copy), Overrides(costs=str(cost_file), images=50, attack=False)
    rescored = WhatIf(study, changes).load("denoising", "maximin")
    assert np.array_equal(rescored["logits"], study.load("denoising", "maximin")["logits"][:50])
    retargeted = WhatIf(study, replace(changes, attack=True)).load("denoising", "maximin")
    minimum_costs = [
        costs.expected(each["logits"]).min(axis=1).mean() for each in (rescored, retargeted)
    ]
    assert minimum_costs[1] > 1.2 * minimum_costs[0]
    change = np.abs(np.diff(retargeted["examples"], axis=1)).max()
    assert change == pytest.approx(32 / 255, abs=1e-6)


def test_an_own_objective_gets_the_steps_of_its_model_run(demo_copy):
    def true_logit(logits, labels):
        return -logits.gather(1, labels[:, None])[:, 0]

    study = WhatIf(Study(demo_copy), Overrides(images=30))
    study.add_custom_run("denoising", "mine", true_logit, template="maximin")
    network, (images, labels) = study.network("denoising"), study.images("denoising", 30)
    direct = pgd(network, images, labels, eps=32 / 255, step_size=3.2 / 255, objective=true_logit)
    assert study.load("denoising", "mine")["logits"] == pytest.approx(
        network(direct).detach(), abs=0.3
    )
    study.add_custom_run(
        "denoising", "mine", lambda logits, labels: logits.detach()[:, 0], template="maximin"
    )
    with pytest.raises(ValueError, match="computed in torch from the logits"):
        study.load("denoising", "mine")


def test_a_cpu_takes_fewer_images_for_every_run_and_says_so(demo_copy, monkeypatch):
    monkeypatch.setattr(live, "FLOP_BUDGET", 1)
    monkeypatch.setattr(live, "get_default_device", lambda: live.torch.device("cpu"))
    message, runs = [], [("plain", "clean"), ("plain", "pgd")]
    study = WhatIf(Study(demo_copy), Overrides(steps=2), message.append)
    study.prepare_records(runs)
    assert [len(study.load(*run)["labels"]) for run in runs] == [20, 20] and "20 images" in message[
        0
    ]


def test_runs_that_a_what_if_makes_alike_are_made_once(monkeypatch):
    asked = []
    monkeypatch.setattr(live, "compute_records", lambda study, runs, _: asked.extend(runs) or {})
    study = WhatIf(Study(ROOT / "params.yaml"), Overrides(eps=0.0123, images=9))
    study.prepare_records(
        ("base_8", f"map_eps{eps}_{target}") for eps in (1, 2) for target in ("mp", "miss5")
    )
    assert sorted(run.split("_")[-1] for _, run in asked) == ["miss5", "mp"]


def test_what_is_missing_is_named_with_its_remedy(tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text(
        f"extends: {ROOT / 'params.yaml'}\ndatasets: {{skin: {{path: nowhere}}}}"
    )
    study = Study(tmp_path / "mine.yaml")
    if not study.find_weights("skin_plain").exists():
        with pytest.raises(ValueError, match=r"not kept in git.*advcost train skin_plain --params"):
            WhatIf(study, Overrides(eps=0.01)).load("skin_plain", "aware")
    with pytest.raises(ValueError, match=r"images are not in .*nowhere.*datasets\.md"):
        study.images("skin_plain")
    monkeypatch.setattr("advcost_study.errors.find_spec", lambda name: None)
    assert len(WhatIf(study, Overrides(images=9)).load("base_8", "pgd")["labels"]) == 9
    with pytest.raises(ValueError, match=r"needs torch.*pip install"):
        WhatIf(study, Overrides(eps=0.01)).load("base_8", "pgd")


@given(st.integers(1, 300), st.floats(0.01, 1), st.integers(2, 50))
def test_fewer_steps_still_reach_eps_and_fgsm_keeps_its_one(steps, step, before):
    run = Overrides(steps=steps).apply_to_run(RunConfig("untargeted", steps=before, step=step))
    assert run.steps == steps and run.steps * run.step > 0.999
    assert (
        Overrides(steps=steps, eot=3).apply_to_run(fgsm := RunConfig("untargeted", steps=1)) == fgsm
    )


def test_a_notebook_attacks_in_l2(demo_copy):
    changes = {"model": "denoising", "eps": 1.25, "norm": "l2", "images": 30}
    done = run_papermill(demo_copy, "03_cost_attacks", **changes)
    assert done.returncode == 0, done.stderr
    message = read_answer(nbformat.read(demo_copy.parent / "out.ipynb", 4))
    assert "eps = 1.25 (L2), norm = l2" in message and "at eps 1.25 (L2)" in message
    records = map(Record.load, (demo_copy.parent / "scratch/what-if").rglob("*.npz"))
    pairs = np.concatenate([each["examples"] for each in records if "examples" in each.arrays])
    lengths = np.linalg.norm((pairs[:, 1] - pairs[:, 0]).reshape(len(pairs), -1), axis=1)
    assert 1.2 < lengths.max() <= 1.25 + 1e-5
    with pytest.raises(ValueError, match="norm needs an eps"):
        Overrides(norm="l2")
