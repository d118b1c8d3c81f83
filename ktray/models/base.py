"""What a model supplies, and what it gets for nothing."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ktray.data.batches import Batch
from ktray.data.histories import Histories
from ktray.data.windows import stride
from ktray.errors import InputError
from ktray.kernels import Kernels


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """The sizes that a model is built for. Index 0 of the skills and the items is unknown."""

    skills: int
    items: int  # 1 when the data has no items
    responses: int  # in the training split


def setting(default: Any, **bounds: float) -> Any:
    """A dataclass field with bounds (`ge`, `gt`, `le`, `lt`) that the user's values must keep."""
    return field(default=default, metadata=bounds)


class Model(nn.Module):
    """A knowledge-tracing model, built as `Model(settings, shape)`.

    A subclass supplies `name`, a `Settings` dataclass and `forward`. It may add `extra_loss`, and
    set `window` if it can look only that many responses back.
    """

    name: ClassVar[str]
    Settings: ClassVar[type]

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__()
        self.window = 0  # the longest stretch that `forward` is given; 0 for whole histories
        self.training_window = 200  # likewise while training, if there is no `window`

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """P(correct) [batch, time], each from the answers before it.

        skills is [batch, time, k], filled up with −1; correct and items are [batch, time].
        """
        raise NotImplementedError

    def extra_loss(self) -> Tensor | None:
        """A term added to the mean cross-entropy of the batch that has just been predicted."""
        return None

    def _observe(self, training: Histories) -> None:
        """Take from the training data what needs no gradient."""

    def _logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """`forward` as logits [responses] on a packed batch: the path that trains."""
        pad = batch.packing.pad
        correct = pad(batch.correct)
        padded = self(batch.sets[pad(batch.skill_set)], correct, pad(batch.items))
        if padded.shape != correct.shape:
            raise InputError(
                f"The forward of {self.name} must return [batch, time], here "
                f"{list(correct.shape)}, but returned {list(padded.shape)}."
            )
        probability = batch.packing.unpad(padded)
        # Only in evaluation, since a look at the values makes the host wait for a GPU.
        if not self.training and bool(((probability < 0) | (probability > 1)).any()):
            raise InputError(
                f"The forward of {self.name} must return probabilities, but returned values "
                "outside 0 to 1. End it with a sigmoid."
            )
        return torch.logit(probability, eps=1e-7)

    def _start(self) -> list[Tensor]:
        """One student's state before any answer. By default it is the history in view."""
        nothing = torch.zeros(0, dtype=torch.long)
        return [nothing.view(0, 1), nothing, nothing]

    def _predict(self, state: list[Tensor], skills: Tensor, items: Tensor) -> Tensor:
        """P(correct) [candidates] for the next exercise: skills [candidates, k]."""
        width = max(state[0].size(1), skills.size(1))
        past = [widen(state[0], width), state[1], state[2]]
        # Attention's memory grows with the square of the time, so long histories go few at once.
        at_once = max(2048 // (past[1].size(0) + 1), 1)
        parts = []
        for some, their in zip(widen(skills, width).split(at_once), items.split(at_once)):  # noqa: B905
            answers = _follow(past[1], torch.zeros_like(their))
            parts.append(
                self.forward(_follow(past[0], some), answers, _follow(past[2], their))[:, -1]
            )
        return torch.cat(parts)

    def _update(
        self, state: list[Tensor], skills: Tensor, correct: Tensor, items: Tensor
    ) -> list[Tensor]:
        """The state after one more response: skills [1, k], correct and items [1]."""
        width = max(state[0].size(1), skills.size(1))
        joined = [
            torch.cat([widen(state[0], width), widen(skills, width)]),
            torch.cat([state[1], correct]),
            torch.cat([state[2], items]),
        ]
        if joined[1].size(0) == self.window:  # The next response falls in the next window.
            return [part[stride(self.window) :] for part in joined]
        return joined


def widen(skills: Tensor, width: int) -> Tensor:
    return nn.functional.pad(skills, (0, width - skills.size(-1)), value=-1.0)


def _follow(past: Tensor, candidates: Tensor) -> Tensor:
    """[time, …] and [candidates, …] → [candidates, time + 1, …]."""
    copies = past.unsqueeze(0).repeat_interleave(candidates.size(0), 0)
    return torch.cat([copies, candidates.unsqueeze(1)], 1)
