"""Draw one student's mastery over time, with a small panel for each skill.

Practice comes in bursts of minutes that lie days apart, so a calendar could show only the breaks.
A panel's x axis therefore has one unit for each answer on its skill, and a shaded gap for each
break. Only an answer's own effect has its colour, so that forgetting cannot be mistaken for it.

Lengths are in inches unless stated otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ktray.explain.drawing import (
    LABEL_POINTS,
    MUTED,
    add_axes_in_inches,
    add_title,
    colour,
    label_inches,
    short_label,
    title_inches,
)
from ktray.features.definitions import SESSION_BREAK

MAX_ANSWERS_IN_PANEL = 300  # More marks would blur together.

_MAX_PANELS = 12
_MAX_COLUMNS = 3
_MAX_ROWS = 6
_MAX_ANSWERS_IN_ROW = 180  # of panels side by side

_FIGURE_WIDTH = 10.5
_LEFT_MARGIN = 0.55
_COLUMN_GAP = 0.55  # It also holds the last figure of the panel to its left.
_PANEL_HEIGHT = 1.5
_ROOM_ABOVE_PANEL = 0.3
_ROOM_BELOW_PANEL = 0.25
_FOOTER_HEIGHT = 0.6

# The widths of breaks, as shares of the width that a panel's answers take
_WIDEST_BREAK = 0.22
_ALL_BREAKS = 0.7
_ANSWER_WIDTH = 0.6  # of its unit of x. The rest is the pause after it.
_TOP_Y = 1.18  # The marks of the answers lie above a mastery of 1.

_BAND_COLOUR = "#c3d9ea"
_BREAK_COLOUR = "#eceae4"
_SECONDS_BY_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60}


class _Outcome(NamedTuple):
    """How the right or the wrong answers are drawn."""

    correct: int
    label: str
    colour: str
    marker: str
    y: float  # of the marks. Each outcome has a row, so that crowded marks do not hide the others.


_OUTCOMES = (
    _Outcome(1, "right answer", colour(0), "o", y=1.13),
    _Outcome(0, "wrong answer", colour(1), "X", y=1.06),
)


@dataclass(frozen=True, kw_only=True)
class SkillPanel:
    """The course of one skill's mastery.

    Its *points* are just before and just after each answer, and then one at the end of the log.
    """

    label: str
    summary: str  # such as "7 of 11 right"
    correct: np.ndarray  # [answers]
    # [answers]: the seconds from each answer to the next, or to the end. NaN without times.
    seconds_after: np.ndarray
    mastery: np.ndarray  # [points]
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, kw_only=True)
class MasteryPanels:
    """A grid of panels, which is filled row by row."""

    title: str
    note: str
    panels: Sequence[SkillPanel]

    def draw(self) -> Figure:
        columns = min(_column_count(len(self.panels[0].correct)), len(self.panels))
        rows = math.ceil(len(self.panels) / columns)
        row_height = _ROOM_ABOVE_PANEL + _PANEL_HEIGHT + _ROOM_BELOW_PANEL
        column_width = (_FIGURE_WIDTH - _LEFT_MARGIN) / columns
        height = title_inches(self.note) + rows * row_height + _FOOTER_HEIGHT
        figure = Figure(figsize=(_FIGURE_WIDTH, height))
        add_title(figure, self.title, self.note)

        for number, panel in enumerate(self.panels):
            row, column = divmod(number, columns)
            left = _LEFT_MARGIN + column * column_width
            bottom = _FOOTER_HEIGHT + (rows - 1 - row) * row_height + _ROOM_BELOW_PANEL
            width = column_width - _COLUMN_GAP
            axes = add_axes_in_inches(figure, left, bottom, width, _PANEL_HEIGHT)
            _draw_panel(axes, panel, width)
            axes.tick_params(labelleft=column == 0)
        _add_legend(figure)
        return figure


def panels_that_fit(most_answers: int) -> int:
    """Return how many panels a picture can hold, if the fullest has this many answers."""
    return min(_MAX_PANELS, _MAX_ROWS * _column_count(most_answers))


def _column_count(most_answers: int) -> int:
    """Choose how many panels stand side by side: fewer and wider ones for more answers."""
    return int(np.clip(_MAX_ANSWERS_IN_ROW // most_answers, 1, _MAX_COLUMNS))


def _draw_panel(axes: Axes, panel: SkillPanel, width: float) -> None:
    """Draw one skill's line, band, answers and breaks into axes that are `width` wide."""
    break_widths = _break_widths(panel.seconds_after)  # [answers], in units of x
    stops = np.append(0, np.cumsum(1 + break_widths))  # where each answer begins, and the end
    before_x = stops[:-1]
    after_x = before_x + _ANSWER_WIDTH
    end_x = stops[-1]
    points_x = np.append(np.column_stack([before_x, after_x]), end_x)

    axes.plot(points_x, panel.mastery, color=MUTED, linewidth=0.9, label="mastery")
    band = axes.fill_between(points_x, panel.low, panel.high, label="90% interval")
    band.set(color=_BAND_COLOUR, alpha=0.6, linewidth=0)
    _draw_answers(axes, panel, points_x, units_per_inch=end_x / width)
    _shade_breaks(axes, panel.seconds_after, after_x, stops[1:], units_per_inch=end_x / width)

    axes.set(xlim=(-0.02 * end_x, end_x), ylim=(0, _TOP_Y), axisbelow=True)
    axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    axes.grid(axis="y")
    axes.tick_params(length=3, left=False, labelsize=LABEL_POINTS)
    axes.spines[:].set_visible(False)
    _label_panel(axes, panel, width)


