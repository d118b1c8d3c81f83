"""A fit's learning curve is a list of `Epoch` records, which this module defines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """The scores of one epoch.

    The training scores are gathered during the epoch, while the weights change and dropout is on.
    """

    epoch: int  # from 1
    train_loss: float
    train_auc: float
    valid_loss: float
    valid_auc: float
    seconds: float


def best_auc(curve: Sequence[Epoch]) -> float:
    """Return the highest validation AUC, or minus infinity for an empty curve."""
    return max((epoch.valid_auc for epoch in curve), default=-math.inf)
