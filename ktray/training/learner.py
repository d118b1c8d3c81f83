"""A `FitPlan` describes one training run, called a fit, and a `Learner` carries it out.

`Learner` does what is the same for every model: it splits the data, records the learning curve,
stops early, keeps the best epoch and makes checkpoints. Its subclasses supply the training itself,
`NeuralLearner` by gradient descent and `BoostingLearner` by growing trees.

A *final fit* trains a finished trial's hyperparameters again, on the validation data too, for a
fixed number of epochs. A response is *scored* if it counts in the loss and the metrics. Any other
is only context for later predictions.

    learner = start_learner(plan, data)
    while not learner.finished:
        learner.run_epoch()
    fitted = learner.fitted()
"""

import dataclasses
import hashlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.data.split import FINAL_FOLD
from ktray.features.catalog import format_2_names
from ktray.features.shape import DataShape
from ktray.kernels import Kernels, choose_path
from ktray.models.contract import shape_for_model
from ktray.models.item_vectors import describe_missing_vectors, vector_rows_of
from ktray.models.registry import MODELS, find_model
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows
from ktray.training.curves import Epoch
from ktray.training.divergence import Diverged
from ktray.training.final_fit import is_far_behind_trial
from ktray.training.fitted import (
    Fitted,
    from_safetensors,
    to_safetensors,
    under_prefix,
    with_prefix,
)
from ktray.training.metrics import AUC, Metric, auc, log_loss
from ktray.training.settings import ModelConfig


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    """One fit: a trial, a trial's hyperparameters on another fold or seed, or their final fit."""

    config: ModelConfig
    fold: int = 0  # the validation fold. With FINAL_FOLD, the fit runs for exactly `max_epochs`.
    seed: int = 0
    max_epochs: int = 100
    kernel: str = "auto"  # the value of --kernel
    objective: Metric = AUC  # chooses the best epoch, and decides on early stopping
    trial: int = 0  # the trial's number in its model's study
    is_repeat: bool = False  # whether it trains the hyperparameters of a finished trial again
    max_seconds: float = math.inf  # No epoch starts once the fit has run for this long.
    deadline: float = math.inf  # the Unix time by which its last epoch should end
    # The time to leave free before the deadline for later fits, as a multiple of this fit's own.
    reserve_share: float = 0.0
    # A fit with a lower `Metric.merit` is not among its model's best trials, and is not stored.
    keep_above: float = -math.inf
    trial_curve: tuple[Epoch, ...] = ()  # for a final fit: the curve that it is checked against

    @property
    def key(self) -> str:
        """The fit's unique name within a run, which its files also have."""
        return fit_key(self.config.name, self.trial, self.fold, self.seed)

    @property
    def is_final(self) -> bool:
        return self.fold == FINAL_FOLD

    def is_late(self, curve: Sequence[Epoch], seconds: float, now: float) -> bool:
        """Tell whether there is no time for another epoch.

        The fit has run for `seconds`, and `now` is the Unix time. There are two limits:
        `max_seconds` on its own running time, and the `deadline` on the clock. The next epoch must
        end early enough to leave `reserve_share` times this fit's whole length for later fits.
        """
        if seconds >= self.max_seconds:
            return True
        epoch_seconds = curve[-1].seconds
        reserved_seconds = self.reserve_share * epoch_seconds * (len(curve) + 1)
        return now + epoch_seconds + reserved_seconds > self.deadline


def fit_key(model: str, trial: int, fold: int, seed: int) -> str:
    """Return the unique name of a fit within a run, such as `sakt-trial3-fold0-seed0`."""
    return f"{model}-trial{trial}-fold{fold}-seed{seed}"


