"""What each epoch measured, and what follows from the series."""

from collections.abc import Sequence
from dataclasses import dataclass

_SMALLEST_GAIN = 5e-5  # of validation AUC; anything less does not renew the patience


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """The training figures are gathered while the weights move, with dropout on."""

    epoch: int  # from 1
    train_loss: float
    train_auc: float
    valid_loss: float
    valid_auc: float
    seconds: float


def best_auc(curve: Sequence[Epoch]) -> float:
    return max((epoch.valid_auc for epoch in curve), default=float("-inf"))


def has_stalled(curve: Sequence[Epoch], patience: int) -> bool:
    return len(curve) > patience and best_auc(curve) < best_auc(curve[:-patience]) + _SMALLEST_GAIN
