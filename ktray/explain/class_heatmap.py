"""Draw a class's mastery as a heatmap, with a row for each student and a column for each skill.

Lengths are in inches unless stated otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from ktray.explain.drawing import (
    BASELINE_GREY,
    INK,
    LABEL_POINTS,
    add_axes_in_inches,
    add_title,
    label_inches,
    short_label,
    title_inches,
)

_COLOUR_MAP = "RdYlBu"  # one of ColorBrewer's scales for colour-blind readers
_PALE_RANGE = (0.22, 0.82)  # Outside it, the colours are dark enough to need white figures.
_FIGURE_POINTS = 7  # the font size within a cell

_CELL_WIDTH = 0.28
_CELL_HEIGHT = 0.2
_GAP_AFTER_MEANS = 0.1
_MARGIN = 0.2
_HEADING_HEIGHT = 0.25
_FOOTER_HEIGHT = 0.75
_COLOUR_BAR_WIDTH = 3.3
_TILT_DEGREES = 50  # of skills' names that are wider than a cell


@dataclass(frozen=True, kw_only=True)
class ClassHeatmap:
    """Mastery from red to blue, with each student's mean to its left and each skill's above it."""

    title: str
    note: str
    students: Sequence[str]  # the labels, from the top
    skills: Sequence[str]  # from the left
    mastery: np.ndarray  # [students, skills]; NaN for a skill that the student has not met
    student_means: np.ndarray
    skill_means: np.ndarray
    class_mean: float

    def draw(self) -> Figure:
        students = [short_label(student) for student in self.students]
        skills = [short_label(skill) for skill in self.skills]
        skill_label_length = label_inches(skills)
        tilt = _TILT_DEGREES if skill_label_length > _CELL_WIDTH else 0

        means_left = _MARGIN + label_inches([*students, "whole class"])
        left = means_left + _CELL_WIDTH + _GAP_AFTER_MEANS
        width = len(skills) * _CELL_WIDTH
        height = len(students) * _CELL_HEIGHT
        means_bottom = _FOOTER_HEIGHT + height + _GAP_AFTER_MEANS
        overhang = skill_label_length * math.cos(math.radians(tilt))
        label_height = _MARGIN + skill_label_length * math.sin(math.radians(tilt))
        header_height = title_inches(self.note) + _HEADING_HEIGHT + label_height
        figure_width = _MARGIN + max(left + width + overhang, label_inches(self.note.splitlines()))
        figure = Figure(figsize=(figure_width, means_bottom + _CELL_HEIGHT + header_height))
        add_title(figure, self.title, self.note)

        cells = add_axes_in_inches(figure, left, _FOOTER_HEIGHT, width, height)
        image = _draw_cells(cells, self.mastery)

        by_student = add_axes_in_inches(figure, means_left, _FOOTER_HEIGHT, _CELL_WIDTH, height)
        _draw_cells(by_student, self.student_means[:, None])
        by_student.set_yticks(range(len(students)), students)

        corner = add_axes_in_inches(figure, means_left, means_bottom, _CELL_WIDTH, _CELL_HEIGHT)
        _draw_cells(corner, np.array([[self.class_mean]]))
        corner.set_yticks([0], ["whole class"], fontweight="bold")
        corner.xaxis.tick_top()
        corner.set_xticks([0], ["mean"])

        by_skill = add_axes_in_inches(figure, left, means_bottom, width, _CELL_HEIGHT)
        _draw_cells(by_skill, self.skill_means[None])
        by_skill.xaxis.tick_top()
        by_skill.set_xticks(
            range(len(skills)),
            skills,
            rotation=tilt,
            rotation_mode="anchor",
            ha="left" if tilt else "center",
        )
        by_skill.xaxis.set_label_position("top")
        by_skill.set_xlabel("skills, weakest first", loc="left")

        _add_key(figure, image, cells)
        return figure


def _draw_cells(axes: Axes, mastery: np.ndarray) -> AxesImage:
    """Fill axes with coloured cells that state their percentages. NaN is white, with a dot."""
    image = axes.imshow(mastery, _COLOUR_MAP, vmin=0, vmax=1, aspect="auto", interpolation="none")
    row_count, column_count = mastery.shape
    axes.hlines(np.arange(row_count - 1) + 0.5, -0.5, column_count - 0.5, "white", linewidth=0.8)
    axes.vlines(np.arange(column_count - 1) + 0.5, -0.5, row_count - 0.5, "white", linewidth=0.8)
    axes.set(xticks=[], yticks=[])
    axes.tick_params(length=0, labelsize=LABEL_POINTS)
    axes.spines[:].set_visible(False)

    rows, columns = np.nonzero(np.isnan(mastery))
    if rows.size:
        axes.plot(columns, rows, ".", markersize=3, color=BASELINE_GREY, label="skill not met")
    lowest_pale, highest_pale = _PALE_RANGE
    for row, column in np.argwhere(np.isfinite(mastery)):
        value = mastery[row, column]
        ink = INK if lowest_pale < value < highest_pale else "white"
        text = axes.text(column, row, f"{100 * value:.0f}", color=ink, size=_FIGURE_POINTS)
        text.set(ha="center", va="center_baseline")
    return image


def _add_key(figure: Figure, image: AxesImage, cells: Axes) -> None:
    """Explain the colours at the foot of the figure, and the dots if `cells` has any."""
    bar_bottom = 0.42
    bar_axes = add_axes_in_inches(figure, 2 * _MARGIN, bar_bottom, _COLOUR_BAR_WIDTH, height=0.1)
    bar = figure.colorbar(image, bar_axes, orientation="horizontal", format=PercentFormatter(1))
    bar.set_label("mastery", fontsize=LABEL_POINTS)
    bar.ax.tick_params(labelsize=LABEL_POINTS, length=2)
    bar.ax.spines[:].set_visible(False)
    if cells.lines:
        bar_axes.legend(handles=list(cells.lines), loc="center left", bbox_to_anchor=(1.05, 0.5))
