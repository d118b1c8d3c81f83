"""This module charts a model's validation score against each hyperparameter that was searched."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ktray.data.natural_order import natural_key
from ktray.explain.drawing import LABEL_POINTS, MUTED, add_axes_in_inches, short_label
from ktray.report.formatting import format_hyperparameter
from ktray.report.hyperparameters import SearchedRange, searched_ranges
from ktray.report.line_chart import ROUND_TICK_STEPS, draw_note, draw_title, note_height
from ktray.runs.record import RunRecord
from ktray.runs.trials import hyperparameter_column
from ktray.training.metrics import Metric

# Sizes in inches
_FIGURE_WIDTH = 5.4
_Y_AXIS_WIDTH = 0.9  # for the ticks and the label
_X_AXIS_HEIGHT = 0.5
_TITLE_HEIGHT = 0.42
_PANEL_HEIGHT = 0.95
_GAP_BETWEEN_PANELS = 0.14

_MAX_PANELS_PER_ROW = 3
_MAX_TICKS = 6
_MAX_TICK_LABEL_LENGTH = 12
_MIN_GRID_CELLS = 4
_MAX_GRID_CELLS = 400

Ticks = dict[float, str]  # a label for each x coordinate


@dataclass(frozen=True)
class ScoreGrid:
    """A model's validation score for every combination of two hyperparameters."""

    model: str
    row_hyperparameter: str
    column_hyperparameter: str
    scores: pd.DataFrame
    best_score: float


@dataclass(frozen=True, kw_only=True)
class SensitivityChart:
    """Scatter plots of one model's trials, with a panel for each hyperparameter."""

    model: str
    colour: str
    objective: Metric
    ranges: Mapping[str, SearchedRange]  # by hyperparameter
    trials: pd.DataFrame  # the model's rows of trials.csv, without the failed ones
    note: str = ""  # small print below the chart

    @property
    def name(self) -> str:
        """The name of the chart's files in charts/, without the suffix."""
        return f"sensitivity-{self.model}"

    @property
    def title(self) -> str:
        return f"{self.model}: score by hyperparameter"

    def table(self) -> pd.DataFrame:
        """Return the chart's numbers, with a row for each trial."""
        columns = ["trial", "state", self.objective.valid_column]
        columns += [hyperparameter_column(name) for name in self.ranges]
        table = self.trials[columns]
        return table.assign(note=self.note) if self.note else table

    def score_grid(self) -> ScoreGrid | None:
        """Tabulate the scores if the search tried every combination of two hyperparameters."""
        if len(self.ranges) != 2:
            return None
        row_hyperparameter, column_hyperparameter = self.ranges.keys()
        complete_trials = self.trials[self.trials["state"] == "complete"]
        scores = complete_trials.pivot_table(
            values=self.objective.valid_column,
            index=hyperparameter_column(row_hyperparameter),
            columns=hyperparameter_column(column_hyperparameter),
        )
        has_gaps = scores.isna().any(axis=None)
        if has_gaps or not _MIN_GRID_CELLS <= scores.size <= _MAX_GRID_CELLS:
            return None
        scores = scores.reindex(index=_in_order(scores.index), columns=_in_order(scores.columns))
        best_score = max(scores.to_numpy().ravel(), key=self.objective.merit)
        return ScoreGrid(self.model, row_hyperparameter, column_hyperparameter, scores, best_score)

    def draw(self) -> Figure:
        """Draw the panels in rows, each row with its y axis labelled once on the left."""
        rows = math.ceil(len(self.ranges) / _MAX_PANELS_PER_ROW)
        columns = math.ceil(len(self.ranges) / rows)  # Four panels are two by two.
        panel_width = (_FIGURE_WIDTH - _Y_AXIS_WIDTH) / columns - _GAP_BETWEEN_PANELS
        panel_height = _PANEL_HEIGHT if rows > 1 else 2 * _PANEL_HEIGHT
        row_height = panel_height + _X_AXIS_HEIGHT
        figure_height = _TITLE_HEIGHT + rows * row_height + note_height(self.note)

        figure = Figure(figsize=(_FIGURE_WIDTH, figure_height))
        draw_title(figure, self.model)
        draw_note(figure, self.note)
        for number, hyperparameter in enumerate(self.ranges):
            row, column = divmod(number, columns)
            left = _Y_AXIS_WIDTH + column * (panel_width + _GAP_BETWEEN_PANELS)
            bottom = figure_height - _TITLE_HEIGHT - row * row_height - panel_height
            axes = add_axes_in_inches(figure, left, bottom, panel_width, panel_height)
            handles = self._draw_panel(axes, hyperparameter)
            if column == 0:
                axes.set_ylabel(f"valid {self.objective.name}")
            else:
                axes.tick_params(labelleft=False, left=False)
        # All panels use the same markers, so the last one's handles serve for all.
        if len(handles) > 1:
            figure.legend(handles=handles, loc="upper right", ncols=2, fontsize=LABEL_POINTS)
        return figure

    def _draw_panel(self, axes: Axes, hyperparameter: str) -> list[Line2D]:
        """Plot each trial's score against one hyperparameter, and return the legend's handles."""
        values = self.trials[hyperparameter_column(hyperparameter)]
        searched_range = self.ranges[hyperparameter]
        if searched_range.get("choices"):
            x, ticks = _categorical_axis(values)
        else:
            x, ticks = _numeric_axis(values, searched_range)
        y = self.trials[self.objective.valid_column].to_numpy()

        pruned = (self.trials["state"] == "pruned").to_numpy()
        handles = axes.plot(x[~pruned], y[~pruned], "o", color=self.colour, ms=4, label="complete")
        if pruned.any():
            handles += axes.plot(x[pruned], y[pruned], "x", color=MUTED, ms=4, label="pruned")
        is_sweep = len(self.ranges) == 1 and values.dtype.kind in "if"
        if is_sweep:  # Nothing else differs between the trials, so their scores form a curve.
            in_order = np.argsort(x[~pruned])
            axes.plot(x[~pruned][in_order], y[~pruned][in_order], color=self.colour, linewidth=1)

        axes.set_xticks(list(ticks), list(ticks.values()), fontsize=LABEL_POINTS - 1)
        x_margin = (max(ticks) - min(ticks)) / 8
        axes.set_xlim(min(ticks) - x_margin, max(ticks) + x_margin)
        axes.set_xlabel(short_label(hyperparameter), labelpad=2)
        axes.margins(y=0.12)
        axes.yaxis.set_major_locator(MaxNLocator(nbins=4, steps=ROUND_TICK_STEPS))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(axis="y")
        return handles


