"""Check that a right answer does not make a model expect less of the student on that skill."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from ktray.data.spans import spans
from ktray.export.scoring import score_histories
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows

# The sample and its histories are small, so that the check stays quick.
_MOST_ANSWERS = 400
_RESPONSES_AN_ANSWER = 20  # One right answer is sampled for this many scored responses.
_LONGEST_HISTORY = 40  # responses before the answer
_SMALLEST_FALL = 1e-3  # in probability
_UNKNOWN_ITEM = 0


def right_answer_lowers(around: np.ndarray) -> float:
    """Return the share of right answers after which the prediction falls.

    `around` is the result of `around_right_answers`.
    """
    before, after = around
    if not len(before):
        return math.nan
    return float(np.mean(before - after > _SMALLEST_FALL))


def around_right_answers(
    export: Callable[..., Tensor], histories: Histories, windows: Windows
) -> np.ndarray:
    """Return [2, answers]: the predictions just before and just after a sample of right answers.

    The answers are drawn from the responses that `windows` scores. Both predictions are for the
    skills of the answer, with no item.
    """
    scored_rows = windows.scored_rows()
    right_rows = scored_rows[histories.correct[scored_rows] == 1]
    if not len(right_rows):
        return np.zeros((2, 0), np.float32)
    count = min(len(scored_rows) // _RESPONSES_AN_ANSWER + 1, len(right_rows), _MOST_ANSWERS)
    answer_rows = np.random.default_rng(0).choice(right_rows, count, replace=False)

    # The model reads the responses just before each answer, back to the start of that student's
    # window at most. One more row, `lengths + 1`, takes in the right answer itself.
    window_of_answer = windows.starts.searchsorted(answer_rows, "right") - 1
    starts = np.maximum(windows.starts[window_of_answer], answer_rows - _LONGEST_HISTORY)
    lengths = answer_rows - starts
    before = _predict_after(export, histories, starts, lengths, answer_rows)
    after = _predict_after(export, histories, starts, lengths + 1, answer_rows)
    return np.stack([before, after])


def _predict_after(
    export: Callable[..., Tensor],
    histories: Histories,
    starts: np.ndarray,
    lengths: np.ndarray,
    question_rows: np.ndarray,
) -> np.ndarray:
    """Return [stretches]: P(correct) for one question after each stretch of `histories`.

    Stretch i has the `lengths[i]` rows from `starts[i]`. Its question is a copy of the row
    `question_rows[i]` without the item, and is appended to it as a last step.
    """
    offsets = np.append(0, np.cumsum(lengths + 1))
    last_steps = offsets[1:] - 1
    rows = spans(starts, lengths + 1)
    rows[last_steps] = question_rows
    # `cut` copies each row as a history of its own. The offsets then group them into stretches.
    single_responses = histories.cut(rows, np.ones_like(rows))
    stretches = replace(single_responses, offsets=offsets)
    stretches.item[last_steps] = _UNKNOWN_ITEM
    return score_histories(export, stretches)[last_steps]
