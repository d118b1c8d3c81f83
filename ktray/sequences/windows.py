"""Cut histories into *windows*: the stretches of responses that batches are made of.

A model may read only so many responses at a time. With a limit of 4, a history of 7 responses is
cut like this, where `s` is scored and `c` is context that is read but not scored:

    training, without overlap     scoring, with overlap
    s s s . . . .                 s s s s . . .
    . . . s s s s                 . . c c s s .
                                  . . . . c c s

A response can also be excluded from scoring wherever it lies, for instance as a suspected
duplicate. `Windows.scorable` is False for it, and a model still reads it. An argument called
`histories` has one window for each student, which is yet to be cut.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ktray.data.spans import spans


@dataclass(frozen=True)
class Windows:
    """Stretches of consecutive responses in a `Histories`, each within one student's history."""

    starts: np.ndarray  # [windows]: the row of each window's first response
    lengths: np.ndarray  # [windows]
    context: np.ndarray  # [windows]: how many leading responses are read but not scored
    # [all responses]: `Histories.scored`. False marks a response that is read but never scored.
    # None means that there is no such response.
    scorable: np.ndarray | None = None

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
        """List the rows of all the windows' responses, context included, window by window."""
        return spans(self.starts, self.lengths)

    def positions(self) -> np.ndarray:
        """Give each of `rows()` its position within its window, from 0."""
        return spans(np.zeros_like(self.starts), self.lengths)

    def scored_mask(self) -> np.ndarray:
        """Mark which of `rows()` are scored: those after their window's context, if `scorable`."""
        is_past_context = self.positions() >= np.repeat(self.context, self.lengths)
        if self.scorable is None:
            return is_past_context
        return is_past_context & self.scorable[self.rows()]

    def scored_rows(self) -> np.ndarray:
        """List the rows of the scored responses. This equals `rows()[scored_mask()]`."""
        rows = spans(self.starts + self.context, self.lengths - self.context)
        return rows if self.scorable is None else rows[self.scorable[rows]]

    def window_of_scored(self) -> np.ndarray:
        """Give each of `scored_rows()` the index of the window that it lies in."""
        return np.repeat(np.arange(len(self)), self.lengths)[self.scored_mask()]

    def end_to_end(self) -> Self:
        """Renumber the windows' rows to lie end to end from 0: lengths [2, 3] get starts [0, 2].

        That is where they are in the copy that `Histories.cut(starts, lengths)` makes.
        """
        scorable = None if self.scorable is None else self.scorable[self.rows()]
        return replace(self, starts=self.lengths.cumsum() - self.lengths, scorable=scorable)


@dataclass(frozen=True)
class Split:
    """The responses that a fit trains on, and those that it is scored on.

    Each has at most one window for a student, which starts at the student's first response. A
    student may be in both: in a split by time, the training responses are also the context of the
    scored ones.
    """

    train: Windows
    scored: Windows


def whole_histories(offsets: np.ndarray, students: np.ndarray) -> Windows:
    """Make one window of each of these students' whole history, from `Histories.offsets`."""
    starts = offsets[students]
    lengths = offsets[students + 1] - starts
    return Windows(starts, lengths, context=np.zeros_like(starts))


def training_windows(histories: Windows, size: int, rng: np.random.Generator) -> Windows:
    """Cut each history into as few windows of at most `size` responses as possible.

    The windows do not overlap, and the cuts fall at random places. They have no context, and carry
    no `scorable`, since training excludes responses by their weights in the loss. A `size` of 0
    means no limit.
    """
    if not size:
        return histories
    window_counts = _divide_rounding_up(histories.lengths, size)
    history, number_in_history = _number_windows(window_counts)
    # Full windows would overhang the history by `slack`. Shifting them left by a random part of
    # that, and clipping the first and the last, moves the cuts without adding a window.
    slack = np.where(window_counts > 1, window_counts * size - histories.lengths, 0)
    shifts = rng.integers(0, slack + 1)
    unclipped_first = number_in_history * size - shifts[history]
    first = np.maximum(unclipped_first, 0)
    end = np.minimum(unclipped_first + size, histories.lengths[history])
    return Windows(histories.starts[history] + first, end - first, context=np.zeros_like(first))


def scoring_windows(histories: Windows, size: int) -> Windows:
    """Cut each history into overlapping windows of at most `size` that score each response once.

    The windows are placed by position alone, so a prediction does not depend on how long the
    history goes on afterwards. A `size` of 0 means no limit.
    """
    if not size:
        return histories
    step = stride(size)
    beyond_first_window = np.maximum(histories.lengths - size, 0)
    window_counts = 1 + _divide_rounding_up(beyond_first_window, step)
    history, number_in_history = _number_windows(window_counts)
    first = number_in_history * step
    lengths = np.minimum(size, histories.lengths[history] - first)

    # A response is context if an earlier window covered it, or if the uncut history has it as
    # context. A window of nothing but context is dropped.
    overlap = np.where(number_in_history > 0, size - step, 0)
    context = np.maximum(overlap, histories.context[history] - first)
    windows = Windows(histories.starts[history] + first, lengths, context, histories.scorable)
    return windows[context < lengths]


def stride(size: int) -> int:
    """Return the step between scoring windows, which leaves half a window or more of context."""
    return max(size // 2, 1)


def group_by_similar_length(
    lengths: np.ndarray, max_cells: int, max_histories: int = 2**31
) -> list[np.ndarray]:
    """Group the indices of `lengths` into batches of similar length, the longest first.

    A batch has at most `max_histories` histories. Its padded size, histories × longest length, is
    at most `max_cells`, unless it is a single history.
    """
    remaining = np.argsort(-lengths, kind="stable")
    groups = []
    while len(remaining):
        longest = int(lengths[remaining[0]])
        group_size = min(max(max_cells // longest, 1), max_histories)
        groups.append(remaining[:group_size])
        remaining = remaining[group_size:]
    return groups


def _divide_rounding_up(dividends: np.ndarray, divisor: int) -> np.ndarray:
    return (dividends + divisor - 1) // divisor


def _number_windows(window_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each window the index of its history, and its number within that history.

    For example, the counts [2, 3] give [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2].
    """
    history = np.repeat(np.arange(len(window_counts)), window_counts)
    number_in_history = spans(np.zeros_like(window_counts), window_counts)
    return history, number_in_history
