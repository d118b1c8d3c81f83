"""Stretches of histories: the unit that a batch is made of."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ktray.data.spans import spans


@dataclass(frozen=True)
class Windows:
    starts: np.ndarray  # [windows]: the first response, as a row of the histories
    lengths: np.ndarray  # [windows]
    context: np.ndarray  # [windows]: how many leading responses are seen but not scored
    scorable: np.ndarray | None = None  # `Histories.scored`, of the histories that `starts` indexes

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(
            self,
            starts=self.starts[index],
            lengths=self.lengths[index],
            context=self.context[index],
        )

    def rows(self) -> np.ndarray:
        return spans(self.starts, self.lengths)

    def scored_rows(self) -> np.ndarray:
        rows = spans(self.starts + self.context, self.lengths - self.context)
        return rows if self.scorable is None else rows[self.scorable[rows]]

    def end_to_end(self) -> Self:
        """The same stretches, in the histories that `Histories.cut` makes of them."""
        scorable = None if self.scorable is None else self.scorable[self.rows()]
        return replace(self, starts=self.lengths.cumsum() - self.lengths, scorable=scorable)

    def scored(self) -> np.ndarray:
        """Which of `rows()` are scored."""
        positions = spans(np.zeros_like(self.starts), self.lengths)
        is_scored = positions >= np.repeat(self.context, self.lengths)
        return is_scored if self.scorable is None else is_scored & self.scorable[self.rows()]

    def window_of_scored(self) -> np.ndarray:
        """Give the number of the window that each of `scored_rows()` lies in."""
        return np.repeat(np.arange(len(self)), self.lengths)[self.scored()]


@dataclass(frozen=True)
class Split:
    """For each student, the stretch that trains and the stretch that is scored.

    Each starts at the student's first response. A student may have one, the other or both: in a
    split by time, what trains is also the context of what is scored.
    """

    train: Windows
    scored: Windows


def training_windows(histories: Windows, size: int, rng: np.random.Generator) -> Windows:
    """Cut each history into as few windows as `size` allows (0: no limit), at random places."""
    if not size:
        return histories
    counts = -(-histories.lengths // size)
    slack = np.where(counts > 1, counts * size - histories.lengths, 0)
    owner, number = _enumerate(counts)
    nominal = number * size - rng.integers(0, slack + 1)[owner]
    first = np.maximum(nominal, 0)
    end = np.minimum(nominal + size, histories.lengths[owner])
    return Windows(histories.starts[owner] + first, end - first, np.zeros_like(first))


def scoring_windows(histories: Windows, size: int) -> Windows:
    """Overlapping windows that score each response once (size 0: whole histories).

    They are placed by position alone, so that a prediction does not depend on what follows it.
    """
    if not size:
        return histories
    step = stride(size)
    owner, number = _enumerate(1 + -(-np.maximum(histories.lengths - size, 0) // step))
    first = number * step
    lengths = np.minimum(size, histories.lengths[owner] - first)
    context = np.maximum(np.where(number > 0, size - step, 0), histories.context[owner] - first)
    windows = Windows(histories.starts[owner] + first, lengths, context, histories.scorable)
    return windows[context < lengths]


def stride(size: int) -> int:
    """The step between scoring windows: a late response has half a window of context or more."""
    return max(size // 2, 1)


def whole_histories(offsets: np.ndarray, students: np.ndarray) -> Windows:
    starts = offsets[students]
    return Windows(starts, offsets[students + 1] - starts, np.zeros_like(starts))


def similar_lengths(lengths: np.ndarray, cells: int, most: int = 2**31) -> list[np.ndarray]:
    """Indices in groups of up to `most`, which fill `cells` when padded or are one history."""
    order = np.argsort(-lengths, kind="stable")
    groups = []
    while len(order):
        size = min(max(cells // int(lengths[order[0]]), 1), most)
        groups.append(order[:size])
        order = order[size:]
    return groups


def _enumerate(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each window, the history that it is cut from and its number within that history."""
    return np.repeat(np.arange(len(counts)), counts), spans(np.zeros_like(counts), counts)
