"""Finished trials, and the two tables that list them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from ktray.training.curves import Epoch
from ktray.training.metrics import AUC, Metric

State = Literal["complete", "pruned", "failed"]
_TRIAL_COLUMNS = ["model", "trial", "state", "valid_auc", "epochs", "seconds", "finished_at"]
_CURVE_COLUMNS = ["model", "trial", *(field.name for field in dataclasses.fields(Epoch))]


@dataclass(frozen=True, kw_only=True)
class Trial:
    model: str
    number: int  # from 0, which has the default settings
    state: State
    config: Mapping[str, Any]
    curve: Sequence[Epoch]
    seconds: float
    finished_at: float  # seconds since 1970
    error: str = ""

    def scores(self, objective: Metric) -> tuple[float, float]:
        """The validation AUC and log loss of its best epoch."""
        if self.state == "failed":
            return math.nan, math.nan
        best = objective.best_epoch(self.curve)
        return best.valid_auc, best.valid_loss


def supports_importance(complete_trials: int, hyperparameters: int) -> bool:
    """Tell whether enough trials are complete to say which hyperparameters matter."""
    return hyperparameters > 1 and complete_trials >= max(10, hyperparameters + 5)


def trials_table(trials: Sequence[Trial], objective: Metric) -> pd.DataFrame:
    rows = [
        (t.model, t.number, t.state, t.scores(objective)[0], len(t.curve), t.seconds, t.finished_at)
        for t in trials
    ]
    table = pd.DataFrame(rows, columns=_TRIAL_COLUMNS).round({"seconds": 3})
    table["finished_at"] = pd.to_datetime(table["finished_at"], unit="s", utc=True).dt.round("ms")
    table["error"] = [trial.error for trial in trials]
    if objective is not AUC:
        table["valid_loss"] = [trial.scores(objective)[1] for trial in trials]
    # As objects, whole numbers stay whole in a column that only some models have.
    settings = pd.DataFrame([dict(trial.config) for trial in trials], dtype=object)
    return table.join(settings.rename(columns=hyperparameter_column))


def hyperparameter_column(name: str) -> str:
    """Name its column in trials.csv. A user's model may have a setting such as `epochs`."""
    is_taken = name in (*_TRIAL_COLUMNS, "error", "valid_loss")
    return f"{name}_setting" if is_taken else name


def curves_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [(t.model, t.number, *dataclasses.astuple(epoch)) for t in trials for epoch in t.curve]
    return pd.DataFrame(rows, columns=_CURVE_COLUMNS).round(6)
