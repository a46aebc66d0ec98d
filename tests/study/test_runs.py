"""Training, sharded attacks and records, on the digits."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FIXTURES, ROOT, interrupt, run_command, write_params
from PIL import Image

from advcost import CostMatrix, Record, Study, robust_cost
from advcost.certificate import SmoothedRule
from advcost.costs import DecisionRule
from advcost_study import shards, versions
from advcost_study.report.tables import write_costs
from advcost_study.training import loop
from advcost_study.training.step import TrainingStep

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="bitwise results need a CPU")


def test_killed_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    whole = run_command("train", write_params(tmp_path / "whole")).load("m")
    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0)
    calls = interrupt(monkeypatch, TrainingStep, "__call__", after=10)
    with pytest.raises(SystemExit, match="resumes"):
        run_command("train", write_params(tmp_path / "killed"))
    resumed = run_command("train", write_params(tmp_path / "killed")).load("m")
    assert len(calls) == 10 + 4
    assert resumed.facts["checkpoint"] == whole.facts["checkpoint"]
    assert resumed.content_digest == whole.content_digest and resumed["alpha"].shape == (3, 8)


@pytest.mark.parametrize("changed", [False, True])
def test_a_killed_attack_resumes_unless_its_recipe_changed(tmp_path, monkeypatch, changed):
    params = write_params(tmp_path)
    run_command("train", params)
    whole = run_command("attack", params, "--batch-size", "25").load("m", "pgd")
    Study(params).get_record_path("m", "pgd").unlink()
    calls = interrupt(monkeypatch, shards, "_run_shard", after=3)
    with pytest.raises(SystemExit):
        run_command("attack", params, "--batch-size", "25")
    if changed:
        params.write_text(params.read_text().replace("steps: 2", "steps: 3"))
    resumed = run_command("attack", params, "--batch-size", "25").load("m", "pgd")
    assert len(calls) == 3 + (4 if changed else 2)
    assert (resumed.content_digest == whole.content_digest) is not changed
    assert whole.facts["passes"] == 400 and whole.facts["eps_255"] == 12.75


def test_a_collapse_stops_training_and_keeps_the_best_epoch(tmp_path, monkeypatch):
    scores, kept = iter([0.3, 0.5, 0.1]), []

    def held_out(training_step, *_):
        kept.append(training_step.model.network.linear.bias.detach().clone())
        return [0.9, next(scores)]

    monkeypatch.setattr(loop, "_validate_model", held_out)
    with pytest.warns(UserWarning, match="collapsed"):
        study = run_command("train", write_params(tmp_path, epochs=9))
    from safetensors.torch import load_file

    assert study.load("m").facts["collapsed"] and len(kept) == 3
    assert torch.equal(load_file(study.get_weights_path("m"))["network.linear.bias"], kept[1])


def test_a_noise_scale_multiplies_alpha_and_a_rate_of_zero_freezes_it(tmp_path):
    params = write_params(tmp_path, dose=2.5, alpha_learning_rate=0, eot=2, epochs=1)
    assert run_command("train", params).load("m")["alpha"] == pytest.approx(0.625)


def test_missing_and_repeated_shards_are_refused(digits):
    images = digits.get_split("test", 4)
    usage = dict.fromkeys(["passes", "queries", "seconds"], 0) | {"device": "", "precision": ""}
    first, second = (Record({}, usage, {"ids": ids}) for ids in np.split(images.ids, 2))
    assert shards.merge_shards([first, second], images)[0]["ids"]
    for parts in [first], [first, first], [first, second, second]:
        with pytest.raises(ValueError, match="exactly once"):
            shards.merge_shards(parts, images)


KILLED_WORKER = """
import os, signal, sys, time
from pathlib import Path
from advcost.certificate import SmoothedRule
from advcost.costs import DecisionRule
from advcost_audit import cli
from advcost_study import shards

