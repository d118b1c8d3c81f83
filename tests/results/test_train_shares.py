"""Runs with different values of --train-share are ranked, tested and tabled apart."""

import shutil

import pandas as pd
import pytest

from ktray.errors import InputError
from ktray.results.all_runs import gather
from ktray.results.external_predictions import OutsidePredictions
from ktray.results.paper_table import paper_table
from ktray.results.table_cells import curve_points, score_cells
from ktray.results.verdicts import with_verdicts
from ktray.storage import Location
from ktray.training.metrics import AUC
from tests.served_models import ktray
from tests.small_runs import make_run

SHARES = {"all": 1.0, "fifth": 0.2, "twentieth": 0.05}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    quick = {"models": ["trees"], "trials": 1, "max_epochs": 1}
    return {
        name: make_run(results / name, train_share=share, **quick) for name, share in SHARES.items()
    }


@pytest.fixture
def results(runs):
    return runs["all"].root.parent


def stored_aucs(runs, model):
    """The model's test AUC in each run, from the smallest share up."""
    tables = [run.read_table("leaderboard").set_index("model") for run in reversed(runs.values())]
    return [table.loc[model, "test_auc"] for table in tables]


def test_each_share_has_a_column_with_its_own_baseline_and_bold(runs, results):
    gathered = gather(results)
    table = paper_table(gathered, against="mean")
    assert table.titles == ["simulated (5%)", "simulated (20%)", "simulated (100%)"]
    assert list(table.rows) == ["mean", "trees"]
    for model, cells in table.rows.items():
        assert [cell.text for cell in cells] == [f"{auc:.4f}" for auc in stored_aucs(runs, model)]
    columns = zip(*table.rows.values(), strict=True)
    assert [sum(cell.bold for cell in column) for column in columns] == [1, 1, 1]
    assert "share of the training students" in table.caption
    assert gathered.notes == []


def test_a_model_is_tested_only_against_others_at_its_share(results):
    table, pairs = with_verdicts(gather(results), against="mean")
    expected = [[f"{run}/trees", f"{run}/mean"] for run in SHARES]
    assert pairs[["model_a", "model_b"]].to_numpy().tolist() == expected
    assert dict(zip(table["run"], table["train_share"], strict=True)) == SHARES


def test_predictions_made_elsewhere_join_the_runs_on_all_students(runs, results):
    outside = [OutsidePredictions.read(f"theirs={runs['all'].predictions('trees')}")]
    cells = paper_table(gather(results, outside)).rows["theirs"]
    assert [bool(cell.text) for cell in cells] == [False, False, True]
    assert "theirs" not in set(curve_points(score_cells(gather(results, outside), AUC))["model"])
    with pytest.raises(InputError, match="on all training students"):
        gather(runs["fifth"].root, outside)


def test_the_curve_has_the_cells_of_the_chosen_rows(runs, results):
    points = curve_points(score_cells(gather(results), AUC, "trees"))
    assert points["train_share"].tolist() == [0.05, 0.2, 1]
    assert points["score"].tolist() == pytest.approx(stored_aucs(runs, "trees"))
    assert points["score"].between(points["low"], points["high"]).all()
    assert curve_points(score_cells(gather(runs["fifth"].root), AUC)).empty


def test_a_second_run_at_one_share_is_named_as_the_cause_of_a_gap(results, tmp_path):
    copy = shutil.copytree(results.path, tmp_path / "results")
    shutil.copytree(copy / "fifth", copy / "again")
    gathered = gather(Location.parse(copy))
    assert curve_points(score_cells(gathered, AUC, "trees"))["train_share"].tolist() == [0.05, 1]
    assert any("again and fifth" in note or "fifth and again" in note for note in gathered.notes)


def test_outside_predictions_keep_a_name_like_that_of_a_pykt_model(runs, results):
    outside = [OutsidePredictions.read(f"pykt:akt={runs['all'].predictions('trees')}")]
    table = paper_table(gather(results, outside), AUC, "pykt:akt", "pykt:akt,trees")
    assert list(table.rows) == ["pykt:akt", "trees"]


def test_an_item_is_rare_by_its_responses_within_the_share(runs):
    def rare_responses(run):
        slices = run.read_table("slices").query("model == 'mean' and slice == 'rare items'")
        return slices["responses"].sum()

    assert rare_responses(runs["twentieth"]) > rare_responses(runs["all"])


def test_the_command_draws_the_curve_and_keeps_its_table_clean(runs, results, capsys):
    chart = results / "train-share-simulated-auc.csv"
    ktray("leaderboard", results)
    assert chart.name in capsys.readouterr().out
    assert set(pd.read_csv(chart.path)["model"]) == {"mean", "trees"}
    ktray("leaderboard", results, "--rows", "mean")
    assert set(pd.read_csv(chart.path)["model"]) == {"mean"}
    ktray("leaderboard", results, "--table", "latex", "--rows", "trees")
    assert capsys.readouterr().out.endswith("\\end{table}\n")
    assert pd.read_csv(chart.path)["test_auc"].tolist() == pytest.approx(stored_aucs(runs, "trees"))
