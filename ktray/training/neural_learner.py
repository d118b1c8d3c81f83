"""The learner that follows gradients, with AdamW and weight averaging."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.kernels import Kernels, choose_path
from ktray.models.base import Model
from ktray.sequences.batches import BatchSource
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows, training_windows, whole_histories
from ktray.training.curves import Epoch
from ktray.training.distributed import DistributedContext
from ktray.training.epochs import EpochLearner
from ktray.training.features import Withholding, tabulate_features
from ktray.training.fitted import with_prefix
from ktray.training.learner import FitPlan
from ktray.training.optimizer import AdamW, WeightAverage
from ktray.training.plateau import PATIENCE_FACTOR, Plateau
from ktray.training.prediction import predict
from ktray.training.step import backpropagate, without_denormals

_HIDDEN_SHARE = 0.005  # of the training responses, shown as an unknown skill and item


class Trainer(EpochLearner):
    def __init__(
        self, plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu"
    ) -> None:
        super().__init__(plan, data)
        self.device, self.distributed = torch.device(device), DistributedContext.current()
        self.ops = Kernels(choose_path(self.device, plan.kernel))
        self.train = whole_histories(self.training.offsets, np.arange(self.training.students))

        torch.manual_seed(plan.seed)
        self.model = plan.config.build(self.shape)
        self.model.fit_statistics(self.training)
        self.average = WeightAverage(self.model, self.settings.averaging)
        self.model.to(device)
        self.average.model.to(device)
        self.optimizer = AdamW(self.model, self.settings, self.ops)
        self.source = self._source(self.training, observed=True)
        self.training = replace(self.training, columns=None)  # The features hold them now.
        self.plateau = Plateau(self.shape, self.training, self.histories, self.valid)
        self.withhold = Withholding(self.shape, device) if self.model._featurizer else None

    @property
    def finished(self) -> bool:
        return super().finished or (bool(self.curve) and not self.optimizer.parameters)

    @property
    def kernels(self) -> str:
        return self.ops.path

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self.ops.warnings)

    def run_epoch(self) -> Epoch:
        with without_denormals():
            return super().run_epoch()

    def _has_stalled(self) -> bool:
        longer = PATIENCE_FACTOR * self.settings.patience
        return super()._has_stalled() and (
            self.plan.objective.has_stalled(self.curve, longer)
            or not self.plateau.holds(self.curve)
        )

    def _validate(self) -> np.ndarray:
        return self._predict(self._valid_source, self.valid.end_to_end())

    @cached_property
    def _valid_source(self) -> BatchSource:
        return self._source(self.cut(self.valid))

    def _source(self, histories: Histories, *, observed: bool = False) -> BatchSource:
        features = None
        if (featurizer := self.model._featurizer) is not None:
            features = tabulate_features(
                featurizer, self.shape, histories, self.known, self.ops, observed=observed
            )
        skills, items = (known.to(self.device) for known in self.known)
        return BatchSource(histories, skills, items, features)

    def _predict(self, source: BatchSource, histories: Windows) -> np.ndarray:
        assert isinstance(self.average.model, Model)
        return predict(self.average.model, source, histories, self.ops, self.distributed)

    def _weights(self) -> dict[str, Tensor]:
        return self.average.model.state_dict()

    def _state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        live = (
            with_prefix("model.", self.model.state_dict())
            | with_prefix("average.", self.average.model.state_dict())
            | with_prefix("optimizer.", self.optimizer.state())
        )
        return live, {"steps": self.optimizer.steps}

    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        for name, tensor in self._state()[0].items():
            tensor.copy_(tensors[name])
        self.optimizer.steps = notes["steps"]

    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.optimizer.parameters:
            return self.train.rows(), self._predict(self.source, self.train)
        groups = self._shuffle()
        shares = [group[self.distributed.share] for group in groups]
        logits = [torch.zeros(0, device=self.source.device)]
        batches = zip(groups, self.source.batches(shares), strict=True)
        for step, (group, batch) in enumerate(batches, 1):
            if batch is not None:
                responses, shown = int(group.lengths.sum()), batch.hide(_HIDDEN_SHARE)
                shown = self.withhold(shown) if self.withhold else shown
                logits.append(backpropagate(self.model, shown, self.ops, responses))
            self.distributed.sum_gradients(self.optimizer.parameters)
            self.optimizer.step(len(groups))
            self.average.update(step, len(groups), len(self.curve))
        self.distributed.agree([*self.model.buffers(), *self.average.model.buffers()])
        own = np.concatenate([s.rows() for s in shares]), torch.cat(logits).sigmoid().cpu().numpy()
        rows, predictions = zip(*self.distributed.gather(own), strict=True)
        return np.concatenate(rows), np.concatenate(predictions)

    def _shuffle(self) -> list[Windows]:
        """This epoch's batches: the same on every worker, and of nearly equal numbers."""
        rng = np.random.default_rng([self.plan.seed, len(self.curve)])
        torch.manual_seed(int(rng.integers(2**62)) + self.distributed.rank)
        windows = training_windows(self.train, self.model.window or self.model.training_window, rng)
        steps = math.ceil(len(windows) / self.settings.batch_size)
        return [windows[index] for index in np.array_split(rng.permutation(len(windows)), steps)]