def _label_panel(axes: Axes, panel: SkillPanel, width: float) -> None:
    """Write the skill's name and summary above the axes, and its last mastery to their right."""
    name = f"skill {panel.label}" if panel.label.isdigit() else panel.label
    name = short_label(name)
    axes.set_title(name, loc="left", fontsize=LABEL_POINTS, fontweight="bold", pad=3)
    has_room_for_summary = label_inches([f"{name}   {panel.summary}"]) < width
    if has_room_for_summary:
        axes.set_title(panel.summary, loc="right", fontsize=LABEL_POINTS, color=MUTED, pad=3)
    last = panel.mastery[-1]
    beside_axes = axes.get_yaxis_transform()  # x is a share of the width
    axes.text(1, last, f" {last:.0%}", transform=beside_axes, va="center", fontweight="bold")


def _draw_answers(
    axes: Axes, panel: SkillPanel, points_x: np.ndarray, units_per_inch: float
) -> None:
    """Colour the piece of the line that each answer caused, and mark its outcome above that."""
    points = np.column_stack([points_x, panel.mastery])
    pieces = points[:-1].reshape(-1, 2, 2)  # [answers, before and after, x and y]
    mark_size = float(np.clip(90 / units_per_inch, 3, 5.5))  # Crowded marks are smaller.
    for outcome in _OUTCOMES:
        own_pieces = pieces[panel.correct == outcome.correct]
        axes.add_collection(
            LineCollection(
                list(own_pieces), color=outcome.colour, linewidth=0.4 * mark_size, zorder=3
            )
        )
        centres = own_pieces[:, :, 0].mean(axis=1)
        axes.plot(
            centres,
            np.full(len(centres), outcome.y),
            outcome.marker,
            markersize=mark_size,
            markeredgewidth=0,
            color=outcome.colour,
            label=outcome.label,
        )


def _break_widths(seconds_after: np.ndarray) -> np.ndarray:
    """Return the room [answers] that a break after each answer gets, which is 0 if none follows.

    A longer break gets more, by the logarithm of its length.
    """
    is_break = seconds_after > SESSION_BREAK
    weights = np.where(is_break, np.log1p(seconds_after / SESSION_BREAK), 0)
    if not is_break.any():
        return weights
    share_per_weight = min(_WIDEST_BREAK / weights.max(), _ALL_BREAKS / weights.sum())
    return weights * share_per_weight * len(seconds_after)


def _shade_breaks(
    axes: Axes, seconds: np.ndarray, starts: np.ndarray, ends: np.ndarray, units_per_inch: float
) -> None:
    """Shade the pauses that are breaks, and write the lengths of as many as fit below them.

    Each array has the pause after each answer: its length in time, and where it lies along x.
    """
    is_break = seconds > SESSION_BREAK
    widths = (ends - starts)[is_break]
    starts = starts[is_break]
    if is_break.any():
        spans = list(zip(starts, widths, strict=True))
        shade = axes.broken_barh(spans, (0, 1), label="break from this skill, with its length")
        shade.set(color=_BREAK_COLOUR, linewidth=0, zorder=0)

    labels = [_describe_duration(length) for length in seconds[is_break]]
    centres = starts + widths / 2
    reaches = np.array([label_inches([label]) for label in labels]) * units_per_inch / 2
    labelled: list[int] = []
    for index in np.argsort(-widths, kind="stable"):  # The longest breaks are labelled first.
        distances = np.abs(centres[labelled] - centres[index])
        if (distances > reaches[labelled] + reaches[index]).all():
            labelled.append(index)
    axes.set_xticks(centres[labelled], [labels[index] for index in labelled])


def _describe_duration(seconds: float) -> str:
    """Spell at least a minute in the largest unit that fits, as in "3 days"."""
    unit = next(unit for unit, length in _SECONDS_BY_UNIT.items() if seconds >= length)
    count = round(seconds / _SECONDS_BY_UNIT[unit])
    return f"1 {unit}" if count == 1 else f"{count:,} {unit}s"


def _add_legend(figure: Figure) -> None:
    """Explain the x axis, and each kind of mark that any panel has, at the foot of the figure."""
    handle_by_label: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handle_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        handles=list(handle_by_label.values()),
        loc="lower center",
        ncols=len(handle_by_label),
        title="From left to right: the student's answers on the skill, in order",
    )
