"""This module scores trained models and compares them, for `ktray evaluate`.

One model is the *reference*, with which the others are compared. At the *horizon* K, a response is
predicted with the K − 1 before it hidden, so the horizon 1 gives the ordinary scores. All models
and all horizons are scored on the same responses.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.options import ReadOptions
from ktray.data.spans import spans
from ktray.data.tables import json_records
from ktray.errors import InputError
from ktray.results.first_attempts import first_attempt_auc, is_retry
from ktray.results.paper_table import PaperTable
from ktray.results.scores import score_models
from ktray.results.slices import score_slices
from ktray.runs.leaderboard import is_inflation_warning
from ktray.serving.chosen_models import ChosenModel, choose_models, find_reference
from ktray.serving.gate import REQUIREMENTS, apply_gate
from ktray.serving.horizon.hiding import changing_columns
from ktray.serving.horizon.predict import Predicted, predict_ahead
from ktray.serving.horizon.table import describe_hiding, horizon_table
from ktray.serving.predict import take_students
from ktray.serving.rereading import describe_reading
from ktray.serving.scored_responses import ScoredResponses, own_test_responses, unseen_responses
from ktray.serving.unknown_ids import find_unknown_ids
from ktray.training.metrics import Metric


@dataclass(frozen=True, kw_only=True)
class HorizonScores:
    """The scores and tests at one horizon. The reference comes first in each table."""

    models: pd.DataFrame  # a row for each model: name, model and the leaderboard's test columns
    comparisons: pd.DataFrame  # a row for each pair of models that was tested
    slices: pd.DataFrame | None  # with --by, a row for each model and group
    gate: pd.DataFrame | None  # with --require, a row for each candidate: name, passed and reason

    def to_dict(self) -> dict[str, Any]:
        """Return the rows of each table that exists, ready for JSON."""
        tables = vars(self)
        return {name: json_records(table) for name, table in tables.items() if table is not None}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `ktray evaluate`."""

    reading: str  # how the log was read, in words
    notes: list[str]  # sentences on which responses were scored
    is_inflated: bool  # whether a warning says that a leak inflates the scores
    students: int  # who have a scored response
    responses: int  # that were scored
    labels: dict[str, str]  # each model's name → its label, in the order of a table's rows
    scores: dict[int, HorizonScores]  # by horizon, rising from 1
    hiding: str  # what a horizon hides, in words. It is empty without --horizon.
    table: PaperTable | None  # with --table
    warnings: list[str]

    def to_json(self) -> str:
        """Return the output of --json. A score that cannot be computed is null."""
        output = {
            "students": self.students,
            "responses": self.responses,
            **self.scores[1].to_dict(),
        }
        if self.hiding:
            output["horizons"] = [
                {"horizon": horizon, **scores.to_dict()} for horizon, scores in self.scores.items()
            ]
        output["warnings"] = self.warnings
        return json.dumps(output, indent=2)


def evaluate_models(
    runs_or_exports: Sequence[str],
    data: str | None,
    reading: ReadOptions,
    *,
    after: str | None = None,
    by: str | None = None,
    require: str | None = None,
    models: Sequence[str] = (),
    against: str | None = None,
    horizons: Sequence[int] = (),
    table_metric: Metric | None = None,
    report_progress: Callable[[str], None] = lambda _: None,
) -> Evaluation:
    """Score each model on the responses in `data` that no model has seen, and compare them.

    Without `data`, the runs' own test set is scored. The reference is never chosen by its score
    here, as that would bias the tests in its favour. Most other arguments are flags:

    - `after` is a date, and only later responses are scored.
    - `by` names a column, such as a school, whose groups are also scored separately.
    - `require` is "better" or "not-worse". Each other model passes or fails against the reference.
    - `models` chooses among each run's models, and `against` names the reference.
    - `horizons` are scored besides the horizon 1.
    - With a `table_metric`, the result has a table of that score for a paper.
    """
    if not models:  # The models can then be counted before they are loaded.
        _check_requirement(require, model_count=len(runs_or_exports))
    in_given_order = choose_models(runs_or_exports, models)
    _check_requirement(require, model_count=len(in_given_order))
    reference = find_reference(in_given_order, models, against)
    chosen = [reference, *(model for model in in_given_order if model is not reference)]
    if data is None:
        scored = own_test_responses(chosen, reading, after, by)
    else:
        scored = unseen_responses(chosen, data, reading, after, by)

    all_horizons = sorted({1, *horizons})
    withheld = {name: changing_columns(log) for name, log in scored.logs.items() if horizons}
    predictions = {}
    warnings = list(scored.warnings)
    for number, model in enumerate(chosen, start=1):
        if horizons:
            report_progress(f"Predicting with {model.label} ({number} of {len(chosen)}).")
        changing = withheld.get(model.name, [])
        predictions[model.name] = _predict(
            model, scored, all_horizons, changing, needs_single_fits=table_metric is not None
        )
        warnings += _warn_of_unknown_ids(model, scored)

    responses = _list_responses(scored.logs[reference.name])[scored.is_scored]
    scores = {}
    for horizon in all_horizons:
        probabilities = {name: predictions[name][horizon].probability for name in predictions}
        scores[horizon] = _score_and_compare(
            chosen, scored, responses, probabilities, require, tests_all_pairs=against is None
        )

    hiding = describe_hiding(withheld.values()) if horizons else ""
    table = None
    if table_metric:
        table = horizon_table(
            in_given_order, reference, scored, responses, predictions, table_metric, hiding, after
        )
    return Evaluation(
        reading=describe_reading(scored.logs[reference.name]),
        notes=scored.notes,
        is_inflated=any(is_inflation_warning(warning) for warning in scored.warnings),
        students=responses["student"].nunique(),
        responses=len(responses),
        labels={model.name: model.label for model in in_given_order},
        scores=scores,
        hiding=hiding,
        table=table,
        warnings=warnings + _explain_missing_scores(scores[1].models),
    )


