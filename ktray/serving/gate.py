"""This module decides `ktray evaluate --require`: may a candidate replace the model in service?

A candidate is *not worse* if, on both AUC and log loss, the 95% interval of its difference from the
model in service rules out a loss of more than `MARGIN`. This is a test of non-inferiority, so too
little data makes it fail. A candidate is *better* if it also gains significantly on either metric.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ktray.results.scores import paired_tests
from ktray.results.statistics import ALPHA, Comparison
from ktray.training.metrics import METRICS, Metric

REQUIREMENTS = ("better", "not-worse")
MARGIN = 0.005  # of AUC and of log loss: about what a search gains over default hyperparameters
_GATE_METRICS = (METRICS["auc"], METRICS["log-loss"])


class _MetricTest(NamedTuple):
    """The paired test of one candidate against the model in service, on one metric."""

    metric: Metric
    comparison: Comparison  # the candidate's score minus that of the model in service


def apply_gate(
    requirement: str, responses: pd.DataFrame, probabilities: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Judge each candidate, and return a row for each with its `name`, `passed` and `reason`.

    `probabilities` maps each model's name to its predictions of the `responses`. The first model
    is the one in service, and the others are the candidates.
    """
    in_service = next(iter(probabilities))
    # `paired_tests` takes a list of predictions for each model, one for each training run.
    prediction_lists = {name: [predicted] for name, predicted in probabilities.items()}
    tests_by_candidate: dict[str, list[_MetricTest]] = {}
    for metric in _GATE_METRICS:
        for comparison in paired_tests(responses, prediction_lists, metric, in_service):
            candidate = comparison.model_a  # `model_b` is the one in service.
            tests = tests_by_candidate.setdefault(candidate, [])
            tests.append(_MetricTest(metric, comparison))

    rows = []
    for candidate, tests in tests_by_candidate.items():
        objections = _objections(requirement, tests)
        differences = ", ".join(_describe_difference(test) for test in tests)
        reason = " ".join([f"{differences}.", *objections])
        rows.append((candidate, not objections, reason))
    return pd.DataFrame(rows, columns=["name", "passed", "reason"])


def _objections(requirement: str, tests: list[_MetricTest]) -> list[str]:
    """Return a sentence for each reason why a candidate fails. An empty list means a pass."""
    objections = []
    for test in tests:
        if objection := _describe_possible_loss(test):
            objections.append(objection)
    if objections:
        return objections
    if requirement == "better" and not any(_is_significant_gain(test) for test in tests):
        return ["Its gain, if any, could be chance."]
    return []


def _describe_possible_loss(test: _MetricTest) -> str | None:
    """Say why the candidate may lose more than the margin, or return None if that is ruled out."""
    metric, comparison = test
    # `direction` is −1 where lower is better, so a gain is positive on any metric.
    lowest_gain, highest_gain = sorted(
        [metric.direction * comparison.low, metric.direction * comparison.high]
    )
    if lowest_gain > -MARGIN:
        return None
    if highest_gain < 0:
        return f"Its {metric.name} is worse, perhaps by more than {MARGIN}."
    # The interval is too wide, or is NaN because there are too few students to compute one.
    return f"There are too few responses to rule out a loss of {MARGIN} in {metric.name}."


def _is_significant_gain(test: _MetricTest) -> bool:
    """Tell whether the candidate scores better than the model in service, beyond chance."""
    metric, comparison = test
    gain = metric.direction * comparison.difference
    # `p_holm` is already corrected for testing several candidates. A gain on either metric is
    # enough, which gives two chances, so the significance level is split between the metrics.
    threshold = ALPHA / len(_GATE_METRICS)
    return gain > 0 and comparison.p_holm < threshold


def _describe_difference(test: _MetricTest) -> str:
    """Return text such as "AUC +0.0031 [+0.0010, +0.0052]"."""
    metric, comparison = test
    text = f"{metric.name} {comparison.difference:+.4f}"
    if np.isnan(comparison.low):
        return text
    return f"{text} [{comparison.low:+.4f}, {comparison.high:+.4f}]"
