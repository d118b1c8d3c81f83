"""This module computes the points of the report's line charts.

Each `*_charts` function returns a list, which is empty if there is nothing to show. Its `colours`
maps each model to its colour, in the order of the leaderboard.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktray.explain.held_out import read_first_predictions
from ktray.report.line_chart import Line, LineChart
from ktray.runs.folder import RunFolder
from ktray.training import metrics

MAX_RESPONSES = 1_000_000  # The charts use no more of the test set than this.
_MIN_RESPONSES_PER_POINT = 30

# Responses are grouped into bands by their position in the student's history. Each band has its
# first position, counted from 0, and its label, which counts from 1.
_BAND_STARTS = (0, 1, 5, 20, 50, 200)
_BAND_LABELS = ("1", "2–5", "6–20", "21–50", "51–200", "201+")


@dataclass(frozen=True)
class Predictions:
    """One model's predictions on the test set. Each array has the shape [responses]."""

    model: str
    position: np.ndarray  # in the student's history, from 0
    correct: np.ndarray
    probability: np.ndarray


def read_test_predictions(folder: RunFolder, models: Iterable[str]) -> list[Predictions]:
    """Read the first `MAX_RESPONSES` test predictions of each model that has any."""
    columns = ("position", "correct", "probability")
    all_predictions = []
    for model in models:
        rows = read_first_predictions(folder, model, columns, MAX_RESPONSES, split="test")
        if rows.empty:
            continue
        predictions = Predictions(
            model=model,
            position=rows["position"].to_numpy(),
            correct=rows["correct"].to_numpy(),
            probability=rows["probability"].to_numpy(),
        )
        all_predictions.append(predictions)
    return all_predictions


def search_progress_charts(trials: pd.DataFrame, colours: Mapping[str, str]) -> list[LineChart]:
    """Chart each model's best validation AUC so far, against its trials and against its time.

    A failed trial has no score, but still counts as a trial and adds its seconds.
    """
    lines_by_trials = []
    lines_by_time = []
    for model, colour in colours.items():
        model_trials = trials[trials["model"] == model].sort_values("trial")
        # `fmax` skips the NaN of a failed trial.
        best_so_far = np.fmax.accumulate(model_trials["valid_auc"].to_numpy(float))
        if not np.isfinite(best_so_far).any():
            continue

        # A step line needs a point only where the score improves, and one at its end.
        improves = np.diff(np.nan_to_num(best_so_far), prepend=0) > 0
        last_trial = len(best_so_far) - 1
        shown = np.union1d(np.flatnonzero(improves), [last_trial])
        scores = best_so_far[shown].tolist()
        trials_spent = (shown + 1).tolist()
        seconds_spent = model_trials["seconds"].cumsum().to_numpy()[shown].tolist()
        lines_by_trials.append(Line(model, colour, trials_spent, scores))
        lines_by_time.append(Line(model, colour, seconds_spent, scores))

    if not lines_by_trials:
        return []
    by_trials = LineChart(
        name="budget-by-trials",
        title="Best score so far, by number of trials",
        x_label="trials",
        y_label="best validation AUC",
        lines=lines_by_trials,
        kind="steps",
    )
    by_time = LineChart(
        name="budget-by-time",
        title="Best score so far, by training time",
        x_label="seconds of training",
        y_label="best validation AUC",
        lines=lines_by_time,
        kind="steps",
    )
    return [by_trials, by_time]


def learning_curve_charts(
    trials: pd.DataFrame, curves: pd.DataFrame, colours: Mapping[str, str]
) -> list[LineChart]:
    """Chart training and validation AUC by epoch, for each model's trial with the best AUC."""
    charts = []
    for model, colour in colours.items():
        scored_trials = trials[(trials["model"] == model) & trials["valid_auc"].notna()]
        if scored_trials.empty:
            continue
        best_trial = scored_trials.loc[scored_trials["valid_auc"].idxmax(), "trial"]
        curve = curves[(curves["model"] == model) & (curves["trial"] == best_trial)]
        if curve.empty:
            continue
        epochs = curve["epoch"].tolist()
        chart = LineChart(
            name=f"curve-{model}",
            title=f"{model}, trial {best_trial}",
            x_label="epoch",
            y_label="AUC",
            lines=[
                Line("validation", colour, epochs, curve["valid_auc"].tolist()),
                Line("training", colour, epochs, curve["train_auc"].tolist(), dashed=True),
            ],
        )
        charts.append(chart)
    return charts


def calibration_charts(
    all_predictions: Sequence[Predictions], colours: Mapping[str, str]
) -> list[LineChart]:
    """Make one reliability diagram with a line for each model. Nearly empty bins are left out."""
    lines = []
    for predictions in all_predictions:
        all_bins = metrics.calibration_bins(predictions.correct, predictions.probability)
        bins = [bin_ for bin_ in all_bins if bin_.responses >= _MIN_RESPONSES_PER_POINT]
        if not bins:
            continue
        predicted = [bin_.mean_probability for bin_ in bins]
        observed = [bin_.share_correct for bin_ in bins]
        lines.append(Line(predictions.model, colours[predictions.model], predicted, observed))

    if not lines:
        return []
    chart = LineChart(
        name="calibration",
        title="Predicted against observed",
        x_label="predicted probability",
        y_label="share answered rightly",
        lines=lines,
        kind="diagonal",
    )
    return [chart]


def position_charts(
    all_predictions: Sequence[Predictions], colours: Mapping[str, str]
) -> list[LineChart]:
    """Chart test accuracy and AUC against how far into a student's history a response is."""
    if not all_predictions:
        return []
    positions = all_predictions[0].position  # Every model was tested on the same responses.
    band_of_response = np.searchsorted(_BAND_STARTS, positions, side="right") - 1
    bands = np.flatnonzero(np.bincount(band_of_response) >= _MIN_RESPONSES_PER_POINT)
    if not bands.size:
        return []
    band_masks = [band_of_response == band for band in bands]

    def chart_of(metric_name: str, metric: Callable[[np.ndarray, np.ndarray], float]) -> LineChart:
        lines = []
        for predictions in all_predictions:
            scores = [
                metric(predictions.correct[mask], predictions.probability[mask])
                for mask in band_masks
            ]
            colour = colours[predictions.model]
            lines.append(Line(predictions.model, colour, range(len(bands)), scores))
        return LineChart(
            name=f"position-{metric_name.lower()}",
            title=f"Test {metric_name} by position in the history",
            x_label="response of a student's history",
            y_label=metric_name,
            lines=lines,
            categories=[_BAND_LABELS[band] for band in bands],
        )

    return [chart_of("accuracy", metrics.accuracy), chart_of("AUC", metrics.auc)]
