"""What the learners share: the split, the curve, early stopping and the best epoch's weights."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.errors import KtrayError
from ktray.features.shape import DataShape
from ktray.models.registry import MODELS
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows
from ktray.training.curves import Epoch
from ktray.training.final_fit import went_wrong
from ktray.training.fitted import (
    Fitted,
    from_safetensors,
    to_safetensors,
    under_prefix,
    with_prefix,
)
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc, log_loss


class Diverged(KtrayError):
    """The predictions stopped being numbers, or a final fit fell well behind its trial."""


class EpochLearner(ABC):
    """Each epoch draws its random numbers from the seed and its own number alone."""

    def __init__(self, plan: FitPlan, data: TrainingData) -> None:
        self.plan, self.histories, self.settings = plan, data.histories, plan.config.training
        split = data.split(plan.fold)
        self.training, self.valid = self.cut(split.train), split.scored
        self.shape = DataShape.of(data, self.training.responses, plan.config.model not in MODELS)
        self.known = _known_ids(self.training)

        self.curve: list[Epoch] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.best_predictions = np.zeros(0, np.float32)  # of the validating students' responses

    @abstractmethod
    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        """One epoch. Returns rows of `training`, and what was predicted for them."""

    @abstractmethod
    def _validate(self) -> np.ndarray:
        """The predictions for the scored rows of `valid`."""

    @abstractmethod
    def _weights(self) -> dict[str, Tensor]:
        """Of the model that was validated."""

    @abstractmethod
    def _state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and notes that `_restore` goes on from."""

    @abstractmethod
    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None: ...

    @property
    def finished(self) -> bool:
        if len(self.curve) >= self.plan.max_epochs:
            return True
        return not self.plan.is_final and self._has_stalled()

    def _has_stalled(self) -> bool:
        return self.plan.objective.has_stalled(self.curve, self.settings.patience)

    def cut(self, histories: Windows) -> Histories:
        return self.histories.cut(histories.starts, histories.lengths)

    def run(self) -> Fitted:
        while not self.finished:
            self.run_epoch()
        return self.fitted()

    def run_epoch(self) -> Epoch:
        started = time.perf_counter()
        rows, trained = self._train()
        scored = self.training.scored_among(rows)
        train_loss, train_auc = self._measure(self.training.correct[rows[scored]], trained[scored])
        predictions = self._validate() if len(self.valid) else np.zeros(0, np.float32)
        answers = self.histories.correct[self.valid.scored_rows()]
        valid_loss, valid_auc = self._measure(answers, predictions)
        epoch = Epoch(
            epoch=len(self.curve) + 1,
            train_loss=train_loss,
            train_auc=train_auc,
            valid_loss=valid_loss,
            valid_auc=valid_auc,
            seconds=time.perf_counter() - started,
        )
        objective = self.plan.objective
        keeps_latest = self.plan.is_final or math.isnan(objective.best([epoch]))
        if keeps_latest or objective.best_merit([epoch]) > objective.best_merit(self.curve):
            self.best_weights = {n: w.to("cpu", copy=True) for n, w in self._weights().items()}
            self.best_epoch, self.best_predictions = epoch.epoch, predictions
        self.curve.append(epoch)
        return epoch

    def fitted(self) -> Fitted:
        if self.plan.trial_curve and went_wrong(self.plan, self.curve, len(self.best_predictions)):
            raise Diverged("It is well behind its trial: it diverged, or stayed on its plateau.")
        return Fitted(
            config=self.plan.config,
            shape=self.shape,
            fold=self.plan.fold,
            seed=self.plan.seed,
            epochs=self.best_epoch,
            weights=self.best_weights,
            known_skills=self.known[0],
            known_items=self.known[1],
            predictions=self.best_predictions,
        )

    def checkpoint(self) -> bytes:
        tensors, notes = self._state()
        tensors |= with_prefix("best.", self.best_weights)
        tensors["predictions"] = torch.from_numpy(self.best_predictions)
        curve = [dataclasses.asdict(epoch) for epoch in self.curve]
        return to_safetensors(tensors, notes | {"curve": curve, "best_epoch": self.best_epoch})

    def restore(self, checkpoint: bytes) -> None:
        tensors, notes = from_safetensors(checkpoint)
        self._restore(tensors, notes)
        self.curve = [Epoch(**epoch) for epoch in notes["curve"]]
        self.best_epoch, self.best_weights = notes["best_epoch"], under_prefix("best.", tensors)
        self.best_predictions = tensors["predictions"].numpy()

    def _measure(self, correct: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
        if not np.isfinite(predictions).all():
            raise Diverged(
                f"Training diverged in epoch {len(self.curve) + 1}: predictions are not numbers. "
                f"Try a learning_rate below {self.settings.learning_rate:g}."
            )
        return log_loss(correct, predictions), auc(correct, predictions)


def _known_ids(training: Histories) -> tuple[Tensor, Tensor]:
    """Which skills and items occur in the training data."""
    sets = training.sets[np.bincount(training.skill_set, minlength=len(training.sets)) > 0]
    skills = np.bincount(sets[sets >= 0], minlength=training.skill_count) > 0
    items = np.bincount(training.item, minlength=training.item_count) > 0
    return torch.from_numpy(skills), torch.from_numpy(items)
