"""The metrics that ktray reports: their formulas, and a `Metric` that describes each.

`correct` [responses] holds 0 or 1, and `probability` [responses] the prediction that it is 1.
A score is NaN when there is no response or a probability is not finite, so that a fit that has
diverged can never look good.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ktray.training.curves import Epoch

# A float32 sigmoid rounds to 1 beyond about this, and one such miss must not cost infinity.
LEAST_LIKELIHOOD = 1e-7
_SMALLEST_GAIN = 5e-5  # For early stopping, a smaller improvement counts as none.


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


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One way to score predictions. The metric that a search optimises is its `objective`."""

    name: str  # as people read it
    measure: Callable[[np.ndarray, np.ndarray], float]  # (correct, probability) → score
    direction: int  # 1 if higher is better, −1 if lower is
    test_column: str  # in the leaderboard
    first_position: int = 0  # Responses earlier in a student's history are not scored.

    # Only a metric that can be an objective has these two.
    valid_column: str = ""  # in the leaderboard, and a field of `Epoch`
    chance: float = math.nan  # the score of a model that knows nothing

    # Every metric but AUC is a function of means over responses, which makes its bootstrap cheap.
    # `terms` gives each response's term from (correct, probability). `of_means` gives the score
    # from the means [draws, bins] of the terms, which are kept apart by bin of probability.
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    of_means: Callable[[np.ndarray], np.ndarray] = lambda means: means.sum(1)

    def merit(self, score: float) -> float:
        """Put a score on a scale where higher is better, and where NaN is the lowest."""
        return -math.inf if math.isnan(score) else self.direction * score

    def best(self, curve: Sequence[Epoch]) -> float:
        """Return the validation score of the best epoch, or NaN for an empty curve."""
        scores = [getattr(epoch, self.valid_column) for epoch in curve]
        if self.direction > 0:
            return max(scores, default=math.nan)
        return min(scores, default=math.nan)

    def best_epoch(self, curve: Sequence[Epoch]) -> Epoch:
        """Return the first epoch with the best validation score."""
        return max(curve, key=lambda epoch: self.best_merit([epoch]))

    def best_merit(self, curve: Sequence[Epoch]) -> float:
        """Return the best validation score, on the scale where higher is better."""
        return self.merit(self.best(curve))

    def has_stalled(self, curve: Sequence[Epoch], patience: int) -> bool:
        """Tell whether the last `patience` epochs brought no real gain, so training can stop."""
        best_before = self.best_merit(curve[:-patience])
        return self.best_merit(curve) < best_before + _SMALLEST_GAIN


def _negative_log_likelihoods(correct: np.ndarray, probability: np.ndarray) -> np.ndarray:
    likelihood = np.where(correct, probability, 1 - probability)
    return -np.log(np.maximum(likelihood, LEAST_LIKELIHOOD))


AUC = Metric(
    name="AUC",
    measure=auc,
    direction=1,
    test_column="test_auc",
    valid_column="valid_auc",
    chance=0.5,
)
LOG_LOSS = Metric(
    name="log loss",
    measure=log_loss,
    direction=-1,
    test_column="test_log_loss",
    valid_column="valid_loss",
    chance=math.log(2),
    terms=_negative_log_likelihoods,
)

# By the values of --metric. A search takes only those with a `valid_column`.
METRICS = {
    "auc": AUC,
    "accuracy": Metric(
        name="accuracy",
        measure=accuracy,
        direction=1,
        test_column="test_accuracy",
        terms=lambda correct, probability: (probability >= 0.5) == correct,
    ),
    "log-loss": LOG_LOSS,
    "rmse": Metric(
        name="RMSE",
        measure=rmse,
        direction=-1,
        test_column="test_rmse",
        terms=lambda correct, probability: (probability - correct) ** 2,
        of_means=lambda means: means.sum(1) ** 0.5,
    ),
    "calibration-error": Metric(
        name="calibration error",
        measure=calibration_error,
        direction=-1,
        test_column="test_calibration_error",
        terms=lambda correct, probability: probability - correct,
        of_means=lambda means: np.abs(means).sum(1),
    ),
    "auc-after-first": Metric(
        name="AUC after the first response",
        measure=auc,
        direction=1,
        test_column="test_auc_after_first",
        first_position=1,
    ),
}
