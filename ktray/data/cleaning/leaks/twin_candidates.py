"""Find the students who may be twins (one history under two ids), without comparing every pair.

Each student's *opening*, which is the first eight responses in the direction of comparison, is
reduced to a hash. Only students with the same hash are candidates:

    ann   q1 ✓  q2 ✗  q5 ✓ …  ┐ the same opening, so their histories are compared in full
    ann2  q1 ✓  q2 ✗  q5 ✓ …  ┘
    bob   q1 ✓  q2 ✓  q5 ✓ …    the same questions, but other outcomes

`twin_evidence.py` then decides whether two candidates share too much for chance.

A `Direction` says whether histories are compared from their start, from their end, or from their
start with the rows of each *moment* (one student's rows with the same time) sorted by item.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.cleaning.leaks.coded_rows import coded_rows, row_hashes
from ktray.data.spans import spans

OPENING_LENGTH = 8  # responses
_MIN_HISTORY_LENGTH = 3
_MAX_SHARE_WITH_CLASSMATES = 0.05


class Direction(Enum):
    """The order in which two histories are compared.

    A twin may have only the start of the other's history, or only its end.
    """

    FORWARDS = auto()
    BACKWARDS = auto()
    TIES_BY_ITEM = auto()  # Forwards, with rows of one time sorted, since their order may differ.


@dataclass(frozen=True)
class Candidate:
    """A student whose opening has the same questions and outcomes as another student's."""

    rows: np.ndarray  # [responses]: row numbers of the log, in the direction of comparison
    response_hashes: np.ndarray  # [responses]: of each row's question and outcome
    students_with_same_questions: int  # in their opening, this student included
    # True if nobody with other outcomes opens with the same questions at the same times, and the
    # log has hardly any such classmates. Equal questions are then evidence in themselves.
    has_rare_questions: bool

    def shared_length(self, other: "Candidate") -> int:
        """Count the leading responses in which two students have the same question and outcome."""
        length = min(len(self.response_hashes), len(other.response_hashes))
        differs = self.response_hashes[:length] != other.response_hashes[:length]
        differences = np.flatnonzero(differs)
        return int(differences[0]) if len(differences) else length


def question_columns(frame: pd.DataFrame) -> list[str]:
    """Name the columns that identify a question, the most specific first."""
    return ["item", "skill"] if "item" in frame else ["skill"]


def candidate_groups(frame: pd.DataFrame, direction: Direction) -> list[list[Candidate]]:
    """Group the students of a sorted log who open with the same questions and outcomes."""
    students = _hash_openings(frame, direction)
    shares_opening = students.duplicated("questions_and_outcomes", keep=False)
    is_candidate = shares_opening & (students["length"] >= _MIN_HISTORY_LENGTH)
    if not is_candidate.any():
        return []
    # These two are judged among all students, so they come before the others are filtered out.
    students["has_rare_questions"] = _has_rare_questions(students)
    students["with_same_questions"] = students.groupby("questions")["length"].transform("size")
    students = students[is_candidate]

    rows = _rows_in_direction(frame, students, direction)
    response_hashes = row_hashes(frame.iloc[rows], [*question_columns(frame), "correct"])
    groups = defaultdict(list)
    start = 0
    for student in students.itertuples():
        history = slice(start, start + student.length)
        start += student.length
        candidate = Candidate(
            rows=rows[history],
            response_hashes=response_hashes[history],
            students_with_same_questions=student.with_same_questions,
            has_rare_questions=student.has_rare_questions,
        )
        groups[student.questions_and_outcomes].append(candidate)
    return list(groups.values())


def _has_rare_questions(students: pd.DataFrame) -> pd.Series:
    """Mark the students without classmates, provided that hardly anyone in the log has one.

    A classmate opened with the same questions at the same times, but answered differently.
    Where classmates are rare, students seldom get the same questions by chance, so two who do are
    likely to be twins. `students` has a row for each student, with hashes of their opening.
    """
    same_questions_and_times = students.groupby("questions_and_times")
    has_classmates = same_questions_and_times["questions_and_outcomes"].transform("nunique") > 1
    has_full_opening = students["length"] >= OPENING_LENGTH
    classmates_are_rare = has_classmates[has_full_opening].mean() <= _MAX_SHARE_WITH_CLASSMATES
    return ~has_classmates & classmates_are_rare


def _hash_openings(frame: pd.DataFrame, direction: Direction) -> pd.DataFrame:
    """Make a table with a row for each student of a sorted log.

    `start` and `length` locate the student's history in `frame`. `questions`,
    `questions_and_times` and `questions_and_outcomes` are hashes of those parts of the opening.
    """
    starts = _history_starts(frame)
    lengths = np.diff(starts, append=len(frame))
    opening_lengths = np.minimum(lengths, OPENING_LENGTH)
    if direction == Direction.TIES_BY_ITEM:
        # The order of rows with one time must not matter. So the opening extends to the end of its
        # last moment, and the rows' positions stay out of the hash.
        moments = moment_ids(frame)
        last_moments = moments[starts + opening_lengths - 1]
        opening_lengths = moments.searchsorted(last_moments, side="right") - starts
        positions: np.ndarray | int = 0
    else:
        positions = spans(np.zeros_like(opening_lengths), opening_lengths)
    is_backwards = direction == Direction.BACKWARDS
    opening_starts = starts + lengths - opening_lengths if is_backwards else starts

    columns = frame.columns.intersection(["item", "skill", "time", "correct"])
    openings = frame[columns].iloc[spans(opening_starts, opening_lengths)]
    questions = row_hashes(
        openings.assign(position=positions), ["position", *question_columns(frame)]
    )
    times = row_hashes(openings, ["time"]) if "time" in frame else np.uint64(0)
    outcomes = openings["correct"].to_numpy(np.uint64)

    # An opening's hash is the sum of its rows' hashes. Each row is hashed again once its time or
    # outcome is added, or else the sum would not show which question an outcome belongs to.
    offsets = opening_lengths.cumsum() - opening_lengths
    return pd.DataFrame(
        {
            "start": starts,
            "length": lengths,
            "questions": np.add.reduceat(questions, offsets),
            "questions_and_times": np.add.reduceat(pd.util.hash_array(questions + times), offsets),
            "questions_and_outcomes": np.add.reduceat(
                pd.util.hash_array(questions + outcomes), offsets
            ),
        }
    )


def _history_starts(frame: pd.DataFrame) -> np.ndarray:
    """Return the first row of each student in a sorted log, skipping students with no rows left."""
    students = frame["student"].array.codes
    all_codes = np.arange(len(frame["student"].cat.categories), dtype=students.dtype)
    # A student without rows gets the next student's start, or the end of the log.
    starts = np.unique(students.searchsorted(all_codes))
    return starts[starts < len(students)]


def _rows_in_direction(
    frame: pd.DataFrame, students: pd.DataFrame, direction: Direction
) -> np.ndarray:
    """List the row numbers of these students, one history after another, each in `direction`.

    `students` has the columns `start` and `length`, which locate each history in `frame`.
    """
    starts = students["start"].to_numpy()
    lengths = students["length"].to_numpy()
    rows = spans(starts, lengths)
    if direction == Direction.BACKWARDS:
        last_rows = starts + lengths - 1
        # first + last − row reverses each history: the rows 3, 4, 5 become 5, 4, 3.
        return np.repeat(starts + last_rows, lengths) - rows
    if direction == Direction.TIES_BY_ITEM:
        coded = coded_rows(frame.iloc[rows])
        return rows[coded.sort_values(["moment", "item", "skill", "correct"]).index]
    return rows
