"""Draw the three kinds of picture that exhibits use: a heatmap, a timeline and a graph.

Each is a dataclass of plain values with a `draw` method, and has a labelled row for each skill,
concept, memory slot or response. Lengths are in inches unless stated otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Arc, Rectangle
from matplotlib.ticker import MaxNLocator

from ktray.explain.drawing import (
    INK,
    LABEL_POINTS,
    add_axes_in_inches,
    add_title,
    colour,
    label_inches,
    short_label,
)

MAX_PLOT_ROWS = 50

_NARROW_AXES_WIDTH = 3.3
_WIDE_AXES_WIDTH = 6.2
_PREFERRED_AXES_HEIGHT = 3
_MIN_ROW_HEIGHT = 0.145
_MAX_ROW_HEIGHT = 0.3
_MIN_FIGURE_WIDTH = 5
_TEXT_MARGIN = 0.2
_RIGHT_MARGIN = 0.15
_TITLE_HEIGHT = 0.58
_TITLE_TO_LABEL_WIDTH = 1.35  # A title's font is larger than a label's, and bold.
_ROOM_FOR_COLOUR_BAR = 1.1

_NOT_MEASURED_COLOUR = "#e9e9e9"
_BETWEEN_CONCEPTS_COLOUR = "#9aa1ab"
_COLOUR_SCALE_QUANTILE = 0.98  # A few extreme values must not leave all the others pale.

# A graph's x axis runs from 0, where the nodes are, to 1.
_WIDEST_ARC = 0.68
_CONCEPT_BAR_X = 0.73
_CONCEPT_TEXT_X = 0.755


class AnswerMarks(NamedTuple):
    """The dots that show a student's answers on a `Timeline`. Each field is [marks]."""

    rows: np.ndarray
    positions: np.ndarray  # the number of responses so far, this one included
    correct: np.ndarray


class Edge(NamedTuple):
    """An undirected edge between two rows of a `Graph`."""

    upper_row: int
    lower_row: int
    weight: float


@dataclass(frozen=True, kw_only=True)
class _RowPlot:
    """A picture with a title, a note under it, and a label to the left of each row."""

    title: str
    note: str
    rows: Sequence[str]  # the labels, from the top

    def _make_figure(self, min_axes_width: float, bottom_margin: float) -> tuple[Figure, Axes]:
        """Make a titled figure, and empty axes in which row i is labelled and lies at y = i."""
        labels = [short_label(row) for row in self.rows]
        row_height = np.clip(_PREFERRED_AXES_HEIGHT / len(labels), _MIN_ROW_HEIGHT, _MAX_ROW_HEIGHT)
        axes_height = len(labels) * float(row_height)
        left_margin = label_inches(labels) + _TEXT_MARGIN
        title_width = _TEXT_MARGIN + _TITLE_TO_LABEL_WIDTH * label_inches([self.title])
        min_figure_width = max(_MIN_FIGURE_WIDTH, title_width)
        axes_width = max(min_axes_width, min_figure_width - left_margin - _RIGHT_MARGIN)

        figure_width = left_margin + axes_width + _RIGHT_MARGIN
        figure_height = bottom_margin + axes_height + _TITLE_HEIGHT
        figure = Figure(figsize=(figure_width, figure_height))
        add_title(figure, self.title, self.note)
        axes = add_axes_in_inches(figure, left_margin, bottom_margin, axes_width, axes_height)
        axes.set_yticks(range(len(labels)), labels, fontsize=LABEL_POINTS)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return figure, axes


@dataclass(frozen=True, kw_only=True)
class Heatmap(_RowPlot):
    """A matrix in shades of blue, with optional outlined squares along its diagonal."""

    values: np.ndarray  # [rows, columns]; NaN where nothing was measured
    colour_label: str
    x_label: str
    x_ticks: Mapping[float, str]  # column → its label
    blocks: Sequence[tuple[int, int]] = ()  # the first row and the size of each square to outline

    def draw(self) -> Figure:
        figure, axes = self._make_figure(_NARROW_AXES_WIDTH, _ROOM_FOR_COLOUR_BAR)
        image = _show_matrix(axes, self.values, "Blues", self._darkest_value())
        for first_row, size in self.blocks:
            corner = (first_row - 0.5, first_row - 0.5)
            outline = Rectangle(corner, size, size, fill=False, clip_on=False)
            outline.set(edgecolor=INK, linewidth=1, zorder=3)
            axes.add_patch(outline)
        axes.set_xticks(list(self.x_ticks), list(self.x_ticks.values()), fontsize=LABEL_POINTS)
        axes.set_xlabel(self.x_label)
        _add_colour_bar(figure, axes, image, self.colour_label)
        return figure

    def _darkest_value(self) -> float:
        """Choose the top of the colour scale, which is always above 0.

        It is a high quantile and not the maximum, so that a few extreme values do not leave all the
        others pale.
        """
        measured = self.values[np.isfinite(self.values)]
        high = float(np.quantile(measured, _COLOUR_SCALE_QUANTILE)) if len(measured) else 0
        return max(high, 1e-3)


