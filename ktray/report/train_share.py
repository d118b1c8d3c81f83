"""Chart each model's test score against the share of the students that it was trained on.

`points` has a row for each data set, model and share, with these columns:

| column | holds |
|---|---|
| `data`, `model` | the titles of the chart and of the line. Lines are listed in the rows' order. |
| `train_share` | the value of --train-share |
| `score`, `sd` | the mean and standard deviation over the model's *fits*: its folds and seeds |
| `low`, `high` | the 95% interval of `score`, from resampling the test students |
"""

import re
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ktray.data.tables import csv_bytes
from ktray.explain.drawing import (
    BASELINE_GREY,
    COLOURS,
    LABEL_POINTS,
    add_axes_in_inches,
    label_inches,
    render,
    short_label,
)
from ktray.models.registry import BASELINE
from ktray.report.line_chart import ROUND_TICK_STEPS, draw_note, draw_title, note_height
from ktray.storage import Location
from ktray.training.metrics import Metric

# Sizes in inches
_AXES_LEFT = 0.72
_AXES_WIDTH = 3.5
_LEAST_AXES_HEIGHT = 2.5
_X_AXIS_HEIGHT = 0.52
_TITLE_HEIGHT = 0.34
_LEGEND_HANDLE_WIDTH = 0.6  # for the sample of a line, and the gaps around it
_LEGEND_ROW_HEIGHT = 0.185

# Distances along the x axis, which runs from 0 at the smallest share to 1 at the largest
_MOST_OFFSET_BETWEEN_LINES = 0.008
_LEAST_GAP_BETWEEN_LABELS = 0.11

# With these, the lines can be told apart in black and white too.
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p", "*")
_LINE_STYLES = ("-", "--", "-.")


def write_train_share_charts(
    points: pd.DataFrame, metric: Metric, results: Location
) -> list[Location]:
    """Write each data set's chart to the folder `results` as CSV, SVG, PNG and PDF. List them."""
    files = []
    for data, data_points in points.groupby("data", sort=False):
        chart = TrainShareChart(str(data), data_points, metric)
        content_by_suffix = {"csv": csv_bytes(chart.table()), **render(chart).by_suffix()}
        for suffix, content in content_by_suffix.items():
            file = results / f"{chart.name}.{suffix}"
            if content is None:
                file.delete()  # An earlier one would not match the others.
            else:
                file.write_bytes(content)
                files.append(file)
    return files


@dataclass(frozen=True)
class TrainShareChart:
    """One data set's chart, with a line for each model and an error bar on each point."""

    data: str
    points: pd.DataFrame
    metric: Metric

    @property
    def name(self) -> str:
        """The name of the chart's files, such as `train-share-algebra-log-loss`."""
        return "-".join(re.findall(r"\w+", f"train share {self.data} {self.metric.name.lower()}"))

    @property
    def shows_sd(self) -> bool:
        """Whether every point has several fits, so that the bars can match a table's ± sd."""
        trained = self.points[self.points["model"] != BASELINE]  # Seeds do not repeat the baseline.
        return not trained.empty and bool(trained["sd"].notna().all())

    def table(self) -> pd.DataFrame:
        """Return the chart's numbers, with the score's column named after the metric."""
        return self.points.rename(columns={"score": self.metric.test_column})

    def draw(self) -> Figure:
        """Draw the axes with the legend to their right, and say below them what the bars are."""
        labels = [short_label(model) for model in self.points["model"].unique()]
        note = "Bars: 95% interval from resampling the test students."
        if self.shows_sd:
            note = "Bars: standard deviation over folds and seeds."
        if len(labels) > 1:
            note += " Lines are offset in x."
        axes_bottom = _X_AXIS_HEIGHT + note_height(note)
        axes_height = max(_LEAST_AXES_HEIGHT, _LEGEND_ROW_HEIGHT * len(labels))
        width = _AXES_LEFT + _AXES_WIDTH + _LEGEND_HANDLE_WIDTH + label_inches(labels)

        figure = Figure(figsize=(width, axes_bottom + axes_height + _TITLE_HEIGHT))
        axes = add_axes_in_inches(figure, _AXES_LEFT, axes_bottom, _AXES_WIDTH, axes_height)
        draw_title(figure, self.data)
        draw_note(figure, note)
        x_of_share, is_log_scale = _place_shares(np.unique(self.points["train_share"]))
        handles = self._plot_lines(axes, x_of_share)
        self._label_axes(axes, x_of_share, is_log_scale)
        axes.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(1.02, 1),
            fontsize=LABEL_POINTS,
            borderpad=0,
            borderaxespad=0,
            handlelength=2.6,
            handletextpad=0.5,
        )
        return figure

    def _plot_lines(self, axes: Axes, x_of_share: pd.Series) -> list[Line2D]:
        """Plot each model's line and bars, and return the lines for the legend."""
        lines = self.points.groupby("model", sort=False)
        # Each line is moved sideways a little, so that its bars do not hide those of another.
        room = x_of_share.diff().min() / 3
        step = min(_MOST_OFFSET_BETWEEN_LINES, room / len(lines))
        offsets = step * (np.arange(len(lines)) - (len(lines) - 1) / 2)
        styles = zip(cycle(COLOURS), cycle(_MARKERS), cycle(_LINE_STYLES))

        handles = []
        for (model, line), offset in zip(lines, offsets, strict=True):
            points = line.sort_values("train_share")
            colour, marker, dashes = (
                (BASELINE_GREY, ".", ":") if model == BASELINE else next(styles)
            )
            x = points["train_share"].map(x_of_share) + offset
            low, high = self._bar_ends(points)
            axes.vlines(x, low, high, color=colour, linewidth=0.7, alpha=0.7)
            handles += axes.plot(
                x, points["score"], color=colour, marker=marker, ms=3.5, linestyle=dashes, lw=1.1
            )
        return handles

    def _bar_ends(self, points: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        if self.shows_sd:
            return points["score"] - points["sd"], points["score"] + points["sd"]
        return points["low"], points["high"]

    def _label_axes(self, axes: Axes, x_of_share: pd.Series, is_log_scale: bool) -> None:
        """Put a tick at each share, and label those for which there is room, largest first."""
        labels = {}
        last_labelled = np.inf
        for share, x in x_of_share.iloc[::-1].items():
            has_room = last_labelled - x >= _LEAST_GAP_BETWEEN_LABELS
            labels[x] = f"{100 * share:.3g}%" if has_room else ""
            if has_room:
                last_labelled = x
        axes.set_xticks(list(labels), list(labels.values()))
        scale = " (log scale)" if is_log_scale else ""
        axes.set_xlabel(f"share of the training students{scale}")
        axes.set_ylabel(f"test {self.metric.name}")
        axes.yaxis.set_major_locator(MaxNLocator(nbins=9, steps=ROUND_TICK_STEPS))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(axis="y")
        axes.set_axisbelow(True)


def _place_shares(shares: np.ndarray) -> tuple[pd.Series, bool]:
    """Map two or more sorted shares to x between 0 and 1, and tell whether the scale is a log one.

    The scale is the one that keeps the two closest shares further apart.
    """
    linear = (shares - shares[0]) / (shares[-1] - shares[0])
    logarithmic = np.log(shares / shares[0]) / np.log(shares[-1] / shares[0])
    is_log_scale = bool(np.diff(logarithmic).min() > np.diff(linear).min())
    return pd.Series(logarithmic if is_log_scale else linear, index=shares), is_log_scale
