"""`Forecasts` holds the questions to predict ahead of time, with the histories behind them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ktray.sequences.responses import Responses, slice_responses
from ktray.sequences.windows import stride


class Window(NamedTuple):
    """A stretch of one student's history, and the forecasts that each read a prefix of it."""

    # [time]. It ends with the response at the last cut, which no forecast may read.
    history: Responses
    asked: Responses  # [forecasts]
    visible: Tensor  # [forecasts], rising: how many of the window's responses each may read

    def distances(self) -> Tensor:
        """Return how many steps each response lies before each cut: [forecasts, time].

        A distance of 0 or less marks a hidden response.
        """
        return self.visible.unsqueeze(1) - torch.arange(len(self.history.correct))

    def counts_by_step(self) -> list[int]:
        """Count the forecasts that are made just before each of the window's responses."""
        return self.visible.bincount().tolist()


@dataclass(frozen=True, kw_only=True)
class Forecasts:
    """The forecasts for some students, at any horizons, in the order of their cuts."""

    history: Responses  # [responses]: whole histories, end to end
    student: Tensor  # [responses]: the number of the history that each belongs to
    position: Tensor  # [responses]: 0, 1, … in each history
    asked: Responses  # [forecasts]: what a model may know of each target
    targets: Tensor  # [forecasts]: the row in `history` of the response to predict
    cuts: Tensor  # [forecasts]: the row of the first hidden response, or the target if none is

    def visible_counts(self, window: int) -> Tensor:
        """Count the responses [forecasts] before each cut that a model with this `window` reads.

        As in a live session, a full window drops its older half. A `window` of 0 means no limit.
        """
        earlier = self.position[self.cuts]
        if window == 0:
            return earlier
        times_dropped = ((earlier - window) // stride(window) + 1).clamp(min=0)
        return earlier - times_dropped * stride(window)

    def windows(self, window: int) -> Iterator[Window]:
        """Group the forecasts, in order, by the first response that they read."""
        visible = self.visible_counts(window)
        starts, counts = (self.cuts - visible).unique_consecutive(return_counts=True)
        first = 0
        for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
            end = first + count
            last_cut = int(self.cuts[end - 1])
            yield Window(
                history=slice_responses(self.history, 0, start, last_cut + 1),
                asked=slice_responses(self.asked, 0, first, end),
                visible=visible[first:end],
            )
            first = end