class Learner(ABC):
    """Trains one model an epoch at a time, with early stopping and checkpoints.

    A subclass must derive each epoch's random numbers from the seed and the epoch's number alone.
    On a CPU, a fit that is restored from a checkpoint then goes on exactly as an unbroken one
    would. On a GPU any two fits differ a little, because it adds numbers in a varying order.
    """

    def __init__(self, plan: FitPlan, data: TrainingData, device: torch.device | str) -> None:
        self.plan = plan
        self.settings = plan.config.training
        self.device = torch.device(device)
        self.ops = Kernels(choose_path(self.device, plan.kernel))

        split = data.split(plan.fold)
        self.all_histories = data.histories
        self.train_histories = data.histories.cut(split.train.starts, split.train.lengths)
        self.valid_windows = split.scored  # stretches of `all_histories`
        is_users_model = plan.config.model not in MODELS  # No built-in model reads the log's ids.
        shape = DataShape.of(data, self.train_histories.responses, with_ids=is_users_model)
        self.shape = shape_for_model(find_model(plan.config.model), plan.config.settings, shape)
        self._item_cells = data.item_cells
        self.known_skills = _skills_that_occur(self.train_histories)
        self.known_items = _items_that_occur(self.train_histories)

        self.curve: list[Epoch] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.best_predictions = np.zeros(0, np.float32)  # [scored validation responses]

    @abstractmethod
    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        """Train for one epoch. Return the rows of `train_histories` used, and their P(correct)."""

    @abstractmethod
    def _validate(self) -> np.ndarray:
        """Return P(correct) for each scored response of `valid_windows`."""

    @abstractmethod
    def _validated_weights(self) -> dict[str, Tensor]:
        """Return the state dict of the model that `_validate` predicts with."""

    @abstractmethod
    def _training_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the tensors, and the values for JSON, that are needed to resume training."""

    @abstractmethod
    def _load_training_state(self, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
        """Resume from what `_training_state` returned."""

    @property
    def kernels(self) -> str:
        """The name of the kernels in use: `cpu`, `cuda` or `reference`."""
        return self.ops.path

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings for the run to record, such as that a kernel failed and was replaced."""
        return (*self.ops.warnings, *describe_missing_vectors(self.shape, self.plan.config.name))

    @property
    def finished(self) -> bool:
        """Whether the fit has reached `max_epochs` or, unless it is a final fit, stopped early."""
        if len(self.curve) >= self.plan.max_epochs:
            return True
        return not self.plan.is_final and self._should_stop_early()

    def run(self) -> Fitted:
        """Train to the end, and return the model of the best epoch."""
        while not self.finished:
            self.run_epoch()
        return self.fitted()

    def run_epoch(self) -> Epoch:
        """Train for one epoch, validate, and add the scores to `curve`."""
        started = time.perf_counter()
        rows, train_predictions = self._train()
        is_scored = self.train_histories.scored_among(rows)
        train_answers = self.train_histories.correct[rows[is_scored]]
        train_loss, train_auc = self._loss_and_auc(train_answers, train_predictions[is_scored])

        has_validation = len(self.valid_windows) > 0
        valid_predictions = self._validate() if has_validation else np.zeros(0, np.float32)
        valid_answers = self.all_histories.correct[self.valid_windows.scored_rows()]
        valid_loss, valid_auc = self._loss_and_auc(valid_answers, valid_predictions)

        epoch = Epoch(
            epoch=len(self.curve) + 1,
            train_loss=train_loss,
            train_auc=train_auc,
            valid_loss=valid_loss,
            valid_auc=valid_auc,
            seconds=time.perf_counter() - started,
        )
        if self._replaces_best(epoch):
            weights = self._validated_weights()
            self.best_weights = {name: weights[name].to("cpu", copy=True) for name in weights}
            self.best_epoch = epoch.epoch
            self.best_predictions = valid_predictions
        self.curve.append(epoch)
        return epoch

    def fitted(self) -> Fitted:
        """Return the model of the best epoch so far, with its validation predictions.

        Raise `Diverged` for a final fit that scores far worse than its trial did.
        """
        # The scores are as noisy as the smaller set makes them, which may be the training set.
        responses = min(len(self.best_predictions), self.train_histories.responses)
        # Only a final fit has a `trial_curve`.
        if self.plan.trial_curve and is_far_behind_trial(self.plan, self.curve, responses):
            raise Diverged(
                "The final fit scores far worse than its trial: it diverged, or learned no more "
                "than each item's mean."
            )
        return Fitted(
            config=self.plan.config,
            shape=dataclasses.replace(self.shape, vector_table=None),  # The weights have it.
            fold=self.plan.fold,
            seed=self.plan.seed,
            epochs=self.best_epoch,
            weights=self.best_weights,
            known_skills=self.known_skills,
            known_items=self.known_items,
            predictions=self.best_predictions,
        )

    def checkpoint(self) -> bytes:
        """Return all that `restore` needs, as the content of a safetensors file."""
        tensors, metadata = self._training_state()
        tensors |= with_prefix("best.", self.best_weights)
        tensors["predictions"] = torch.from_numpy(self.best_predictions)
        metadata["curve"] = [dataclasses.asdict(epoch) for epoch in self.curve]
        metadata["best_epoch"] = self.best_epoch
        metadata["features"] = self.shape.features
        metadata["vectors"] = self._hash_of_vectors()
        return to_safetensors(tensors, metadata)

    def restore(self, checkpoint: bytes) -> None:
        """Load a checkpoint, so that training goes on from the end of its last epoch.

        A checkpoint from a version of ktray with other features is ignored, so the fit restarts.
        So is one with other item vectors.
        """
        tensors, metadata = from_safetensors(checkpoint)
        # Older checkpoints (up to format 2) name no features, and all had one fixed list of them.
        features = metadata.get("features", format_2_names(self.shape.columns))
        has_same_vectors = metadata.get("vectors") == self._hash_of_vectors()
        if list(features) != self.shape.features or not has_same_vectors:
            return
        self._load_training_state(tensors, metadata)
        self.curve = [Epoch(**epoch) for epoch in metadata["curve"]]
        self.best_epoch = metadata["best_epoch"]
        self.best_weights = under_prefix("best.", tensors)
        self.best_predictions = tensors["predictions"].numpy()

    def _hash_of_vectors(self) -> str | None:
        """Hash the model's table of item vectors. Return None if it has none."""
        table = self.shape.vector_table
        return None if table is None else hashlib.sha256(table.data).hexdigest()

    def _should_stop_early(self) -> bool:
        return self.plan.objective.has_stalled(self.curve, self.settings.patience)

    def _replaces_best(self, epoch: Epoch) -> bool:
        """Tell whether to keep the weights of `epoch`, which is not yet in `curve`."""
        objective = self.plan.objective
        has_no_score = math.isnan(objective.best([epoch]))
        if self.plan.is_final or has_no_score:
            return True  # No held-out score can choose an epoch, so the latest is kept.
        # A merit is the validation score, with the sign that makes higher better.
        return objective.best_merit([epoch]) > objective.best_merit(self.curve)

    def _cut_out(self, windows: Windows) -> Histories:
        """Return the stretches `windows` of `all_histories`, each as a history of its own.

        An item that the vocabulary lacks gets the index of its vector, if the model has one.
        """
        histories = self.all_histories.cut(windows.starts, windows.lengths)
        if self._item_cells is None or not self.shape.vector_size:
            return histories
        items = vector_rows_of(self._item_cells[windows.rows()], self.shape)
        return dataclasses.replace(histories, item=items)

    def _loss_and_auc(self, correct: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
        """Return the log loss and the AUC. Raise `Diverged` if a prediction is not finite."""
        if not np.isfinite(predictions).all():
            raise Diverged(
                f"Training diverged in epoch {len(self.curve) + 1}: predictions are not numbers. "
                f"Try a learning_rate below {self.settings.learning_rate:g}."
            )
        return log_loss(correct, predictions), auc(correct, predictions)


def _skills_that_occur(histories: Histories) -> Tensor:
    """Return a mask [skills] of the skills that some response in `histories` exercises."""
    is_set_used = np.bincount(histories.skill_set, minlength=len(histories.sets)) > 0
    used_sets = histories.sets[is_set_used]  # [sets, most skills in a set], padded with −1
    counts = np.bincount(used_sets[used_sets >= 0], minlength=histories.skill_count)
    return torch.from_numpy(counts > 0)


def _items_that_occur(histories: Histories) -> Tensor:
    """Return a mask [items] of the items that some response in `histories` answers."""
    counts = np.bincount(histories.item, minlength=histories.item_count)
    return torch.from_numpy(counts > 0)
