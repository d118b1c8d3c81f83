"""What passes between the driver and a worker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ktray.training.curves import Epoch


@dataclass(frozen=True, kw_only=True)
class Job:
    """One fit: a trial, or a repeat of a trial's settings on another fold or seed."""

    model: str
    reference: str  # how a worker finds the model's class
    trial: int
    fold: int
    seed: int
    is_repeat: bool
    config: Mapping[str, Any]
    max_epochs: int
    max_seconds: float = math.inf
    keep_above: float = -math.inf  # A fit with a lower AUC cannot win, and is not stored.

    @property
    def key(self) -> str:
        return fit_key(self.model, self.trial, self.fold, self.seed)


@dataclass(frozen=True, kw_only=True)
class Report:
    """A worker sends one when it has set a job up, and one after each epoch."""

    # `waiting`: the workers have yet to start. `no storage`: the fault is not the job's.
    state: Literal["waiting", "running", "complete", "failed", "no storage"]
    curve: Sequence[Epoch] = ()
    seconds: float = 0.0
    error: str = ""
    node: str = ""
    device: str = ""
    kernels: str = ""
    threads: int = 0


def fit_key(model: str, trial: int, fold: int, seed: int) -> str:
    return f"{model}-trial{trial}-fold{fold}-seed{seed}"
