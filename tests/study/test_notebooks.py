import re

import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, TRAINING, hash_files
from papermill import inspect_notebook

from advcost import Study
from advcost.intervals import Estimate
from advcost_audit import cli
from advcost_loaders.schema import convert_parameter
from advcost_study.report import names, plots, runner, tables
from advcost_study.report.claims import Claim, evaluate_claim
from advcost_study.report.parameter_files import read_notebook_parameters
from advcost_study.report.saved_notebooks import read_saved_parameters

TEXTS = ["markdown", "html"]


def test_the_demo_runs_the_whole_chain(demo):
    claims = pd.read_csv(Study(demo).figures / "claims.csv")
    assert list(claims) == [
        "paper",
        "item",
        "claim",
        "published",
        "ours",
        "low",
        "high",
        "n",
        "verdict",
        "reason",
        "notebook",
    ]
    assert set(claims["paper"]) == {"hartnett", "popovic", "new"}
    assert claims.query("published == '3.39'")["verdict"].tolist() == ["reproduced"]
    assert Study(demo).load("plain")["clean"][-1] > 0.8


def test_a_second_report_changes_no_byte(demo):
    before = hash_files(Study(demo).figures)
    cli.main(["report", "04_game", "--params", str(demo)])
    assert hash_files(Study(demo).figures) == before


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (bool, "false", False),
        (float, "8/255", 8 / 255),
        (float, "0.5 / 255", 0.5 / 255),
        (float | None, "1e-5", 1e-5),
        (str | None, 2024, "2024"),
        (int | list[str] | None, 3, 3),
        (int | list[str] | None, "cat", ["cat"]),
        (int | list[str] | None, "['no', 'sea lion']", ["no", "sea lion"]),
        (list[float], "1, 2.5", [1, 2.5]),
        (list[float], 4, [4]),
    ],
)
def test_parameters_are_converted(kind, value, expected):
    assert convert_parameter(kind, value, "x") == expected


@pytest.mark.parametrize(
    ("kind", "value"), [(int, 2.5), (int, True), (float, "nan"), (int, "ten"), (str, None)]
)
def test_ill_typed_parameters_are_refused(kind, value):
    with pytest.raises(ValueError, match="x must be"):
        convert_parameter(kind, value, "x")


def test_text_stays_text_in_tables(tmp_path):
    rows = [{"=name": "=cmd|<b>50% & $x_1$\\", "cost": -1.0}]
    tables.write_csv(rows, tmp_path / "t.csv")
    tables.write_latex(rows, tmp_path / "t.tex")
    assert (tmp_path / "t.csv").read_text() == "'=name,cost\n'=cmd|<b>50% & $x_1$\\,-1\n"
    assert r"50\% \& \$x\_1\$\textbackslash{}" in (tmp_path / "t.tex").read_text()
    assert "&lt;b&gt;" in tables.format_html(rows) and "&lt;b&gt;" in tables.format_caption("<b>")


def test_a_latex_table_has_a_caption_a_label_and_right_aligned_numbers(tmp_path):
    (path := tmp_path / "04_game/t.tex").parent.mkdir()
    tables.write_latex([{"rule": "a", "cost": Estimate(1, 0, 2, 9), "n": 9}], path, 2, "At 5%.")
    for expected in r"\caption{At 5\%.}", r"\label{tab:04_game:t}", r"\begin{tabular}{lrr}":
        assert expected in path.read_text()


@pytest.mark.parametrize(
    ("limits", "count", "premise", "expected"),
    [
        ((1, 3), 1, True, ("reproduced", "The interval lies above 0.")),
        ((-1, 3), 1, True, ("unresolved", "The interval includes 0.")),
        ((-3, -1), 1, True, ("contradicted", "The interval has no value above 0.")),
        ((-3, -0.1), 9, True, ("unresolved", "includes 0 when it is widened")),
        ((1, 3), 1, False, ("unresolved", "Too little noise.")),
    ],
)
def test_every_verdict_gives_its_reason(limits, count, premise, expected):
    claim = Claim("new: item", "Text", without_premise="Too little noise.")
    verdict = claim.compute_verdict([Estimate(sum(limits) / 2, *limits, 9)] * count, premise)
    assert verdict.verdict == expected[0] and expected[1] in verdict.reason
    assert "reproduced" not in tables.format_claims([vars(verdict)])


