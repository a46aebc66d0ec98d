import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from audit_helpers import BRIGHT, DARK, open_audit, run_audit
from helpers import FIXTURES, hash_files
from papermill import inspect_notebook
from PIL import Image
from safetensors.torch import save_file

import advcost
from advcost import CostMatrix, Record, Study
from advcost.pgd_loop import AttackResult
from advcost.threat import L2, Linf
from advcost_audit import breakdown, cli, wording
from advcost_audit.audit import Audit
from advcost_audit.compare_page import compare_audits
from advcost_audit.examples import quantise_attack, write_examples
from advcost_audit.findings import Findings
from advcost_audit.options import AuditOptions
from advcost_audit.shipping import render_rule
from advcost_loaders.models.build import build_network
from advcost_loaders.tables.class_names import ClassNames
from advcost_loaders.tables.frequencies import compute_class_weights
from advcost_study.report import runner
from advcost_study.report.tables import write_costs


def test_the_command_writes_a_self_contained_report_with_text_as_text(inputs, tmp_path):
    cli.main(
        ["audit", "--out", str(tmp_path), *(f"--{key}={value}" for key, value in inputs.items())]
    )
    summary, html = (
        json.loads((tmp_path / "summary.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert (
        summary["advised_rule"].startswith("minimum cost") and summary["verdict"] == "not detected"
    )
    assert (
        summary["worst_case_cost"]["mean"]
        < summary["constant_cost"]["mean"]
        == pytest.approx(2.5, abs=0.1)
    )
    assert summary["images"]["repeats"] == 1 and "broken.png" in summary["images"]["unreadable"][0]
    assert "answering “&lt;b&gt;dark &amp; $x$” when the truth is “=bright”. It costs 50" in html
    assert (
        not re.search('<b>|<i>|<script|https?:|(src|href)="(?!data:)', html)
        and html.count("<img") > 2
    )
    assert "worst for each image" in html and "assumes all inputs are attacked" in html
    assert html.index("<img") < html.index("<table") < html.index("<details")
    private = Path(inputs["images"]).parent.name
    assert private not in html + json.dumps(summary)
    assert "'=bright" in (tmp_path / "figures/class_pairs.csv").read_text()


def test_a_missing_file_gets_one_line(inputs, tmp_path):
    options = inputs | {"out": tmp_path, "frequencies": tmp_path / "absent.csv"}
    with pytest.raises(SystemExit, match=r"^advcost: [^\n]*absent.csv does not exist.$"):
        cli.main(["audit", *(f"--{key}={value}" for key, value in options.items())])


def test_the_worst_case_is_the_exact_one(inputs, tmp_path):
    found = run_audit(case := open_audit(inputs, tmp_path))
    images, labels = case.scored.to_tensor(), case.scored.labels
    shifted_logits = [
        case.engine.compute_logits(case.engine.to_device(images + shift / 255))
        for shift in np.linspace(-12, 12, 49)
    ]
    for name, rule in found.rules.items():
        exact = np.max(
            [case.costs.realised(rule.decide(z), labels) for z in shifted_logits], axis=0
        )
        assert np.array_equal(found.compute_outcome(name).image_means, exact)
    listed = [row["worst-case cost"] for row in breakdown.tabulate_files(found)]
    assert listed == sorted(
        filter(None, found.compute_outcome(found.best_input_dependent).image_means), reverse=True
    )
    swept = [worst[found.best_input_dependent].mean for worst in found.get_costs_by_eps().values()]
    assert swept == sorted(swept) and swept[0] < swept[-1]
    script = (
        "import sys, pathlib; from advcost_audit.findings import Findings;"
        "print(Findings(pathlib.Path(sys.argv[1])).advised, 'torch' in sys.modules)"
    )
    alone = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert alone.stdout == f"{found.advised} False\n"


def test_no_figure_is_better_than_what_the_checklists_attacks_found(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "advcost.search.attack.Search.__call__", lambda _, x, y, **__: AttackResult(x, y)
    )
    found = run_audit(open_audit(inputs, tmp_path))
    left = found.records["checklist"]["score_based"].mean()
    assert found.build_summary()["attacked_accuracy"]["mean"] <= left + 1e-6 < 0.96
    assert found.compute_outcome("most probable").mean > 1


def test_an_audit_of_the_first_release_is_kept_whole(inputs, tmp_path, monkeypatch):
    """The archive holds the records and summary that it wrote for these inputs."""
    shutil.unpack_archive(FIXTURES / "audit_format_1.zip", tmp_path)
    before = {p.relative_to(tmp_path): p.read_bytes() for p in tmp_path.rglob("*.*")}
    monkeypatch.chdir(Path(inputs["images"]).parent)
    found = run_audit(open_audit(inputs | {"model": "audited.py:Brightness"}, tmp_path))
    assert before == {name: (tmp_path / "method-1" / name).read_bytes() for name in before}
    earlier = json.loads((tmp_path / "method-1/summary.json").read_text())
    assert earlier.keys() <= found.build_summary().keys()
    assert earlier["images"].keys() <= found.build_summary()["images"].keys()
    assert found.build_summary()["attacked_accuracy"] == pytest.approx(earlier["attacked_accuracy"])
    assert len(Record.load(tmp_path / "method-1/records/scored.npz")["labels"]) == 140


def test_a_network_of_a_study_can_be_audited(demo, digits, tmp_path):
    images = digits.get_split("test", 40)
    for number, (pixels, label) in enumerate(zip(images.items, images.labels, strict=True)):
        (tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "images" / str(label) / f"{number}.png")
    case = Audit(
        AuditOptions(f"{demo}:plain", images=tmp_path / "images", eps=0.1, out=tmp_path / "out")
    )
    pixels = case.engine.to_device(case.scored.to_tensor())
    with case.engine.activate(0):
        torch.testing.assert_close(
            case.engine.compute_logits(pixels).cpu(), Study(demo).network("plain")(pixels.cpu())
        )


def test_the_notebook_has_the_commands_options():
    parameters = inspect_notebook(runner.NOTEBOOKS / "audit.ipynb")
    assert {name: eval(each["default"]) for name, each in parameters.items()} == vars(
        AuditOptions()
    )


def test_an_audit_resumes_and_never_overwrites_another(inputs, tmp_path):
    first = run_audit(open_audit(inputs, tmp_path)).build_summary()
    kept = (tmp_path / "records/scored.npz").stat().st_mtime_ns
    (tmp_path / "records/choice.npz").unlink()
    assert run_audit(open_audit(inputs, tmp_path)).build_summary() == first
    for change in {"eps": 0.1}, {"costs": None}, {"variant": "Rounded"}, {"limit": 50}:
        with pytest.raises(ValueError, match="another audit"):
            open_audit(inputs, tmp_path, **change)
    with pytest.raises(ValueError, match="other files"):
        open_audit(inputs, tmp_path / "records")
    assert (tmp_path / "records/scored.npz").stat().st_mtime_ns == kept


@pytest.mark.parametrize("variant", ["Cut", "Rounded"])
def test_a_model_without_gradients_gets_black_box_attacks_and_no_all_clear(
    inputs, tmp_path, variant
):
    found = run_audit(open_audit(inputs, tmp_path, variant))
    clean, attacked = found.estimate_accuracy()
    assert found.verdict == "obfuscated" and attacked.mean < clean.mean
    assert "must not be taken as safe" in wording.describe_advice(found)[0]


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("Softmax", "probabilities"),
        ("Backwards", "class order"),
        ("Stuck", "chance is 50%"),
        ("Shy", "evaluation mode switches off"),
        ("Brightnes", "Did you mean 'Brightness'"),
    ],
)
def test_faults_are_caught_before_the_long_work(inputs, tmp_path, variant, message):
    with pytest.raises(ValueError, match=message):
        open_audit(inputs, tmp_path, variant)
    assert not list(tmp_path.iterdir())


