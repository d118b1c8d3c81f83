"""An export's ktray.json: how its data was read, and enough about that data to recognise it."""

import hashlib
import json
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ktray.data.dataset import Dataset
from ktray.data.dates import moments, without_gaps
from ktray.data.interactions import InferredOptions, Interactions
from ktray.data.options import ReadOptions
from ktray.data.split import TEST, split_students
from ktray.export.fingerprints import Fingerprints
from ktray.runs.record import RunRecord

_OPENINGS = (32, 64, 128)  # the lengths that formats 1 and 2 hashed


class Seen(BaseModel):
    """The responses that a model trained or validated on. It names no student."""

    model_config = ConfigDict(frozen=True)

    last_time: str | float | None  # ISO 8601 in UTC, or the log's own number
    fingerprints: Fingerprints | None = None
    # Formats 1 and 2 stored these two in place of the fingerprints.
    split_seed: int | None = None  # set if the students that it hashes into the test were left out
    openings: tuple[str, ...] = ()  # hashes of how the longest histories begin

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        is_seen = dataset.past_folds != TEST
        return cls(
            last_time=_last_time(dataset.past, is_seen),
            fingerprints=Fingerprints.of(dataset.past, is_seen),
        )

    def recognise(self, interactions: Interactions) -> np.ndarray:
        """Mark the responses of a log that may be among the seen ones."""
        times = moments(interactions)
        is_later = np.zeros(len(interactions.table), bool)
        both_dated = False
        if times is not None and self.last_time is not None:
            times = without_gaps(times, interactions.table)
            if times.dtype.kind == "M" and isinstance(self.last_time, str):
                both_dated = True
                is_later = times > np.datetime64(self.last_time)
            elif times.dtype.kind != "M" and isinstance(self.last_time, float):
                is_later = times > self.last_time

        if self.fingerprints is not None:
            return self.fingerprints.recognise(interactions, trust_ids=both_dated) & ~is_later
        students = self._students_without_fingerprints(interactions, both_dated)
        return np.repeat(students, np.diff(interactions.offsets)) & ~is_later

    def _students_without_fingerprints(
        self, interactions: Interactions, both_dated: bool
    ) -> np.ndarray:
        """Mark the students that an export of format 1 or 2 may have seen."""
        outside_test = np.ones(len(interactions.students), bool)
        if self.split_seed is not None:
            outside_test = ~_hashed_into_test(interactions, self.split_seed)
        if both_dated:
            return outside_test

        known = set(self.openings)
        openings = _openings(interactions, np.flatnonzero(outside_test))
        matches = np.zeros_like(outside_test)
        matches[outside_test] = [not known.isdisjoint(hashes) for hashes in openings]
        # Only long histories were hashed. If most of those are here, so are the short ones.
        is_training_log = 2 * matches.sum() > min(len(known), sum(map(bool, openings)))
        return outside_test if is_training_log else matches


class ExportNotes(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str
    reading: ReadOptions  # the flags that its data was read with
    columns: dict[str, str]  # role → the column that played it, whether flagged or recognised
    precedent: InferredOptions = InferredOptions()
    seen: Seen
    unscored: bool = False  # it trained on all students, so nobody was left to test it on

    @classmethod
    def of(cls, model: str, record: RunRecord, dataset: Dataset) -> Self:
        return cls(
            model=model,
            reading=record.settings.reading,
            columns=record.columns,
            precedent=dataset.interactions.precedent,
            seen=Seen.of(dataset),
            unscored=record.unscored,
        )


def _last_time(interactions: Interactions, is_seen: np.ndarray) -> str | float | None:
    times = moments(interactions)
    if times is None:
        return None
    last = pd.Series(times[np.repeat(is_seen, np.diff(interactions.offsets))]).max()
    if pd.isna(last):
        return None
    return last.isoformat() if times.dtype.kind == "M" else float(last)


def _hashed_into_test(interactions: Interactions, seed: int) -> np.ndarray:
    """[students] bool, whatever split the source itself may give."""
    ids_alone = replace(interactions, table=interactions.table[["student"]], parts={})
    return split_students(ids_alone, seed) == TEST


def _openings(interactions: Interactions, students: np.ndarray) -> list[list[str]]:
    """For each student, the hashes of the openings that their history is long enough for."""
    skill, correct = interactions.table["skill"].array, interactions.table["correct"].to_numpy()
    names, offsets = skill.categories.to_numpy(object), interactions.offsets

    def digest(start: int, end: int) -> str:
        skills = json.dumps(names[skill.codes[start:end]].tolist()).encode()
        return hashlib.sha256(skills + correct[start:end].tobytes()).hexdigest()[:12]

    return [
        [digest(start, start + size) for size in _OPENINGS if start + size <= end]
        for start, end in zip(offsets[students], offsets[students + 1], strict=True)
    ]