@dataclass(frozen=True, kw_only=True)
class Timeline(_RowPlot):
    """Probabilities over a student's history, from red to blue, with a dot for each answer."""

    positions: np.ndarray  # [positions]: the number of responses so far, evenly spaced from 0
    values: np.ndarray  # [rows, positions], from 0 to 1
    colour_label: str
    answers: AnswerMarks

    def draw(self) -> Figure:
        figure, axes = self._make_figure(_WIDE_AXES_WIDTH, _ROOM_FOR_COLOUR_BAR)
        # Each column of the image is centred on its position.
        half_column = self.positions[-1] / (len(self.positions) - 1) / 2
        x_limits = (-half_column, self.positions[-1] + half_column)
        image = _show_matrix(axes, self.values, "RdBu", max_value=1)
        image.set_extent((*x_limits, len(self.rows) - 0.5, -0.5))
        self._draw_answers(figure, axes)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="responses so far", xlim=x_limits)
        _add_colour_bar(figure, axes, image, self.colour_label)
        return figure

    def _draw_answers(self, figure: Figure, axes: Axes) -> None:
        """Draw right answers as filled dots and wrong ones as hollow dots, with a legend."""
        full_size = 5  # points; the dots of a long history are smaller
        size = float(np.clip(400 / self.positions[-1], full_size / 2, full_size))
        for outcome, fill, label in ((1, INK, "right"), (0, "white", "wrong")):
            has_outcome = self.answers.correct == outcome
            axes.plot(
                self.answers.positions[has_outcome],
                self.answers.rows[has_outcome],
                "o",
                markersize=size,
                markerfacecolor=fill,
                markeredgecolor=INK,
                markeredgewidth=0.6,
                label=label,
            )
        if len(self.answers.rows):
            figure.legend(loc="lower right", ncols=2, handletextpad=0, markerscale=full_size / size)


@dataclass(frozen=True, kw_only=True)
class Graph(_RowPlot):
    """Nodes in a column, so that their names can be read, with edges as arcs to their right."""

    concepts: np.ndarray  # [rows]: each node's concept, from 1, in ascending order
    edges: Sequence[Edge]

    def draw(self) -> Figure:
        figure, axes = self._make_figure(_NARROW_AXES_WIDTH, _TEXT_MARGIN)
        self._draw_edges(axes)
        for number in np.unique(self.concepts).tolist():
            self._draw_concept(axes, number)
        axes.set(xlim=(-0.02, 1), xticks=[])
        return figure

    def _draw_edges(self, axes: Axes) -> None:
        """Draw each edge as half an ellipse: thicker if heavier, and grey between two concepts."""
        longest = max((edge.lower_row - edge.upper_row for edge in self.edges), default=1)
        heaviest = max((edge.weight for edge in self.edges), default=1)
        for upper_row, lower_row, weight in self.edges:
            height = lower_row - upper_row
            # The exponent widens short arcs, which would otherwise hide behind the nodes.
            half_width = _WIDEST_ARC * (height / longest) ** 0.7
            centre = (0, (upper_row + lower_row) / 2)
            arc = Arc(centre, 2 * half_width, height, theta1=-90, theta2=90, alpha=0.65)
            concept = self.concepts[upper_row]
            is_within_concept = concept == self.concepts[lower_row]
            arc.set_color(colour(concept - 1) if is_within_concept else _BETWEEN_CONCEPTS_COLOUR)
            arc.set_linewidth(0.4 + 2 * weight / heaviest)
            axes.add_patch(arc)

    def _draw_concept(self, axes: Axes, number: int) -> None:
        """Draw a concept's nodes, and a labelled bar that spans their rows."""
        rows = np.flatnonzero(self.concepts == number)
        concept_colour = colour(number - 1)
        axes.plot(
            np.zeros_like(rows),
            rows,
            "o",
            markersize=6,
            color=concept_colour,
            markeredgecolor="white",
            markeredgewidth=0.6,
            clip_on=False,
        )
        bar_ends = [rows[0] - 0.3, rows[-1] + 0.3]
        axes.plot([_CONCEPT_BAR_X, _CONCEPT_BAR_X], bar_ends, color=concept_colour, linewidth=2)
        axes.text(
            _CONCEPT_TEXT_X, rows.mean(), f"concept {number}", va="center", fontsize=LABEL_POINTS
        )


def _show_matrix(axes: Axes, values: np.ndarray, colour_map: str, max_value: float) -> AxesImage:
    """Fill the axes with `values`, coloured from 0 to `max_value`. NaN shows as grey."""
    axes.set_facecolor(_NOT_MEASURED_COLOUR)
    return axes.imshow(
        values, colour_map, vmin=0, vmax=max_value, aspect="auto", interpolation="none"
    )


def _add_colour_bar(figure: Figure, axes: Axes, image: AxesImage, label: str) -> None:
    """Add a horizontal colour bar for `image` below `axes`, aligned with their left edge."""
    left = axes.get_position().x0 * figure.get_figwidth()
    bar_axes = add_axes_in_inches(figure, left, bottom=0.46, width=_NARROW_AXES_WIDTH, height=0.1)
    bar = figure.colorbar(image, bar_axes, orientation="horizontal")
    bar.locator = MaxNLocator(5)
    bar.set_label(label, fontsize=LABEL_POINTS)
    bar.ax.tick_params(labelsize=LABEL_POINTS, length=2)
    bar.ax.spines[:].set_visible(False)