def test_noise_can_be_kept_or_dropped_and_dropout_is_no_fault(inputs, tmp_path):
    assert not open_audit(inputs, tmp_path / "a", "Dropping").engine.profile.is_stochastic
    assert not open_audit(
        inputs, tmp_path / "b", "Shy", training_noise="drop"
    ).engine.profile.is_stochastic
    found = run_audit(open_audit(inputs, tmp_path / "c", "Shy", training_noise="keep", limit=30))
    assert found.build_summary()["random"] and found.compute_outcome(
        found.best_input_dependent
    ).samples.shape == (30, 8)
    assert not found.has_enough_images


def test_deployment_frequencies_reweight_the_costs(inputs, tmp_path):
    (tmp_path / "f.csv").write_text(f"class;share\n{DARK};98,5%\n{BRIGHT};1,5%\n")
    found = run_audit(open_audit(inputs, tmp_path / "out", frequencies=str(tmp_path / "f.csv")))
    assert found.build_summary()["constant_answer"] == DARK
    assert found.build_summary()["constant_cost"]["mean"] == pytest.approx(0.015 * 50)


@pytest.mark.parametrize(
    "text",
    [
        "0,0.75\n1,0.25",
        "Frequencies\n\nclass;share\n0;75 %\n1;25,0%",
        "count,label\n300,0\n100,1",
        ",class,id,frequency\n0,1,7,1\n1,0,8,3",
    ],
)
def test_frequency_tables_as_people_write_them(tmp_path, text):
    (path := tmp_path / "f.csv").write_text(text)
    assert compute_class_weights(path, ClassNames([["0"], ["1"]]), np.arange(2)).tolist() == [
        1.5,
        0.5,
    ]


