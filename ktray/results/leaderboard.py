"""Build a run's result tables from the evaluations of its models (step 2 of `publish.py`).

Nothing here reads or writes a file. Ranks, the *default* model (the one that `Predictor` loads) and
the recommendation to ship it come from validation alone. The test adds scores, intervals and
*verdicts* (better or worse than the best single model), and decides nothing.

A *fit* is one training of a model, on one fold with one seed. A model's export averages its fits.
An ensemble has several single models as *members*, and any other model is its own only member.
"""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.split import TEST
from ktray.models.registry import BASELINE, ENSEMBLE, IRT
from ktray.results.default_model import choose_default
from ktray.results.ensemble import validation_predictions_of
from ktray.results.evaluation import Evaluations, ModelEvaluation, sound_models
from ktray.results.feature_ablation import measure_feature_worth
from ktray.results.first_attempts import first_attempt_auc
from ktray.results.ranking import best_single, rank_rows
from ktray.results.recommendation import is_default_recommended
from ktray.results.scores import score_models, spread_of_fits, validation_scores
from ktray.results.slices import hard_slices, retries_in_test, score_slices
from ktray.runs.leaderboard import COLUMNS, join_warnings, split_warnings, with_inflation_mark
from ktray.runs.record import FeatureWorth, RunRecord
from ktray.runs.trials import Trial, curves_table
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset, Repeat
from ktray.training.metrics import auc


@dataclass(frozen=True)
class RunFacts:
    """What a leaderboard needs to know of a run, beside its models."""

    record: RunRecord
    data: EncodedDataset
    trials: Sequence[Trial]
    warnings: Mapping[str, Sequence[str]]  # from the search, by model


@dataclass(frozen=True)
class Leaderboard:
    """A run's results. `comparisons` and `slices` are None if no model was tested."""

    table: pd.DataFrame  # leaderboard.csv
    comparisons: pd.DataFrame | None
    slices: pd.DataFrame | None
    feature_worth: FeatureWorth | None  # for run.json


def build_leaderboard(evaluations: Evaluations, run: RunFacts) -> Leaderboard:
    """Rank the models, choose the default, and add the scores and comparisons on the test."""
    table = _ranked_table(evaluations, run)
    contenders = dict(evaluations)
    if run.record.refit_keeps_irt:  # It is there for mastery, and does not replace the default.
        del contenders[IRT]
    table = _with_default(table, contenders, run)
    table = _with_recommendation(table, evaluations, run)
    feature_worth = _feature_worth(table, contenders, run.data)

    tests = {name: evaluations[name].test for name in table["model"]}
    predictions = {name: test for name, test in tests.items() if test is not None}
    if not predictions:
        return Leaderboard(table, None, None, feature_worth)

    tested_rows = table[table["model"].isin(list(predictions))]
    # All models are tested on the same responses, so any model's table can supply them.
    responses = _prediction_rows(evaluations[tested_rows["model"].iloc[0]], "test", run)
    # A model that looks ahead at the answers gets test scores, but is compared with nothing.
    leaking = {name for name in predictions if evaluations[name].status == "leaks"}
    scores = score_models(responses, predictions, best_single(tested_rows)["model"], leaking)
    table = _with_test_scores(table, scores.table, predictions, run.data)
    honest = {name: test for name, test in predictions.items() if name not in leaking}
    slices = _slices_table(responses, honest, run.data)
    return Leaderboard(table, scores.comparisons, slices, feature_worth)


def build_standings(models: Mapping[str, SavedModel], run: RunFacts) -> pd.DataFrame:
    """Rank models that have not been exported or tested, by their validation scores."""
    untested = {name: ModelEvaluation(model, "untested") for name, model in models.items()}
    return _ranked_table(untested, run)


