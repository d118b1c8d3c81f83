"""One student's history under two ids, as a migration leaves it.

A model that trains on one twin knows the other's answers. But short histories, and those that are
all right, are also alike by chance, so two students are twins only if chance cannot explain it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import log_expit, logit

from ktray.data.cleaning.leaks.clock import is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import (
    PRIOR_ROWS,
    as_previous,
    coded_rows,
    row_hashes,
    sample_of_students,
)
from ktray.data.cleaning.leaks.partial_twins import shared_rows
from ktray.data.cleaning.leaks.twin_candidates import (
    OPENING,
    Direction,
    openings,
    question_columns,
    rows_in_order,
)
from ktray.data.cleaning.log import Log

# Bits of evidence, beyond what the number of pairs that could match accounts for. Fewer are enough
# once a share of the rows have been shown to be twins'.
_BITS = 15
_BITS_AMONG_TWINS = 5
_MANY_TWINS = 0.05
# Where students hardly ever get the same questions, equal questions are evidence themselves.
_MOST_WITH_RIVALS = 0.05
_BITS_WITH_RARE_QUESTIONS = 5
_FEWEST_TIMES = 3

_MANY_TIES = 0.01  # as a share of the rows
_ABILITIES = np.linspace(-6, 6, 25)  # logits
_SAMPLE = 1_000_000  # rows
_HELD_OUT_RANK = {"train": 0, "valid": 1, "test": 2}


@dataclass(frozen=True)
class _Student:
    rows: np.ndarray  # of the log, in the order of comparison
    answers: np.ndarray  # a hash of each of `rows`
    lookalikes: int  # students who open with the same questions, this one included
    has_rare_questions: bool


def drop_twins(log: Log) -> None:
    """Drop from a sorted log the rows that one student shares with a twin.

    In a log for a trained model each student needs predictions, so the rows stay, unscored.
    """
    rows_before = len(log.frame)
    _drop_twins(log, _BITS)
    if len(log.frame) - log.unscored <= (1 - _MANY_TWINS) * rows_before:
        _drop_twins(log, _BITS_AMONG_TWINS)
    _drop(log, shared_rows(log.frame, _held_out_ranks(log)))
    log.note_unscored("are the same as another student's", "--no-merge-repeats scores them too.")


def _drop_twins(log: Log, bits: float) -> None:
    directions = [Direction.FORWARDS, Direction.BACKWARDS]
    if "item" in log.frame and "time" in log.frame:
        is_tie = as_previous(log.frame.iloc[:_SAMPLE], ["student", "time"])
        if is_tie.mean() > _MANY_TIES:
            directions.append(Direction.TIES_BY_ITEM)

    for direction in directions:
        groups = _alike_students(log.frame, direction)
        if not groups:
            continue
        evidence = _Evidence(log.frame, bits)
        is_copy = np.zeros(len(log.frame), dtype=bool)
        for group in groups:
            for twins in _families(group, evidence):
                kept = max(twins, key=lambda student: _rank(log, student))
                for student in twins:
                    if student is not kept:
                        is_copy[student.rows[: _shared_length(student, kept)]] = True
        _drop(log, np.flatnonzero(is_copy))


def _drop(log: Log, rows: np.ndarray) -> None:
    if log.reading.follows is not None:
        log.leave_unscored(rows)
    elif len(rows):
        log.merged["twin of another student"] += len(rows)
        log.take(np.delete(np.arange(len(log.frame)), rows))


def _held_out_ranks(log: Log) -> np.ndarray:
    """[students]: 0 for those of a training file, and more for those of a held-out one."""
    ranks = np.zeros(len(log.frame["student"].cat.categories), dtype=np.int8)
    of_file = np.array([_HELD_OUT_RANK[part.split] for part in log.parts])
    if of_file.any():
        ranks[log.codes("student")] = of_file[log.codes("file")]
    return ranks


def _alike_students(frame: pd.DataFrame, direction: Direction) -> list[list[_Student]]:
    """Group the students who open with the same questions and answers."""
    students = openings(frame, direction)
    is_alike = students.duplicated("answered", keep=False) & (students["length"] >= _FEWEST_TIMES)
    if not is_alike.any():
        return []

    # A rival got the same questions at the same times, and answered differently.
    has_rivals = students.groupby("asked")["answered"].transform("nunique") > 1
    rivals_are_rare = has_rivals[students["length"] >= OPENING].mean() <= _MOST_WITH_RIVALS
    students["has_rare_questions"] = ~has_rivals & rivals_are_rare
    students["lookalikes"] = students.groupby("questions")["answered"].transform("size")
    students = students[is_alike]

    rows = rows_in_order(frame, students, direction)
    answers = row_hashes(frame.iloc[rows], [*question_columns(frame), "correct"])
    groups = defaultdict(list)
    end = 0
    for student in students.itertuples():
        history = slice(end, end + student.length)
        end += student.length
        groups[student.answered].append(
            _Student(
                rows[history], answers[history], student.lookalikes, student.has_rare_questions
            )
        )
    return list(groups.values())


class _Evidence:
    """Judges whether what two students share is too much for chance."""

    def __init__(self, frame: pd.DataFrame, bits: float) -> None:
        self.bits = bits
        self.correct = frame["correct"].to_numpy()
        self.times = frame["time"].to_numpy() if "time" in frame else None
        self.is_fine_clock = is_fine_clock(frame)

        items = frame[question_columns(frame)[0]].array
        self.items = items.codes
        size = len(items.categories) + 1  # The last entry stands for an empty cell.
        sample = sample_of_students(coded_rows(frame), _SAMPLE)
        sampled_items = sample["item"].to_numpy(np.intp) % size
        overall = (sample["correct"].sum() + 1) / (len(sample) + 2)
        right = np.bincount(sampled_items, sample["correct"], size) + PRIOR_ROWS * overall
        self.item_logits = logit(right / (np.bincount(sampled_items, minlength=size) + PRIOR_ROWS))

    def are_twins(self, first: _Student, second: _Student) -> bool:
        shared = _shared_length(first, second)
        rows = first.rows[:shared]
        bits_needed = self.bits + 2 * math.log2(first.lookalikes)

        has_rare_questions = first.has_rare_questions and second.has_rare_questions
        if has_rare_questions and self._have_same_times(rows, second.rows[:shared]):
            if self.is_fine_clock and self.times is not None:
                return len(np.unique(self.times[rows])) >= _FEWEST_TIMES
            if shared >= OPENING:
                bits_needed = _BITS_WITH_RARE_QUESTIONS
        return shared >= bits_needed and self._bits_of(rows) >= bits_needed

    def _have_same_times(self, first: np.ndarray, second: np.ndarray) -> bool:
        if self.times is None:
            return True
        return np.array_equal(self.times[first], self.times[second], equal_nan=True)

    def _bits_of(self, rows: np.ndarray) -> float:
        """Measure how unlikely these outcomes are, as streaks or from an ability, if less so."""
        correct = self.correct[rows]
        changes = np.count_nonzero(np.diff(correct))
        as_streaks = math.log2(math.comb(len(rows) - 1, changes))

        logits = _ABILITIES[:, None] + self.item_logits[self.items[rows]]
        likelihoods = log_expit(logits * (2 * correct - 1)).sum(axis=1)
        from_ability = -likelihoods.max() / math.log(2)
        return min(as_streaks, from_ability)


def _families(group: list[_Student], evidence: _Evidence) -> Iterator[list[_Student]]:
    """Yield each set of two or more twins among students who open alike."""
    group = sorted(group, key=lambda student: student.answers.tobytes())
    families = [[group[0]]]
    for previous, student in pairwise(group):  # Sorting has made the most alike neighbours.
        if evidence.are_twins(previous, student):
            families[-1].append(student)
        else:
            families.append([student])
    return (family for family in families if len(family) > 1)


def _rank(log: Log, student: _Student) -> tuple[int, ...]:
    """Prefer the held-out twin, then the longer history, then the first in the files."""
    start = student.rows.min()
    file = log.codes("file")[start] if "file" in log.frame else 0
    held_out = _HELD_OUT_RANK[log.parts[file].split]
    return held_out, len(student.rows), -file, -log.frame["row"].iat[start]


def _shared_length(first: _Student, second: _Student) -> int:
    length = min(len(first.answers), len(second.answers))
    differences = np.flatnonzero(first.answers[:length] != second.answers[:length])
    return int(differences[0]) if len(differences) else length