@pytest.mark.parametrize("text", ["0,7,3\n1,8,1", "class,count,share\n0,1,0.7", "", "0,70%\n1,0.3"])
def test_unclear_frequencies_are_never_guessed(tmp_path, text):
    (path := tmp_path / "f.csv").write_text(text)
    with pytest.raises(ValueError, match=r'one headed "frequency"|mixes percentages'):
        compute_class_weights(path, ClassNames([["0"], ["1"]]), np.arange(2))


def test_a_directory_saved_by_macos_matches_its_accented_class():
    assert ClassNames([["th\u00e9"], ["caf\u00e9"]]).find_index("Cafe\u0301", "images") == 1


def test_classes_match_by_name_or_number():
    numbered = ClassNames.infer(None, 12, ["0", "10", "2", "11"])
    assert [numbered.find_index(name, "x") for name in ("10", "2", "02")] == [10, 2, 2]
    absent = ClassNames.infer(None, 3, ["cat", "emu"], ["Emu", "dog", "Cat"])
    assert absent.find_index("emu", "x") == 2
    cost_file = CostMatrix(
        [[0, 1, 2], [3, 0, 4], [5, 6, 0], [7, 8, 9]], ["Emu", "cat", "dog"], ["ask"]
    )
    assert absent.reorder_costs(cost_file, "x").values.tolist() == [
        [0, 4, 3],
        [6, 0, 5],
        [1, 2, 0],
        [8, 9, 7],
    ]
    with pytest.raises(ValueError, match="order is unknown"):
        ClassNames.infer(None, 3, ["cat", "emu"])
    with pytest.raises(ValueError, match="Did you mean 'dog'"):
        absent.find_index("dgo", "x")


@pytest.mark.parametrize("name", ["resnet18", "torchvision/resnet18"])
def test_named_models_take_weights_with_their_own_classes_and_preprocessing(tmp_path, name):
    import torchvision

    network = torchvision.models.resnet18(num_classes=2).eval()
    save_file(network.state_dict(prefix="module."), tmp_path / "w.safetensors")
    subject, images = (
        build_network(name, weights=tmp_path / "w.safetensors"),
        torch.rand(1, 3, 32, 32),
    )
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(subject.model.eval()(images), network(normalise(images)))
    assert subject.preprocessing(Image.new("RGB", (500, 300))).size == (224, 224)


