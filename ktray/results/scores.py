"""Compute a leaderboard's scores and paired tests from predictions.

`responses` is always a table with the columns student, position and correct. A model's
predictions are an array with one probability for each of its rows. A *fit* is one training of a
model, on one fold with one seed. A *draw* is one bootstrap sample of the students.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ktray.results.statistics import (
    COMPARISON_COLUMNS,
    Comparison,
    bootstrap_aucs,
    bootstrap_means,
    compare,
    interval,
    verdict,
)
from ktray.sequences.encoded import Repeat
from ktray.training import metrics
from ktray.training.metrics import AUC, METRICS, Metric

_CALIBRATION_BINS = 10
_SMALLEST_PROBABILITY = 1e-7  # It keeps a logit finite.


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame  # the leaderboard's test columns, indexed by model
    comparisons: pd.DataFrame  # a row for each pair of models


class TestSet(NamedTuple):
    """The responses of one test set, with one model's predictions of them."""

    responses: pd.DataFrame
    fits: Sequence[np.ndarray]  # [responses] for each fit


@dataclass(frozen=True)
class FitScores:
    """The scores of one model's single fits, on one test set or several that share no student."""

    metric: Metric
    test_sets: Sequence[TestSet]

    @property
    def count(self) -> int:
        """The number of fits."""
        return sum(len(test.fits) for test in self.test_sets)

    @property
    def mean(self) -> float:
        """The mean score. Each test set counts the same, however many fits it has."""
        return float(np.mean([np.mean(scores) for scores in self._scores]))

    @property
    def sd(self) -> float:
        """The standard deviation of all the fits' scores, or NaN for a single fit."""
        _, sd = mean_and_sd([score for scores in self._scores for score in scores])
        return sd

    @cached_property
    def draws(self) -> np.ndarray:
        """The mean score [draws] in each draw, which resamples each test set's students apart.

        Two models' draws are paired if their test sets are the same, and in the same order.
        """
        draws_by_test_set = [
            bootstrap_scores(self.metric, test.responses, test.fits, seed).mean(axis=0)
            for seed, test in enumerate(self.test_sets)
        ]
        return np.mean(draws_by_test_set, axis=0)

    @cached_property
    def _scores(self) -> list[list[float]]:
        """The score of each fit, by test set."""
        return [
            [score_by(self.metric, test.responses, fit) for fit in test.fits]
            for test in self.test_sets
        ]


def score_models(
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    reference: str,
    void: Collection[str] = (),
    tests_all_pairs: bool = True,
) -> Scores:
    """Score each model by every metric, and test the difference in AUC of each pair of models.

    A model's verdict says whether it is significantly better or worse than the model `reference`,
    which must have been chosen without these responses. `void` names the models that look ahead at
    the answers. They are scored, but are in no pair and get no verdict. Without `tests_all_pairs`,
    only the pairs with the reference are tested, and Holm's correction counts only those.
    """
    names = list(probabilities)
    predictions = list(probabilities.values())
    scores = {}
    for metric in METRICS.values():
        scores[metric.test_column] = [
            score_by(metric, responses, probability) for probability in predictions
        ]
    aucs = np.array(scores.pop(AUC.test_column))  # Its column goes first, beside its interval.
    draws = bootstrap_scores(AUC, responses, predictions)
    intervals = [interval(model_draws) for model_draws in draws]

    compared = [index for index, name in enumerate(names) if name not in void]
    against = None if tests_all_pairs else reference
    pairs = compare([names[index] for index in compared], aucs[compared], draws[compared], against)
    columns = {
        "test_auc": aucs,
        "test_auc_low": [low for low, _ in intervals],
        "test_auc_high": [high for _, high in intervals],
        "verdict": [None if name in void else verdict(name, reference, pairs) for name in names],
        **scores,
        "test_responses": len(responses),
    }
    return Scores(pd.DataFrame(columns, index=names), comparisons_table(pairs))


def paired_tests(
    responses: pd.DataFrame,
    fits: Mapping[str, Sequence[np.ndarray]],
    metric: Metric = AUC,
    against: str | None = None,
) -> list[Comparison]:
    """Test the differences between models in the mean score of their fits.

    `fits` maps each model to the predictions of each of its fits. Every pair of models is tested,
    or with `against`, each other model against that one.
    """
    models = {name: FitScores(metric, [TestSet(responses, fits[name])]) for name in fits}
    return compare_fits(models, against)


