"""A leaderboard's test columns, from stored predictions alone."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktray.results.statistics import COMPARISON_COLUMNS, bootstrap_aucs, compare, interval, verdict
from ktray.training import metrics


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
    correct, later = responses["correct"].to_numpy(), responses["position"].to_numpy() > 0
    students = pd.factorize(responses["student"])[0]
    names, predicted = list(probabilities), list(probabilities.values())
    aucs = [metrics.auc(correct, p) for p in predicted]
    draws = bootstrap_aucs(correct, predicted, students, np.random.default_rng(0))
    sound = [number for number, name in enumerate(names) if name not in void]
    pairs = compare([names[n] for n in sound], [aucs[n] for n in sound], draws[sound])
    with_reference = [pair for pair in pairs if reference in (pair.model_a, pair.model_b)]
    rows = [
        {
            "test_auc": auc,
            "test_auc_low": low,
            "test_auc_high": high,
            "verdict": None if name in void else verdict(name, reference, with_reference),
            "test_accuracy": metrics.accuracy(correct, p),
            "test_log_loss": metrics.log_loss(correct, p),
            "test_rmse": metrics.rmse(correct, p),
            "test_calibration_error": metrics.calibration_error(correct, p),
            "test_auc_after_first": metrics.auc(correct[later], p[later]),
            "test_responses": len(correct),
        }
        for name, p, auc, (low, high) in zip(
            names, predicted, aucs, map(interval, draws), strict=True
        )
    ]
    comparisons = pd.DataFrame(map(dataclasses.astuple, pairs), columns=COMPARISON_COLUMNS)
    return Scores(pd.DataFrame(rows, index=names), comparisons)
