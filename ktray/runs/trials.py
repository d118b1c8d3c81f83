"""Finished trials, and the tables that describe them: trials, curves and importance."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from ktray.training.curves import Epoch
from ktray.training.metrics import AUC, Metric

FitOutcome = Literal["complete", "pruned", "failed"]

_TRIAL_COLUMNS = ["model", "trial", "state", "valid_auc", "epochs", "seconds", "finished_at"]
_CURVE_COLUMNS = ["model", "trial", *(field.name for field in dataclasses.fields(Epoch))]

# Importance needs this many complete trials, and this many more than there are hyperparameters.
_LEAST_TRIALS_FOR_IMPORTANCE = 10
_SPARE_TRIALS_FOR_IMPORTANCE = 5


class ValidationScores(NamedTuple):
    auc: float
    log_loss: float


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One choice of a model's hyperparameters, and how its training went."""

    model: str
    number: int  # within the model's search. Trial 0 has the default hyperparameters.
    state: FitOutcome
    config: Mapping[str, Any]  # all hyperparameters, whether searched or fixed
    curve: Sequence[Epoch]
    seconds: float
    finished_at: float  # seconds since 1970
    error: str = ""  # why it failed, on one line

    def scores(self, objective: Metric) -> ValidationScores:
        """Return the scores of the epoch that is best by `objective`. A failed trial has NaN."""
        if self.state == "failed":
            return ValidationScores(math.nan, math.nan)
        best = objective.best_epoch(self.curve)
        return ValidationScores(best.valid_auc, best.valid_loss)


def supports_importance(complete_trials: int, hyperparameters: int) -> bool:
    """Tell whether enough trials are complete to say which hyperparameters matter."""
    needed = max(_LEAST_TRIALS_FOR_IMPORTANCE, hyperparameters + _SPARE_TRIALS_FOR_IMPORTANCE)
    return hyperparameters > 1 and complete_trials >= needed


def hyperparameter_column(name: str) -> str:
    """Return a hyperparameter's column in trials.csv.

    A user's model may have one such as `epochs`, whose name is taken by another column.
    """
    is_taken = name in (*_TRIAL_COLUMNS, "error", "valid_loss")
    return f"{name}_setting" if is_taken else name


def trials_table(trials: Sequence[Trial], objective: Metric) -> pd.DataFrame:
    """Build trials.csv: a row for each trial, with its outcome and then its hyperparameters."""
    rows = [
        {
            "model": trial.model,
            "trial": trial.number,
            "state": trial.state,
            "valid_auc": trial.scores(objective).auc,
            "epochs": len(trial.curve),
            "seconds": trial.seconds,
            "finished_at": trial.finished_at,
        }
        for trial in trials
    ]
    table = pd.DataFrame(rows, columns=_TRIAL_COLUMNS).round({"seconds": 3})
    table["finished_at"] = pd.to_datetime(table["finished_at"], unit="s", utc=True).dt.round("ms")
    table["error"] = [trial.error for trial in trials]
    # The only other objective is log loss, which then gets a column too.
    if objective is not AUC:
        table["valid_loss"] = [trial.scores(objective).log_loss for trial in trials]
    # As objects, whole numbers stay whole in a column that only some models have.
    hyperparameters = pd.DataFrame([dict(trial.config) for trial in trials], dtype=object)
    return table.join(hyperparameters.rename(columns=hyperparameter_column))


def curves_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """Build curves.csv: a row for each epoch of each trial."""
    rows = []
    for trial in trials:
        for epoch in trial.curve:
            rows.append((trial.model, trial.number, *dataclasses.astuple(epoch)))
    return pd.DataFrame(rows, columns=_CURVE_COLUMNS).round(6)


def importance_table(importances: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """Build importance.csv from each model's importance of each hyperparameter."""
    rows = []
    for model, by_hyperparameter in importances.items():
        for hyperparameter, importance in by_hyperparameter.items():
            rows.append((model, hyperparameter, importance))
    return pd.DataFrame(rows, columns=["model", "setting", "importance"]).round(4)