def compare_fits(models: Mapping[str, FitScores], against: str | None = None) -> list[Comparison]:
    """Test the mean scores of each pair of models, or of each other model against one."""
    means = np.array([fits.mean for fits in models.values()])
    draws = np.array([fits.draws for fits in models.values()])
    return compare(list(models), means, draws, against)


def comparisons_table(pairs: Sequence[Comparison]) -> pd.DataFrame:
    return pd.DataFrame([dataclasses.astuple(pair) for pair in pairs], columns=COMPARISON_COLUMNS)


def score_by(metric: Metric, responses: pd.DataFrame, probability: np.ndarray) -> float:
    """Score one model's predictions, leaving out any first responses that the metric skips."""
    is_scored = responses["position"].to_numpy() >= metric.first_position
    return metric.measure(responses["correct"].to_numpy()[is_scored], probability[is_scored])


def bootstrap_scores(
    metric: Metric, responses: pd.DataFrame, predictions: Sequence[np.ndarray], seed: int = 0
) -> np.ndarray:
    """Return the scores [models, draws] of each model's predictions on resampled students.

    Draws from separate calls with the same responses and `seed` can be paired too.
    """
    is_scored = responses["position"].to_numpy() >= metric.first_position
    correct = responses["correct"].to_numpy()[is_scored]
    students = student_codes(responses)[is_scored]
    predictions = [probability[is_scored] for probability in predictions]
    rng = np.random.default_rng(seed)
    if metric.terms is None:  # Only AUC has no terms.
        return bootstrap_aucs(correct, predictions, students, rng)
    # Any other metric follows from the mean of one term for each response, such as its squared
    # error. The calibration error needs that mean split by bin of probability. For the others,
    # `of_means` adds the bins up again.
    terms = [metric.terms(correct, probability.astype(np.float64)) for probability in predictions]
    bins = [_calibration_bin(probability) for probability in predictions]
    means_by_model = bootstrap_means(terms, bins, students, rng)
    return np.array([metric.of_means(means) for means in means_by_model])


def student_codes(responses: pd.DataFrame) -> np.ndarray:
    """Return [responses]: each row's student, numbered in order of appearance."""
    codes, _ = pd.factorize(responses["student"])
    return codes


def validation_scores(
    answers: Sequence[np.ndarray], predictions: Mapping[Repeat, np.ndarray]
) -> dict[str, float]:
    """Compute the leaderboard columns that models are ranked by: the mean scores over folds.

    `answers` has the outcomes of folds 0, 1, …, and `predictions` is by (fold, seed). A fold is
    scored by the mean logit of its seeds.
    """
    aucs = []
    losses = []
    for fold, correct in enumerate(answers):
        if not len(correct):
            continue
        seeds = [fit for (fit_fold, _), fit in predictions.items() if fit_fold == fold]
        probability = mean_logit(seeds)
        aucs.append(metrics.auc(correct, probability))
        losses.append(metrics.log_loss(correct, probability))
    mean_auc, _ = mean_and_sd(aucs)
    mean_loss, _ = mean_and_sd(losses)
    return {"valid_auc": mean_auc, "valid_loss": mean_loss, "valid_folds": len(answers)}


def spread_of_fits(name: str, aucs: Sequence[float]) -> dict[str, float]:
    """Compute the leaderboard columns NAME_mean and NAME_sd. Both are NaN for a single fit."""
    mean, sd = mean_and_sd(aucs)
    return {f"{name}_mean": math.nan if math.isnan(sd) else mean, f"{name}_sd": sd}


def mean_and_sd(scores: Sequence[float]) -> tuple[float, float]:
    """Return the mean and standard deviation, skipping NaN, such as the AUC of a tiny fold."""
    series = pd.Series(scores, dtype=float)
    return float(series.mean()), float(series.std())


def mean_logit(
    predictions: Sequence[np.ndarray], shares: Sequence[float] | None = None
) -> np.ndarray:
    """Average probabilities as an export does: return the sigmoid of their weighted mean logit."""
    logits = [clipped_logit(probability) for probability in predictions]
    return expit(np.average(logits, axis=0, weights=shares)).astype(np.float32)


def clipped_logit(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


def _calibration_bin(probability: np.ndarray) -> np.ndarray:
    """Number the bin of each probability, among bins of equal width from 0 to 1."""
    return np.minimum(probability * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
