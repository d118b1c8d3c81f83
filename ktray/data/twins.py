"""One student's history under two ids, as a migration leaves it.

A model that trains on one twin knows the other's answers. But short histories, and those that are
all right, are also alike by chance, so two students are twins only if chance cannot explain it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import log_expit, logit

from ktray.data.clock import is_fine_clock, moment_ids
from ktray.data.histories import spans
from ktray.data.log import Log
from ktray.data.rows import as_previous, coded_rows, row_hashes, sample_of_students

_OPENING = 8  # responses; students are compared only if these are equal
# Bits of evidence, beyond what the number of pairs that could match accounts for. Fewer are enough
# once a share of the students have been shown to be twins.
_BITS = 15
_BITS_AMONG_TWINS = 5
_MANY_TWINS = 0.05
_MANY_TIES = 0.01
# Where students hardly ever get the same questions, equal questions are evidence themselves.
_MOST_WITH_RIVALS = 0.05
_BITS_WITH_RARE_QUESTIONS = 5
_FEWEST_TIMES = 3
_ABILITIES = np.linspace(-6, 6, 25)  # logits
_PRIOR_ROWS = 5
_SAMPLE = 1_000_000  # rows that give the items' success rates
_HELD_OUT_RANK = {"train": 0, "valid": 1, "test": 2}


@dataclass(frozen=True)
class _Student:
    rows: np.ndarray  # of the log, in the order of comparison
    answers: np.ndarray  # a hash of each of `rows`
    rank: tuple[int, ...]  # of two twins, the higher one is kept
    lookalikes: int  # students who open with the same questions, this one included
    has_rare_questions: bool


def drop_twins(log: Log) -> None:
    """Drop from a sorted log the rows that one student shares with a twin."""
    rows = len(log.frame)
    _drop_twins(log, _BITS)
    if len(log.frame) <= (1 - _MANY_TWINS) * rows:
        _drop_twins(log, _BITS_AMONG_TWINS)


def _drop_twins(log: Log, bits: float) -> None:
    # A twin may have only the beginning or the end of the history, or its ties in another order.
    views = ["forwards", "backwards"]
    if "item" in log.frame and "time" in log.frame and _has_many_ties(log):
        views.append("ties by item")
    for view in views:
        is_twin = np.zeros(len(log.frame), dtype=bool)
        comparison = _Comparison(log, view, bits)
        for group in comparison.suspects():
            for rows in comparison.copied_rows(group):
                is_twin[rows] = True
        if is_twin.any():
            log.merged["twin of another student"] += int(is_twin.sum())
            log.take(~is_twin)


def _has_many_ties(log: Log) -> bool:
    return bool(as_previous(log.frame.iloc[:_SAMPLE], ["student", "time"]).mean() > _MANY_TIES)


class _Comparison:
    def __init__(self, log: Log, view: str, bits: float) -> None:
        self.log = log
        self.bits = bits
        self.view = view
        self.columns = list(log.frame.columns.intersection(["item", "skill"]))
        students = log.codes("student")
        self.starts = np.flatnonzero(np.append(True, students[1:] != students[:-1]))
        self.lengths = np.diff(self.starts, append=len(students))
        self.correct = log.frame["correct"].to_numpy()

    def suspects(self) -> Iterator[list[_Student]]:
        """Yield each group of students who open with the same questions and answers."""
        openings = self._openings()
        is_suspect = openings.duplicated("answers", keep=False) & (self.lengths >= _FEWEST_TIMES)
        if not is_suspect.any():
            return
        self.item_logits = _item_logits(self.log.frame)
        self.is_fine_clock = is_fine_clock(self.log.frame)

        lookalikes = openings.groupby("questions")["answers"].transform("size")
        has_rivals = openings.groupby("asked")["answers"].transform("nunique") > 1
        rivals_are_rare = has_rivals[self.lengths >= _OPENING].mean() <= _MOST_WITH_RIVALS
        suspects = np.flatnonzero(is_suspect)
        rows = self._rows(suspects)
        hashes = row_hashes(self.log.frame.iloc[rows], [*self.columns, "correct"])
        ends = self.lengths[suspects].cumsum()

        for members in openings[is_suspect].groupby("answers").indices.values():
            group = []
            for member in members:
                student = suspects[member]
                stretch = slice(ends[member] - self.lengths[student], ends[member])
                group.append(
                    _Student(
                        rows=rows[stretch],
                        answers=hashes[stretch],
                        rank=self._rank(student),
                        lookalikes=lookalikes.iat[student],
                        has_rare_questions=rivals_are_rare and not has_rivals.iat[student],
                    )
                )
            yield group

    def copied_rows(self, group: list[_Student]) -> Iterator[np.ndarray]:
        """Yield the rows that each twin shares with the one who is kept."""
        group = sorted(group, key=lambda student: student.answers.tobytes())
        families = [[group[0]]]
        for previous, student in pairwise(group):  # Sorting has made the most alike neighbours.
            if self._are_twins(previous, student):
                families[-1].append(student)
            else:
                families.append([student])
        for family in families:
            kept = max(family, key=lambda student: student.rank)
            for student in family:
                if student is not kept:
                    yield student.rows[: _shared_length(student, kept)]

    def _openings(self) -> pd.DataFrame:
        """[students]: hashes of the first questions, with their times, and with their answers."""
        frame = self.log.frame
        lengths = np.minimum(self.lengths, _OPENING)
        if self.view == "ties by item":  # The opening ends with a moment, and has no order.
            moments = moment_ids(frame)
            last_moments = moments[self.starts + lengths - 1]
            lengths = np.searchsorted(moments, last_moments, side="right") - self.starts
        steps = spans(np.zeros_like(lengths), lengths)
        if self.view == "backwards":
            rows = np.repeat(self.starts + self.lengths - 1, lengths) - steps
        else:
            rows = np.repeat(self.starts, lengths) + steps

        opening = frame.iloc[rows].assign(step=0 if self.view == "ties by item" else steps)
        questions = row_hashes(opening, ["step", *self.columns])
        times = row_hashes(opening, ["time"]) if "time" in frame else np.uint64(0)
        hashes = {
            "questions": questions,
            "asked": pd.util.hash_array(questions + times),
            "answers": pd.util.hash_array(questions + self.correct[rows].astype(np.uint64)),
        }
        offsets = lengths.cumsum() - lengths
        return pd.DataFrame({name: np.add.reduceat(hashes[name], offsets) for name in hashes})

    def _rows(self, students: np.ndarray) -> np.ndarray:
        """List the rows of these students, each student's in the order of comparison."""
        starts = self.starts[students]
        lengths = self.lengths[students]
        rows = spans(starts, lengths)
        if self.view == "backwards":
            return np.repeat(2 * starts + lengths - 1, lengths) - rows
        if self.view == "ties by item":
            coded = coded_rows(self.log.frame.iloc[rows])
            return rows[coded.sort_values(["moment", "item", "skill", "correct"]).index]
        return rows

    def _rank(self, student: int) -> tuple[int, ...]:
        """Prefer the held-out twin, then the longer history, then the first in the files."""
        start = self.starts[student]
        file = self.log.codes("file")[start] if "file" in self.log.frame else 0
        held_out = _HELD_OUT_RANK[self.log.parts[file].split]
        return held_out, self.lengths[student], -file, -self.log.frame["row"].iat[start]

    def _are_twins(self, first: _Student, second: _Student) -> bool:
        shared = _shared_length(first, second)
        rows = first.rows[:shared]
        bits_needed = self.bits + 2 * math.log2(first.lookalikes)
        if first.has_rare_questions and second.has_rare_questions:
            has_same_times = True
            if "time" in self.log.frame:
                times = self.log.frame["time"].to_numpy()
                has_same_times = np.array_equal(times[rows], times[second.rows[:shared]])
                if has_same_times and self.is_fine_clock:
                    return len(np.unique(times[rows])) >= _FEWEST_TIMES
            if has_same_times and shared >= _OPENING:
                bits_needed = _BITS_WITH_RARE_QUESTIONS
        return shared >= bits_needed and self._bits(rows) >= bits_needed

    def _bits(self, rows: np.ndarray) -> float:
        """Measure how unlikely these outcomes are, by the kinder of two explanations."""
        correct = self.correct[rows]
        changes = np.count_nonzero(np.diff(correct))
        as_streaks = math.log2(math.comb(len(rows) - 1, changes))

        items = self.log.codes("item" if "item" in self.columns else "skill")[rows]
        logits = _ABILITIES[:, None] + self.item_logits[items]
        likelihoods = log_expit(logits * (2 * correct - 1)).sum(axis=1)
        as_ability = -likelihoods.max() / math.log(2)
        return min(as_streaks, as_ability)


def _shared_length(first: _Student, second: _Student) -> int:
    length = min(len(first.answers), len(second.answers))
    differences = np.flatnonzero(first.answers[:length] != second.answers[:length])
    return int(differences[0]) if len(differences) else length


def _item_logits(frame: pd.DataFrame) -> np.ndarray:
    """[items + 1]: each item's success rate as a logit. The last stands for an empty cell."""
    size = len(frame["item" if "item" in frame else "skill"].cat.categories) + 1
    rows = sample_of_students(coded_rows(frame), _SAMPLE)
    items = rows["item"].to_numpy(np.intp) % size
    overall = (rows["correct"].sum() + 1) / (len(rows) + 2)
    right = np.bincount(items, rows["correct"], size) + _PRIOR_ROWS * overall
    return logit(right / (np.bincount(items, minlength=size) + _PRIOR_ROWS))
