"""The opening plateau: a model has learned each exercise's mean, and not yet to use the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ktray.features.shape import DataShape
from ktray.models.mean import Mean, MeanSettings
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows
from ktray.training.curves import Epoch, best_auc
from ktray.training.metrics import auc

PATIENCE_FACTOR = 4
_MARGIN = 0.01  # of AUC
_ROWS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Plateau:
    """Its height is the AUC of `mean`."""

    shape: DataShape
    training: Histories
    histories: Histories  # of all the students
    valid: Windows

    def holds(self, curve: Sequence[Epoch]) -> bool:
        """A model that overfits may be no higher on validation either, but it is in training."""
        return (
            best_auc(curve) < self.valid_auc + _MARGIN
            and curve[-1].train_auc < self.train_auc + _MARGIN
        )

    @cached_property
    def valid_auc(self) -> float:
        return self._auc(self.histories, self.valid.scored_rows())

    @cached_property
    def train_auc(self) -> float:
        rows = np.arange(self.training.responses)
        return self._auc(self.training, rows[self.training.scored_among(rows)])

    def _auc(self, histories: Histories, rows: np.ndarray) -> float:
        model, predicted = Mean(MeanSettings(), self.shape), []
        model.fit_statistics(self.training)
        for some in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            skills = histories.sets[histories.skill_set[some]]
            given = skills, histories.correct[some], histories.item[some]
            predicted.append(model(*(torch.tensor(own).long() for own in given)).numpy())
        return auc(histories.correct[rows], np.concatenate(predicted))
