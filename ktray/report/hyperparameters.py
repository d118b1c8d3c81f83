"""This module computes the report's tables on tuning: what it gained, and which values won."""

import json
from typing import Any, NamedTuple

import pandas as pd

from ktray.models.registry import ENSEMBLE
from ktray.runs.record import RunRecord
from ktray.runs.trials import supports_importance

_DEFAULTS_TRIAL = 0  # Each model's first trial has its default hyperparameters.

# A searched hyperparameter, as run.json has it: "choices", or else "low", "high" and perhaps "log"
SearchedRange = dict[str, Any]


class TuningGain(NamedTuple):
    """One model's validation score with its default hyperparameters, and in its best trial."""

    model: str
    trials: int
    default_score: float
    best_score: float


class RatedHyperparameter(NamedTuple):
    name: str
    value: Any
    importance: float  # from 0 to 1


class WinningHyperparameters(NamedTuple):
    """The hyperparameters that won one model's search."""

    model: str
    rated: list[RatedHyperparameter]  # the most important first
    unrated: dict[str, Any]  # the values of those that have no importance


def searched_ranges(record: RunRecord, model: str) -> dict[str, SearchedRange]:
    """Return the range of each hyperparameter in a model's search space, without the fixed ones."""
    space = record.spaces.get(model, {})
    return {name: entry for name, entry in space.items() if isinstance(entry, dict)}


def tuning_gains(
    leaderboard: pd.DataFrame, trials: pd.DataFrame, record: RunRecord
) -> list[TuningGain]:
    """Compare each model's best trial with the trial of its defaults, if that one completed."""
    objective = record.settings.objective
    gains = []
    for model in leaderboard["model"]:
        model_trials = trials[trials["model"] == model]
        complete_trials = model_trials[model_trials["state"] == "complete"].set_index("trial")
        if _DEFAULTS_TRIAL not in complete_trials.index:
            continue
        scores = complete_trials[objective.valid_column]
        gain = TuningGain(
            model=model,
            trials=len(model_trials),
            default_score=scores.loc[_DEFAULTS_TRIAL],
            best_score=max(scores, key=objective.merit),
        )
        gains.append(gain)
    return gains


def reliable_importances(
    importances: pd.DataFrame, trials: pd.DataFrame, record: RunRecord
) -> pd.DataFrame:
    """Keep the rows of importance.csv whose model has enough complete trials to trust them.

    Earlier versions of ktray stored importances from as few as four trials, so the rule is applied
    again when a run is read.
    """
    complete_trial_counts = trials.loc[trials["state"] == "complete", "model"].value_counts()
    reliable_models = [
        model
        for model, trial_count in complete_trial_counts.items()
        if supports_importance(trial_count, len(searched_ranges(record, str(model))))
    ]
    return importances[importances["model"].isin(reliable_models)]


def winning_hyperparameters(
    leaderboard: pd.DataFrame, importances: pd.DataFrame
) -> list[WinningHyperparameters]:
    """Pair each single model's winning hyperparameters with their rows of importance.csv.

    In that file, the column `setting` names the hyperparameter. Those without a row, such as fixed
    ones, are `unrated`. The ensemble and the baseline have no hyperparameters, and are left out.
    """
    importances = importances.sort_values("importance", ascending=False, kind="stable")
    winners = []
    for row in leaderboard.itertuples():
        config = json.loads(row.config)
        if row.model == ENSEMBLE or not config:
            continue
        rated = [
            RatedHyperparameter(rating.setting, config.get(rating.setting), rating.importance)
            for rating in importances[importances["model"] == row.model].itertuples()
        ]
        rated_names = {hyperparameter.name for hyperparameter in rated}
        unrated = {name: value for name, value in config.items() if name not in rated_names}
        winners.append(WinningHyperparameters(row.model, rated, unrated))
    return winners