def sensitivity_charts(
    trials: pd.DataFrame, record: RunRecord, colours: Mapping[str, str]
) -> list[SensitivityChart]:
    """Make a chart for each model in `colours` whose trials differ in some hyperparameter."""
    charts = []
    for model, colour in colours.items():
        scored_trials = trials[(trials["model"] == model) & (trials["state"] != "failed")].copy()
        if scored_trials.empty:
            continue

        varied_ranges = {}
        for name, searched_range in searched_ranges(record, model).items():
            column = hyperparameter_column(name)
            if scored_trials[column].nunique() > 1:
                varied_ranges[name] = searched_range
                scored_trials[column] = _restore_dtype(scored_trials[column], searched_range)
        if not varied_ranges:
            continue

        chart = SensitivityChart(
            model=model,
            colour=colour,
            objective=record.settings.objective,
            ranges=varied_ranges,
            trials=scored_trials,
        )
        charts.append(chart)
    return charts


def _restore_dtype(values: pd.Series, searched_range: SearchedRange) -> pd.Series:
    """Convert a hyperparameter's column of trials.csv back to the type in its search space.

    The column is empty in other models' rows, so pandas reads ints as floats and bools as objects.
    """
    examples = searched_range.get("choices") or [searched_range["low"]]
    if all(isinstance(example, bool) for example in examples):
        return values.astype(str) == "True"
    if all(isinstance(example, int | float) for example in examples):
        # The type is int if all the examples are, and float otherwise.
        return values.astype(float).astype(np.result_type(*examples))
    # Beside None, which is stored as an empty cell, the choice 8 is read as 8.0.
    whole_numbers = {f"{example}.0": str(example) for example in examples if type(example) is int}
    return values.astype("str").fillna("None").replace(whole_numbers)


def _in_order(values: pd.Index | pd.Series) -> list[Any]:
    """Sort a hyperparameter's distinct values. Numbers within text go by their size."""
    distinct = values.unique().tolist()
    is_text = isinstance(distinct[0], str)
    return sorted(distinct, key=natural_key if is_text else None)


def _categorical_axis(values: pd.Series) -> tuple[np.ndarray, Ticks]:
    """Return each trial's x coordinate and the ticks, with the sorted choices at 0, 1, 2, …"""
    choices = _in_order(values)
    tick_count = min(len(choices), _MAX_TICKS)
    ticks = {}
    for x in np.linspace(0, len(choices) - 1, tick_count).round():
        ticks[x] = format_hyperparameter(choices[int(x)])[:_MAX_TICK_LABEL_LENGTH]
    return values.map(choices.index).to_numpy(float), ticks


def _numeric_axis(values: pd.Series, searched_range: SearchedRange) -> tuple[np.ndarray, Ticks]:
    """Return each trial's x coordinate, and ticks at the ends and the middle of the range.

    A range that was searched on a log scale is drawn on one.
    """
    low = searched_range["low"]
    high = searched_range["high"]
    is_log_scale = searched_range.get("log")
    middle = math.sqrt(low * high) if is_log_scale else (low + high) / 2
    rounded_middle = round(middle) if isinstance(low, int) else float(f"{middle:.2g}")

    to_x = np.log if is_log_scale else np.asarray
    tick_values = (low, rounded_middle, high)
    ticks = {float(to_x(value)): format_hyperparameter(value) for value in tick_values}
    return to_x(values.to_numpy(float)), ticks
