"""Fingerprints let an export recognise, in any later log, the responses that it has seen.

They are hashes of each training student's id, and of the skills and answers at the start and the
end of the history. A *stretch* is up to 12 consecutive responses of one student.

In a log, the rows are grouped by student, and student s has the rows `offsets[s] : offsets[s + 1]`.
All sums of hashes wrap around at 64 bits.
"""

import base64
import hashlib
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ktray.data.dates import fill_missing_times, response_times
from ktray.data.interactions import Interactions
from ktray.data.spans import spans

_STRETCH_LENGTH = 12
# Histories with fewer changes of skill or outcome are often alike by chance.
_MIN_CHANGES = 10
_NO_TIME = np.iinfo(np.int64).min


class Fingerprints(BaseModel):
    """Each field is a set of 64-bit hashes in Base64, with at most one for each student."""

    model_config = ConfigDict(frozen=True)

    students: str  # the id
    openings: str  # the id with the first stretch of responses
    endings: str  # the id with the last stretch
    # These two leave the id out, and so find a student under another id. They hold only the
    # students whom no other would match by chance.
    histories: str  # all the responses
    timed_endings: str  # the last stretch with its times

    @classmethod
    def of(cls, interactions: Interactions, is_seen: np.ndarray) -> Self:
        """Take the fingerprints of the students that the mask `is_seen` [students] marks."""
        log = _HashedLog(interactions)
        first = interactions.offsets[:-1][is_seen]  # the first row of each history
        lengths = np.diff(interactions.offsets)[is_seen]
        last = first + lengths - 1

        # A hash without the id must not match another student by chance. So it is kept only for an
        # unusual history, or for one that ends at a time at which no other ends.
        is_distinctive = _have_distinctive_histories(log, first, lengths)
        last_times = pd.Series(log.times[last])
        has_unique_end_time = ~last_times.duplicated(keep=False) & (last_times != _NO_TIME)
        has_distinctive_end = has_unique_end_time.to_numpy() & (lengths > 1)
        opening_end = np.minimum(first + _STRETCH_LENGTH - 1, last)
        return cls(
            students=_pack(log.students[is_seen]),
            openings=_pack(log.stretches_with_id(opening_end)),
            endings=_pack(log.stretches_with_id(last)),
            histories=_pack(log.prefixes[last[is_distinctive]]),
            timed_endings=_pack(log.stretches_with_times(last[has_distinctive_end])),
        )

    def recognise(self, interactions: Interactions, trust_ids: bool) -> np.ndarray:
        """Mark the responses [responses] that the model may have trained or validated on.

        An id alone proves little, since many files number their students from 1. With `trust_ids`,
        every response of a known id is marked, and the caller must unmark the new ones by their
        dates.
        """
        log = _HashedLog(interactions)
        rows = np.arange(len(interactions.table))
        starts = interactions.offsets[:-1]
        lengths = np.diff(interactions.offsets)

        # Find the row at which each history ended in training. All rows up to it were seen.
        stretches = log.stretches_with_id(rows)
        is_seen_ending = _is_among(stretches, self.endings)
        is_seen_ending |= _is_among(log.prefixes, self.histories)
        if self.timed_endings:
            is_seen_ending |= _is_among(log.stretches_with_times(rows), self.timed_endings)
        # For each student, the last such row, or −1 if there is none.
        last_seen = np.maximum.reduceat(np.where(is_seen_ending, rows, -1), starts)

        # A history that has a seen one's opening but not its ending has been cut short, or edited.
        # There is no telling where the seen part stops, so all of it counts as seen.
        has_opening = np.logical_or.reduceat(_is_among(stretches, self.openings), starts)
        is_all_seen = has_opening & (last_seen < 0)
        if trust_ids:
            is_all_seen |= _is_among(log.students, self.students)
        return np.repeat(is_all_seen, lengths) | (rows <= np.repeat(last_seen, lengths))