def _check_requirement(require: str | None, model_count: int) -> None:
    """Refuse a --require that is unknown, or that lacks the two models which it compares."""
    if require is None:
        return
    if require not in REQUIREMENTS:
        raise InputError(f"--require takes {' or '.join(REQUIREMENTS)}, not {require!r}.")
    if model_count < 2:
        raise InputError("--require needs two models: the one in service, then the candidate.")


def _list_responses(log: Interactions) -> pd.DataFrame:
    """List each response's student, outcome, source row, and position in the student's history."""
    lengths = np.diff(log.offsets)
    positions = spans(np.zeros_like(lengths), lengths)
    return log.table[["student", "correct", "row"]].assign(position=positions)


def _warn_of_unknown_ids(model: ChosenModel, scored: ScoredResponses) -> list[str]:
    """Return warnings about the scored responses' skills and items that the model does not know."""
    responses = scored.logs[model.name].table[scored.is_scored]
    unknown_ids = find_unknown_ids(model.export.vocabulary, responses)
    return [f"{model.name}: {unknown.describe()}" for unknown in unknown_ids]


def _predict(
    model: ChosenModel,
    scored: ScoredResponses,
    horizons: Sequence[int],
    changing: Sequence[str],
    needs_single_fits: bool,
) -> dict[int, Predicted]:
    """Predict the scored responses at each horizon, without the targets' `changing` columns."""
    students, is_their_row = scored.students_with_rows()
    histories = model.export.vocabulary.encode(take_students(scored.logs[model.name], students))
    # The cuts avoid bundles. They must be the same for all models, however each reads the log.
    is_in_no_bundle = np.logical_and.reduce([log.scored for log in scored.logs.values()])
    histories = replace(histories, scored=is_in_no_bundle[is_their_row])
    is_scored = scored.is_scored[is_their_row]
    return predict_ahead(model.export, histories, is_scored, horizons, changing, needs_single_fits)


def _score_and_compare(
    models: Sequence[ChosenModel],
    scored: ScoredResponses,
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    require: str | None,
    tests_all_pairs: bool,
) -> HorizonScores:
    """Score the models' predictions of the `responses`, and test them against the first model's.

    A verdict says how a model's AUC compares with the reference's. A second AUC, on first attempts,
    leaves out the responses to an item that the student had answered before.
    """
    reference = models[0].name
    scores = score_models(responses, probabilities, reference, tests_all_pairs=tests_all_pairs)
    table = scores.table.rename_axis("name").reset_index()
    table.insert(1, "model", [model.export.notes.model for model in models])
    table.loc[table["name"] == reference, "verdict"] = "reference"
    correct = responses["correct"].to_numpy()
    retry_mask = is_retry(scored.logs[reference].table)[scored.is_scored]
    table["test_auc_first_attempts"] = [
        first_attempt_auc(correct, probability, retry_mask)
        for probability in probabilities.values()
    ]

    slices = None
    if scored.groups is not None:
        groups = scored.groups[scored.is_scored]
        slices = score_slices(responses, probabilities, slices={}, groups=groups)
    return HorizonScores(
        models=table,
        comparisons=scores.comparisons,
        slices=slices,
        gate=apply_gate(require, responses, probabilities) if require else None,
    )


def _explain_missing_scores(models: pd.DataFrame) -> list[str]:
    """Return a warning if the scored responses were too few or too alike for an AUC or interval."""
    if models["test_auc"].isna().all():
        return ["The scored answers are all correct or all wrong, so they have no AUC."]
    if models["test_auc_low"].isna().all():
        return ["There are too few students for an interval or a verdict."]
    return []