def _ranked_table(evaluations: Evaluations, run: RunFacts) -> pd.DataFrame:
    """Build a row for each model, best on validation first. The test scores are still empty."""
    validation_columns = _validation_columns(evaluations, run)
    ensemble_candidates = sound_models(evaluations)
    rows = []
    for name, evaluation in evaluations.items():
        warnings = [*run.record.warnings, *run.warnings.get(name, ()), *evaluation.warnings]
        row = {
            "model": name,
            "warnings": join_warnings(warnings),
            "default": False,
            "recommended": False,
        }
        row |= validation_columns[name]
        row |= _model_columns(name, evaluation.model)
        row |= _search_columns(name, ensemble_candidates, run)
        row |= _export_columns(name, evaluation, run.data)
        rows.append(row)
    table = with_inflation_mark(pd.DataFrame(rows).reindex(columns=COLUMNS), run.record)
    return rank_rows(table, run.record.settings.objective)


def _validation_columns(evaluations: Evaluations, run: RunFacts) -> dict[str, dict[str, Any]]:
    """Compute each model's validation columns, by the model's name.

    A model lacks some folds if their fits failed or never ran. So the scores that rank the models
    are over the folds that all of them have, while `cv_auc_*` covers all of a model's own fits.
    The column `scored` is a hash of the held-out responses, and says which runs can be compared.
    """
    if run.record.unscored:  # It trained on all students, so there is nothing to validate on.
        return {name: {"scored": f"unscored-{run.record.data_hash}"} for name in evaluations}
    data = run.data
    validations = {name: validation_predictions_of(evaluations[name].model) for name in evaluations}
    shared_folds = min(_count_leading_folds(validation) for validation in validations.values())
    answers = [data.answers(fold) for fold in range(shared_folds)]
    columns = {}
    for name, validation in validations.items():
        fit_aucs = [
            auc(data.answers(fold), predictions) for (fold, _), predictions in validation.items()
        ]
        columns[name] = {
            **validation_scores(answers, validation),
            **spread_of_fits("cv_auc", fit_aucs),
            "scored": data.scored_hash,
        }
    return columns


def _count_leading_folds(repeats: Collection[Repeat]) -> int:
    """Count the folds 0, 1, 2, … among the (fold, seed) pairs, up to the first that is missing."""
    folds = {fold for fold, _ in repeats}
    count = 0
    while count in folds:
        count += 1
    return count


def _model_columns(name: str, model: SavedModel) -> dict[str, Any]:
    """Describe the trained model: its hyperparameters, size and number of fits."""
    config: Mapping[str, Any]
    if name == BASELINE:
        config = {}
    elif name == ENSEMBLE:
        shares = {member_name: member.share for member_name, member in model.members.items()}
        largest_first = sorted(shares.items(), key=lambda entry: entry[1], reverse=True)
        config = {"members": dict(largest_first)}
    else:
        config = model.fits[0].config.values
    parameters = 0  # A member's fits all have the same size, so only one of each is counted.
    for member in model.members.values():
        parameters += sum(tensor.numel() for tensor in member.fits[0].weights.values())
    return {
        "config": json.dumps(config),
        # The options are the boolean hyperparameters that are switched on.
        "options": ", ".join(key for key, value in config.items() if value is True),
        "parameters": parameters,
        "fits": len(model.fits),
        "final_fit": model.has_final_fit,
    }


def _search_columns(
    name: str, ensemble_candidates: Collection[str], run: RunFacts
) -> dict[str, Any]:
    """Return a model's number of trials, their seconds, and the AUC of its untuned first trial.

    The ensemble has no trials of its own. It is charged those of all the models that it was chosen
    from, which are the `ensemble_candidates`.
    """
    searched = ensemble_candidates if name == ENSEMBLE else [name]
    trials = [trial for trial in run.trials if trial.model in searched]
    default_valid_auc = math.nan
    for trial in trials:
        if trial.model == name and trial.number == 0:  # Trial 0 has the default hyperparameters.
            default_valid_auc, _ = trial.scores(run.record.settings.objective)
    return {
        "trials": len(trials),
        "search_seconds": round(sum(trial.seconds for trial in trials), 1),
        "default_valid_auc": default_valid_auc,
    }


