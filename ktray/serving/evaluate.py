"""This module scores trained models on a new log and compares them, for `ktray evaluate`.

Only responses that none of the models has trained or validated on are scored. The models still
read the other responses, as each student's history.

`exports` maps each model's name to the loaded model, and its first entry is the *reference*, with
which the others are compared. `logs` has the same keys, and holds the log as read for each model.
All of those logs have the same responses in the same order, so one mask fits them all.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ktray.data.audit import audit_responses, obstacles
from ktray.data.dataset import load_interactions
from ktray.data.groups import read_groups
from ktray.data.interactions import Interactions
from ktray.data.named_sets import inflation_mark
from ktray.data.options import ReadOptions
from ktray.data.sources import Data
from ktray.data.tables import json_records
from ktray.data.time_split import later_than
from ktray.errors import InputError, without_secrets
from ktray.results.first_attempts import first_attempt_auc, is_retry
from ktray.results.scores import score_models
from ktray.results.slices import score_slices
from ktray.runs.leaderboard import is_inflation_warning
from ktray.serving.gate import REQUIREMENTS, apply_gate
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.predict import predict_responses
from ktray.serving.rereading import describe_reading, read_for_prediction
from ktray.serving.shared_log import align_cleaning_rules, read_for_each_model
from ktray.serving.unknown_ids import find_unknown_ids


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `ktray evaluate`. A model's *name* is the path or URI that the user gave."""

    reading: str  # how the log was read, in words
    left_out: list[str]  # a sentence for each model that has seen some of the responses
    is_inflated: bool  # whether a warning says that a leak inflates the scores
    students: int  # who have a scored response
    responses: int  # that were scored
    models: pd.DataFrame  # a row for each model: name, model and the leaderboard's test columns
    comparisons: pd.DataFrame  # a row for each pair of models
    slices: pd.DataFrame | None  # with --by, a row for each model and group
    gate: pd.DataFrame | None  # with --require, a row for each candidate: name, passed and reason
    warnings: list[str]

    def to_json(self) -> str:
        """Return the output of --json. A score that cannot be computed is null."""
        output: dict[str, Any] = {
            "students": self.students,
            "responses": self.responses,
            "models": json_records(self.models),
            "comparisons": json_records(self.comparisons),
        }
        if self.slices is not None:
            output["slices"] = json_records(self.slices)
        if self.gate is not None:
            output["gate"] = json_records(self.gate)
        output["warnings"] = self.warnings
        return json.dumps(output, indent=2)


class _Predictions(NamedTuple):
    """Several models' predictions of the same responses."""

    responses: pd.DataFrame  # a row for each, with `student`, `position`, `correct` and `row`
    probabilities: dict[str, np.ndarray]  # a model's name → P(correct) [responses]
    warnings: list[str]  # about ids that a model does not know


def evaluate_models(
    runs_or_exports: Sequence[str],
    data: Data,
    reading: ReadOptions,
    after: str | None = None,
    by: str | None = None,
    require: str | None = None,
) -> Evaluation:
    """Score each model on the responses in `data` that no model has seen, and compare them.

    The first model is the reference, and the others get a verdict against it. Taking the best
    scorer as the reference would bias the tests in its favour. The last three arguments are flags:

    - `after` is a date, and only later responses are scored.
    - `by` names a column, such as a school, whose groups are also scored separately.
    - `require` is "better" or "not-worse". Each other model passes or fails against the reference.
    """
    _check_requirement(require, model_count=len(runs_or_exports))
    exports = align_cleaning_rules(_load_by_name(runs_or_exports))
    reference = next(iter(exports))

    log = read_for_prediction(exports[reference], data, reading)
    groups = None if by is None else read_groups(by, log, partial(load_interactions, data))
    logs = read_for_each_model(exports, log, data, reading)
    _check_logs_can_be_scored(logs)
    is_scored, left_out = _choose_responses(exports, logs, after)

    warnings = _warnings_about_data(data, log)
    predictions = _predict_scored_responses(exports, logs, is_scored)
    responses = predictions.responses
    probabilities = predictions.probabilities
    warnings += predictions.warnings
    models, comparisons = _score_and_compare(exports, predictions, is_retry(log.table)[is_scored])

    slices = None
    if groups is not None:
        slices = score_slices(responses, probabilities, slices={}, groups=groups[is_scored])
    return Evaluation(
        reading=describe_reading(log),
        left_out=left_out,
        is_inflated=any(is_inflation_warning(warning) for warning in warnings),
        students=responses["student"].nunique(),
        responses=len(responses),
        models=models,
        comparisons=comparisons,
        slices=slices,
        gate=apply_gate(require, responses, probabilities) if require else None,
        warnings=warnings + _explain_missing_scores(models),
    )


