"""This module draws the report's line charts, small enough to be read on a phone."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ktray.explain.drawing import LABEL_POINTS, MUTED, add_axes_in_inches, label_inches, short_label

# Sizes in inches
_FIGURE_WIDTH = 4.1
_AXES_LEFT = 0.72
_AXES_WIDTH = 3.22
_AXES_HEIGHT = 1.9
_DIAGONAL_AXES_HEIGHT = 2.6
_X_AXIS_HEIGHT = 0.52  # for the ticks and the label
_TITLE_HEIGHT = 0.42
_TITLE_FROM_TOP = 0.2
_LEGEND_FROM_TOP = 0.3
_LEGEND_WIDTH = 4.0
_LEGEND_HANDLE_WIDTH = 0.33  # for the sample of a line, and the gaps around it
_LEGEND_ROW_HEIGHT = 0.19
_NOTE_ROW_HEIGHT = 0.13

_TEXT_LEFT = 0.02  # as a share of the figure's width
_NOTE_FONT_SIZE = 7
_NOTE_CHARACTERS_PER_ROW = 76
_MAX_POINTS_WITH_MARKERS = 20
_TOP_ZORDER = 100
ROUND_TICK_STEPS = (1, 2, 5, 10)


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False


@dataclass(frozen=True, kw_only=True)
class LineChart:
    """The data of a line chart, which can be drawn or turned into a table."""

    name: str  # of its files in charts/, without the suffix
    title: str
    x_label: str  # The two labels are also the columns of its CSV file.
    y_label: str
    lines: Sequence[Line]
    # "steps" holds each value until the next point. "diagonal" adds the reference line y = x.
    kind: Literal["plain", "steps", "diagonal"] = "plain"
    categories: Sequence[str] = ()  # if given, the labels of x = 0, 1, …
    note: str = ""  # small print below the chart

    def table(self) -> pd.DataFrame:
        """Return the chart's numbers, with a row for each point."""
        points = []
        for line in self.lines:
            for x, y in zip(line.x, line.y, strict=True):
                x_cell = self.categories[int(x)] if self.categories else x
                points.append((line.label, x_cell, y))
        table = pd.DataFrame(points, columns=["line", self.x_label, self.y_label])
        return table.assign(note=self.note) if self.note else table

    def draw(self) -> Figure:
        """Draw the title, the legend, the axes and the note, from top to bottom."""
        labels = [short_label(line.label) for line in self.lines]
        legend_entry_width = label_inches(labels) + _LEGEND_HANDLE_WIDTH
        legend_columns = max(int(_LEGEND_WIDTH / legend_entry_width), 1)
        legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(labels) / legend_columns)
        axes_height = _DIAGONAL_AXES_HEIGHT if self.kind == "diagonal" else _AXES_HEIGHT
        axes_bottom = _X_AXIS_HEIGHT + note_height(self.note)
        figure_height = axes_bottom + axes_height + legend_height + _TITLE_HEIGHT

        figure = Figure(figsize=(_FIGURE_WIDTH, figure_height))
        axes = add_axes_in_inches(figure, _AXES_LEFT, axes_bottom, _AXES_WIDTH, axes_height)
        draw_title(figure, self.title)
        draw_note(figure, self.note)
        handles = self._plot_lines(axes)
        _draw_legend(figure, handles, labels, legend_columns)
        self._label_axes(axes)
        return figure

    def _plot_lines(self, axes: Axes) -> list[Line2D]:
        """Plot the lines, with the first one on top, and return their handles for the legend."""
        if self.kind == "diagonal":
            axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
        handles = []
        for number, line in enumerate(self.lines):
            has_markers = len(line.x) <= _MAX_POINTS_WITH_MARKERS and not line.dashed
            handles += axes.plot(
                line.x,
                line.y,
                linestyle="--" if line.dashed else "-",
                color=line.colour,
                linewidth=1.6,
                marker="o" if has_markers else "",
                markersize=3,
                drawstyle="steps-post" if self.kind == "steps" else "default",
                zorder=_TOP_ZORDER - number,
            )
        return handles

    def _label_axes(self, axes: Axes) -> None:
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.grid(axis="y")
        axes.ticklabel_format(useOffset=False)
        axes.yaxis.set_major_locator(MaxNLocator(nbins=6, steps=ROUND_TICK_STEPS))
        has_integer_ticks = self.kind != "diagonal"
        axes.xaxis.set_major_locator(
            MaxNLocator(nbins=6, steps=ROUND_TICK_STEPS, integer=has_integer_ticks, min_n_ticks=1)
        )
        if self.categories:
            axes.set_xticks(range(len(self.categories)), self.categories, fontsize=LABEL_POINTS)


def draw_title(figure: Figure, title: str) -> None:
    """Write the title in the figure's top left corner."""
    y = 1 - _TITLE_FROM_TOP / figure.get_figheight()
    figure.text(_TEXT_LEFT, y, title, fontsize=10, fontweight="bold")


def draw_note(figure: Figure, note: str) -> None:
    """Write the note, if there is one, in small print at the bottom of the figure."""
    if note:
        text = "\n".join(_wrap_note(note))
        figure.text(_TEXT_LEFT, 0.015, text, fontsize=_NOTE_FONT_SIZE, color=MUTED)


def note_height(note: str) -> float:
    """Return the height in inches that a figure must leave free for `draw_note`."""
    return _NOTE_ROW_HEIGHT * len(_wrap_note(note))


def _wrap_note(note: str) -> list[str]:
    return textwrap.wrap(note, _NOTE_CHARACTERS_PER_ROW, break_on_hyphens=False)


def _draw_legend(figure: Figure, handles: list[Line2D], labels: list[str], columns: int) -> None:
    """Draw a compact legend just below the title."""
    figure.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(_TEXT_LEFT, 1 - _LEGEND_FROM_TOP / figure.get_figheight()),
        ncols=columns,
        fontsize=LABEL_POINTS,
        borderpad=0,
        borderaxespad=0,
        handlelength=1.5,
        handletextpad=0.5,
        columnspacing=1.2,
        labelspacing=0.35,
    )