@pytest.mark.parametrize("levels", [8, 2.6])
def test_saved_examples_stay_within_eps(levels):
    clean = torch.arange(256).view(1, 1, 16, 16) / 255
    for sign in 1, -1:
        saved = quantise_attack(
            clean, (clean + sign * levels / 255).clamp(0, 1), Linf(levels / 255)
        )
        assert ((saved - clean).abs().max() * 255).round() == int(levels)


def test_a_fractional_eps_truncates_only_the_pixels_that_would_exceed_it():
    clean = torch.full((1, 1, 1, 2), 128 / 255)
    saved = quantise_attack(clean, clean + torch.tensor([2.6, 1.6]) / 255, Linf(2.6 / 255))
    assert torch.allclose(saved, clean + 2 / 255)


def test_saved_examples_stay_within_an_l2_eps():
    clean = torch.full((1, 1, 16, 16), 128 / 255)
    saved = quantise_attack(clean, clean + 2.6 / 255, L2(16 * 2.6 / 255))
    assert torch.allclose(saved, clean + 2 / 255)


def test_an_l2_audit_equals_the_linf_audit_of_the_same_brightness_change(inputs, tmp_path):
    """On 48 pixels, the mean can change by the L2 eps over the square root of 48."""
    options = inputs | {"norm": "l2", "eps": 12 / 255 * 48**0.5, "out": tmp_path / "l2"}
    cli.main(["audit", *(f"--{key}={value}" for key, value in options.items())])
    summary = json.loads((tmp_path / "l2/summary.json").read_text())
    expected = run_audit(open_audit(inputs, tmp_path / "linf")).build_summary()
    assert (summary["norm"], expected["norm"], summary["verdict"]) == ("l2", "linf", "not detected")
    assert (
        Findings(tmp_path / "l2").estimate_accuracy()
        == Findings(tmp_path / "linf").estimate_accuracy()
    )
    assert "length up to 0.326" in (tmp_path / "l2/ship.py").read_text()
    with pytest.raises(ValueError, match="different norms"):
        compare_audits(tmp_path / "l2", tmp_path / "linf")
    with pytest.raises(ValueError, match="different parameters"):
        open_audit(inputs, tmp_path / "linf", norm="l2")


@pytest.mark.parametrize("levels", [0.8, 12])
def test_examples_are_true_attacks_at_any_eps(inputs, tmp_path, levels):
    case = open_audit(inputs, tmp_path, eps=levels / 255, costs=None, limit=None)
    found = run_audit(case)
    shown = write_examples(found, tmp_path / "examples")
    assert shown
    for number in range(1, len(shown) + 1):
        clean = np.asarray(Image.open(tmp_path / f"examples/{number}_clean.png")) / 255
        if levels < 1:
            attacked = np.load(tmp_path / f"examples/{number}_attacked.npy")
        else:
            attacked = np.asarray(Image.open(tmp_path / f"examples/{number}_attacked.png")) / 255
        assert (clean.mean() > 0.5) != (attacked.mean() > 0.5)
        assert abs(clean.mean() - attacked.mean()) <= levels / 255 + 1e-6


def test_the_advice_follows_the_attacked_fraction(inputs, tmp_path):
    options = inputs | {"eps": "90/255", "out": tmp_path}
    everything = run_audit(open_audit(options, tmp_path))
    assert everything.advised == everything.constant == everything.ranges[-1].rule
    assert "1 in 1,000: use “m" in wording.describe_advice(everything)[1]
    records = hash_files(tmp_path / "records")
    cli.main(["audit", "--out", str(tmp_path), "--attacked", "0.1%", "--selection", "uniform"])
    summary = json.loads((tmp_path / "summary.json").read_text())
    clean, worst = (summary[key]["mean"] for key in ("clean_cost", "worst_case_cost"))
    assert summary["advised_rule"] == summary["rules_by_share"][0]["rule"] != everything.constant
    assert summary["advised_cost"]["mean"] == pytest.approx(0.999 * clean + 0.001 * worst)
    assert hash_files(tmp_path / "records") == records
    rule, constant = summary["advised_rule"], everything.constant
    everything = Findings(tmp_path)
    even = everything.estimate_break_even(rule, constant)
    assert everything.compute_outcome(rule, even.mean).mean == pytest.approx(
        everything.compute_outcome(constant).mean
    )
    assert 0 < even.low < even.mean < even.high < 1
    with pytest.raises(SystemExit, match="fraction from 0 to 1"):
        cli.main(["audit", "--out", str(tmp_path), "--attacked", "5"])


