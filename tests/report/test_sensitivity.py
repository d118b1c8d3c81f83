import re

import pandas as pd
import pytest

import ktray
from ktray.report import write_report
from ktray.report.sensitivity import sensitivity_charts
from ktray.runs.folder import RunFolder
from tests.report.records import record_of

GRID = """
model: dkvmn
settings: {memory_slots: [2, 5, 10, 20], history: [false, true], key_dim: 8, value_dim: 8}
"""


@pytest.fixture(scope="module")
def grid_run(small_log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    (folder / "space.yaml").write_text(GRID)
    flags = {"model": "dkvmn,logistic", "trials": 10, "max_epochs": 2, "launcher": "local"}
    result = ktray.run_search(small_log, space=folder / "space.yaml", results=folder, **flags)
    return RunFolder.open(result.path)


def table_in(run, start):
    page = run.report.read_bytes().decode()
    return re.search(f"<table {start}.*?</table>", page, re.S)[0]


def test_a_grid_over_two_hyperparameters_is_a_table_a_chart_and_a_file(grid_run):
    trials = grid_run.read_table("trials").query("model == 'dkvmn'")
    written = pd.read_csv((grid_run.charts / "sensitivity-dkvmn.csv").path)
    assert list(written) == ["trial", "state", "valid_auc", "memory_slots", "history"]
    assert written["valid_auc"].tolist() == pytest.approx(trials["valid_auc"].tolist())
    assert (written["memory_slots"].dtype, written["history"].dtype) == (int, bool)
    assert b"memory_slots" in (grid_run.charts / "sensitivity-dkvmn.svg").read_bytes()

    cells = re.findall(r"0\.\d{4}", table_in(grid_run, 'class="grid-scores"'))
    in_order = written.sort_values(["memory_slots", "history"])["valid_auc"]
    assert cells == [f"{auc:.4f}" for auc in in_order]
    assert len(cells) == 8


def test_the_page_says_what_the_search_gained_and_what_the_final_fit_trained_on(grid_run):
    scores = grid_run.read_table("trials").query("model == 'dkvmn'")["valid_auc"]
    assert f"{scores.max() - scores.iloc[0]:+.4f}" in table_in(grid_run, 'id="gains"')
    assert b"training and validation students together" in grid_run.report.read_bytes()


def test_importance_needs_enough_complete_trials_also_in_an_earlier_run_s_file(grid_run):
    assert set(grid_run.read_table("importance")["model"]) == {"logistic"}
    importance = grid_run.read_table("importance")
    importance.loc[len(importance)] = "dkvmn", "memory_slots", 0.92
    grid_run.write_table("importance", importance)
    assert write_report(grid_run) == []
    page = grid_run.report.read_bytes().decode()
    shown = "".join(re.findall(r'<table class="importances">.*?</table>', page, re.S))
    assert "learning_rate" in shown
    assert "memory_slots" not in shown


def test_pruned_trials_are_marked_and_failed_ones_left_out():
    spaces = {"mine": {"epochs": {"low": 1, "high": 9}, "dim": 8}}
    trials = pd.DataFrame(
        {
            "model": "mine",
            "trial": [0, 1, 2],
            "state": ["complete", "pruned", "failed"],
            "valid_auc": [0.8, 0.7, None],
            "epochs_setting": [2.0, 5.0, 7.0],
        }
    )
    (chart,) = sensitivity_charts(trials, record_of().changed(spaces=spaces), {"mine": "#000000"})
    (axes,) = chart.draw().axes
    points = {line.get_label(): line.get_xydata().tolist() for line in axes.lines[:2]}
    assert points == {"complete": [[2, 0.8]], "pruned": [[5, 0.7]]}


def test_a_sweep_over_one_number_is_a_curve():
    spaces = {"mine": {"slots": {"choices": [2, 5, 10]}}}
    trials = pd.DataFrame({"slots": [10, 2, 5], "valid_auc": [0.75, 0.6, 0.8]})
    trials = trials.assign(model="mine", state="complete")
    (chart,) = sensitivity_charts(trials, record_of().changed(spaces=spaces), {"mine": "#000000"})
    figure = chart.draw()
    _, curve = figure.axes[0].lines
    assert curve.get_xydata().tolist() == [[0, 0.6], [1, 0.8], [2, 0.75]]
    assert not figure.legends


def test_choices_that_are_not_all_numbers_are_still_in_the_order_of_their_numbers():
    spaces = {"mine": {"top": {"choices": [2, 10, None]}, "size": {"choices": ["8x", "16x"]}}}
    trials = pd.DataFrame({"top": [10, 2, None] * 2, "size": ["16x"] * 3 + ["8x"] * 3})
    trials = trials.assign(model="mine", state="complete", valid_auc=0.7)
    (chart,) = sensitivity_charts(trials, record_of().changed(spaces=spaces), {"mine": "#000000"})
    scores = chart.score_grid().scores
    ticks = [[label.get_text() for label in axes.get_xticklabels()] for axes in chart.draw().axes]
    assert (
        ticks == [list(scores.index), list(scores.columns)] == [["2", "10", "None"], ["8x", "16x"]]
    )