def _check_requirement(require: str | None, model_count: int) -> None:
    """Refuse a --require that is unknown, or that lacks the two models which it compares."""
    if require is None:
        return
    if require not in REQUIREMENTS:
        raise InputError(f"--require takes {' or '.join(REQUIREMENTS)}, not {require!r}.")
    if model_count < 2:
        raise InputError("--require needs two models: the one in service, then the candidate.")


def _load_by_name(runs_or_exports: Sequence[str]) -> dict[str, LoadedExport]:
    """Load each model, keyed by its path or URI. A path given again is keyed "PATH (2)"."""
    exports = {}
    times_named: Counter[str] = Counter()
    for run_or_export in runs_or_exports:
        name = without_secrets(run_or_export)
        times_named[name] += 1
        if times_named[name] > 1:
            name = f"{name} ({times_named[name]})"
        exports[name] = load_export(run_or_export)
    return exports


def _check_logs_can_be_scored(logs: Mapping[str, Interactions]) -> None:
    """Refuse a log that a search would refuse too, such as one with a column that leaks answers."""
    problems = []
    for log in logs.values():
        problems += obstacles(log)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))


def _choose_responses(
    exports: Mapping[str, LoadedExport], logs: Mapping[str, Interactions], after: str | None
) -> tuple[np.ndarray, list[str]]:
    """Choose the responses that are fair to score for every model.

    Return a mask [responses], and a sentence for each model that has seen some of the log.
    """
    # Cleaning marks some responses as unfit to score, such as those that were handed in together
    # with an earlier one.
    is_eligible = np.logical_and.reduce([log.scored for log in logs.values()])
    if after is not None:
        first_log = next(iter(logs.values()))
        _, is_later = later_than(first_log, after, "--after")
        is_eligible &= is_later

    is_scored = is_eligible.copy()
    overlaps = []
    for name, export in exports.items():
        is_seen = export.notes.seen.recognise(logs[name]) & is_eligible
        if is_seen.any():
            is_scored &= ~is_seen
            overlaps.append(
                f"{name} was trained or validated on {is_seen.sum():,} of the "
                f"{is_eligible.sum():,} responses"
            )

    if not is_scored.any():
        cause = "; ".join(overlaps)
        if not overlaps:
            cause = "each one was handed in together with an earlier one, or may be a copy of it"
        raise InputError(
            f"No responses are left to score: {cause}. Give a log with later responses, or with "
            "other students."
        )
    left_out = [f"{overlap}, so those are read as history but not scored." for overlap in overlaps]
    return is_scored, left_out


def _warnings_about_data(data: Data, log: Interactions) -> list[str]:
    """List the signs that scores on this log may mislead, such as copied rows.

    If `data` names a public data set that is known to leak answers, that warning comes first.
    """
    warnings = []
    if known_leak := inflation_mark(data):
        warnings.append(known_leak)
    warnings += audit_responses(log)
    return warnings


def _predict_scored_responses(
    exports: Mapping[str, LoadedExport], logs: Mapping[str, Interactions], is_scored: np.ndarray
) -> _Predictions:
    """Predict the whole log with each model, and keep the responses that `is_scored` marks."""
    probabilities = {}
    warnings = []
    for name, export in exports.items():
        responses = pd.concat(predict_responses(export, logs[name]))[is_scored]
        probabilities[name] = responses["probability"].to_numpy()
        for unknown in find_unknown_ids(export.vocabulary, responses):
            warnings.append(f"{name}: {unknown.describe()}")
    # Every model has the same responses, so the last model's table serves for all.
    return _Predictions(responses, probabilities, warnings)


def _score_and_compare(
    exports: Mapping[str, LoadedExport], predictions: _Predictions, retry_mask: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table of each model's scores and verdict, and a table of the pairwise tests.

    A verdict says how a model's AUC compares with the reference's. `retry_mask` [responses] marks
    the responses to an item that the student had answered before. A second AUC, on first attempts,
    leaves those out.
    """
    reference = next(iter(exports))
    responses = predictions.responses[["student", "position", "correct", "row"]]
    scores = score_models(responses, predictions.probabilities, reference)

    models = scores.table.rename_axis("name").reset_index()
    models.insert(1, "model", [export.notes.model for export in exports.values()])
    models.loc[models["name"] == reference, "verdict"] = "reference"
    correct = responses["correct"].to_numpy()
    models["test_auc_first_attempts"] = [
        first_attempt_auc(correct, probability, retry_mask)
        for probability in predictions.probabilities.values()
    ]
    return models, scores.comparisons


def _explain_missing_scores(models: pd.DataFrame) -> list[str]:
    """Return a warning if the scored responses were too few or too alike for an AUC or interval."""
    if models["test_auc"].isna().all():
        return ["The scored answers are all correct or all wrong, so they have no AUC."]
    if models["test_auc_low"].isna().all():
        return ["There are too few students for an interval or a verdict."]
    return []
