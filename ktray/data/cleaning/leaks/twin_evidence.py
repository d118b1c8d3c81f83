"""Decide whether the responses that two students share are too many to be chance.

    ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓ ✓    no evidence: any two strong students share this
    ✓ ✗ ✗ ✓ ✗ ✓ ✓ ✗ ✓ ✓ ✓ ✗ ✓ ✗ ✗ ✓ ✓ ✗ ✓ ✗    strong evidence: few students would match it

Evidence is measured in bits. Outcomes that are worth n bits would be matched by another student
about once in 2**n tries.

*Twins* are one student stored under two ids. A `Candidate` is a student whose first or last
responses equal another's. A candidate *has rare questions* if the log's students seldom get the
same questions at the same times, so that sharing them is evidence in itself. A clock is *fine* if
it is so precise that answers given in turn seldom share a time.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import log_expit, logit

from ktray.data.cleaning.leaks.clock import is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import PRIOR_ROWS, coded_rows, sample_of_students
from ktray.data.cleaning.leaks.twin_candidates import OPENING_LENGTH, Candidate, question_columns

_MIN_BITS_WITH_RARE_QUESTIONS = 5
_MIN_SHARED_TIMES = 3  # distinct times, on a fine clock
_ABILITY_LOGITS = np.linspace(-6, 6, 25)
_SAMPLE_ROWS = 1_000_000


class TwinEvidence:
    """A test of whether two students of one sorted log are the same person.

    `min_bits` is the evidence that a pair needs, on top of an allowance for the number of pairs
    that could have matched.
    """

    def __init__(self, frame: pd.DataFrame, min_bits: float) -> None:
        self._min_bits = min_bits
        self._correct = frame["correct"].to_numpy()
        self._times = frame["time"].to_numpy() if "time" in frame else None
        self._has_fine_clock = is_fine_clock(frame)
        items = frame[question_columns(frame)[0]].array  # the skills, in a log without items
        self._items = items.codes
        self._item_logits = _success_logits(frame, len(items.categories))

    def are_twins(self, first: Candidate, second: Candidate) -> bool:
        """Tell whether the leading responses that two students share are beyond chance."""
        shared_length = first.shared_length(second)
        shared_rows = first.rows[:shared_length]
        # Among n students with the same questions, about n² pairs get a chance to match.
        bits_needed = self._min_bits + 2 * math.log2(first.students_with_same_questions)

        have_rare_questions = first.has_rare_questions and second.has_rare_questions
        if have_rare_questions and self._have_same_times(shared_rows, second.rows[:shared_length]):
            if self._has_fine_clock and self._times is not None:
                # The same questions at the very same times settle it, whatever the outcomes are.
                return len(np.unique(self._times[shared_rows])) >= _MIN_SHARED_TIMES
            if shared_length >= OPENING_LENGTH:
                bits_needed = _MIN_BITS_WITH_RARE_QUESTIONS
        # A shortcut: `_bits_of_outcomes` gives at most one bit for each response.
        if shared_length < bits_needed:
            return False
        return self._bits_of_outcomes(shared_rows) >= bits_needed

    def _have_same_times(self, first_rows: np.ndarray, second_rows: np.ndarray) -> bool:
        """Tell whether two lists of rows have equal times. In a log without times, they do."""
        if self._times is None:
            return True
        return np.array_equal(self._times[first_rows], self._times[second_rows], equal_nan=True)

    def _bits_of_outcomes(self, rows: np.ndarray) -> float:
        """Measure in bits how unlikely the outcomes of `rows` are, by the likelier of two models.

        One model says that outcomes come in streaks. The other is a Rasch model, in which they
        follow from the items' difficulty and the student's ability, for which the best of a grid
        of values is taken. `rows` holds row numbers of the log.
        """
        correct = self._correct[rows]
        outcome_changes = np.count_nonzero(np.diff(correct))
        ways_to_place_changes = math.comb(len(rows) - 1, outcome_changes)
        streak_bits = math.log2(ways_to_place_changes)

        item_logits = self._item_logits[self._items[rows]]
        logits = _ABILITY_LOGITS[:, None] + item_logits  # [abilities, rows]
        signs = 2 * correct - 1  # +1 for right, −1 for wrong
        log_likelihoods = log_expit(logits * signs).sum(axis=1)
        rasch_bits = -log_likelihoods.max() / math.log(2)
        return min(streak_bits, rasch_bits)


def _success_logits(frame: pd.DataFrame, item_count: int) -> np.ndarray:
    """Estimate the logit of each item's success rate, smoothed towards the overall rate.

    The result is [items + 1]. Its last entry is for an empty cell, whose code is −1.
    """
    size = item_count + 1
    sample = sample_of_students(coded_rows(frame), _SAMPLE_ROWS)
    items = sample["item"].to_numpy(np.intp) % size  # turns −1 into the last index
    overall_rate = (sample["correct"].sum() + 1) / (len(sample) + 2)
    right = np.bincount(items, sample["correct"], minlength=size) + PRIOR_ROWS * overall_rate
    answered = np.bincount(items, minlength=size) + PRIOR_ROWS
    return logit(right / answered)
