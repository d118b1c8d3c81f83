"""How far a run has got, as both the live progress and `ktray status` show it."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ktray.training.metrics import METRICS

_MOST_SECONDS_SHOWN = 99  # A longer time is shown in minutes.
_MOST_MINUTES_SHOWN = 99  # A longer time is shown in hours.


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    """How far the search of one model has got."""

    model: str
    trials_done: int
    trials: int | None  # how many are planned. None if no fixed number ends the search.
    best: float | None  # the best validation score of any epoch. None until there is one.
    fits_running: int = 0  # Only the driver knows this.

    def describe_trials(self) -> str:
        """Return "3/40", or "3" if the number of trials is open."""
        if self.trials is None:
            return str(self.trials_done)
        return f"{self.trials_done}/{self.trials}"


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """How far a whole run has got. The defaults describe a run as its own driver sees it."""

    run: str
    state: str = "running"  # or killed, interrupted, failed or complete
    error: str | None = None
    driver_alive: bool = True
    driver_host: str | None = None
    seconds_left: float | None  # None until each model has had a fit, or without a live driver
    trials_done: int
    metric: str  # as --metric spells it
    models: Sequence[ModelStatus]
    inflated: str | None = None  # why the scores are inflated, if they are

    @property
    def metric_name(self) -> str:
        """The metric as a person reads it, such as "AUC"."""
        return METRICS[self.metric].name

    def as_json_object(self) -> dict[str, Any]:
        """Return what `ktray status --json` prints."""
        fields = dataclasses.asdict(self)
        for model in fields["models"]:
            del model["fits_running"]  # The run folder does not hold it.
        return fields


def format_score(score: float | None) -> str:
    """Return the score with four decimals, or a dash if there is none."""
    if score is None or math.isnan(score):
        return "–"
    return f"{score:.4f}"


def format_time_left(seconds: float) -> str:
    """Return a phrase such as "about 3 min left"."""
    if round(seconds) <= _MOST_SECONDS_SHOWN:
        return f"about {max(round(seconds), 1)} s left"
    minutes = round(seconds / 60)
    if minutes <= _MOST_MINUTES_SHOWN:
        return f"about {minutes} min left"
    return f"about {minutes / 60:.1f} h left"


def with_time_left(text: str, seconds: float | None) -> str:
    """Append the estimate of the time left to a line, if there is an estimate."""
    if seconds is None:
        return text
    return f"{text}; {format_time_left(seconds)}"