def _export_columns(name: str, evaluation: ModelEvaluation, data: EncodedDataset) -> dict[str, Any]:
    """Describe the export: its file, its speed, and the test AUC of the fits that it averages."""
    fit_aucs = [auc(data.answers(TEST), test) for test in evaluation.single_fits.values()]
    return {
        "status": evaluation.status,
        "export": f"models/{name}.pt" if evaluation.export else "",
        "predict_microseconds": evaluation.predict_microseconds,
        "step_milliseconds": evaluation.step_milliseconds,
        "right_answer_lowers": evaluation.right_answer_lowers,
        **spread_of_fits("fold_test_auc", fit_aucs),
    }


def _with_default(table: pd.DataFrame, evaluations: Evaluations, run: RunFacts) -> pd.DataFrame:
    """Mark one of `evaluations` as the default, and add any warning about that to its row."""
    models = {name: evaluation.model for name, evaluation in evaluations.items()}
    candidates = table[table["model"].isin(list(models))]
    default, warning = choose_default(candidates, models, run.data, run.record.settings)
    is_default = table["model"] == default
    table = table.assign(default=is_default)
    if warning:
        warnings = split_warnings(table.loc[is_default, "warnings"].item())
        table.loc[is_default, "warnings"] = join_warnings([*warnings, warning])
    return table


def _with_recommendation(
    table: pd.DataFrame, evaluations: Evaluations, run: RunFacts
) -> pd.DataFrame:
    """Mark the default row as recommended if its model beats the baseline beyond noise."""

    def validation_rows(name: str) -> pd.DataFrame:
        return _prediction_rows(evaluations[name], "valid", run)

    curves = curves_table(run.trials)
    is_recommended = is_default_recommended(table, validation_rows, curves, run.record.settings)
    return table.assign(recommended=table["default"] & is_recommended)


def _prediction_rows(evaluation: ModelEvaluation, split: str, run: RunFacts) -> pd.DataFrame:
    """Return the "valid" or "test" rows of the model's table of predictions."""
    table = evaluation.predictions_table(run.data, run.record.settings.seed)
    return table[table["split"] == split].reset_index(drop=True)


def _with_test_scores(
    table: pd.DataFrame,
    scores: pd.DataFrame,
    predictions: Mapping[str, np.ndarray],
    data: EncodedDataset,
) -> pd.DataFrame:
    """Fill in the test columns from `scores`, which is indexed by the models that were tested."""
    scores = scores.astype({"test_responses": "Int64"})  # An untested row leaves it empty.
    correct = data.answers(TEST)
    is_retry = retries_in_test(data)
    scores["test_auc_first_attempts"] = [
        first_attempt_auc(correct, predictions[name], is_retry) for name in scores.index
    ]
    return table.drop(columns=scores.columns).join(scores, on="model")[list(COLUMNS)]


def _slices_table(
    responses: pd.DataFrame, predictions: Mapping[str, np.ndarray], data: EncodedDataset
) -> pd.DataFrame:
    """Score the models on the hard parts of the test, and on each group of --by."""
    groups = data.dataset.groups
    if groups is not None:
        groups = groups.iloc[data.scored_windows(TEST).scored_rows()]
    return score_slices(responses, predictions, hard_slices(data), groups)


def _feature_worth(
    table: pd.DataFrame, evaluations: Evaluations, data: EncodedDataset
) -> FeatureWorth | None:
    """Measure the validation AUC that a model loses without the items, the time or another column.

    Only models that read history features can predict without those. The best-ranked such model is
    measured, by its first fit that held out validation students. Return None if there is none.
    """
    sound = sound_models(evaluations)
    # The ensemble is skipped, since its members have rows of their own. After `ktray refit` it
    # may be the only model, and then its first member is measured.
    if len(sound) > 1 and ENSEMBLE in sound:
        sound.remove(ENSEMBLE)
    for name in table["model"]:
        if name in sound:
            first_fit = evaluations[name].model.validated.fits[0]
            if worth := measure_feature_worth(first_fit, data):
                return worth
    return None
