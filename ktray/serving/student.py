"""`Student` is everything that a session keeps about one student.

A *state* is a list of tensors that sums up the student's history for one model.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ktray.sequences.responses import Responses, slice_responses
from ktray.serving.live_models import LiveModels
from ktray.serving.loading import LoadedExport
from ktray.serving.state import state_after

MAX_HELD_BACK = 10_000  # responses, of about 40 bytes each
_SKILL_PADDING = -1


class LazyState:
    """A model's state that takes in responses only when it is read.

    So a program that never asks for mastery does not wait for `irt`. Above `MAX_HELD_BACK`
    responses, the oldest are taken in at once, which bounds the memory.
    """

    def __init__(
        self, export: LoadedExport, state: list[Tensor], held_back: Responses | None = None
    ) -> None:
        self.export = export
        # The two change in one assignment, so a thread never sees a response in both or in neither.
        self._progress = (state, held_back)

    def after(self, responses: Responses) -> Self:
        """Return the state after `responses` [time]. This one stays as it is."""
        state, earlier = self._progress
        held_back = responses if earlier is None else _concatenate(earlier, responses)
        count = len(held_back.correct)
        excess = count - MAX_HELD_BACK
        if excess > 0:
            state = state_after(self.export, slice_responses(held_back, 0, 0, excess), state)
            held_back = slice_responses(held_back, 0, excess, count)
        return type(self)(self.export, state, held_back)

    def read(self) -> list[Tensor]:
        """Return the state after all the responses."""
        state, held_back = self._progress
        if held_back is not None:
            state = state_after(self.export, held_back, state)
            self._progress = (state, None)
        return state


@dataclass(frozen=True)
class Student:
    """One student's states, and the time that their next response must not precede."""

    state: list[Tensor]  # of the predicting model
    last_time: float = math.nan  # in seconds, of the latest response that had a time
    # It is None unless `irt` needs a state of its own and has followed the whole history.
    separate_irt: LazyState | None = None

    @classmethod
    def new(cls, models: LiveModels) -> Self:
        """Make a student who has answered nothing."""
        irt = models.separate_irt
        irt_state = None if irt is None else LazyState(irt, irt.module.start())
        return cls(models.predicting.module.start(), separate_irt=irt_state)

    def irt_state(self, models: LiveModels) -> list[Tensor] | None:
        """Return the state of `irt` after the whole history, or None if there is none."""
        if models.irt_positions is not None:
            return [self.state[position] for position in models.irt_positions]
        return None if self.separate_irt is None else self.separate_irt.read()


def _concatenate(earlier: Responses, later: Responses) -> Responses:
    """Join two stretches [time] of a history, whose responses may differ in their most skills."""
    width = max(earlier.skills.size(1), later.skills.size(1))
    padded = []
    for stretch in (earlier, later):
        padding = (0, width - stretch.skills.size(1))
        skills = torch.nn.functional.pad(stretch.skills, padding, value=_SKILL_PADDING)
        padded.append(stretch._replace(skills=skills))
    return Responses._make(torch.cat(fields) for fields in zip(*padded, strict=True))