def test_the_code_cells_are_short_and_mostly_visible():
    notebooks = [nbformat.read(path, 4) for path in runner.NOTEBOOKS.glob("*.ipynb")]
    cells = [cell for each in notebooks for cell in each.cells if cell.cell_type == "code"]
    line_counts = np.array([len(cell.source.splitlines()) for cell in cells])
    is_visible = ["hide-input" not in cell.metadata.get("tags", []) for cell in cells]
    assert line_counts.max() <= 25 and line_counts[is_visible].sum() > 0.75 * line_counts.sum()


@pytest.mark.parametrize(
    "path", sorted(runner.NOTEBOOKS.glob("[0-9]*.ipynb")), ids=lambda p: p.stem
)
def test_committed_notebooks_hold_their_answer_and_no_stray_output(path):
    notebook = nbformat.read(path, 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs[0].data["text/markdown"].startswith("**Answer.**")
    assert "What if" not in outputs[0].data["text/markdown"]
    assert {output.output_type for output in outputs} <= {"display_data", "execute_result"}
    images = [output for output in outputs if "image/png" in output.data]
    assert all(len(each.metadata["image/png"]["alt"].split()) > 3 for each in images)
    shown = "".join(each.data.get(f"text/{kind}", "") for each in outputs for kind in TEXTS)
    assert not re.search(r"-0\.0+\b|\b(base|w_layer|a_layer)_\d|\bnan\b|Left out", shown)
    assert notebook.metadata.kernelspec.language == "python"
    assert f"figures/{path.stem}" in (ROOT / "dvc.yaml").read_text()


@pytest.mark.parametrize("path", sorted(runner.NOTEBOOKS.glob("[!t]*.ipynb")), ids=lambda p: p.stem)
def test_papermill_sees_every_parameter(path):
    assert list(inspect_notebook(path)) == list(read_saved_parameters(nbformat.read(path, 4)))


@pytest.mark.parametrize("path", sorted(runner.NOTEBOOKS.glob("[0-9]*")), ids=lambda p: p.stem)
def test_a_notebooks_defaults_are_the_published_parameters(path):
    published = read_notebook_parameters(Study(ROOT / "params.yaml").file)[path.stem]
    assert read_saved_parameters(nbformat.read(path, 4)) == {"params": "params.yaml"} | published
    assert not "02" <= path.stem[:2] <= "14" or {"eps", "images", "seed"} <= published.keys()


def test_table_1a_has_a_row_for_a_variant_that_the_paper_lacks(tmp_path):
    runs = {"clean": {}, "fgsm": {"objective": "untargeted", "steps": 1}}
    runs |= {"pgd": {"objective": "untargeted", "steps": 2}}
    scoring = {"images": 20, "draws": 2, "defenders": {"MP": {}}}
    runs = {name: run | scoring for name, run in runs.items()}
    eot_runs = {f"{name}_eot": runs[name] | {"eot": 2} for name in ("fgsm", "pgd")}
    training = TRAINING | {"eps": "32/255", "epochs": 1}
    noise = {"pni": {"site": "activations", "granularity": "element"}}
    models = {
        "plain": {"train": training | {"pni": None}, "attacks": runs},
        "novel": {"train": training | noise, "attacks": runs | eot_runs},
    }
    values = {"notebooks": {"07_pni_tables": {"resnet_eps": [32]}}, "models": models}
    values["datasets"] = {"digits": {"holdout": 32}}
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(values))
    cli.main(["run", "--params", str(tmp_path / "params.yaml")])
    table = pd.read_csv(tmp_path / "figures/07_pni_tables/table_1a.csv")
    assert table["noise"].tolist() == ["none", "activations, elementwise"]


def test_the_tour_runs_and_shows_what_it_says():
    with runner.use_own_kernel():
        notebook = runner.execute_notebook(runner.NOTEBOOKS / "tour.ipynb", {})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 5
    last_table = [each.data["text/plain"] for each in outputs if "execution_count" in each][-2]
    clean, naive, averaged = (float(row.split()[-2]) for row in last_table.splitlines()[1:])
    assert clean > naive > averaged