class _HashedLog:
    """Hashes the parts of a log. Exports store the results, so the arithmetic must never change."""

    def __init__(self, interactions: Interactions) -> None:
        table = interactions.table
        skills = table["skill"].array
        correct = table["correct"].to_numpy().astype(np.uint64)
        self.offsets = interactions.offsets
        self.student_of_row = table["student"].array.codes
        self.students = _hash_texts(interactions.students)
        self.responses = _hash_texts(skills.categories)[skills.codes] + correct  # a hash for each
        self.times = _whole_times(interactions)

    @cached_property
    def prefixes(self) -> np.ndarray:
        """Hash for each response the student's history up to and including it."""
        starts = self.offsets[:-1]
        lengths = np.diff(self.offsets)
        positions = spans(np.zeros_like(starts), lengths).astype(np.uint64)
        # A prefix's hash is a sum of terms. Each term includes its position, so order matters.
        terms = _mix(_mix(positions) + self.responses)
        sums = np.cumsum(terms)
        # Subtract the sum over the earlier students, so that each history's sum starts afresh.
        return sums - np.repeat(sums[starts] - terms[starts], lengths)

    def stretches_with_id(self, rows: np.ndarray) -> np.ndarray:
        """Hash the stretch that ends at each of the rows, together with the student's id."""
        return self._stretches(self.responses, rows) + self.students[self.student_of_row[rows]]

    def stretches_with_times(self, rows: np.ndarray) -> np.ndarray:
        """Hash the stretch that ends at each of the rows, together with its times."""
        return self._stretches(self.responses + _mix(self.times.view(np.uint64)), rows)

    def _stretches(self, hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Combine `hashes` [responses] over the stretch that ends at each of the rows: [rows].

        Where a stretch would reach back before the student's first response, 0 stands in.
        """
        starts = self.offsets[self.student_of_row[rows]]
        stretches = np.zeros(len(rows), np.uint64)
        for back in range(_STRETCH_LENGTH):
            earlier = rows - back
            stretches = _mix(stretches + np.where(earlier >= starts, hashes[earlier.clip(0)], 0))
        return stretches


def _have_distinctive_histories(
    log: _HashedLog, first: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Mark the histories [histories] that another student is unlikely to share by chance.

    Such a history often changes skill or outcome from one response to the next, and no other
    history begins with its first half. `first` and `lengths` give the first row and the length of
    each history to consider.
    """
    changes_so_far = np.cumsum(log.responses != np.roll(log.responses, 1))
    changes = changes_so_far[first + lengths - 1] - changes_so_far[first]

    halves = pd.Series(log.prefixes[first + (lengths - 1) // 2])  # the hash of each first half
    prefixes = pd.Series(log.prefixes[spans(first, lengths)])
    matches = prefixes[prefixes.isin(halves)]
    # Each half is a prefix of its own history, so only a second match is another student's.
    is_shared = halves.isin(matches[matches.duplicated()]).to_numpy()
    return (changes >= _MIN_CHANGES) & ~is_shared


def _whole_times(interactions: Interactions) -> np.ndarray:
    """Return each response's time as int64: in seconds, or in the log's unit if it has no dates.

    `_NO_TIME` stands for a time that is unknown, or too large for int64.
    """
    times = response_times(interactions)
    if times is None:
        return np.full(len(interactions.table), _NO_TIME)
    times = fill_missing_times(times, interactions.table)
    if times.dtype.kind == "M":
        return times.astype("datetime64[s]").view(np.int64)
    return np.where(np.abs(times) < 2.0**63, times, _NO_TIME).astype(np.int64)


def _hash_texts(texts: pd.Index) -> np.ndarray:
    """Hash each string to an unsigned 64-bit number, alike in every process."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts.tolist())
    return np.frombuffer(b"".join(digests), "<u8")


def _mix(numbers: np.ndarray) -> np.ndarray:
    """Scramble unsigned 64-bit numbers, as the last step of SplitMix64 does."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> 31)


def _pack(hashes: np.ndarray) -> str:
    """Encode the distinct hashes in Base64."""
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()


def _is_among(hashes: np.ndarray, packed: str) -> np.ndarray:
    """Mark the hashes that occur in a set that `_pack` encoded."""
    stored = np.frombuffer(base64.b64decode(packed), "<u8")
    return pd.Series(hashes).isin(stored).to_numpy(copy=True)
