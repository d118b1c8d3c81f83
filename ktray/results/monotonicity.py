"""A check on sense: a right answer should not make a model think less of the student."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from ktray.data.spans import spans
from ktray.export.scoring import score_histories
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows

_MOST_ANSWERS, _HISTORY = 400, 40
_SMALLEST_FALL = 1e-3  # in probability


def right_answer_lowers(around: np.ndarray) -> float:
    """Return the share of the right answers of `around_right_answers` that lower their skills."""
    before, after = around
    return float(np.mean(before - after > _SMALLEST_FALL)) if len(before) else math.nan


def around_right_answers(
    export: Callable[..., Tensor], histories: Histories, at: Windows
) -> np.ndarray:
    """[2, answers]: predictions just before and after a sample of the right answers in `at`.

    The model is asked about the answer's skills, with no item.
    """
    scored = at.scored_rows()
    right = scored[histories.correct[scored] == 1]
    if not len(right):
        return np.zeros((2, 0), np.float32)
    count = min(len(scored) // 20 + 1, len(right), _MOST_ANSWERS)
    rows = np.random.default_rng(0).choice(right, count, replace=False)
    starts = np.maximum(at.starts[at.starts.searchsorted(rows, "right") - 1], rows - _HISTORY)

    def asked_after(lengths: np.ndarray) -> np.ndarray:
        offsets, each = np.append(0, np.cumsum(lengths + 1)), spans(starts, lengths + 1)
        each[offsets[1:] - 1] = rows
        asked = replace(histories.cut(each, np.ones_like(each)), offsets=offsets)
        asked.item[offsets[1:] - 1] = 0
        return score_histories(export, asked)[offsets[1:] - 1]

    return np.stack([asked_after(rows - starts), asked_after(rows - starts + 1)])
