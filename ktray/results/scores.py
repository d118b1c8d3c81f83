"""A leaderboard's scores and paired tests, from stored predictions alone."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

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

_BINS = 10


def score_by(metric: Metric, responses: pd.DataFrame, probability: np.ndarray) -> float:
    """Score one model's predictions of the `responses` (position, correct)."""
    kept = responses["position"].to_numpy() >= metric.first_position
    return metric.measure(responses["correct"].to_numpy()[kept], probability[kept])


def bootstrap_scores(
    metric: Metric, responses: pd.DataFrame, predicted: Sequence[np.ndarray]
) -> np.ndarray:
    """Return scores [models, draws] on resampled students, who are the same in every call."""
    kept = responses["position"].to_numpy() >= metric.first_position
    correct = responses["correct"].to_numpy()[kept]
    students = pd.factorize(responses["student"])[0][kept]
    rng = np.random.default_rng(0)
    if metric.terms is None:
        return bootstrap_aucs(correct, [p[kept] for p in predicted], students, rng)
    terms = [metric.terms(correct, p[kept].astype(np.float64)) for p in predicted]
    bins = [np.minimum(p[kept] * _BINS, _BINS - 1).astype(np.intp) for p in predicted]
    means_by_model = bootstrap_means(terms, bins, students, rng)
    return np.array([metric.of_means(means) for means in means_by_model])


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame  # indexed by model
    comparisons: pd.DataFrame  # a row a pair


def score_models(
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    reference: str,
    void: Collection[str] = (),
) -> Scores:
    """Score predictions of the same `responses` (student, position, correct), and test each pair.

    Verdicts are against `reference`, which must have been chosen without these responses.
    The `void` models are scored, but are in no pair and get no verdict.
    """
    names, predicted = list(probabilities), list(probabilities.values())
    table = pd.DataFrame(
        {m.test_column: [score_by(m, responses, p) for p in predicted] for m in METRICS.values()},
        names,
    )
    draws = bootstrap_scores(AUC, responses, predicted)
    sound = [number for number, name in enumerate(names) if name not in void]
    pairs = compare([names[n] for n in sound], table["test_auc"].to_numpy()[sound], draws[sound])
    low, high = zip(*map(interval, draws), strict=True)
    verdicts = [None if name in void else verdict(name, reference, pairs) for name in names]
    for place, column in enumerate([("test_auc_low", low), ("test_auc_high", high)], start=1):
        table.insert(place, *column)
    table.insert(3, "verdict", verdicts)
    return Scores(table.assign(test_responses=len(responses)), comparisons_table(pairs))


def paired_tests(
    responses: pd.DataFrame,
    fits: Mapping[str, Sequence[np.ndarray]],
    metric: Metric = AUC,
    against: str | None = None,
) -> list[Comparison]:
    """Of each model's mean score over its fits: every pair, or each other model with `against`."""
    means = [np.mean([score_by(metric, responses, p) for p in own]) for own in fits.values()]
    draws = np.array([bootstrap_scores(metric, responses, own).mean(0) for own in fits.values()])
    return compare(list(fits), np.array(means), draws, against)


def comparisons_table(pairs: Sequence[Comparison]) -> pd.DataFrame:
    return pd.DataFrame(map(dataclasses.astuple, pairs), columns=COMPARISON_COLUMNS)


def validation_scores(
    answers: Sequence[np.ndarray], predictions: Mapping[Repeat, np.ndarray]
) -> dict[str, float]:
    """What rows are ranked by. `answers` has the first folds, on which they were all validated."""
    by_fold = [
        (correct, mean_logit([p for (fold, _), p in predictions.items() if fold == number]))
        for number, correct in enumerate(answers)
        if len(correct)
    ]
    return {
        "valid_auc": mean_and_sd([metrics.auc(*fold) for fold in by_fold])[0],
        "valid_loss": mean_and_sd([metrics.log_loss(*fold) for fold in by_fold])[0],
        "valid_folds": len(answers),
    }


def spread_of_fits(name: str, aucs: Sequence[float]) -> dict[str, float]:
    """The columns NAME_mean and NAME_sd, which are empty for a single fit."""
    mean, sd = mean_and_sd(aucs)
    return {f"{name}_mean": math.nan if math.isnan(sd) else mean, f"{name}_sd": sd}


def mean_and_sd(scores: Sequence[float]) -> tuple[float, float]:
    """Without NaN, which a small fold may have for an AUC."""
    defined = pd.Series(scores, dtype=float)
    return float(defined.mean()), float(defined.std())


def mean_logit(
    predictions: Sequence[np.ndarray], shares: Sequence[float] | None = None
) -> np.ndarray:
    """Probabilities averaged as an export averages them."""
    logits = [logit(np.clip(p, 1e-7, 1 - 1e-7)) for p in predictions]
    return expit(np.average(logits, axis=0, weights=shares)).astype(np.float32)
