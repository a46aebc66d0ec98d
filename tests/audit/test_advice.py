"""An audit's advice follows the attacked fraction and the selection, and a rerun keeps both."""

import json
import re
import shutil

import numpy as np
import pytest
from audit_helpers import open_audit, run_audit
from helpers import FIXTURES, hash_files

from advcost_audit import cli, wording
from advcost_audit.findings import Findings
from advcost_audit.shipping import write_rule


@pytest.fixture
def released(tmp_path):
    """What release 0.2.0 wrote for `inputs` with --eps 40/255 --attacked 20%."""
    shutil.unpack_archive(FIXTURES / "audit_format_2.zip", tmp_path / "released")
    return tmp_path / "released"


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def test_uniform_selection_gives_the_released_figures(released):
    expected, actual = (
        read_summary(released),
        Findings(released, selection="uniform").build_summary(),
    )
    ranges = zip(actual.pop("rules_by_share"), expected.pop("rules_by_share"), strict=True)
    assert all(actual == pytest.approx(reference) for actual, reference in ranges)
    for key in expected.keys() - {"checks", "images"}:
        assert actual[key] == pytest.approx(expected[key]), key


def test_by_default_the_attacker_picks_the_inputs(released, capsys):
    findings = Findings(released, 0.05)
    assert findings.advised == "minimum cost at T = 4"
    assert Findings(released, 0.05, "uniform").advised == "minimum cost at T = 1"
    curve = findings.curves[findings.advised]
    largest_gains = np.sort((curve.attacked - curve.clean).image_means)[-7:]  # 5% of 140 images
    expected = curve.clean.mean + largest_gains.sum() / 140
    assert findings.build_summary()["advised_cost"]["mean"] == pytest.approx(expected)
    assert (
        findings.compute_frequencies(findings.advised) * findings.weighted_costs.values
    ).sum() == pytest.approx(expected)
    uniform = Findings(released, 0.05, "uniform").build_summary()["advised_cost"]["mean"]
    for options, cost in ([], expected), (["--selection", "uniform"], uniform):
        cli.main(["compare", str(released), str(released), "--attacked", "5%", *options])
        assert re.search(rf" 5% +{cost:.2f} ", capsys.readouterr().out)


def test_a_rerun_keeps_the_fraction_and_selection_and_archives_a_replaced_rule(released):
    def rerun(*options):
        cli.main(["audit", "--out", str(released), *options])
        summary = read_summary(released)
        return summary["attacked_share"], summary["selection"]

    records, scripts = hash_files(released / "records"), [(released / "ship.py").read_text()]
    assert rerun() == (0.2, "worst_case")
    scripts.append((released / "ship.py").read_text())
    assert rerun("--attacked", "1%", "--selection", "uniform") == (0.01, "uniform")
    script = (released / "ship.py").read_text()
    assert script.startswith("# The rule to use if 1% of inputs are attacked, by up to 40/255")
    assert rerun() == (0.01, "uniform") and (released / "ship.py").read_text() == script
    assert sorted(path.read_text() for path in released.glob("replaced/*")) == sorted(scripts)
    assert hash_files(released / "records") == records


def test_an_edited_cost_file_is_archived(released):
    (released / "decision_costs.csv").write_text("edited")
    write_rule(Findings(released), released)
    assert [path.read_text() for path in released.glob("replaced/*.csv")] == ["edited"]


def test_a_released_audit_is_archived_whole_and_its_fraction_is_kept(inputs, released):
    def hash_records(directory):
        return {path.name: digest for path, digest in hash_files(directory / "records").items()}

    expected, script = hash_records(released), (released / "ship.py").read_text()
    assert run_audit(open_audit(inputs, released, eps="40/255")).fraction == 0.2
    archive = released / "method-3"
    assert hash_records(archive) == expected and Findings(archive).fraction == 0.2
    assert (archive / "ship.py").read_text() == script and not (released / "ship.py").exists()


WIDE_FACTORY = """
import torch, wide_offsets

class Wide(torch.nn.Module):
    classes = ["<b>dark & $x$", "=bright", *map(str, range(2, 30))]
    def forward(self, images):
        level = 30 * (images.mean((1, 2, 3))[:, None] - 0.5)
        offsets = torch.arange(28, device=images.device).eq(25) * wide_offsets.LAST - 20
        return torch.cat([-level, level, offsets.expand(len(images), 28)], 1)
"""


@pytest.mark.parametrize("stored_class_count", [20, 30])
def test_a_change_to_any_class_is_another_model(inputs, tmp_path, stored_class_count):
    def open_with_offset(offset):
        (tmp_path / "wide_offsets.py").write_text(f"LAST = {offset}")
        model = f"{tmp_path}/wide.py:Wide"
        return open_audit(inputs, tmp_path / "out", model=model, costs=None, limit=10)

    (tmp_path / "wide.py").write_text(WIDE_FACTORY)
    run_audit(open_with_offset(0))
    marker = json.loads((path := tmp_path / "out/audit.json").read_text())
    logits = [row[:stored_class_count] for row in marker["behaviour"]["logits"]]
    path.write_text(json.dumps(marker | {"behaviour": marker["behaviour"] | {"logits": logits}}))
    with pytest.raises(ValueError, match="different outputs of the model"):
        open_with_offset(-5)
    open_with_offset(0)


def test_advice_of_higher_cost_shows_its_penalty_and_no_tolerance(inputs, tmp_path):
    findings = run_audit(open_audit(inputs, tmp_path))
    findings.advised, findings.choose_advice = findings.constant, lambda _: findings.constant
    assert findings.estimate_excess(findings.constant, findings.best_input_dependent).mean > 0
    assert "small-sample penalties" in wording.describe_advice(findings)[0]
    assert "already has the lower mean cost" in wording.describe_tolerance(findings)
