"""Show a model the time since a student's previous response, as far as it may see that."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ktray.features import catalog
from ktray.features.definitions import SESSION_BREAK
from ktray.sequences.breaks import DAY, Breaks
from ktray.sequences.feature_columns import FeatureColumn


class VisibleGap(nn.Module):
    """Blurs the gap before a response, so that it does not reveal how long the answer took.

    That is needed if the log's times are those of the answers. The time column's `breaks` then says
    how: round the gap down to half hours, round it to whole days, or make it 0. See
    `ktray.sequences.breaks`.
    """

    def __init__(self, columns: Sequence[FeatureColumn]) -> None:
        super().__init__()
        has_time = catalog.has_time(columns)
        # Whether the log's times say when a question was asked, and not when it was answered.
        self.time_is_asked = has_time and columns[catalog.TIME_COLUMN].known == "before"
        self.breaks = str(columns[catalog.TIME_COLUMN].breaks if has_time else Breaks.DAYS)
        # TorchScript reads attributes, but no globals.
        self.day = DAY
        self.session_break = SESSION_BREAK

    def forward(self, time: Tensor, previous_time: Tensor) -> Tensor:
        """Return the visible seconds [responses] between two times, or NaN if they are unknown."""
        gap = (time - previous_time).clamp(min=0)
        if self.time_is_asked:
            return gap
        if self.breaks == "half hours":
            return (gap / self.session_break).floor() * self.session_break
        if self.breaks == "days":
            # A missing time could reveal this answer's outcome too, so it is shown as a gap of 0.
            visible = (gap.nan_to_num(0.0) / self.day + 0.5).floor() * self.day
        else:
            visible = torch.zeros_like(gap)
        return visible.masked_fill(previous_time.isnan(), math.nan)
