"""Histories as flat arrays of indices, without padding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ktray.data.spans import spans
from ktray.sequences.feature_columns import FeatureColumn


@dataclass(frozen=True, kw_only=True)
class Histories:
    """Student s gave the responses from `offsets[s]` up to `offsets[s + 1]`."""

    offsets: np.ndarray  # [students + 1] int64
    skill_set: np.ndarray  # [responses] int32, a row of `sets`
    item: np.ndarray  # [responses] int32; 0 where unknown
    correct: np.ndarray  # [responses] int8
    sets: np.ndarray  # [distinct sets, k] int64 skills, filled up with −1; row 0 is {unknown}
    skill_count: int  # the vocabulary's size, with the unknown skill at index 0
    item_count: int  # likewise; 1 when the data has no items
    schema: tuple[FeatureColumn, ...] = ()
    columns: np.ndarray | None = None  # [responses, schema] float64; NaN for a gap
    scored: np.ndarray | None = None  # [responses] bool, as `Interactions.scored`; None if all are

    @property
    def students(self) -> int:
        return len(self.offsets) - 1

    @property
    def responses(self) -> int:
        return len(self.correct)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def rows_of(self, students: np.ndarray) -> np.ndarray:
        """The indices of these students' responses, in the order of `students`."""
        return spans(self.offsets[students], self.offsets[students + 1] - self.offsets[students])

    def scored_among(self, rows: np.ndarray) -> np.ndarray:
        """Mark those of these responses that a model is trained and scored on."""
        return np.ones(len(rows), dtype=bool) if self.scored is None else self.scored[rows]

    def take(self, students: np.ndarray) -> Self:
        return self.cut(self.offsets[students], self.lengths[students])

    def cut(self, starts: np.ndarray, lengths: np.ndarray) -> Self:
        """Each of these stretches as a history of its own."""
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
