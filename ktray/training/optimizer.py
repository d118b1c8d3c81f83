"""AdamW that leaves the unused rows of large tables alone, and a running average of weights."""

import copy
import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.training.settings import TrainingSettings

_BETAS, _EPS = (0.9, 0.999), 1e-8
_USUAL_STEPS, _FEWEST_STEPS = 100, 20  # in an epoch
_STEADY_STEPS = 200  # at the full learning rate


class AdamW:
    """Its state is plain tensors from the start, so a checkpoint needs no pickle."""

    def __init__(self, model: nn.Module, settings: TrainingSettings, ops: Kernels) -> None:
        self.parameters = [p for p in model.parameters() if p.requires_grad and p.numel()]
        self.settings, self.ops = settings, ops
        self.steps = 0
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]

    @property
    def learning_rate(self) -> float:
        """It falls as 1 / √step. A small log needs long steps, and a large one is hurt by them."""
        return self.settings.learning_rate * math.sqrt(min(1, _STEADY_STEPS / max(self.steps, 1)))

    @torch.no_grad()
    def step(self, steps_an_epoch: int = _USUAL_STEPS) -> None:
        """Apply the gradients and clear them.

        The decay is shared among an epoch's steps, so that one `weight_decay` suits a small log
        and a large one.
        """
        self.steps += 1
        scaled = self.settings.weight_decay * _USUAL_STEPS / max(steps_an_epoch, _FEWEST_STEPS)
        dense: dict[tuple[float, torch.dtype], list[tuple[Tensor, ...]]] = defaultdict(list)
        for p, mean, square in zip(self.parameters, self.means, self.squares, strict=True):
            # Biases, norms and single numbers are not decayed.
            decay = scaled if p.dim() > 1 else 0.0
            gradient, p.grad = p.grad, None
            if gradient is not None and gradient.is_sparse:
                self._step_rows(p, gradient, mean, square, decay)
            elif gradient is not None:
                dense[decay, p.dtype].append((p, gradient, mean, square))
        for (decay, _), group in dense.items():
            self._step_dense(group, decay)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name."""
        groups = {"mean": self.means, "square": self.squares}
        return {f"{kind}.{i}": t for kind, group in groups.items() for i, t in enumerate(group)}

    def _step_dense(self, group: list[tuple[Tensor, ...]], decay: float) -> None:
        """The op behind `torch.optim.AdamW(fused=True)`, whose wrappers take longer than it."""
        weights, gradients, means, squares = zip(*group, strict=True)
        count = torch.full((), self.steps, dtype=torch.float32, device=weights[0].device)
        torch._fused_adamw_(
            weights, gradients, means, squares, [], [count] * len(group),
            amsgrad=False, maximize=False, beta1=_BETAS[0], beta2=_BETAS[1],
            lr=self.learning_rate, weight_decay=decay, eps=_EPS,
        )  # fmt: skip

    def _step_rows(
        self, table: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, decay: float
    ) -> None:
        self.ops.adamw_rows(
            table.detach(), mean, square, gradient._indices()[0], gradient._values(),
            step=self.steps, learning_rate=self.learning_rate, weight_decay=decay,
            betas=_BETAS, eps=_EPS,
        )  # fmt: skip


class WeightAverage:
    """An exponential moving average, which is the model that is validated and kept."""

    # Neighbouring steps are so alike that more samples would only cost time.
    _SAMPLES_AN_EPOCH = 16

    def __init__(self, source: nn.Module, epochs: float) -> None:
        self.source, self.epochs = source, epochs
        self.model = copy.deepcopy(source).eval()

    @torch.no_grad()
    def update(self, step: int, steps: int, epoch: int) -> None:
        """Call after each step, from 1, of the `steps` in an epoch, from 0."""
        samples = min(self._SAMPLES_AN_EPOCH, steps)
        sample = step * samples // steps
        if sample == (step - 1) * samples // steps:
            return
        # Early on the average is short, or the random first weights would linger in it.
        horizon = min(self.epochs * samples, (epoch * samples + sample) / 4)
        averages, weights = tuple(self.model.parameters()), tuple(self.source.parameters())
        torch._foreach_lerp_(averages, weights, 1 / max(horizon, 1))
        for kept, buffer in zip(self.model.buffers(), self.source.buffers(), strict=True):
            kept.copy_(buffer)
