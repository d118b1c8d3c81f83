"""The one fit loop: AdamW, weight averaging and early stopping, an epoch at a time."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.data.batches import BatchSource
from ktray.data.histories import Histories
from ktray.data.windows import Windows, training_windows, whole_histories
from ktray.errors import KtrayError
from ktray.kernels import Kernels, choose_path
from ktray.models.base import DataShape, Model
from ktray.training.curves import Epoch, best_auc, has_stalled
from ktray.training.evaluation import predict
from ktray.training.fitted import Fitted
from ktray.training.metrics import auc, log_loss
from ktray.training.optimizer import AdamW, WeightAverage
from ktray.training.settings import Recipe
from ktray.training.step import backpropagate, without_denormals
from ktray.training.team import Team

_HIDDEN_SHARE = 0.005  # of the training responses, shown as an unknown skill and item


class Diverged(KtrayError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class TrainingData:
    """The students outside the test, each with a fold."""

    histories: Histories
    folds: np.ndarray  # [students]


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    recipe: Recipe
    fold: int = 0  # validates. If no student is in it, the fit runs for exactly `max_epochs`.
    seed: int = 0
    max_epochs: int = 100
    kernel: str = "auto"


class Fit:
    """Each epoch draws its random numbers from the seed and its own number alone."""

    def __init__(
        self, plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu"
    ) -> None:
        self.plan, self.team, self.answers = plan, Team.current(), data.histories.correct
        trains = data.folds != plan.fold
        self.train = whole_histories(data.histories.offsets, np.flatnonzero(trains))
        self.valid = whole_histories(data.histories.offsets, np.flatnonzero(~trains))
        training = data.histories.take(np.flatnonzero(trains))
        self.shape = DataShape(
            skills=training.skill_count, items=training.item_count, responses=training.responses
        )
        self.known = _known_ids(training)
        self.source = BatchSource(data.histories, *(known.to(device) for known in self.known))
        self.ops = Kernels(choose_path(torch.device(device), plan.kernel))

        torch.manual_seed(plan.seed)
        self.model = plan.recipe.build(self.shape)
        self.model._observe(training)
        self.average = WeightAverage(self.model, plan.recipe.training.averaging)
        self.model.to(device)
        self.average.model.to(device)
        self.optimizer = AdamW(self.model, plan.recipe.training, self.ops)

        self.curve: list[Epoch] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.best_predictions = np.zeros(0, np.float32)  # of the validating students' responses

    @property
    def finished(self) -> bool:
        limit = self.plan.max_epochs if self.optimizer.parameters else 1
        patience = self.plan.recipe.training.patience
        return len(self.curve) >= limit or has_stalled(self.curve, patience)

    def run(self) -> Fitted:
        while not self.finished:
            self.run_epoch()
        return self.fitted()

    def run_epoch(self) -> Epoch:
        started = time.perf_counter()
        with without_denormals():
            train_loss, train_auc = self._measure(*self._train())
            predictions = self._predict(self.valid)
        valid_loss, valid_auc = self._measure(self.valid.rows(), predictions)
        epoch = Epoch(
            epoch=len(self.curve) + 1,
            train_loss=train_loss,
            train_auc=train_auc,
            valid_loss=valid_loss,
            valid_auc=valid_auc,
            seconds=time.perf_counter() - started,
        )
        if math.isnan(valid_auc) or valid_auc > best_auc(self.curve):
            weights = self.average.model.state_dict()
            self.best_weights = {name: w.to("cpu", copy=True) for name, w in weights.items()}
            self.best_epoch, self.best_predictions = epoch.epoch, predictions
        self.curve.append(epoch)
        return epoch

    def fitted(self) -> Fitted:
        """The averaged weights of the best epoch so far."""
        return Fitted(
            recipe=self.plan.recipe,
            shape=self.shape,
            fold=self.plan.fold,
            seed=self.plan.seed,
            epochs=self.best_epoch,
            weights=self.best_weights,
            known_skills=self.known[0],
            known_items=self.known[1],
        )

    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        """One pass. Returns the rows in the order met, and what was predicted for them."""
        if not self.optimizer.parameters:
            return self.train.rows(), self._predict(self.train)
        groups = self._shuffle()
        shares = [group[self.team.share] for group in groups]
        logits = [torch.zeros(0, device=self.source.device)]
        batches = zip(groups, self.source.batches(shares), strict=True)
        for step, (group, batch) in enumerate(batches, 1):
            if batch is not None:
                responses = int(group.lengths.sum())
                hidden = batch.hide(_HIDDEN_SHARE)
                logits.append(backpropagate(self.model, hidden, self.ops, responses))
            self.team.sum_gradients(self.optimizer.parameters)
            self.optimizer.step(len(groups))
            self.average.update(step, len(groups), len(self.curve))
        own = np.concatenate([s.rows() for s in shares]), torch.cat(logits).sigmoid().cpu().numpy()
        rows, predictions = zip(*self.team.gather(own), strict=True)
        return np.concatenate(rows), np.concatenate(predictions)

    def _shuffle(self) -> list[Windows]:
        """This epoch's batches: the same on every worker, and of nearly equal numbers."""
        rng = np.random.default_rng([self.plan.seed, len(self.curve)])
        torch.manual_seed(int(rng.integers(2**62)) + self.team.rank)
        windows = training_windows(self.train, self.model.window or self.model.training_window, rng)
        steps = math.ceil(len(windows) / self.plan.recipe.training.batch_size)
        return [windows[index] for index in np.array_split(rng.permutation(len(windows)), steps)]

    def _predict(self, histories: Windows) -> np.ndarray:
        if not len(histories):
            return np.zeros(0, np.float32)
        assert isinstance(self.average.model, Model)
        return predict(self.average.model, self.source, histories, self.ops, self.team)

    def _measure(self, rows: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
        if not len(rows):
            return math.nan, math.nan
        if not np.isfinite(predictions).all():
            raise Diverged(
                f"Training diverged in epoch {len(self.curve) + 1}: predictions are not numbers. "
                f"Try a learning_rate below {self.plan.recipe.training.learning_rate:g}."
            )
        correct = self.answers[rows]
        return log_loss(correct, predictions), auc(correct, predictions)


def _known_ids(training: Histories) -> tuple[Tensor, Tensor]:
    """Which skills and items occur in the training data."""
    sets = training.sets[np.bincount(training.skill_set, minlength=len(training.sets)) > 0]
    skills = np.bincount(sets[sets >= 0], minlength=training.skill_count) > 0
    items = np.bincount(training.item, minlength=training.item_count) > 0
    return torch.from_numpy(skills), torch.from_numpy(items)
