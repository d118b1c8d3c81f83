"""This module has the optimiser of the neural models, and the moving average of their weights."""

import copy
import math
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.training.settings import TrainingSettings

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
_STEPS_AT_FULL_RATE = 200  # The learning rate starts to fall after this many steps.
# `weight_decay` is the decay of one step in an epoch of this many steps.
_REFERENCE_STEPS_PER_EPOCH = 100
# A shorter epoch is treated as having this many, or each of its steps would decay too much.
_MIN_STEPS_PER_EPOCH = 20
# The average takes in the weights only this often. Neighbouring steps are so alike that more
# updates would only cost time.
_AVERAGE_UPDATES_PER_EPOCH = 16
_MAX_AVERAGED_SHARE = 0.25  # The average reaches back over at most this share of training so far.


class _Update(NamedTuple):
    """One parameter with its gradient, and Adam's running means of the gradient and its square."""

    parameter: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor


class AdamW:
    """AdamW with a falling learning rate, which also takes sparse gradients.

    Of an embedding table with a sparse gradient, only the rows that the batch used are updated. The
    state is plain tensors from the start, so a checkpoint needs no pickle.
    """

    def __init__(self, model: nn.Module, settings: TrainingSettings, ops: Kernels) -> None:
        self.parameters = [
            parameter
            for parameter in model.parameters()
            if parameter.requires_grad and parameter.numel() > 0
        ]
        self.settings = settings
        self.ops = ops
        self.steps = 0
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]

    @property
    def learning_rate(self) -> float:
        """The current learning rate: constant for 200 steps, and then falling as 1 / √step.

        A small data set has few steps, and needs them all to be large. A large one has many, and
        scores better if the later ones are smaller.
        """
        steps = max(self.steps, _STEPS_AT_FULL_RATE)
        return self.settings.learning_rate * math.sqrt(_STEPS_AT_FULL_RATE / steps)

    @torch.no_grad()
    def step(self, steps_per_epoch: int = _REFERENCE_STEPS_PER_EPOCH) -> None:
        """Apply the gradients and clear them.

        The weight decay is divided among the steps of an epoch, so that one value of `weight_decay`
        suits both a small log and a large one. It has PyTorch's meaning in an epoch of
        `_REFERENCE_STEPS_PER_EPOCH` steps.
        """
        self.steps += 1
        decay_per_epoch = self.settings.weight_decay * _REFERENCE_STEPS_PER_EPOCH
        decay_per_step = decay_per_epoch / max(steps_per_epoch, _MIN_STEPS_PER_EPOCH)

        # Dense parameters with the same decay and dtype are updated together, in one fused call.
        dense_groups: dict[tuple[float, torch.dtype], list[_Update]] = defaultdict(list)
        for parameter, mean, square in zip(self.parameters, self.means, self.squares, strict=True):
            if parameter.grad is None:
                continue
            update = _Update(parameter, parameter.grad, mean, square)
            parameter.grad = None
            # Biases, norms and single numbers are not decayed.
            decay = decay_per_step if parameter.dim() > 1 else 0.0
            if update.gradient.is_sparse:
                self._update_sparse(update, decay)
            else:
                dense_groups[decay, parameter.dtype].append(update)
        for (decay, _), updates in dense_groups.items():
            self._update_dense(updates, decay)

    def state(self) -> dict[str, Tensor]:
        """Return Adam's running means by name. They are the live tensors, and not copies."""
        means = {f"mean.{index}": mean for index, mean in enumerate(self.means)}
        squares = {f"square.{index}": square for index, square in enumerate(self.squares)}
        return means | squares

    def _update_dense(self, updates: list[_Update], decay: float) -> None:
        """Call the kernel of `torch.optim.AdamW(fused=True)` directly, as its wrappers are slow."""
        parameters, gradients, means, squares = zip(*updates, strict=True)
        step_count = torch.full((), self.steps, dtype=torch.float32, device=parameters[0].device)
        torch._fused_adamw_(
            parameters,
            gradients,
            means,
            squares,
            [],  # the running maxima, which only AMSGrad has
            [step_count] * len(updates),
            amsgrad=False,
            maximize=False,
            beta1=_BETA1,
            beta2=_BETA2,
            lr=self.learning_rate,
            weight_decay=decay,
            eps=_EPSILON,
        )

    def _update_sparse(self, update: _Update, decay: float) -> None:
        """Update only those rows of an embedding table for which the gradient has an entry."""
        rows = update.gradient._indices()[0]
        self.ops.adamw_rows(
            update.parameter.detach(),
            update.mean,
            update.square,
            rows,
            update.gradient._values(),
            step=self.steps,
            learning_rate=self.learning_rate,
            weight_decay=decay,
            betas=(_BETA1, _BETA2),
            eps=_EPSILON,
        )


class WeightAverage:
    """A copy of a model whose weights are an exponential moving average of the original's.

    `source` is the model in training, and `model` is the copy, which is validated and kept. The
    average reaches back over about `epochs` epochs; with 0, the copy has the latest weights.
    """

    def __init__(self, source: nn.Module, epochs: float) -> None:
        self.source = source
        self.epochs = epochs
        self.model = copy.deepcopy(source).eval()

    @torch.no_grad()
    def update(self, step: int, steps_per_epoch: int, epochs_done: int) -> None:
        """Blend the source's weights into the average, at up to 16 evenly spaced steps an epoch.

        Call this after every optimiser step. `step` counts from 1 within the current epoch.
        """
        updates_per_epoch = min(_AVERAGE_UPDATES_PER_EPOCH, steps_per_epoch)
        updates_due = step * updates_per_epoch // steps_per_epoch
        updates_made = (step - 1) * updates_per_epoch // steps_per_epoch
        if updates_due == updates_made:
            return

        # The horizon is the number of updates that the average reaches back over. It is short at
        # first, or the random initial weights would linger in the average.
        total_updates = epochs_done * updates_per_epoch + updates_due
        horizon = min(self.epochs * updates_per_epoch, total_updates * _MAX_AVERAGED_SHARE)
        averages = tuple(self.model.parameters())
        weights = tuple(self.source.parameters())
        torch._foreach_lerp_(averages, weights, 1 / max(horizon, 1))

        # Buffers are copied, and not averaged.
        for copied, buffer in zip(self.model.buffers(), self.source.buffers(), strict=True):
            copied.copy_(buffer)
