"""Store students' histories as flat arrays of indices, one student after another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ktray.data.spans import spans
from ktray.sequences.feature_columns import FeatureColumn


@dataclass(frozen=True, kw_only=True)
class Histories:
    """The responses of many students, without padding.

    Student s gave the responses from row `offsets[s]` up to row `offsets[s + 1]`. A response may
    exercise several skills, so it refers to a *skill set*: its skills are `sets[skill_set[row]]`.
    """

    offsets: np.ndarray  # [students + 1] int64
    skill_set: np.ndarray  # [responses] int32, a row of `sets`
    item: np.ndarray  # [responses] int32; 0 where unknown
    correct: np.ndarray  # [responses] int8
    sets: np.ndarray  # [skill sets, k] int64 skills, padded with −1; row 0 is {unknown}
    skill_count: int  # the vocabulary's size, with the unknown skill at index 0
    item_count: int  # likewise; 1 when the data has no items
    schema: tuple[FeatureColumn, ...] = ()  # describes `columns`: the time and the user's columns
    columns: np.ndarray | None = None  # [responses, schema] float64; NaN for an empty cell
    scored: np.ndarray | None = None  # [responses] bool: False for history only; None if all True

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
        """Mark which of `rows` count in the loss and the metrics. The rest are history only."""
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
