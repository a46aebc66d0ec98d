"""DVC's own commands, in a clone with CRLF line endings."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from helpers import ROOT, hash_files

from advcost import Study

UP_TO_DATE = {"records": ["always changed"]}


def run_command(directory, *command, check=True):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(directory.parent / "site")}
    for role in "AUTHOR", "COMMITTER":
        environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.org"}
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def get_status(clone, *targets):
    return json.loads(run_command(clone, "dvc", "status", "--json", *targets).stdout)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("dvc") / "source"
    skipped = shutil.ignore_patterns(
        "raw", "local", "partial", "imagenet", "replaced", "tmp", "cache"
    )
    for name in ".dvc", "data", "figures", "lib", "notebooks", "params", "tools":
        shutil.copytree(ROOT / name, source / name, ignore=skipped)
    for name in ".gitattributes", ".gitignore", ".dvcignore", "dvc.yaml", "dvc.lock", "params.yaml":
        shutil.copy(ROOT / name, source)
    for command in ["init"], ["add", "."], ["commit", "-m", "all"]:
        run_command(source, "git", *command)
    return source


@pytest.fixture
def clone(source, tmp_path):
    run_command(tmp_path, "git", "clone", "-c", "core.autocrlf=true", source, "clone")
    return tmp_path / "clone"


def test_a_clone_is_up_to_date_and_a_failed_stage_keeps_the_records(clone):
    (clone / "tools/advcost_study/report/__pycache__").mkdir()
    (clone / "tools/advcost_study/report/__pycache__/page.pyc").touch()
    assert get_status(clone) == UP_TO_DATE
    (clone / "data/runs/skin_plain/clean.npz").unlink()
    failed = run_command(clone, "dvc", "repro", "data/dvc.yaml:attack@skin_plain", check=False)
    assert failed.returncode != 0 and "skin-lesions" in failed.stderr
    assert (clone / "data/runs/skin_plain/aware.npz").exists()


def test_a_removed_run_invalidates_only_the_stages_that_read_it(clone):
    path = clone / "params/pni.yaml"
    path.write_text(path.read_text().replace("[1, 2, 5, 10, 25, 50]", "[1, 2, 5, 10, 25]"))
    run_command(clone, "advcost", "check")
    stages = {name for name in get_status(clone) if not name.startswith("data/")}
    assert stages == {"records", "results", "notebook@06_pni_eot"}


def test_an_experiment_changes_the_metrics_and_plots_but_no_record(clone):
    records = hash_files(clone / "data")
    run_command(clone, "dvc", "exp", "run", "-S", "notebooks.game.miss=50")
    assert get_status(clone) == UP_TO_DATE and hash_files(clone / "data") == records
    changes = json.loads(run_command(clone, "dvc", "metrics", "diff", "--json").stdout)
    value = changes["figures/metrics.json"]["game_value"]
    assert value["new"] < value["old"] and "defence_cost" not in changes["figures/metrics.json"]
    assert "What if miss = 50" in (clone / "notebooks/00_summary.ipynb").read_text("utf-8")
    plots = json.loads(run_command(clone, "dvc", "plots", "diff", "--json").stdout)
    assert "errors" not in plots and len(plots["data"]) == 5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("params/skin.yaml:presets.lesion_costs.miss=20", "run: advcost attack skin_plain"),
        ("notebooks.pni_eot.eot=3", None),
        ("notebooks.game.mis=50", "mis"),
    ],
)
def test_an_experiment_that_cannot_run_fails(clone, setting, message):
    """The second needs new attacks, and the clone has no images."""
    (clone / "data/raw/cifar10/train").mkdir(parents=True)
    failed = run_command(clone, "dvc", "exp", "run", "-S", setting, check=False)
    assert failed.returncode != 0 and (message or "cifar10") in failed.stderr


def test_every_model_has_stages_that_depend_on_its_parameters_and_its_source():
    (variables,) = yaml.safe_load((ROOT / "data/dvc.yaml").read_text())["vars"]
    study = Study(ROOT / "params.yaml")
    assert list(variables["model_inputs"]) == list(study.models)
    for name, inputs in variables["model_inputs"].items():
        model = study.models[name]
        sources = {model.train.start_from, *(run.source for run in model.attacks.values())} - {None}
        assert all(inputs["needs"] == f"data/runs/training/{each}.npz" for each in sources)
        assert (ROOT / f"params/{inputs['file']}.yaml").exists()
