"""This module recognises a model that is still on its opening plateau.

Many models first learn each item's mean, and then rest at that score for several epochs before they
learn to use a student's history. Early stopping must not mistake this for convergence. The
plateau's height is the AUC of the `mean` baseline.
"""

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

PATIENCE_FACTOR = 4  # A model on the plateau gets this many times the usual patience.
_AUC_MARGIN = 0.01  # A model has left the plateau once it beats the baseline by this much.
_ROWS_PER_CHUNK = 65_536


@dataclass(frozen=True)
class Plateau:
    """The baseline's training and validation AUC for one fit, computed only when first needed."""

    shape: DataShape
    train_histories: Histories
    all_histories: Histories
    valid_windows: Windows  # stretches of `all_histories`

    def contains(self, curve: Sequence[Epoch]) -> bool:
        """Tell whether a fit with this curve is no better than the baseline so far.

        The training AUC counts too. A model that overfits may also be no better on validation, but
        it is better in training.
        """
        return (
            best_auc(curve) < self.valid_auc + _AUC_MARGIN
            and curve[-1].train_auc < self.train_auc + _AUC_MARGIN
        )

    @cached_property
    def valid_auc(self) -> float:
        return self._baseline_auc(self.all_histories, self.valid_windows.scored_rows())

    @cached_property
    def train_auc(self) -> float:
        rows = np.arange(self.train_histories.responses)
        scored_rows = rows[self.train_histories.scored_among(rows)]
        return self._baseline_auc(self.train_histories, scored_rows)

    def _baseline_auc(self, histories: Histories, rows: np.ndarray) -> float:
        """Fit the baseline to the training data, and return its AUC on `rows` of `histories`."""
        baseline = Mean(MeanSettings(), self.shape)
        baseline.fit_statistics(self.train_histories)
        predictions = []
        for chunk in np.array_split(rows, len(rows) // _ROWS_PER_CHUNK + 1):
            skills = torch.tensor(histories.sets[histories.skill_set[chunk]]).long()
            correct = torch.tensor(histories.correct[chunk]).long()
            items = torch.tensor(histories.item[chunk]).long()
            predictions.append(baseline(skills, correct, items).numpy())
        return auc(histories.correct[rows], np.concatenate(predictions))
