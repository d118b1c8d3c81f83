"""Decide how much a model may see of the *break*: the time since the student's previous answer.

Most logs record the time of the answer, not of the question. The break before a response then
includes how long that response took, which is not known when the question is asked, and which is
often longer for a wrong answer. So a model sees the break only as a number of days. If even that
predicts the outcome, the model sees nothing of it.
"""

from enum import StrEnum

import numpy as np
from scipy.special import chdtrc

from ktray.data.interactions import CleaningRules, Interactions
from ktray.data.options import ASKED

DAY = 86_400.0  # seconds
HIDDEN_BREAKS_NOTE = (
    "The time since the previous answer predicts an answer's outcome, and includes that answer's "
    "own duration, so models do not see it. If the log records when each question was asked, give "
    "--time-is asked."
)

JUDGED_ROWS = 1_000_000  # Only this many of a log's first rows are examined.
_MAX_DAYS = 7  # Longer breaks are counted as this long.
_MAX_HARMLESS_AUC = 0.53  # of predicting the outcome from the break alone
_SIGNIFICANCE_LEVEL = 0.001


class Breaks(StrEnum):
    """What a model sees of the break before the response that it predicts."""

    DAYS = "days"  # the break, to the nearest whole day
    HIDDEN = "hidden"  # nothing, as if the question came straight after the previous answer
    HALF_HOURS = "half hours"  # the break, rounded down; models of format 2 were trained on this


def visible_breaks(interactions: Interactions, trained: np.ndarray, seconds: np.ndarray) -> Breaks:
    """Choose what a model may see of the breaks in a log, judging by its training responses.

    `trained` [responses] marks those responses. Only the log's first `JUDGED_ROWS` rows are
    examined, and `seconds` has their times.
    """
    # A run that an earlier ktray stored (run format 1 or 2) keeps that version's rule.
    if interactions.inferred_options.rules == CleaningRules.FORMAT_2:
        return Breaks.HALF_HOURS
    if interactions.time_is == ASKED:
        # The break ends when the question is asked, so it gives nothing away. The model then sees
        # the exact break, and this value is not used.
        return Breaks.DAYS

    student = interactions.table["student"].array.codes
    rows = np.flatnonzero(trained[1:JUDGED_ROWS]) + 1  # Row 0 has no row before it.
    rows = rows[student[rows] == student[rows - 1]]
    break_seconds = np.nan_to_num(seconds[rows] - seconds[rows - 1])
    break_days = np.floor(break_seconds / DAY + 0.5).clip(0, _MAX_DAYS).astype(np.intp)
    correct = interactions.table["correct"].to_numpy()[rows]
    return Breaks.HIDDEN if _break_predicts_outcome(break_days, correct) else Breaks.DAYS


def _break_predicts_outcome(break_days: np.ndarray, correct: np.ndarray) -> bool:
    """Tell whether the length of the break alone predicts the outcome well, and beyond chance."""
    counts = np.zeros((_MAX_DAYS + 1, 2))  # [days, outcome]
    np.add.at(counts, (break_days, correct), 1)
    counts = counts[counts.any(axis=1)]  # Drop the lengths of break that never occur.
    has_both_outcomes = counts.any(axis=0).all()
    if len(counts) < 2 or not has_both_outcomes:
        return False
    is_significant = _chi_squared_p_value(counts) < _SIGNIFICANCE_LEVEL
    return is_significant and _auc_of_groups(counts) > _MAX_HARMLESS_AUC


def _chi_squared_p_value(counts: np.ndarray) -> float:
    """Test whether the outcome is independent of the group, from counts [groups, wrong/right]."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = np.sum((counts - expected) ** 2 / expected)
    degrees_of_freedom = len(counts) - 1
    return float(chdtrc(degrees_of_freedom, statistic))  # the χ² distribution's survival function


def _auc_of_groups(counts: np.ndarray) -> float:
    """Compute the AUC of ranking groups by success rate, from counts [groups, wrong/right]."""
    success_rates = counts[:, 1] / counts.sum(axis=1)
    ranked = counts[np.argsort(success_rates)]
    share_of_wrong, share_of_right = (ranked / counts.sum(axis=0)).T
    # A right answer outranks the wrong ones of lower groups, and ties with those of its own group.
    wrong_outranked = np.cumsum(share_of_wrong) - share_of_wrong / 2
    return float(np.sum(share_of_right * wrong_outranked))
