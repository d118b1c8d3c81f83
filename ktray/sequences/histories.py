"""Store students' histories as flat arrays of indices, one student after another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ktray.data.spans import spans
from ktray.sequences.feature_columns import FeatureColumn


@dataclass(frozen=True, kw_only=True)
class Histories:
    """The responses of many students, without padding, as NumPy arrays.

    `Model.fit_statistics` receives the training data in this form.

    Attributes:
        offsets: [students + 1] int64. Student s gave the responses from row `offsets[s]` up to row
            `offsets[s + 1]`.
        skill_set: [responses] int32, each response's row of `sets`. A response may exercise several
            skills, which are `sets[skill_set[row]]`.
        item: [responses] int32. Index 0 is the unknown item.
        correct: [responses] int8, 0 or 1.
        sets: [skill sets, k] int64: the skills of each distinct set, with −1 filling the rest.
            Row 0 holds the unknown skill alone.
        skill_count: The number of skills, counting the unknown one at index 0.
        item_count: The same for items. It is 1 if the data has no items.
    """

    offsets: np.ndarray
    skill_set: np.ndarray
    item: np.ndarray
    correct: np.ndarray
    sets: np.ndarray
    skill_count: int
    item_count: int
    schema: tuple[FeatureColumn, ...] = ()  # describes `columns`: the time and the user's columns
    columns: np.ndarray | None = None  # [responses, schema] float64; NaN for an empty cell
    # [responses] bool, or None if all are True. False marks a response that a model reads, but that
    # does not count in the loss or the metrics, such as a suspected duplicate.
    scored: np.ndarray | None = None

    @property
    def students(self) -> int:
        """The number of students."""
        return len(self.offsets) - 1

    @property
    def responses(self) -> int:
        """The number of responses."""
        return len(self.correct)

    @property
    def lengths(self) -> np.ndarray:
        """The number of responses of each student."""
        return np.diff(self.offsets)

    def rows_of(self, students: np.ndarray) -> np.ndarray:
        """List the rows of all the responses of `students`, in the order of `students`."""
        starts = self.offsets[students]
        ends = self.offsets[students + 1]
        return spans(starts, ends - starts)

    def scored_among(self, rows: np.ndarray) -> np.ndarray:
        """Mark which of `rows` count in the loss and the metrics. A model only reads the rest."""
        return np.ones(len(rows), dtype=bool) if self.scored is None else self.scored[rows]

    def take(self, students: np.ndarray) -> Self:
        """Copy out the whole histories of `students`, in that order."""
        return self.cut(self.offsets[students], self.lengths[students])

    def cut(self, starts: np.ndarray, lengths: np.ndarray) -> Self:
        """Copy out stretches of rows, and make each stretch a history of its own."""
        rows = spans(starts, lengths)
        return replace(
            self,
            offsets=np.concatenate([[0], np.cumsum(lengths)]),
            skill_set=self.skill_set[rows],
            item=self.item[rows],
            correct=self.correct[rows],
            columns=None if self.columns is None else self.columns[rows],
            scored=None if self.scored is None else self.scored[rows],
        )


def student_of_rows(histories: Histories) -> np.ndarray:
    """Return the index of each response's student, [responses]."""
    return np.repeat(np.arange(histories.students), histories.lengths)


def split_into_parts(rows_per_student: np.ndarray, rows_per_part: int) -> list[np.ndarray]:
    """Split the student indices into consecutive groups of about `rows_per_part` rows."""
    first_row_of_student = rows_per_student.cumsum() - rows_per_student
    part_of_student = first_row_of_student // rows_per_part
    part_starts = np.flatnonzero(np.diff(part_of_student)) + 1
    return np.split(np.arange(len(rows_per_student)), part_starts)
