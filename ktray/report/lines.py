"""The report's one kind of chart, small enough to be read on a phone."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ktray.explain.drawing import LABEL_POINTS, MUTED, label_inches, place, short_label

_WIDTH, _LEGEND_ROW = 4.1, 0.19  # inches
_NOTE_ROW = 0.13  # inches
_NOTE_POINTS = 7
_NOTE_LETTERS = 76  # in a row


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False


@dataclass(frozen=True, kw_only=True)
class Lines:
    name: str  # of its files
    title: str
    across: str
    up: str
    lines: Sequence[Line]
    kind: Literal["plain", "steps", "diagonal"] = "plain"
    categories: Sequence[str] = ()  # what x = 0, 1, … stand for
    note: str = ""  # drawn below it

    def table(self) -> pd.DataFrame:
        """The points that are drawn."""
        points = [
            (line.label, self.categories[int(x)] if self.categories else x, y)
            for line in self.lines
            for x, y in zip(line.x, line.y, strict=True)
        ]
        table = pd.DataFrame(points, columns=["line", self.across, self.up])
        return table.assign(note=self.note) if self.note else table

    def draw(self) -> Figure:
        height = 2.6 if self.kind == "diagonal" else 1.9
        labels = [short_label(line.label) for line in self.lines]
        columns = max(int((_WIDTH - 0.1) / (label_inches(labels) + 0.33)), 1)
        legend = _LEGEND_ROW * -(-len(labels) // columns)
        bottom = 0.52 + note_inches(self.note)
        figure = Figure(figsize=(_WIDTH, bottom + height + legend + 0.42))
        axes = place(figure, 0.72, bottom, _WIDTH - 0.88, height)
        draw_note(figure, self.note)
        top = 1 - 0.2 / figure.get_figheight()
        figure.text(0.02, top, self.title, fontsize=10, fontweight="bold")
        if self.kind == "diagonal":
            axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
        handles = [
            axes.plot(
                line.x,
                line.y,
                "--" if line.dashed else "-",
                color=line.colour,
                linewidth=1.6,
                marker="o" if len(line.x) <= 20 and not line.dashed else "",
                markersize=3,
                drawstyle="steps-post" if self.kind == "steps" else "default",
                zorder=100 - number,
            )[0]
            for number, line in enumerate(self.lines)
        ]
        figure.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(0.02, 1 - 0.3 / figure.get_figheight()),
            ncols=columns,
            fontsize=LABEL_POINTS,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.5,
            handletextpad=0.5,
            columnspacing=1.2,
            labelspacing=0.35,
        )
        axes.set(xlabel=self.across, ylabel=self.up)
        axes.grid(axis="y")
        axes.ticklabel_format(useOffset=False)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=self.kind != "diagonal", min_n_ticks=1)
        )
        if self.categories:
            axes.set_xticks(range(len(self.categories)), self.categories, fontsize=LABEL_POINTS)
        return figure


def note_inches(note: str) -> float:
    """Return the height that a chart must leave free for `draw_note`."""
    return _NOTE_ROW * len(_note_rows(note))


def draw_note(figure: Figure, note: str) -> None:
    if note:
        figure.text(0.02, 0.015, "\n".join(_note_rows(note)), fontsize=_NOTE_POINTS, color=MUTED)


def _note_rows(note: str) -> list[str]:
    return textwrap.wrap(note, _NOTE_LETTERS, break_on_hyphens=False)
