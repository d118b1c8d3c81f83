"""Hashes by which an export recognises, in any later log, the responses that it has seen."""

import base64
import hashlib
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ktray.data.dates import moments, without_gaps
from ktray.data.interactions import Interactions
from ktray.data.spans import spans

_STRETCH = 12  # responses in a row that one hash covers
# Histories with fewer changes of skill or outcome are often alike by chance.
_FEWEST_CHANGES = 10
_NO_TIME = np.iinfo(np.int64).min


class Fingerprints(BaseModel):
    """Each field is a set of 64-bit hashes in Base64, with at most one for each student."""

    model_config = ConfigDict(frozen=True)

    students: str  # the id
    openings: str  # the id with the first stretch of responses
    endings: str  # the id with the last stretch
    # These two leave the id out, and so find a twin. They hold only what chance would not repeat.
    histories: str  # all the responses
    timed_endings: str  # the last stretch with its times

    @classmethod
    def of(cls, interactions: Interactions, is_seen: np.ndarray) -> Self:
        """Take the fingerprints of the students that the mask `is_seen` marks."""
        log = _HashedLog(interactions)
        first = interactions.offsets[:-1][is_seen]
        lengths = np.diff(interactions.offsets)[is_seen]
        last = first + lengths - 1

        is_distinctive = _have_distinctive_histories(log, first, lengths)
        last_times = pd.Series(log.times[last])
        ends_alone = (~last_times.duplicated(keep=False) & (last_times != _NO_TIME)).to_numpy()
        return cls(
            students=_pack(log.students[is_seen]),
            openings=_pack(log.stretches_with_id(np.minimum(first + _STRETCH - 1, last))),
            endings=_pack(log.stretches_with_id(last)),
            histories=_pack(log.prefixes[last[is_distinctive]]),
            timed_endings=_pack(log.stretches_with_times(last[ends_alone & (lengths > 1)])),
        )

    def recognise(self, interactions: Interactions, trust_ids: bool) -> np.ndarray:
        """Mark the responses that may have been seen.

        An id alone proves little, since many files number their students from 1. With
        `trust_ids` it is enough, and the caller must tell old responses from new by their dates.
        """
        log = _HashedLog(interactions)
        rows = np.arange(len(interactions.table))
        starts = interactions.offsets[:-1]
        lengths = np.diff(interactions.offsets)

        stretches = log.stretches_with_id(rows)
        is_last_seen = _is_among(stretches, self.endings)
        is_last_seen |= _is_among(log.prefixes, self.histories)
        if self.timed_endings:
            is_last_seen |= _is_among(log.stretches_with_times(rows), self.timed_endings)
        last_seen = np.maximum.reduceat(np.where(is_last_seen, rows, -1), starts)

        # A history that begins as a seen one and lacks its end has been cut short, or edited.
        has_opening = np.logical_or.reduceat(_is_among(stretches, self.openings), starts)
        is_all_seen = has_opening & (last_seen < 0)
        if trust_ids:
            is_all_seen |= _is_among(log.students, self.students)
        return np.repeat(is_all_seen, lengths) | (rows <= np.repeat(last_seen, lengths))


class _HashedLog:
    """Exports store these hashes, so how they are computed must never change."""

    def __init__(self, interactions: Interactions) -> None:
        table = interactions.table
        skills = table["skill"].array
        correct = table["correct"].to_numpy().astype(np.uint64)
        self.offsets = interactions.offsets
        self.student_of_row = table["student"].array.codes
        self.students = _hash_texts(interactions.students)
        self.responses = _hash_texts(skills.categories)[skills.codes] + correct
        self.times = _whole_times(interactions)

    @cached_property
    def prefixes(self) -> np.ndarray:
        """Hash for each response the student's history up to and including it."""
        starts = self.offsets[:-1]
        lengths = np.diff(self.offsets)
        positions = spans(np.zeros_like(starts), lengths).astype(np.uint64)
        terms = _mix(_mix(positions) + self.responses)
        sums = np.cumsum(terms)
        return sums - np.repeat(sums[starts] - terms[starts], lengths)

    def stretches_with_id(self, rows: np.ndarray) -> np.ndarray:
        return self._stretches(self.responses, rows) + self.students[self.student_of_row[rows]]

    def stretches_with_times(self, rows: np.ndarray) -> np.ndarray:
        return self._stretches(self.responses + _mix(self.times.view(np.uint64)), rows)

    def _stretches(self, hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Hash the stretch that ends at each of the rows. It is shorter at a history's start."""
        starts = self.offsets[self.student_of_row[rows]]
        stretches = np.zeros(len(rows), np.uint64)
        for back in range(_STRETCH):
            earlier = rows - back
            stretches = _mix(stretches + np.where(earlier >= starts, hashes[earlier.clip(0)], 0))
        return stretches


def _have_distinctive_histories(
    log: _HashedLog, first: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Mark the histories that are varied, and whose first half no other of them begins with."""
    changes_so_far = np.cumsum(log.responses != np.roll(log.responses, 1))
    changes = changes_so_far[first + lengths - 1] - changes_so_far[first]

    halves = pd.Series(log.prefixes[first + (lengths - 1) // 2])
    prefixes = pd.Series(log.prefixes[spans(first, lengths)])
    matches = prefixes[prefixes.isin(halves)]
    is_shared = halves.isin(matches[matches.duplicated()]).to_numpy()
    return (changes >= _FEWEST_CHANGES) & ~is_shared


def _whole_times(interactions: Interactions) -> np.ndarray:
    """Give each response's time in whole seconds, or in the log's own unit if it has no dates."""
    times = moments(interactions)
    if times is None:
        return np.full(len(interactions.table), _NO_TIME)
    times = without_gaps(times, interactions.table)
    if times.dtype.kind == "M":
        return times.astype("datetime64[s]").view(np.int64)
    return np.where(np.abs(times) < 2.0**63, times, _NO_TIME).astype(np.int64)


def _hash_texts(texts: pd.Index) -> np.ndarray:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts.tolist())
    return np.frombuffer(b"".join(digests), "<u8")


def _mix(numbers: np.ndarray) -> np.ndarray:
    """Scramble unsigned 64-bit numbers, as the last step of SplitMix64 does."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> 31)


def _pack(hashes: np.ndarray) -> str:
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()


def _is_among(hashes: np.ndarray, packed: str) -> np.ndarray:
    return (
        pd.Series(hashes).isin(np.frombuffer(base64.b64decode(packed), "<u8")).to_numpy(copy=True)
    )
