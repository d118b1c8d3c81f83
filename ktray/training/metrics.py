"""This module computes the metrics that ktray reports, and describes each with a `Metric`.

`correct` [responses] holds 0 or 1, and `probability` [responses] the prediction that it is 1.
A score is NaN when there is no response or a probability is not finite, so that a fit that has
diverged can never look good.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ktray.training.curves import Epoch

# The log loss clips likelihoods at this value. A float32 sigmoid rounds to 1 at about this
# distance from it, and one such confident miss must not make the loss infinite.
LEAST_LIKELIHOOD = 1e-7
_SMALLEST_GAIN = 5e-5  # For early stopping, a smaller improvement counts as none.


@dataclass(frozen=True)
class CalibrationBin:
    """A summary of the responses whose probability lies in [low, high). The last bin includes 1."""

    low: float
    high: float
    responses: int
    mean_probability: float
    share_correct: float


def auc(correct: np.ndarray, probability: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN if all answers are right or all are wrong.

    It is the share of (right, wrong) pairs in which the right answer has the higher probability. A
    tie counts half.
    """
    if not _can_score(correct, probability):
        return math.nan
    is_right = correct.astype(bool, copy=False)
    right = probability.compress(is_right)
    wrong = probability.compress(~is_right)
    if len(right) == 0 or len(wrong) == 0:
        return math.nan
    # Sorting values is far cheaper than the argsort that ranks would need.
    right.sort()
    wrong.sort()
    pairs = len(right) * len(wrong)
    # It is quicker to look up the smaller class in the larger one.
    if len(right) <= len(wrong):
        return _doubled_wins(right, wrong) / (2 * pairs)
    return (2 * pairs - _doubled_wins(wrong, right)) / (2 * pairs)


def log_loss(correct: np.ndarray, probability: np.ndarray) -> float:
    """Return the mean negative log-likelihood, in nats."""
    if not _can_score(correct, probability):
        return math.nan
    # This is p for a right answer and |p − 1| for a wrong one, in one pass and in float64.
    likelihood = np.abs(np.subtract(probability, correct == 0, dtype=np.float64))
    return float(-np.log(np.maximum(likelihood, LEAST_LIKELIHOOD)).mean())


def accuracy(correct: np.ndarray, probability: np.ndarray) -> float:
    """Return the share of answers predicted rightly. A probability from 0.5 predicts "correct"."""
    if not _can_score(correct, probability):
        return math.nan
    return float(np.mean((probability >= 0.5) == correct))


def rmse(correct: np.ndarray, probability: np.ndarray) -> float:
    """Return the root of the mean squared error."""
    if not _can_score(correct, probability):
        return math.nan
    return math.sqrt(np.square(np.subtract(probability, correct, dtype=np.float64)).mean())


def calibration_error(correct: np.ndarray, probability: np.ndarray, bins: int = 10) -> float:
    """Return the expected calibration error.

    It is the gap between mean probability and share correct in each bin, averaged over the bins
    with their responses as weights.
    """
    summaries = calibration_bins(correct, probability, bins)
    if not summaries:
        return math.nan
    weighted_gaps = [
        summary.responses * abs(summary.mean_probability - summary.share_correct)
        for summary in summaries
    ]
    return sum(weighted_gaps) / len(correct)


def calibration_bins(
    correct: np.ndarray, probability: np.ndarray, bins: int = 10
) -> list[CalibrationBin]:
    """Sort the responses into equally wide bins of probability, and summarise each that has any."""
    if not _can_score(correct, probability):
        return []
    bin_of_response = np.clip((probability * bins).astype(np.intp), 0, bins - 1)
    counts = np.bincount(bin_of_response)
    probability_sums = np.bincount(bin_of_response, weights=probability)
    correct_sums = np.bincount(bin_of_response, weights=correct)
    return [
        CalibrationBin(
            low=index / bins,
            high=(index + 1) / bins,
            responses=count,
            mean_probability=float(probability_sums[index]) / count,
            share_correct=float(correct_sums[index]) / count,
        )
        for index, count in enumerate(counts.tolist())
        if count > 0
    ]


def _can_score(correct: np.ndarray, probability: np.ndarray) -> bool:
    """Tell whether there are responses, all with finite probabilities. Refuse unequal shapes."""
    if correct.ndim != 1 or correct.shape != probability.shape:
        raise ValueError(
            f"Expected one probability a response, but got answers of shape {correct.shape} "
            f"and probabilities of shape {probability.shape}."
        )
    return len(correct) > 0 and bool(np.isfinite(probability).all())


def _doubled_wins(values: np.ndarray, rivals: np.ndarray) -> int:
    """Compare every value with every rival, and count 2 for each win and 1 for each tie.

    Both arrays must be sorted. The result is twice the Mann–Whitney U, so it is an exact integer.
    """
    rivals_below = rivals.searchsorted(values, "left")
    has_tie = rivals.take(rivals_below, mode="clip") == values
    rivals_equal = rivals.searchsorted(values[has_tie], "right") - rivals_below[has_tie]
    return 2 * int(rivals_below.sum()) + int(rivals_equal.sum())


# The `terms` and `of_means` of each `Metric`. None may be a lambda: a metric is pickled with every
# `FitPlan` that goes to a Ray Train worker.


def _negative_log_likelihoods(correct: np.ndarray, probability: np.ndarray) -> np.ndarray:
    likelihood = np.where(correct, probability, 1 - probability)
    return -np.log(np.maximum(likelihood, LEAST_LIKELIHOOD))


def _is_predicted_rightly(correct: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return (probability >= 0.5) == correct


def _errors(correct: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return probability - correct


def _squared_errors(correct: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return (probability - correct) ** 2


def _sum_over_bins(means: np.ndarray) -> np.ndarray:
    return means.sum(1)


def _root_of_sum_over_bins(means: np.ndarray) -> np.ndarray:
    return means.sum(1) ** 0.5


def _absolute_sum_over_bins(means: np.ndarray) -> np.ndarray:
    return np.abs(means).sum(1)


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

    # Every metric but AUC is a function of a mean over responses, which makes its bootstrap cheap.
    # `terms` maps (correct, probability) to one term for each response, such as its squared error.
    # `of_means` maps the terms' mean to a score [draws] for each bootstrap draw. That mean comes
    # split into the parts [draws, bins] that the bins of probability contribute to it.
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    of_means: Callable[[np.ndarray], np.ndarray] = _sum_over_bins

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

# Each metric by its value of --metric. A search can optimise only those with a `valid_column`.
METRICS = {
    "auc": AUC,
    "accuracy": Metric(
        name="accuracy",
        measure=accuracy,
        direction=1,
        test_column="test_accuracy",
        terms=_is_predicted_rightly,
    ),
    "log-loss": LOG_LOSS,
    "rmse": Metric(
        name="RMSE",
        measure=rmse,
        direction=-1,
        test_column="test_rmse",
        terms=_squared_errors,
        of_means=_root_of_sum_over_bins,
    ),
    "calibration-error": Metric(
        name="calibration error",
        measure=calibration_error,
        direction=-1,
        test_column="test_calibration_error",
        terms=_errors,
        of_means=_absolute_sum_over_bins,
    ),
    "auc-after-first": Metric(
        name="AUC after the first response",
        measure=auc,
        direction=1,
        test_column="test_auc_after_first",
        first_position=1,
    ),
}
