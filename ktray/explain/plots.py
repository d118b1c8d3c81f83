"""The three kinds of picture, each a plain record that can draw itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Arc, Rectangle
from matplotlib.ticker import MaxNLocator

from ktray.explain.drawing import (
    INK,
    LABEL_POINTS,
    colour,
    entitle,
    label_inches,
    place,
    short_label,
)

MOST_ROWS = 50
_ROW, _TOP = 0.145, 0.58  # inches
_UNSEEN = "#e9e9e9"


@dataclass(frozen=True, kw_only=True)
class _Rows:
    title: str
    note: str
    rows: Sequence[str]

    def frame(self, width: float, below: float) -> tuple[Figure, Axes]:
        """A titled figure, and axes with a labelled unit of height for each row."""
        labels = [short_label(row) for row in self.rows]
        left = label_inches(labels) + 0.2
        height = len(labels) * float(np.clip(3 / len(labels), _ROW, 0.3))
        right = 0.15
        width = max(width, max(5, 0.2 + 1.35 * label_inches([self.title])) - left - right)
        figure = Figure(figsize=(left + width + right, below + height + _TOP))
        entitle(figure, self.title, self.note)
        axes = place(figure, left, below, width, height)
        axes.set_yticks(range(len(labels)), labels, fontsize=LABEL_POINTS)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return figure, axes


@dataclass(frozen=True, kw_only=True)
class Heatmap(_Rows):
    values: np.ndarray  # [rows, columns]; NaN where nothing was measured
    scale: str
    across: str
    ticks: Mapping[float, str]  # column → its label
    blocks: Sequence[tuple[int, int]] = ()  # the first row and the size of squares to outline

    def draw(self) -> Figure:
        figure, axes = self.frame(3.3, 1.1)
        seen = self.values[np.isfinite(self.values)]
        top = max(float(np.quantile(seen, 0.98)) if len(seen) else 0, 1e-3)
        image = _show(axes, self.values, "Blues", top)
        for first, size in self.blocks:
            outline = Rectangle((first - 0.5, first - 0.5), size, size, fill=False, clip_on=False)
            axes.add_patch(outline).set(edgecolor=INK, linewidth=1, zorder=3)
        axes.set_xticks(list(self.ticks), list(self.ticks.values()), fontsize=LABEL_POINTS)
        axes.set_xlabel(self.across)
        _add_scale(figure, axes, image, self.scale)
        return figure


@dataclass(frozen=True, kw_only=True)
class Timeline(_Rows):
    positions: np.ndarray
    values: np.ndarray  # [rows, positions], from 0 to 1
    scale: str
    answers: np.ndarray  # [answers, 3]: row, position after it, and 1 if it was right

    def draw(self) -> Figure:
        figure, axes = self.frame(6.2, 1.1)
        half = self.positions[-1] / (len(self.positions) - 1) / 2
        image = _show(axes, self.values, "RdBu", 1)
        image.set_extent((-half, self.positions[-1] + half, len(self.rows) - 0.5, -0.5))
        size = float(np.clip(400 / self.positions[-1], 2.5, 5))
        for answer, fill, name in ((1, INK, "right"), (0, "white", "wrong")):
            row, position, _ = self.answers[self.answers[:, 2] == answer].T
            axes.plot(position, row, "o", ms=size, mfc=fill, mec=INK, mew=0.6, label=name)
        if len(self.answers):
            figure.legend(loc="lower right", ncols=2, handletextpad=0, markerscale=5 / size)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="responses so far", xlim=(-half, self.positions[-1] + half))
        _add_scale(figure, axes, image, self.scale)
        return figure


@dataclass(frozen=True, kw_only=True)
class Graph(_Rows):
    """Nodes in a column, so that their names can be read, and edges as arcs beside it."""

    concepts: np.ndarray  # [rows], from 1
    edges: Sequence[tuple[int, int, float]]  # two rows, and a weight

    def draw(self) -> Figure:
        figure, axes = self.frame(3.3, 0.2)
        longest = max((abs(a - b) for a, b, _ in self.edges), default=1)
        heaviest = max((weight for *_, weight in self.edges), default=1)
        for a, b, weight in self.edges:
            within = self.concepts[a] == self.concepts[b]
            reach = 0.68 * (abs(a - b) / longest) ** 0.7
            arc = Arc((0, (a + b) / 2), 2 * reach, abs(a - b), theta1=-90, theta2=90, alpha=0.65)
            arc.set_color(colour(self.concepts[a] - 1) if within else "#9aa1ab")
            axes.add_patch(arc).set_linewidth(0.4 + 2 * weight / heaviest)
        for number in np.unique(self.concepts).tolist():
            rows, own = np.flatnonzero(self.concepts == number), colour(number - 1)
            axes.plot(0 * rows, rows, "o", ms=6, color=own, mec="white", mew=0.6, clip_on=False)
            axes.plot([0.73] * 2, [rows[0] - 0.3, rows[-1] + 0.3], color=own, linewidth=2)
            axes.text(0.755, rows.mean(), f"concept {number}", va="center", fontsize=LABEL_POINTS)
        axes.set(xlim=(-0.02, 1), xticks=[])
        return figure


def _show(axes: Axes, values: np.ndarray, colours: str, top: float) -> AxesImage:
    axes.set_facecolor(_UNSEEN)
    return axes.imshow(values, colours, vmin=0, vmax=top, aspect="auto", interpolation="none")


def _add_scale(figure: Figure, axes: Axes, image: AxesImage, label: str) -> None:
    left = axes.get_position().x0 * figure.get_figwidth()
    bar = figure.colorbar(image, place(figure, left, 0.46, 3.3, 0.1), orientation="horizontal")
    bar.locator = MaxNLocator(5)
    bar.set_label(label, fontsize=LABEL_POINTS)
    bar.ax.tick_params(labelsize=LABEL_POINTS, length=2)
    bar.ax.spines[:].set_visible(False)
