"""This module trains pyKT's models as pyKT does, since their default hyperparameters rest on that.

The optimiser is Adam at a constant learning rate, weights are not averaged, and no input is hidden.
"""

import math
import random
from collections.abc import Sequence

import torch
from torch import nn

from ktray.kernels import Kernels
from ktray.models.pykt.classes import PyktTraining
from ktray.sequences.batches import Batch
from ktray.sequences.windows import Windows
from ktray.training.curves import Epoch
from ktray.training.metrics import Metric
from ktray.training.neural_learner import NeuralLearner
from ktray.training.optimizer import AdamW
from ktray.training.settings import TrainingSettings

_SMALLEST_GAIN = 1e-3  # in the validation score, that pyKT counts as an improvement


class Adam(AdamW):
    """`torch.optim.Adam`, with the clipping and the schedule that pyKT adds for some models."""

    def __init__(self, model: nn.Module, training: PyktTraining, ops: Kernels) -> None:
        super().__init__(model, TrainingSettings(weight_decay=0), ops)
        self.training = training
        self.epochs_done = 0

    @property
    def learning_rate(self) -> float:
        halving_epochs = self.training.halving_epochs
        halvings = self.epochs_done // halving_epochs if halving_epochs else 0
        return self.training.learning_rate * 0.5**halvings

    @torch.no_grad()
    def step(self, steps_per_epoch: int = 1) -> None:
        """Clip the gradients, add the L2 decay to them, apply them and clear them."""
        if self.training.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.training.clip_norm)
        if self.training.l2_decay:
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter, alpha=self.training.l2_decay)
        super().step(steps_per_epoch)


class PyktLearner(NeuralLearner):
    """The learner for `--model pykt:NAME`."""

    optimizer: Adam

    def _make_optimizer(self) -> Adam:
        return Adam(self.model, self.settings, self.ops)

    def _shuffle(self) -> list[Windows]:
        batches = super()._shuffle()
        random.seed(torch.initial_seed())  # DTransformer draws from Python's generator too.
        self.optimizer.epochs_done = len(self.curve)
        return batches

    def _mask_inputs(self, batch: Batch) -> Batch:
        return batch

    def _should_stop_early(self) -> bool:
        return has_stalled_as_in_pykt(self.curve, self.plan.objective, self.settings)


def has_stalled_as_in_pykt(
    curve: Sequence[Epoch], objective: Metric, training: PyktTraining
) -> bool:
    """Tell whether `patience` epochs have passed since the last one that pyKT counts as better.

    That is an epoch that beats the previous such epoch by more than `_SMALLEST_GAIN`.
    """
    merit_to_beat = -math.inf
    last_better_epoch = 0
    for epoch in curve:
        merit = objective.best_merit([epoch])  # signed so that higher is better
        if merit > merit_to_beat:
            merit_to_beat = merit + _SMALLEST_GAIN
            last_better_epoch = epoch.epoch
    return len(curve) - last_better_epoch >= training.patience