def test_the_tolerance_is_where_the_advice_would_lose(inputs, tmp_path):
    found = run_audit(open_audit(inputs, tmp_path))
    factor, competitor = found.tolerance
    actual, reference = found.compute_frequencies(found.advised), np.zeros((3, 2))
    reference[found.costs.actions.index(competitor.split("“")[1][:-1])] = actual.sum(axis=0)
    unhelpful = found.weighted_costs.values * factor ** np.sign(actual - reference)
    assert factor > 1 and (actual * unhelpful).sum() == pytest.approx((reference * unhelpful).sum())


def test_the_temperature_is_the_best_of_a_wide_range_though_few_are_searched(inputs, tmp_path):
    found = run_audit(case := open_audit(inputs, tmp_path, eps=30 / 255))
    images, labels = case.calibration.to_tensor(), case.calibration.labels
    shifted_logits = [
        case.engine.compute_logits(images + shift / 255) for shift in np.linspace(-30, 30, 121)
    ]
    exact = {
        name: np.max(
            [case.costs.realised(rule.decide(z), labels) for z in shifted_logits], axis=0
        ).mean()
        for name, rule in found.choice.rules.items()
    }
    assert len(exact) == 9 and exact[found.best_input_dependent] == min(exact.values())


@pytest.mark.parametrize("model", ["Brightness", "Pair", "timm", "torchvision", "constant"])
def test_the_lines_to_ship_give_the_reports_clean_cost(inputs, tmp_path, monkeypatch, model):
    options, named = inputs | {"out": tmp_path / "out"}, model in ("timm", "torchvision")
    if named:
        name = "test_resnet" if model == "timm" else "torchvision/squeezenet1_1"
        network = build_network(name, 2).backbone.eval()
        torch.save(network.state_dict(), tmp_path / "w.pt")
        for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (14, 5, 7, 3))):
            (directory := tmp_path / "images" / [DARK, BRIGHT][number % 2]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{number}.png")
        options |= {"model": name, "weights": str(tmp_path / "w.pt"), "size": 32, "queries": 1}
        options |= {"images": str(tmp_path / "images"), "eps": 0.01}
        monkeypatch.setattr("advcost_audit.task.check_class_order", lambda *_, **__: None)
    elif model == "constant":
        options["eps"] = 0.4
    else:
        options["model"] = options["model"].replace("audited.py:Brightness", f"more.py:{model}")
    found = run_audit(case := Audit(AuditOptions(**options)))
    found.advised = list(found.rules)[-1] if named else found.advised
    network = network if named else build_network(options["model"]).backbone
    monkeypatch.chdir(tmp_path)
    write_costs(found.weighted_costs, tmp_path / "decision_costs.csv")
    table = [row for row in breakdown.tabulate_images(found) if row["split"] == "scored"]
    assert len(breakdown.tabulate_images(found)) == len(case.calibration) + len(case.scored)
    shipped = {}
    exec(render_rule(found), shipped)
    decisions = [shipped["answer"](network, Path(options["images"], row["file"])) for row in table]
    assert decisions == [row["clean answer"] for row in table]
    realized_costs = found.weighted_costs.realised(
        [*map(found.costs.actions.index, decisions)], found.labels
    )
    assert realized_costs.mean() == pytest.approx(found.build_summary()["clean_cost"]["mean"])
    if named:
        with case.engine.activate(0):
            audited = case.engine.compute_logits(case.scored[:1].to_tensor())[0]
        assert shipped["logits_of"](network, case.scored.items[0]) == pytest.approx(
            audited, abs=1e-5
        )


def test_an_edit_to_a_module_that_the_factory_imports_is_another_model(inputs, tmp_path):
    factory = "import helper, torch\nclass Net(torch.nn.Module):\n  forward = helper.forward"
    (tmp_path / "indirect.py").write_text(factory)

    def open_with(gain):
        sys.modules.pop("helper", None), sys.modules.pop("indirect", None)
        (tmp_path / "helper.py").write_text(
            f"forward = lambda _, x: (x.mean((1, 2, 3))[:, None] - 0.5) * x.new([-1, 1]) * {gain}"
        )
        return open_audit(inputs, tmp_path / "out", model=f"{tmp_path}/indirect.py:Net")

    assert open_with(9).recipe == open_with(9.0).recipe
    with pytest.raises(ValueError, match="outputs of the model"):
        open_with(10)


def test_two_audits_are_compared_in_pairs(inputs, tmp_path, capsys):
    a, b = (
        run_audit(open_audit(inputs, tmp_path / name, name)) for name in ("Brightness", "Steep")
    )
    paths = [str(tmp_path / name) for name in ("Brightness", "Steep")]
    cli.main(["compare", *paths, "--out", str(tmp_path)])
    difference = b.compute_outcome(b.advised).mean - a.compute_outcome(a.advised).mean
    expected = f"ship A (Brightness), with the rule “{a.advised}”. It costs {difference:.3f} ["
    page = (tmp_path / "comparison.html").read_text()
    assert expected in capsys.readouterr().out and expected in page and DARK not in page
    summary = json.loads((tmp_path / "comparison.json").read_text())
    assert sum(row["contribution"] for row in summary["classes"]) == pytest.approx(-difference)
    run_audit(open_audit(inputs, tmp_path / "few", limit=50))
    text = compare_audits(tmp_path / "Brightness", tmp_path / "few")
    assert "cost favours neither" in text and "Neither costs clearly less" in text
    text = compare_audits(tmp_path / "few", tmp_path / "Steep", attacked=0.01)
    assert int(re.search(r"cannot tell.*about (\S+) scored", text)[1].replace(",", "")) > 50
    for name, change in {"eps": {"eps": 0.1}, "costs": {"costs": None}}.items():
        run_audit(open_audit(inputs, tmp_path / name, **change))
        with pytest.raises(ValueError, match=f"different {name}"):
            compare_audits(tmp_path / "Brightness", tmp_path / name)
    with pytest.raises(ValueError, match="no finished audit"):
        compare_audits(tmp_path / "Brightness", tmp_path / "absent")


def test_python_reads_what_the_audit_reads(inputs, tmp_path):
    with pytest.warns(UserWarning, match="broken.png"):
        loaded = advcost.load(inputs["model"], inputs["images"], costs=inputs["costs"])
    case = open_audit(inputs, tmp_path)
    assert torch.equal(loaded.images[len(case.calibration) :], case.scored.to_tensor())
    assert loaded.costs.actions == (DARK, BRIGHT, "refer")
    result = advcost.robust_cost(*loaded, eps="12/255", rule="most_probable")
    assert result.mean == pytest.approx((12 * 50 + 12 * 5) / 200)


def test_the_certificate_and_the_attack_bracket_the_exact_cost(inputs, tmp_path):
    """Smoothing leaves a linear model's decisions as they are."""
    options = {"costs": None, "norm": "l2", "eps": 0.326}
    exact = run_audit(open_audit(inputs, tmp_path, **options)).scored.errors.mean
    findings = run_audit(open_audit(inputs, tmp_path, certify=0.5, **options))
    (row,) = breakdown.tabulate_certificates(findings)
    assert exact - 0.03 < row["attack"].mean <= exact + 0.02 < row["certified"].mean < 2 * exact
    with pytest.raises(ValueError, match="needs --norm l2"):
        open_audit(inputs, tmp_path, certify=0.5)


def test_a_mistyped_directory_is_named(tmp_path):
    with pytest.raises(SystemExit, match="typo holds no finished audit"):
        cli.main(["audit", "--out", str(tmp_path / "typo"), "--attacked", "1%"])