original, calls, folder = shards._run_shard, [], Path(sys.argv[3]).parent
def shard(*arguments):
    calls.append(None)
    if os.environ["RANK"] == "1" and len(calls) == 2:
        for _ in range(600):
            if len(list(folder.glob("data/partial/*/*.npz"))) == 3:
                break
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments)
shards._run_shard = shard
cli.main()
"""


def run_torchrun(*arguments):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(
        [*launch, *map(str, arguments)],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=240,
    )


def test_two_processes_train_and_attack_and_a_killed_one_loses_only_its_shard(tmp_path):
    params = write_params(tmp_path, epochs=6, learning_rate=0.02, augmentation="none")
    done = run_torchrun("-m", "advcost", "train", "--params", params)
    assert done.returncode == 0, done.stderr
    history = Study(params).load("m")
    assert history.facts["processes"] == 2 and history["loss"][-1] < 0.8 * history["loss"][0]
    alone = run_command("attack", params, "--batch-size", "25").load("m", "pgd")
    Study(params).get_record_path("m", "pgd").unlink()

    (tmp_path / "killed.py").write_text(KILLED_WORKER)
    attack = "attack", "--params", params, "--batch-size", "25"
    assert run_torchrun(tmp_path / "killed.py", *attack).returncode != 0
    assert {path.stem for path in tmp_path.glob("data/partial/*/*.npz")} == {
        "25-0",
        "25-25",
        "25-50",
    }
    done = run_torchrun("-m", "advcost", *attack)
    assert done.returncode == 0, done.stderr
    shared = Study(params).load("m", "pgd")
    assert (
        shared.content_digest == alone.content_digest and shared.facts["ids"] == alone.facts["ids"]
    )


def test_streamed_images_train_with_the_deit_augmentation_and_changes_are_noticed(tmp_path):
    generator = np.random.default_rng(0)
    for index in range(24):
        directory = tmp_path / "images" / ("train" if index < 20 else "val") / "ab"[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (40, 50, 3), np.uint8)).save(
            directory / f"{index}.png"
        )
    data = {"source": "folder", "path": "images", "stream": True, "size": 32, "holdout": 4}
    params = write_params(
        tmp_path, data, {"clean": {}}, augmentation="deit", images=16, batch_size=8, epochs=1
    )
    before = run_command("train", params).load("m")
    assert np.isfinite(before["loss"]).all() and run_command("attack", params).load("m", "clean")[
        "logits"
    ].shape == (4, 2)
    (directory / "23.png").unlink()
    assert (
        run_command("train", params).load("m").recipe["fingerprint"] != before.recipe["fingerprint"]
    )


def flip_a_logit(study):
    record = Record.load(study.get_record_path("denoising", "maximin"))
    with np.load(study.get_record_path("denoising", "maximin")) as file:
        np.savez(
            study.get_record_path("denoising", "maximin"),
            **dict(file) | {"logits": -record["logits"]},
        )


def edit(old, new):
    return lambda study: study.params.write_text(study.params.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda study: study.get_record_path("plain", "pgd").unlink(),
            "plain/pgd.npz is missing.*advcost attack plain",
        ),
        (
            lambda study: study.get_record_path("plain", "pgd").write_text("<html>"),
            "pgd.npz was altered",
        ),
        (flip_a_logit, "maximin.npz was altered.*advcost attack denoising"),
        (edit("miss: 20", "miss: 30"), "maximin.npz is stale: costs changed"),
        (
            edit("epochs: 10", "epochs: 9"),
            "plain.npz is stale: epochs changed.*advcost train plain",
        ),
        (
            lambda study: study.get_weights_path("noisy").write_bytes(b"x"),
            "noisy.safetensors was altered",
        ),
        (edit("restarts: 2", "restart: 2"), "Did you mean 'restarts'"),
        (edit("eps: 32/255", "eps: 32"), "Did you mean 32/255"),
    ],
)
def test_a_bad_record_is_named_with_its_remedy(demo_copy, damage, message):
    damage(Study(demo_copy))
    with pytest.raises(SystemExit, match=re.compile(message)):
        run_command("check", demo_copy)


def test_a_misspelt_name_is_refused_before_any_work(tmp_path):
    params = write_params(tmp_path, epochs=1)
    with pytest.raises(SystemExit, match="typo"):
        run_command("train", params, "m", "typo")
    assert not Study(params).get_record_path("m").exists()
    run_command("train", params)
    for names in ["m", "typo"], ["--only", "pgd", "typo"]:
        with pytest.raises(SystemExit, match="typo"):
            run_command("attack", params, *names)
        assert not Study(params).get_record_path("m", "pgd").exists()


def test_a_new_algorithm_version_leaves_stored_records_valid(monkeypatch):
    monkeypatch.setattr(versions, "SEARCH", versions.Algorithm(3, oldest_valid=2))
    study = Study(ROOT / "params.yaml")
    assert study.load("resnext", "frontier_t2").recipe["method"] == 2
    assert study.build_recipe("resnext", "frontier_t2")["method"] == 3


def test_only_the_records_of_a_withdrawn_version_are_stale(monkeypatch):
    monkeypatch.setattr(versions, "SEARCH", versions.Algorithm(3, oldest_valid=3))
    study = Study(ROOT / "params.yaml")
    assert "method changed" in str(study.find_error("resnext", "frontier_t2"))
    assert study.find_error("base_8", "pgd") is None


@pytest.mark.parametrize(
    ("settings", "idle"),
    [
        ({"objective": "robust_accuracy", "steps": 50}, "steps"),
        ({"objective": "robust_accuracy", "eot": 5}, "eot"),
        ({"objective": "untargeted", "costs": {}}, "costs"),
        ({"objective": "maximin", "costs": {}, "rule": "most_probable"}, "rule"),
        ({"objective": "checklist", "restarts": 2}, "restarts"),
        ({"eps": 0.1}, "eps"),
        ({"objective": "maximin", "costs": {"sheet": "costs.csv", "miss": 3}}, "miss"),
    ],
)
def test_a_setting_with_no_effect_is_refused(tmp_path, settings, idle):
    with pytest.raises(ValueError, match=f"{idle} has no effect"):
        Study(write_params(tmp_path, attacks={"run": settings}))


@pytest.mark.parametrize(
    "name", ["params.yaml", "params.imagenet.yaml", "params.tiny.yaml", "benchmarks/params.yaml"]
)
def test_the_shipped_parameter_files_parse(name):
    assert Study(ROOT / name).models


FACTORY = """
from torch import nn
def linear(classes): return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
"""


def test_a_study_trains_a_factory_and_searches_with_a_cost_file(tmp_path):
    costs = CostMatrix(np.abs(np.arange(10)[:, None] - np.arange(10)))
    shuffled = CostMatrix(costs.values[::-1, ::-1] * np.arange(10, 0, -1), costs.classes[::-1])
    write_costs(shuffled, tmp_path / "costs.csv")
    (tmp_path / "own_network.py").write_text(FACTORY)
    search = {"objective": "robust_cost", "costs": {"sheet": "costs.csv"}, "images": 60}
    network = {"network": "own_network.py:linear", "options": {"classes": 10}, "pni": None}
    params = write_params(tmp_path, attacks={"search": search}, learning_rate=0.05, **network)
    run_command("train", params)
    study, costs = run_command("attack", params), CostMatrix(costs.values * np.arange(1, 11))
    record = study.load("m", "search")
    direct = robust_cost(study.network("m"), *study.images("m", 60), costs, eps=0.05)
    realized_costs = costs.realised(costs.decide(record["logits"]), record["labels"])
    assert realized_costs.mean() == pytest.approx(direct.mean, rel=0.03) and direct.mean > 0
    write_costs(CostMatrix.zero_one(10), tmp_path / "costs.csv")
    assert "costs changed" in str(Study(params).find_error("m", "search"))


def test_only_the_stale_record_is_made_again(demo_copy):
    study = Study(demo_copy)
    before = {
        each: study.get_record_path(*each).stat().st_mtime_ns for each in study.list_records()
    }
    edit("fgsm_eot: {<<: *fgsm, eot: 5}", "fgsm_eot: {<<: *fgsm, eot: 2}")(study)
    for command in "train", "attack", "check":
        run_command(command, demo_copy)
    assert [
        each for each in before if study.get_record_path(*each).stat().st_mtime_ns != before[each]
    ] == [("noisy", "fgsm_eot")]


def test_a_newer_format_is_refused_and_never_overwritten(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(versions, "RECORD_FORMAT", 2)
        Record({}, {}, {}).save(Study(write_params(tmp_path)).get_record_path("m"))
    with pytest.raises(SystemExit, match="Upgrade advcost"):
        run_command("train", tmp_path / "params.yaml")


def test_a_record_of_format_one_still_opens():
    record = Record.load(FIXTURES / "format_1.npz")
    assert record.recipe["parameters"]["objective"] == "untargeted"
    assert record["decisions"].shape == (2000, 1, 1, 1) and record["labels"].shape == (2000,)


def test_the_bar_times_a_shard_from_its_start_and_not_from_the_last_batch(monkeypatch):
    clock, engine = [0.0], SimpleNamespace(passes=0)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    with shards._create_progress_bar(engine, "title", 3, 0) as bar:
        for second in range(2, 100, 2):
            clock[0] = second
            engine.on_batch()
        clock[0] = 100
        bar.update()
        assert "01:40<03:20" in str(bar)


def test_a_smoothed_run_stores_votes_and_its_attack_respects_the_certificate(tmp_path):
    votes = {"smoothed": True, "draws": 300, "images": 40, "defenders": {"MP": {}}}
    attack = votes | {"objective": "untargeted", "norm": "l2", "eps": 1, "eot": 4}
    training = {"sigma": 0.5, "eps": 0, "pni": None, "epochs": 30, "learning_rate": 0.02}
    params = write_params(tmp_path, attacks={"clean": votes, "attack": attack}, **training)
    run_command("train", params)
    study = run_command("attack", params)
    clean, attacked = (study.score_run("m", run).get_votes("MP") for run in ("clean", "attack"))
    assert clean.shape == (40, 10) and (clean.sum(axis=1) == 300).all()
    rule = SmoothedRule.from_rule(DecisionRule(), 10)
    assert rule.find_reachable(clean, 2, 0.001)[np.arange(40), rule.decide(attacked)].all()
    accuracy = study.get_results("m").set_index("run")["mean"]
    assert accuracy["clean"] > max(accuracy["attack"], 50)
    with pytest.raises(ValueError, match="needs a sigma"):
        Study(write_params(tmp_path, attacks={"clean": votes}))
