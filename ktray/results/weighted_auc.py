"""Compute the exact AUC under many weightings of the students, with one sort for all of them.

A bootstrap draw weights each student by the number of times that they were drawn. The AUC is the
weighted share of (right, wrong) pairs of answers in which the right one has the higher
probability, where a tie counts half. So one walk through the responses by rising probability is
enough: each right answer beats all the wrong ones that the walk has passed.
"""

from collections.abc import Iterable
from contextlib import suppress

import numba
import numpy as np

# A step of the walk is one integer: student << _HALVES_BITS | halves. `halves` is 0 for a right
# answer. For a wrong answer, it is how many halves of it the walk passes at this step.
_HALVES_BITS = 2
_HALVES_MASK = 0b11
_STEPS_A_CHUNK = 128  # The sums over so many steps fit in 32 bits, which is quicker than floats.


def weighted_aucs(
    probability: np.ndarray,  # [responses]
    is_right: np.ndarray,  # [responses] bool
    students: np.ndarray,  # [responses] uint32
    weight_blocks: Iterable[np.ndarray],  # each [students, some of the weightings] uint8
) -> np.ndarray:
    """Return the AUCs [weightings]. They are all NaN if any probability is not finite."""
    steps = _encode_steps(probability, is_right, students)
    aucs = np.concatenate([_walk(weights, steps) for weights in weight_blocks])
    if not np.isfinite(probability).all():
        return np.full_like(aucs, np.nan)
    return aucs


def _encode_steps(
    probability: np.ndarray, is_right: np.ndarray, students: np.ndarray
) -> np.ndarray:
    """Encode the responses as steps of the walk, in order of rising probability.

    A step is one integer, `student << _HALVES_BITS | halves`. `halves` is 0 for a right answer, and
    2 for a wrong one, which the walk passes whole. A wrong answer that ties with right ones takes
    two steps with `halves` = 1, one before them and one after, so that each tie counts half.
    """
    order = probability.argsort()
    probability = probability[order]
    is_right = is_right[order]
    steps = students[order] << _HALVES_BITS
    wrong_steps = steps[~is_right]

    # Each wrong answer's place among the right ones. The two places differ if it ties with any.
    right_probability = probability[is_right]
    wrong_probability = probability[~is_right]
    before_ties = right_probability.searchsorted(wrong_probability, "left")
    after_ties = right_probability.searchsorted(wrong_probability, "right")
    is_tied = before_ties < after_ties

    first_steps = np.where(is_tied, wrong_steps + 1, wrong_steps + 2)  # The sum sets `halves`.
    second_steps = wrong_steps[is_tied] + 1
    places = np.concatenate([before_ties, after_ties[is_tied]])
    return np.insert(steps[is_right], places, np.concatenate([first_steps, second_steps]))


@numba.njit(nogil=True, error_model="numpy")
def _walk(weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the AUC for each column of `weights` [students, weightings], in one pass.

    Each of `steps` packs a student and `halves`, which is 0 for a right answer. For a wrong answer
    it is 2, or 1 on each side of the right answers that it ties with. The steps are summed in short
    chunks, whose sums fit in int32, which is quicker than float.
    """
    weightings = weights.shape[1]
    # Weighted sums so far. Wrong answers, and so the pairs that right ones win, are in halves.
    wrong = np.zeros(weightings)
    right = np.zeros(weightings)
    wins = np.zeros(weightings)
    # The same sums within the current chunk of steps.
    chunk_wrong = np.zeros(weightings, np.int32)
    chunk_right = np.zeros(weightings, np.int32)
    chunk_wins = np.zeros(weightings, np.int32)
    for start in range(0, len(steps), _STEPS_A_CHUNK):
        for step in steps[start : start + _STEPS_A_CHUNK]:
            student = step >> _HALVES_BITS
            halves = step & _HALVES_MASK
            if halves:
                for w in range(weightings):
                    chunk_wrong[w] += np.uint8(halves) * weights[student, w]
            else:
                for w in range(weightings):
                    chunk_wins[w] += weights[student, w] * chunk_wrong[w]
                    chunk_right[w] += weights[student, w]
        for w in range(weightings):
            # The chunk's right answers also beat all the wrong ones of earlier chunks.
            wins[w] += chunk_wins[w] + chunk_right[w] * wrong[w]
            wrong[w] += chunk_wrong[w]
            right[w] += chunk_right[w]
            chunk_wins[w] = 0
            chunk_wrong[w] = 0
            chunk_right[w] = 0
    for w in range(weightings):
        wins[w] /= right[w] * wrong[w]  # Both sides are in halves, so this is the AUC.
    return wins


with suppress(RuntimeError):  # Numba may find no folder in which it can write its cache.
    _walk.enable_caching()
