"""`evaluate --require`: whether a candidate may replace the model in service."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ktray.results.scores import paired_tests
from ktray.results.statistics import ALPHA, Comparison
from ktray.training.metrics import METRICS, Metric

REQUIREMENTS = ("better", "not-worse")
MARGIN = 0.005  # of AUC and of log loss: about what a search gains over a model's defaults
_METRICS = (METRICS["auc"], METRICS["log-loss"])


def apply_gate(
    requirement: str,
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """Judge each model but the first against the first, in a row of its own.

    Not worse: on both scores, the 95% interval rules out a loss beyond the margin.
    Better: that, and a gain on either score that survives the correction for all the tests.
    """
    reference, fits = next(iter(probabilities)), {n: [p] for n, p in probabilities.items()}
    tests = [paired_tests(responses, fits, metric, reference) for metric in _METRICS]
    rows = []
    for pairs in zip(*tests, strict=True):
        name, scored = pairs[0].model_a, list(zip(_METRICS, pairs, strict=True))
        doubts = (_doubt(metric, pair) for metric, pair in scored)
        faults = [doubt for doubt in doubts if doubt]
        is_ahead = any(
            metric.direction * pair.difference > 0 and pair.p_holm < ALPHA / len(_METRICS)
            for metric, pair in scored
        )
        if requirement == "better" and not (is_ahead or faults):
            faults.append("Its gain, if any, could be chance.")
        changes = ", ".join(_change(metric, pair) for metric, pair in scored)
        rows.append((name, not faults, " ".join([f"{changes}.", *faults])))
    return pd.DataFrame(rows, columns=["name", "passed", "reason"])


def _doubt(metric: Metric, pair: Comparison) -> str | None:
    least, most = sorted(metric.direction * end for end in (pair.low, pair.high))
    if least > -MARGIN:
        return None
    if most < 0:
        return f"Its {metric.name} is worse, perhaps by more than {MARGIN}."
    return f"There are too few responses to rule out a loss of {MARGIN} in {metric.name}."


def _change(metric: Metric, pair: Comparison) -> str:
    interval = "" if np.isnan(pair.low) else f" [{pair.low:+.4f}, {pair.high:+.4f}]"
    return f"{metric.name} {pair.difference:+.4f}{interval}"
