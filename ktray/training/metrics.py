"""Scores of predictions, pooled over responses.

`correct` [responses] holds 0 or 1, and `probability` [responses] the prediction that it is 1.
A score is NaN when there is no response or a probability is not finite, so that a fit that has
diverged can never look good.
"""

import math
from dataclasses import dataclass

import numpy as np

# A float32 sigmoid rounds to 1 beyond about this, and one such miss must not cost infinity.
LEAST_LIKELIHOOD = 1e-7


@dataclass(frozen=True)
class CalibrationBin:
    """The responses whose probability lies in [low, high); the last bin includes 1."""

    low: float
    high: float
    responses: int
    mean_probability: float
    share_correct: float


def auc(correct: np.ndarray, probability: np.ndarray) -> float:
    """The chance that a right answer outranks a wrong one; a tie counts half. NaN for one class."""
    if not _can_score(correct, probability):
        return math.nan
    is_right = correct.astype(bool, copy=False)
    right, wrong = probability.compress(is_right), probability.compress(~is_right)
    if not len(right) or not len(wrong):
        return math.nan
    # Sorting values is far cheaper than the argsort that ranks would need.
    right.sort()
    wrong.sort()
    pairs = len(right) * len(wrong)
    if len(right) <= len(wrong):
        return _doubled_wins(right, wrong) / (2 * pairs)
    return (2 * pairs - _doubled_wins(wrong, right)) / (2 * pairs)


def log_loss(correct: np.ndarray, probability: np.ndarray) -> float:
    """The mean negative log-likelihood, in nats."""
    if not _can_score(correct, probability):
        return math.nan
    likelihood = np.abs(np.subtract(probability, correct == 0, dtype=np.float64))
    return float(-np.log(np.maximum(likelihood, LEAST_LIKELIHOOD)).mean())


def accuracy(correct: np.ndarray, probability: np.ndarray) -> float:
    """The share of answers called rightly; a probability of 0.5 or more calls a correct one."""
    if not _can_score(correct, probability):
        return math.nan
    return float(np.mean((probability >= 0.5) == correct))


def rmse(correct: np.ndarray, probability: np.ndarray) -> float:
    """The root of the mean squared error."""
    if not _can_score(correct, probability):
        return math.nan
    return math.sqrt(np.square(np.subtract(probability, correct, dtype=np.float64)).mean())


def calibration_error(correct: np.ndarray, probability: np.ndarray, bins: int = 10) -> float:
    """The gap between probability and share correct in a response's bin, averaged."""
    filled = calibration_bins(correct, probability, bins)
    if not filled:
        return math.nan
    return sum(b.responses * abs(b.mean_probability - b.share_correct) for b in filled) / len(
        correct
    )


def calibration_bins(
    correct: np.ndarray, probability: np.ndarray, bins: int = 10
) -> list[CalibrationBin]:
    """Bins of equal width, from low to high, without the empty ones."""
    if not _can_score(correct, probability):
        return []
    index = np.clip((probability * bins).astype(np.intp), 0, bins - 1)
    responses = np.bincount(index)
    predicted, observed = np.bincount(index, probability), np.bincount(index, correct)
    return [
        CalibrationBin(i / bins, (i + 1) / bins, n, float(predicted[i]) / n, float(observed[i]) / n)
        for i, n in enumerate(responses.tolist())
        if n
    ]


def _can_score(correct: np.ndarray, probability: np.ndarray) -> bool:
    if correct.ndim != 1 or correct.shape != probability.shape:
        raise ValueError(
            f"Expected one probability a response, but got answers of shape {correct.shape} "
            f"and probabilities of shape {probability.shape}."
        )
    return len(correct) > 0 and bool(np.isfinite(probability).all())


def _doubled_wins(these: np.ndarray, others: np.ndarray) -> int:
    """Two for each pair in which one of `these` is the larger and one for a tie; both sorted."""
    below = others.searchsorted(these, "left")
    tied = others.take(below, mode="clip") == these
    ties = others.searchsorted(these[tied], "right") - below[tied]
    return 2 * int(below.sum()) + int(ties.sum())
