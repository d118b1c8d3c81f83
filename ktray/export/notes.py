"""An export's notes, ktray.json, say how its data was read and which responses it has seen.

With them, `ktray evaluate` reads a later log in the same way, and avoids scoring a model on its own
training data.

*Seen* responses are those that the model trained or validated on. An export recognises them by
*fingerprints*, which are hashes of each student's id and history. Exports from an older ktray
(*formats* 1 and 2) have no fingerprints, only hashes of how their longest histories begin.
"""

import hashlib
import json
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ktray.data.dataset import Dataset
from ktray.data.dates import fill_missing_times, response_times
from ktray.data.interactions import InferredOptions, Interactions
from ktray.data.options import ReadOptions
from ktray.data.split import TEST, split_students
from ktray.export.fingerprints import Fingerprints
from ktray.runs.record import RunRecord

_OPENING_LENGTHS = (32, 64, 128)  # Formats 1 and 2 hashed a history's beginnings of these lengths.


class Seen(BaseModel):
    """Identifies the responses that a model trained or validated on, without naming a student."""

    model_config = ConfigDict(frozen=True)

    last_time: str | float | None  # ISO 8601 in UTC, or the log's own number
    fingerprints: Fingerprints | None = None
    # Formats 1 and 2 stored these two in place of the fingerprints.
    split_seed: int | None = None  # of the test split, if the model left the test students out
    openings: tuple[str, ...] = ()  # hashes of how the longest histories begin

    @classmethod
    def of(cls, dataset: Dataset, folds: int = 1) -> Self:
        """Record the responses that train or validate, if the first `folds` folds validate."""
        # `past` is the log without any period that was held out for the test.
        is_seen = dataset.past_seen(folds)
        return cls(
            last_time=_last_time(dataset.past, is_seen),
            fingerprints=Fingerprints.of(dataset.past, is_seen),
        )

    def recognise(self, interactions: Interactions) -> np.ndarray:
        """Mark the responses [responses] of a log that may be among the seen ones.

        A response that is later than all of the model's data is new, even if its student is known.
        """
        is_later, both_have_dates = self._after_last_time(interactions)
        if self.fingerprints is not None:
            matches = self.fingerprints.recognise(interactions, trust_ids=both_have_dates)
        else:
            students = self._students_without_fingerprints(interactions, both_have_dates)
            matches = np.repeat(students, np.diff(interactions.offsets))
        return matches & ~is_later

    def _after_last_time(self, interactions: Interactions) -> tuple[np.ndarray, bool]:
        """Mark the responses after `last_time`, and tell whether both sides have calendar dates.

        The two sides are this log and the model's data. If either has no times, or one has dates
        and the other plain numbers, they cannot be compared, and nothing is marked.
        """
        times = response_times(interactions)
        if times is not None and self.last_time is not None:
            times = fill_missing_times(times, interactions.table)
            has_dates = times.dtype.kind == "M"
            if has_dates and isinstance(self.last_time, str):
                return times > np.datetime64(self.last_time), True
            if not has_dates and isinstance(self.last_time, float):
                return times > self.last_time, False
        return np.zeros(len(interactions.table), bool), False

    def _students_without_fingerprints(
        self, interactions: Interactions, both_have_dates: bool
    ) -> np.ndarray:
        """Mark the students [students] that an older export, without fingerprints, may have seen.

        With dates, that is everyone whom it did not hold out for its test, and the caller then
        unmarks the later responses. Without dates, students are recognised by how their histories
        begin.
        """
        outside_test = np.ones(len(interactions.students), bool)
        if self.split_seed is not None:
            outside_test = ~_hashed_into_test(interactions, self.split_seed)
        if both_have_dates:
            return outside_test

        stored_hashes = set(self.openings)
        hashes_by_student = _opening_hashes(interactions, np.flatnonzero(outside_test))
        matches = np.zeros_like(outside_test)
        matches[outside_test] = [not stored_hashes.isdisjoint(h) for h in hashes_by_student]
        # Only long histories were hashed, so short ones never match. But if most long ones match,
        # this is the training log itself, and its short histories were seen too.
        long_histories = len([hashes for hashes in hashes_by_student if hashes])
        is_training_log = matches.sum() > min(len(stored_hashes), long_histories) / 2
        return outside_test if is_training_log else matches


class ExportNotes(BaseModel):
    """The content of an export's ktray.json."""

    model_config = ConfigDict(frozen=True)

    model: str
    reading: ReadOptions  # the flags that its data was read with
    columns: dict[str, str]  # role → the column that played it, whether flagged or recognised
    precedent: InferredOptions = InferredOptions()  # what ktray inferred when it read that data
    seen: Seen
    unscored: bool = False  # it trained on all students, so nobody was left to test it on

    @classmethod
    def of(cls, model: str, record: RunRecord, dataset: Dataset) -> Self:
        """Collect the notes for `model` from its run's record and its training data."""
        return cls(
            model=model,
            reading=record.settings.reading,
            columns=record.columns,
            precedent=dataset.interactions.inferred_options,
            seen=Seen.of(dataset, record.settings.folds),
            unscored=record.unscored,
        )


def _last_time(interactions: Interactions, is_seen: np.ndarray) -> str | float | None:
    """Return the latest time of the students that the mask `is_seen` marks, in a form for JSON."""
    times = response_times(interactions)
    if times is None:
        return None
    last = pd.Series(times[np.repeat(is_seen, np.diff(interactions.offsets))]).max()
    if pd.isna(last):
        return None
    return last.isoformat() if times.dtype.kind == "M" else float(last)


def _hashed_into_test(interactions: Interactions, seed: int) -> np.ndarray:
    """Mark the students [students] whom the default split, by a hash of the id, puts in the test.

    A `fold` column or a test file would override the hash, so both are removed first.
    """
    ids_alone = replace(interactions, table=interactions.table[["student"]], split_of_file={})
    return split_students(ids_alone, seed) == TEST


def _opening_hashes(interactions: Interactions, students: np.ndarray) -> list[list[str]]:
    """Hash the first 32, 64 and 128 responses of each of `students`, as older exports did.

    Return a list for each student, without the lengths that the history is too short for.
    """
    skill = interactions.table["skill"].array
    skill_names = skill.categories.to_numpy(object)
    correct = interactions.table["correct"].to_numpy()

    def hash_rows(start: int, end: int) -> str:
        skills = json.dumps(skill_names[skill.codes[start:end]].tolist()).encode()
        return hashlib.sha256(skills + correct[start:end].tobytes()).hexdigest()[:12]

    hashes_by_student = []
    for student in students:
        start, end = interactions.offsets[student : student + 2]
        lengths = [length for length in _OPENING_LENGTHS if start + length <= end]
        hashes_by_student.append([hash_rows(start, start + length) for length in lengths])
    return hashes_by_student
