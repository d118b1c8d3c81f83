"""Finished trials, and the two tables that list them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from ktray.training.curves import Epoch, best_auc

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

    @property
    def valid_auc(self) -> float:
        """That of its best epoch."""
        return math.nan if self.state == "failed" else best_auc(self.curve)


def trials_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [
        (t.model, t.number, t.state, t.valid_auc, len(t.curve), t.seconds, t.finished_at)
        for t in trials
    ]
    table = pd.DataFrame(rows, columns=_TRIAL_COLUMNS).round({"seconds": 3})
    table["finished_at"] = pd.to_datetime(table["finished_at"], unit="s", utc=True).dt.round("ms")
    table["error"] = [trial.error for trial in trials]
    # As objects, whole numbers stay whole in a column that only some models have.
    settings = pd.DataFrame([dict(trial.config) for trial in trials], dtype=object)
    return table.join(settings.rename(columns={name: f"{name}_setting" for name in table}))


def curves_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [(t.model, t.number, *dataclasses.astuple(epoch)) for t in trials for epoch in t.curve]
    return pd.DataFrame(rows, columns=_CURVE_COLUMNS).round(6)
