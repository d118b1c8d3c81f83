"""How the validation score depends on each hyperparameter that was searched."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ktray.explain.drawing import LABEL_POINTS, MUTED, place, short_label
from ktray.report.lines import draw_note, note_inches
from ktray.report.sentences import setting_text
from ktray.runs.record import RunRecord
from ktray.runs.trials import hyperparameter_column
from ktray.training.metrics import Metric

_COLUMNS = 3  # of panels
# In inches:
_WIDTH = 5.4
_LEFT = 0.9
_TOP = 0.42
_PANEL_HEIGHT = 0.95
_GAP = 0.14
_BELOW_PANEL = 0.5

_MOST_TICKS = 6
_MOST_GRID_CELLS = 400


@dataclass(frozen=True)
class GridTable:
    model: str
    down: str
    across: str
    scores: pd.DataFrame  # with a row for each value of `down`, and a column for each of `across`
    best: float


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """One model's trials, in a panel for each hyperparameter."""

    model: str
    colour: str
    objective: Metric
    ranges: Mapping[str, Mapping[str, Any]]  # by hyperparameter, as run.json has them
    trials: pd.DataFrame  # rows of trials.csv that have a score
    note: str = ""  # drawn below it

    @property
    def name(self) -> str:
        return f"sensitivity-{self.model}"

    @property
    def title(self) -> str:
        return f"{self.model}: score by hyperparameter"

    def table(self) -> pd.DataFrame:
        """Return the points that are drawn, with a row for each trial."""
        columns = ["trial", "state", self.objective.valid_column]
        table = self.trials[[*columns, *map(hyperparameter_column, self.ranges)]]
        return table.assign(note=self.note) if self.note else table

    def grid(self) -> GridTable | None:
        """Return the scores as a table, if two hyperparameters had every combination tried."""
        if len(self.ranges) != 2:
            return None
        down, across = self.ranges
        complete = self.trials[self.trials["state"] == "complete"]
        scores = complete.pivot_table(
            self.objective.valid_column, hyperparameter_column(down), hyperparameter_column(across)
        )
        is_full = scores.size >= 4 and scores.notna().all(axis=None)
        if not is_full or scores.size > _MOST_GRID_CELLS:
            return None
        best = max(scores.to_numpy().ravel(), key=self.objective.merit)
        return GridTable(self.model, down, across, scores, best)

    def draw(self) -> Figure:
        columns = min(len(self.ranges), _COLUMNS)
        rows = math.ceil(len(self.ranges) / columns)
        panel_height = _PANEL_HEIGHT if rows > 1 else 2 * _PANEL_HEIGHT
        height = _TOP + rows * (panel_height + _BELOW_PANEL) + note_inches(self.note)
        width = (_WIDTH - _LEFT) / columns - _GAP
        figure = Figure(figsize=(_WIDTH, height))
        figure.text(0.02, 1 - 0.2 / height, self.model, fontsize=10, fontweight="bold")
        draw_note(figure, self.note)

        for number, hyperparameter in enumerate(self.ranges):
            row, column = divmod(number, columns)
            bottom = height - _TOP - (row + 1) * panel_height - row * _BELOW_PANEL
            axes = place(figure, _LEFT + column * (width + _GAP), bottom, width, panel_height)
            handles = self._draw_panel(axes, hyperparameter)
            if column == 0:
                axes.set_ylabel(f"valid {self.objective.name}")
            else:
                axes.tick_params(labelleft=False, left=False)
        figure.legend(handles=handles, loc="upper right", ncols=2, fontsize=LABEL_POINTS)
        return figure

    def _draw_panel(self, axes: Axes, hyperparameter: str) -> list[Line2D]:
        values = self.trials[hyperparameter_column(hyperparameter)]
        x, ticks = _positions(values, self.ranges[hyperparameter])
        y = self.trials[self.objective.valid_column].to_numpy()
        pruned = (self.trials["state"] == "pruned").to_numpy()
        handles = axes.plot(x[~pruned], y[~pruned], "o", color=self.colour, ms=4, label="complete")
        if pruned.any():
            handles += axes.plot(x[pruned], y[pruned], "x", color=MUTED, ms=4, label="pruned")

        axes.set_xticks([*ticks], [*ticks.values()], fontsize=LABEL_POINTS - 1)
        margin = (max(ticks) - min(ticks)) / 8
        axes.set_xlim(min(ticks) - margin, max(ticks) + margin)
        axes.set_xlabel(short_label(hyperparameter), labelpad=2)
        axes.margins(y=0.12)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(axis="y")
        return handles


def sensitivities(
    trials: pd.DataFrame, record: RunRecord, colours: Mapping[str, str]
) -> list[Sensitivity]:
    """Make a chart for each model whose trials differ in some hyperparameter."""
    charts = []
    for model, colour in colours.items():
        scored = trials[(trials["model"] == model) & (trials["state"] != "failed")]
        ranges = {
            name: entry
            for name, entry in searched_ranges(record, model).items()
            if len(scored) and scored[hyperparameter_column(name)].nunique() > 1
        }
        if not ranges:
            continue
        # Beside other models' empty cells, whole numbers and options have lost their type.
        as_searched = {
            hyperparameter_column(name): _as_searched(scored[hyperparameter_column(name)], entry)
            for name, entry in ranges.items()
        }
        chart = Sensitivity(
            model=model,
            colour=colour,
            objective=record.settings.objective,
            ranges=ranges,
            trials=scored.assign(**as_searched),
        )
        charts.append(chart)
    return charts


def searched_ranges(record: RunRecord, model: str) -> dict[str, dict[str, Any]]:
    space = record.spaces.get(model, {})
    return {name: entry for name, entry in space.items() if isinstance(entry, dict)}


def _as_searched(cells: pd.Series, entry: Mapping[str, Any]) -> pd.Series:
    examples = entry.get("choices") or [entry["low"]]
    if all(isinstance(example, bool) for example in examples):
        return cells.astype(str) == "True"
    if all(isinstance(example, int | float) for example in examples):
        return cells.astype(float).astype(np.result_type(*examples))
    return cells.fillna("None").astype(str)


def _positions(values: pd.Series, entry: Mapping[str, Any]) -> tuple[np.ndarray, dict[float, str]]:
    """Place the values along an axis, and label its ticks. Choices are spaced evenly."""
    if entry.get("choices"):
        choices: Sequence[Any] = sorted(values.unique().tolist())
        labelled = np.linspace(0, len(choices) - 1, min(len(choices), _MOST_TICKS)).round()
        ticks = {place: setting_text(choices[int(place)])[:12] for place in labelled}
        return values.map(choices.index).to_numpy(float), ticks
    scale = np.log if entry.get("log") else np.asarray
    low = entry["low"]
    high = entry["high"]
    middle = math.sqrt(low * high) if entry.get("log") else (low + high) / 2
    middle = round(middle) if isinstance(low, int) else float(f"{middle:.2g}")
    ticks = {float(scale(value)): setting_text(value) for value in (low, middle, high)}
    return scale(values.to_numpy(float)), ticks