def test_an_estimate_keeps_its_columns_together_and_zero_has_no_sign(tmp_path):
    rows = [{"a": None, "b": -1e-9}, {"a": Estimate(-1e-4, -0.001, 2.0, 9), "b": 1.0}]
    tables.write_csv(rows, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "a,a low,a high,b\n,,,0\n-0.0001,-0.001,2,1\n"
    assert "-0.00" not in tables.format_html(rows) + f"{rows[1]['a']:+.2f}"


def test_names_are_not_mathematics_but_a_readers_log_axis_is():
    data = pd.DataFrame([vars(Estimate(2, 1, 300, 9)) | {"run": r"$\y$", "model": r"$\x$"}])
    figure = plots.plot_estimates(data, "run", "cost", hue="model", col="model")
    (axes,) = figure.axes
    axes.set_xscale("log")
    figure.canvas.draw()  # unknown TeX would raise
    assert axes.get_xticklabels()[0].get_parse_math()
    assert names.escape_markdown("<b>*$5_") == "&#60;b&#62;&#42;&#36;5&#95;"


def test_one_cell_among_many_needs_more_to_contradict_a_claim():
    against, level = Estimate(-1.1, -2.1, -0.1, 99), Estimate(0, -1, 1, 99)
    assert evaluate_claim([against])[1] == "contradicted"
    assert evaluate_claim([against, *[level] * 9])[1] == "unresolved"
    assert evaluate_claim([Estimate(-1.5, -2.5, -0.5, 99), *[level] * 9])[1] == "contradicted"


def test_every_table_and_figure_of_both_papers_has_a_verdict():
    claims = pd.read_csv(ROOT / "figures/claims.csv")
    items = set(claims["paper"] + " " + claims["item"])
    assert items >= {f"hartnett table {n}" for n in range(1, 7)} | {
        f"hartnett figure {n}" for n in range(1, 5)
    }
    assert items >= {"popovic table 1a", "popovic table 1b", "popovic checklist"}


def test_at_the_maps_break_even_fraction_the_rule_costs_what_a_constant_decision_does():
    study, run = Study(ROOT / "params.yaml"), "map_eps8_miss200"
    costs = study.get_run_config("resnext", run).costs.build_matrix(
        study.load("resnext").facts["classes"]
    )
    clean, *attacked = (
        costs.values[r["decisions"][:, 0, r.facts["defenders"].index("miss 200"), 0], r["labels"]]
        for r in (study.load(*each) for each in study.list_records() if each[1].startswith("map_"))
        if "resnext" in r.recipe["checkpoints"]
    )
    table = pd.read_csv(ROOT / "figures/14_when_looking_pays/map.csv")
    row = table.set_index(["task", "miss", "eps"]).loc["CIFAR-100", 200, "8/255"]
    fraction, worst = row["break-even, uniform (%)"] / 100, pd.DataFrame([clean, *attacked]).max()
    constant = costs.values[:, study.load("resnext", run)["labels"]].mean(axis=1).min()
    assert (1 - fraction) * clean.mean() + fraction * worst.mean() == pytest.approx(constant, 1e-4)
    gains = np.sort(worst - clean)[::-1]
    attacked_count = np.searchsorted(gains.cumsum(), (constant - clean.mean()) * len(gains))
    assert int(row["break-even, worst-case (%)"] / 100 * len(gains)) == attacked_count


def test_the_papers_table_1_is_printed_whole_under_its_own_eps():
    expected = pd.read_csv(ROOT / "data/published/popovic.csv", comment="#")
    for table, rows in expected.groupby("table"):
        printed = pd.read_csv(ROOT / f"figures/07_pni_tables/table_{table}_published.csv")
        assert printed["trained at"].tolist() == [f"{eps}/255" for eps in rows["eps"]]
        columns = ["clean", "FGSM", "FGSM with EoT", "PGD", "PGD with EoT"]
        actual = printed[[f"{name} (%)" for name in columns]]
        np.testing.assert_array_equal(actual, rows.loc[:, "clean":])
