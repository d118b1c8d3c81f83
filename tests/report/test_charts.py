import numpy as np
import pandas as pd
import pytest

from ktray.report import charts

COLOURS = {"a": "red", "b": "blue", "untried": "grey"}
TRIALS = pd.DataFrame(
    [
        ("a", 1, 0.7, 2),
        ("a", 0, np.nan, 1),
        ("a", 2, 0.6, 3),
        ("a", 3, 0.8, 4),
        ("a", 4, 0.75, 5),
        ("b", 0, np.nan, 1),
    ],
    columns=["model", "trial", "valid_auc", "seconds"],
)


def test_the_best_score_only_rises_and_failed_trials_use_budget():
    trials_chart, time_chart = charts.search_progress_charts(TRIALS, COLOURS)
    [by_trial] = trials_chart.lines
    [by_second] = time_chart.lines
    assert (by_trial.label, by_trial.x, by_trial.y) == ("a", [2, 4, 5], [0.7, 0.8, 0.8])
    assert by_second.x == [3, 10, 15]


def test_the_curves_are_those_of_the_best_trial():
    epochs = pd.DataFrame(
        [("a", 1, 1, 0.1, 0.2), ("a", 3, 1, 0.6, 0.7), ("a", 3, 2, 0.9, 0.8)],
        columns=["model", "trial", "epoch", "train_auc", "valid_auc"],
    )
    [chart] = charts.learning_curve_charts(TRIALS, epochs, COLOURS)
    assert {line.label: line.y for line in chart.lines} == {
        "training": [0.6, 0.9],
        "validation": [0.7, 0.8],
    }


def test_scores_are_split_by_position_and_thin_points_are_left_out():
    position = np.repeat([0, 1, 4, 5, 300], [40, 20, 20, 40, 4])
    correct = np.arange(len(position)) % 2
    probability = np.where(position == 0, 0.85 - 0.7 * correct, 0.15 + 0.7 * correct)
    probability[position == 300] = 0.55
    predictions = [charts.Predictions("a", position, correct, probability)]
    for chart in charts.position_charts(predictions, COLOURS):
        assert (chart.categories, chart.lines[0].y) == (["1", "2–5", "6–20"], [0, 1, 1])
    [line] = charts.calibration_charts(predictions, COLOURS)[0].lines
    assert (line.x, line.y) == (pytest.approx([0.15, 0.85]), pytest.approx([1 / 3, 2 / 3]))


def test_only_the_test_is_read_and_no_more_of_it_than_the_limit(finished_run, monkeypatch):
    stored = finished_run.read_predictions("dkt", "test")["probability"]
    np.testing.assert_array_equal(
        charts.read_test_predictions(finished_run, ["dkt"])[0].probability, stored
    )
    monkeypatch.setattr(charts, "MAX_RESPONSES", 100)
    assert len(charts.read_test_predictions(finished_run, ["dkt"])[0].correct) == 100
