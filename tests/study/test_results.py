"""The study's records as DataFrames."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.stats import binomtest

from advcost import CostMatrix, Study
from advcost_study.what_if import Overrides, WhatIf


@pytest.fixture(scope="module")
def study():
    return Study(ROOT / "params.yaml")


@pytest.mark.parametrize(
    ("model", "run"),
    [("resnext", "maximin"), ("w_layer_8", "game_aware_eot"), ("resnext", "long_maximin")],
)
def test_the_results_are_the_means_of_the_decisions(study, model, run):
    """The three records hold logits, several noise samples, and several snapshots."""
    decisions, results = study.get_decisions(model, run), study.get_results(model, run)
    assert not decisions.duplicated(["image", "defender", "sample"]).any()
    expected = decisions.groupby("defender")[["correct", "cost"]].mean() * [100, 1]
    last = results.drop_duplicates(["defender", "metric"], keep="last")
    actual = last.pivot(index="defender", columns="metric", values="mean")
    assert actual.to_numpy() == pytest.approx(expected.to_numpy())
    assert (results["n"] == decisions["image"].nunique()).all()


def test_an_accuracys_interval_is_clopper_and_pearsons(study):
    (row,) = study.get_results("base_4", "pgd").itertuples()
    expected = binomtest(round(row.mean * row.n / 100), row.n).proportion_ci()
    assert (row.low / 100, row.high / 100) == pytest.approx(expected, abs=1e-3)
    assert row.eps == 4 / 255


def test_results_csv_has_every_run_and_the_tables_intervals(study):
    results = pd.read_csv(ROOT / "figures/results.csv")
    assert ",".join(results).startswith("model,run,defender,eps,metric,mean,low,high,n,")
    runs = set(zip(results["model"], results["run"].str.split("/").str[0], strict=True))
    assert runs == {key for key in study.list_records() if key[1] != "training"}
    row = results.query("model == 'resnext' and run == 'maximin' and defender == 'MC'").iloc[-1]
    table = pd.read_csv(ROOT / "figures/04_game/table_2.csv", index_col=0).loc["minimum cost"]
    assert [*row["mean":"high"]] == [*table["maxi-min":"maxi-min high"]]


def test_a_defender_with_a_wrong_matrix_pays_by_the_true_one(study):
    results = study.get_results("resnext", "guess_right").query("defender == 'miss 20'")
    decisions = study.get_decisions("resnext", "guess_right").query("defender == 'miss 20'")
    for metric, miss in ("cost", 200), ("assumed cost", 20):
        costs = study.get_costs("resnext", miss=miss)
        expected = costs.realised(decisions["decision"], decisions["label"]).mean()
        assert results.set_index("metric")["mean"][metric] == pytest.approx(expected)


def test_other_costs_change_the_decisions_of_a_record_of_logits(study):
    results = study.get_results("resnext", "clean", CostMatrix.zero_one(100))
    means = results.pivot(index="defender", columns="metric", values="mean")
    assert means["cost"]["MC"] == pytest.approx(1 - means["accuracy"]["MP"] / 100, abs=1e-3)
    changed = WhatIf(study, Overrides(miss=50, images=70, attack=False))
    assert changed.get_decisions("resnext", "clean").query("defender == 'MP'")["cost"].max() == 50


def test_a_difference_of_outcomes_is_paired(study):
    cost = study.get_outcomes("resnext", ["clean", "random_target"])
    gain = (cost["random_target"] - cost["clean"])["MP"]
    clean, attacked = (each.estimate for each in cost.loc["MP"])
    assert gain.mean == pytest.approx(attacked.mean - clean.mean)
    assert gain.estimate.high - gain.estimate.low < (clean.high - clean.low) / 2
    assert np.all((cost.loc["constant"] - cost.loc["constant", "clean"]).astype(float) == 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.get_results("resnxt"), "Did you mean 'resnext'"),
        (lambda study: study.get_results("base_*", "pdg"), "Did you mean 'pgd'"),
        (lambda study: study.get_decisions("base_8", "checklist"), "kept no decisions"),
        (lambda study: study.get_outcomes("base_4", "pgd"), "No run of this model has costs"),
        (lambda study: study.get_outcomes("base_8", "pgd", defender="MC"), "Unknown defender"),
    ],
)
def test_a_bad_name_is_refused(study, call, message):
    with pytest.raises(ValueError, match=message):
        call(study)
