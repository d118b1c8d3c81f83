"""What a search needs of anything that learns, whether or not it follows gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ktray.data.split import FINAL_FOLD
from ktray.training.curves import Epoch
from ktray.training.fitted import Fitted
from ktray.training.metrics import AUC, Metric
from ktray.training.settings import ModelConfig


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    """One fit: a trial, its hyperparameters on another fold or seed, or their final fit."""

    config: ModelConfig
    fold: int = 0  # validates. With FINAL_FOLD, the fit runs for exactly `max_epochs`.
    seed: int = 0
    max_epochs: int = 100
    kernel: str = "auto"
    objective: Metric = AUC
    trial: int = 0
    is_repeat: bool = False  # of a finished trial
    max_seconds: float = math.inf
    deadline: float = math.inf  # seconds since 1970, by which its last epoch should end
    reserve_share: float = 0.0  # It leaves so many times its epochs free before the deadline.
    keep_above: float = -math.inf  # A fit of less merit cannot win, and is not stored.
    trial_curve: tuple[Epoch, ...] = ()  # what a final fit is checked against

    @property
    def key(self) -> str:
        return fit_key(self.config.name, self.trial, self.fold, self.seed)

    @property
    def is_final(self) -> bool:
        return self.fold == FINAL_FOLD

    def is_late(self, curve: Sequence[Epoch], seconds: float, now: float) -> bool:
        """Tell whether a fit that has run for so many seconds must do without another epoch."""
        epoch_seconds = curve[-1].seconds
        reserve = self.reserve_share * epoch_seconds * (len(curve) + 1)
        return seconds >= self.max_seconds or now + epoch_seconds + reserve > self.deadline


class Learner(Protocol):
    curve: list[Epoch]

    @property
    def finished(self) -> bool: ...

    @property
    def kernels(self) -> str:
        """What it computes with, as a person is told."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the run should record, such as a kernel that had to be replaced."""

    def run_epoch(self) -> Epoch: ...

    def fitted(self) -> Fitted:
        """The best epoch so far, with its validation predictions."""

    def checkpoint(self) -> bytes: ...

    def restore(self, checkpoint: bytes) -> None:
        """Go on as an unbroken fit would."""


def fit_key(model: str, trial: int, fold: int, seed: int) -> str:
    return f"{model}-trial{trial}-fold{fold}-seed{seed}"
