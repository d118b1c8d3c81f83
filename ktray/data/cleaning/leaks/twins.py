"""Drop the rows of *twins*: one student's history stored under two ids, as a migration leaves it.

    student  responses, in order
    ann      q1 ✓  q2 ✗  q5 ✓  q9 ✗  q4 ✗  q7 ✓  …
    u4711    q1 ✓  q2 ✗  q5 ✓  q9 ✗  q4 ✗  q7 ✓  …

If one twin is in the training set and the other is in the test, the model has seen the test's
answers. But short histories, and those that are all right, also match by chance. So two students
count as twins only if their shared responses are too unlikely for that.

`twin_candidates.py` finds students who begin or end alike, and `twin_evidence.py` judges each pair.
`partial_twins.py` finds twins who share only the middle of a history.

Evidence is measured in *bits*: outcomes worth n bits would match by chance once in 2**n tries. An
*unscored* row stays in the history that a model reads, but is left out of the loss and the metrics.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import equals_previous_row
from ktray.data.cleaning.leaks.partial_twins import rows_shared_with_a_twin
from ktray.data.cleaning.leaks.twin_candidates import Candidate, Direction, candidate_groups
from ktray.data.cleaning.leaks.twin_evidence import TwinEvidence
from ktray.data.cleaning.log import Log

_MIN_BITS = 15  # of evidence, for two students to be twins
# Once this share of the rows has turned out to be twins', a second pass accepts weaker evidence.
_COMMON_TWINS_SHARE = 0.05
_MIN_BITS_IF_TWINS_ARE_COMMON = 5

_COMMON_TIES_SHARE = 0.01  # of the rows
_SAMPLE_ROWS = 1_000_000
_HELD_OUT_RANK = {"train": 0, "valid": 1, "test": 2}


class _KeepPriority(NamedTuple):
    """A sort key for twins. The highest keeps the shared rows, and earlier fields decide first."""

    held_out_rank: int
    history_length: int
    negated_file: int
    negated_row: int


def drop_twins(log: Log) -> None:
    """Drop from a sorted log the rows that a student shares with a twin who keeps them.

    In a log for a trained model every student needs predictions, so there the rows stay, unscored.
    """
    rows_before = len(log.frame)
    _drop_shared_starts_and_ends(log, _MIN_BITS)
    scored_rows = len(log.frame) - log.unscored_count
    twins_are_common = scored_rows <= (1 - _COMMON_TWINS_SHARE) * rows_before
    if twins_are_common:  # A match is then less likely to be chance, so weaker evidence will do.
        _drop_shared_starts_and_ends(log, _MIN_BITS_IF_TWINS_ARE_COMMON)
    _drop_or_leave_unscored(log, rows_shared_with_a_twin(log.frame, _held_out_ranks(log)))
    log.note_unscored("are the same as another student's", "--no-merge-repeats scores them too.")


def _drop_shared_starts_and_ends(log: Log, min_bits: float) -> None:
    """Drop the rows that twins share from the start of their histories, or up to the end."""
    for direction in _directions_to_compare(log.frame):
        groups = candidate_groups(log.frame, direction)
        if not groups:
            continue
        evidence = TwinEvidence(log.frame, min_bits)
        is_copy = np.zeros(len(log.frame), dtype=bool)
        for candidates in groups:
            for twins in _sets_of_twins(candidates, evidence):
                is_copy[_copied_rows(log, twins)] = True
        _drop_or_leave_unscored(log, np.flatnonzero(is_copy))


def _directions_to_compare(frame: pd.DataFrame) -> list[Direction]:
    """List the orders in which to compare histories.

    Twins may have the rows of one time in different orders. If such rows are common, histories are
    compared once more, with those rows sorted by item.
    """
    directions = [Direction.FORWARDS, Direction.BACKWARDS]
    if "item" in frame and "time" in frame:
        is_tied = equals_previous_row(frame.iloc[:_SAMPLE_ROWS], ["student", "time"])
        if is_tied.mean() > _COMMON_TIES_SHARE:
            directions.append(Direction.TIES_BY_ITEM)
    return directions


def _sets_of_twins(candidates: list[Candidate], evidence: TwinEvidence) -> list[list[Candidate]]:
    """Split students whose histories open alike into sets of two or more twins."""
    # Sorting by history puts those with the longest common start side by side, so only neighbours
    # have to be compared.
    candidates = sorted(candidates, key=lambda student: student.response_hashes.tobytes())
    sets = [[candidates[0]]]
    for previous, student in pairwise(candidates):
        if evidence.are_twins(previous, student):
            sets[-1].append(student)
        else:
            sets.append([student])
    return [twins for twins in sets if len(twins) > 1]


def _copied_rows(log: Log, twins: list[Candidate]) -> np.ndarray:
    """Choose the twin who is kept whole, and list the rows that the others share with that twin."""
    kept = max(twins, key=lambda twin: _keep_priority(log, twin))
    # For twins who end alike, `rows` runs backwards in time. So the shared rows always come first.
    copies = [twin.rows[: twin.shared_length(kept)] for twin in twins if twin is not kept]
    return np.concatenate(copies)


def _keep_priority(log: Log, twin: Candidate) -> _KeepPriority:
    """Rank a twin: prefer the held-out one, then the longer history, then the first stored.

    The twin who ranks highest keeps the shared rows. Test ranks above validation, and that above
    training, so that held-out data stays whole. File and row are negated to favour the lowest.
    """
    first_row = twin.rows.min()
    file = log.codes("file")[first_row] if "file" in log.frame else 0
    return _KeepPriority(
        held_out_rank=_HELD_OUT_RANK[log.parts[file].split],
        history_length=len(twin.rows),
        negated_file=-file,
        negated_row=-log.frame["row"].iat[first_row],
    )


def _held_out_ranks(log: Log) -> np.ndarray:
    """Return [students]: 0, 1 or 2 for a student of a training, validation or test file."""
    ranks = np.zeros(len(log.frame["student"].cat.categories), dtype=np.int8)
    rank_of_file = np.array([_HELD_OUT_RANK[part.split] for part in log.parts])
    if rank_of_file.any():  # Otherwise all are 0, and the log may have no column `file`.
        ranks[log.codes("student")] = rank_of_file[log.codes("file")]
    return ranks


def _drop_or_leave_unscored(log: Log, rows: np.ndarray) -> None:
    """Drop a twin's rows from a training log, or leave them unscored in a log to be predicted."""
    is_for_trained_model = log.reading.inferred_in_training is not None
    if is_for_trained_model:
        log.leave_unscored(rows)
    elif len(rows):
        log.merged["twin of another student"] += len(rows)
        log.take(np.delete(np.arange(len(log.frame)), rows))
