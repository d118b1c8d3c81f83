"""How much of the break before a response a model may see, when times stamp the answers.

The gap between two such times holds the later response's own duration, which is not known when
the question is asked, and which is often longer for a wrong answer. So a model sees that gap only
as a number of days. If even that tells the answer, it sees nothing of it.
"""

from enum import StrEnum

import numpy as np
from scipy.special import chdtrc

from ktray.data.interactions import Interactions, Rules
from ktray.data.options import ASKED

DAY = 86_400.0  # seconds
HIDDEN_NOTE = (
    "The break before an answer tells its outcome, and holds the answer's own duration, so models "
    "do not see it. If the times are those of asking, give --time-is asked."
)

JUDGED_ROWS = 1_000_000  # The first so many are enough to judge by.
_MOST_DAYS = 7  # longer breaks are counted together
_HIGHEST_AUC = 0.53  # of the break alone
_SIGNIFICANCE = 0.001


class Breaks(StrEnum):
    DAYS = "days"  # the gap to the nearest whole day
    HIDDEN = "hidden"  # as if the question came straight after the previous answer
    HALF_HOURS = "half hours"  # the gap rounded down; models of format 2 were trained on this


def visible_breaks(interactions: Interactions, trained: np.ndarray, seconds: np.ndarray) -> Breaks:
    """Choose by the responses that `trained` marks. `seconds` has the times of the first rows."""
    if interactions.precedent.rules == Rules.FORMAT_2:
        return Breaks.HALF_HOURS
    if interactions.time_is == ASKED:  # The model sees the whole gap, whatever is chosen here.
        return Breaks.DAYS

    student = interactions.table["student"].array.codes
    rows = np.flatnonzero(trained[1:JUDGED_ROWS]) + 1
    rows = rows[student[rows] == student[rows - 1]]
    gaps = np.nan_to_num(seconds[rows] - seconds[rows - 1])
    days = np.floor(gaps / DAY + 0.5).clip(0, _MOST_DAYS).astype(np.intp)
    correct = interactions.table["correct"].to_numpy()[rows]
    return Breaks.HIDDEN if _tells_the_answer(days, correct) else Breaks.DAYS


def _tells_the_answer(days: np.ndarray, correct: np.ndarray) -> bool:
    """Whether the break alone predicts the outcome well, and beyond chance (a χ² test)."""
    counts = np.zeros((_MOST_DAYS + 1, 2))  # [days, wrong and right]
    np.add.at(counts, (days, correct), 1)
    counts = counts[counts.any(axis=1)]
    if len(counts) < 2 or not counts.any(axis=0).all():
        return False

    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    p_value = chdtrc(len(counts) - 1, np.sum((counts - expected) ** 2 / expected))

    by_success_rate = counts[np.argsort(counts[:, 1] / counts.sum(axis=1))]
    share_of_wrong, share_of_right = (by_success_rate / counts.sum(axis=0)).T
    auc = np.sum(share_of_right * (np.cumsum(share_of_wrong) - share_of_wrong / 2))
    return bool(auc > _HIGHEST_AUC and p_value < _SIGNIFICANCE)
