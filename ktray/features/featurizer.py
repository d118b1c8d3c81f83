"""From a student's responses to the features of the next: in a batch, and a step at a time.

Both ways end in `describe`, which sees nothing of a response but what is known when it is asked.
Beside its tally, each key has a memo of the last response that had it:

    step, time, gap before it, its session's first step and time, its item's ease, `after` columns

A memo is NaN where there was no such response, or the log has no value.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ktray.features import state_table, tallies
from ktray.features.rates import Rates, fixed
from ktray.features.shape import DataShape
from ktray.sequences.breaks import DAY, Breaks
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, bundled, parts

_SAMPLE = 100_000  # rows that a column's scale is taken from


class Featurizer(nn.Module):
    scale: Tensor
    mean: Tensor
    spread: Tensor
    sizes: Tensor
    before: Tensor
    after: Tensor

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        columns = shape.columns
        self.width = len(shape.features)
        self.timed = bool(columns) and columns[0].kind == "time"
        self.time_is_asked = self.timed and columns[0].known == "before"
        self.breaks = str(columns[0].breaks if self.timed else Breaks.DAYS)
        self.day = DAY
        self.session_break = tallies.SESSION_BREAK
        self.log_10, self.most_seconds = tallies.LOG_10, tallies.MOST_SECONDS
        self.rates = Rates(shape)
        for name, value in (("scale", 1.0), ("mean", 0.0), ("spread", 1.0)):
            self.register_buffer(name, torch.full([len(columns)], value, dtype=torch.float64))
        sizes = [(len(c.categories) + 1) * (c.kind == "category") for c in columns]
        places = {known: shape._places(known) for known in ("before", "after")}
        for name, indices in {"sizes": sizes, **places}.items():
            self.register_buffer(name, torch.tensor(indices, dtype=torch.long))

    def observe(self, training: Histories) -> None:
        self.rates.observe(training)
        for place, numbers in enumerate(() if training.columns is None else training.columns.T):
            numbers = numbers[np.isfinite(numbers)]
            numbers = numbers[:: len(numbers) // _SAMPLE + 1]
            if numbers.any() and training.schema[place].kind == "number":
                self.scale[place] = np.median(np.abs(numbers[numbers != 0]))
                squashed = _squashed(torch.from_numpy(numbers) / self.scale[place])
                self.mean[place] = squashed.mean()
                self.spread[place] = squashed.std(correction=0).clamp(min=1e-9)

    def forward(self, responses: Responses) -> Tensor:
        """[batch, time] → [batch, time, features]."""
        students, time = responses.correct.size(0), responses.correct.size(1)
        flat = bundled([part.flatten(0, 1) for part in parts(responses)])
        history = torch.arange(students, device=flat.correct.device).repeat_interleave(time)
        return self.flat(flat, history).view(students, time, self.width)

    def fused(self, flat: Responses, history: Tensor) -> Tensor:
        """`flat`, by one kernel on the CPU."""
        from ktray.kernels.cpu.features import describe_histories  # Serving needs no Numba.

        keys, (usual, ease) = tallies.keys_of(flat.skills, flat.items), self.rates(flat)
        time = self.time_of(flat)
        columns = time, self.values(flat, self.before), self.values(flat, self.after)
        given = history, keys, flat.correct, flat.correct - usual, ease, *columns
        visible_gap = self.visible_gap(time, time.roll(1))
        return describe_histories(*given, visible_gap, timed=self.timed)

    def flat(self, flat: Responses, history: Tensor) -> Tensor:
        """[responses, features], for histories end to end that `history` tells apart."""
        keys, (usual, ease) = tallies.keys_of(flat.skills, flat.items), self.rates(flat)
        tallied, latest = tallies.tally_histories(history, keys, flat.correct, flat.correct - usual)
        step, time = torch.arange(latest.size(0), device=latest.device), self.time_of(flat)
        gap = (time - time.roll(1)).masked_fill(latest[:, 0] < 0, math.nan)
        first = torch.cummax(step * ~(gap < self.session_break), 0)[0]
        session = torch.stack([first.to(time.dtype), time.index_select(0, first)], 1)
        memos = self.memo(flat, ease, step.to(time.dtype), gap, session)
        memos = nn.functional.pad(memos, (0, 0, 1, 0), value=math.nan)
        last = memos.index_select(0, latest.flatten() + 1).view(latest.size(0), 3, -1)
        return self.describe(flat, ease, tallied, last)

    def start(self) -> list[Tensor]:
        memo = torch.full([6 + self.after.size(0)], math.nan, dtype=torch.float64)
        return state_table.empty_table(nn.functional.pad(memo, (7, 0)))

    def recall(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """[candidates, features]."""
        keys = tallies.keys_of(candidates.skills, candidates.items)
        rows = state_table.look_up(state, keys)
        memos = rows[:, :, 7:]
        latest = memos[:, 2:, :1].nan_to_num(-1.0).argmax(1, keepdim=True)
        of_skills = memos[:, 2:].gather(1, latest.expand(-1, -1, memos.size(2)))
        last, ease = torch.cat([memos[:, :2], of_skills], 1), self.rates(candidates)[1]
        return self.describe(candidates, ease, tallies.describe(rows[:, :, :7], keys), last)

    def update(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        keys, (usual, ease) = tallies.keys_of(response.skills, response.items), self.rates(response)
        rows = state_table.look_up(state, keys)[0]
        added = tallies.added(response.correct, response.correct - usual)
        tallied = rows[:, :7] * tallies.kept(rows) + added
        last, time = rows[:1, 7:], self.time_of(response)
        step, gap = last[:, 0].nan_to_num(-1.0) + 1, time - last[:, 1]
        goes_on = (gap < self.session_break).unsqueeze(1)
        session = torch.where(goes_on, last[:, 3:5], torch.stack([step, time], 1))
        memo = self.memo(response, ease, step, gap, session).expand(rows.size(0), -1)
        return state_table.stored(state, keys[0], torch.cat([tallied, memo], 1))

    def time_of(self, flat: Responses) -> Tensor:
        if self.timed:
            return flat.columns[:, 0]
        return torch.full_like(flat.correct, math.nan, dtype=torch.float64)

    def memo(
        self, flat: Responses, ease: Tensor, step: Tensor, gap: Tensor, session: Tensor
    ) -> Tensor:
        own = [torch.stack([step, self.time_of(flat), gap], 1), session, ease[:, 1:2]]
        if self.after.size(0) > 0:
            own.append(self.values(flat, self.after))
        return torch.cat(own, 1)

    def values(self, flat: Responses, places: Tensor) -> Tensor:
        """Categories as they are, and numbers standardised, with their long tails drawn in."""
        cells, sizes = flat.columns.index_select(1, places), self.sizes[places]
        numbers = (_squashed(cells / self.scale[places]) - self.mean[places]) / self.spread[places]
        indices = cells.floor().masked_fill((cells < 0) | (cells >= sizes), 0.0)
        return torch.where(sizes > 0, indices, numbers.clamp(-8.0, 8.0))

    def describe(self, flat: Responses, ease: Tensor, tallied: Tensor, last: Tensor) -> Tensor:
        """`DataShape.features`, from each key's tally [responses, 3, 9] and memo."""
        steps_since = torch.log(last[:, :1, 0] + 1 - last[:, 1:, 0])
        found = [steps_since, ease, last[:, 0, 5:6] * ease[:, 3:]]
        if self.timed:
            found.append(self.describe_time(self.time_of(flat), last))
        if self.before.size(0) > 0:
            found.append(_with_flags(self.values(flat, self.before)))
        if self.after.size(0) > 0:
            found.append(_with_flags(last[:, :, 6:]).flatten(1))
        others = torch.cat(found, 1).nan_to_num_(0.0)
        return torch.cat([fixed(tallied).float().flatten(1), fixed(others).float()], 1)

    def visible_gap(self, time: Tensor, previous_time: Tensor) -> Tensor:
        """[responses]: the seconds since the previous response, as far as they are known on asking.

        See `ktray.sequences.breaks`. NaN stands for a gap about which nothing is known.
        """
        gap = (time - previous_time).clamp(min=0)
        if self.time_is_asked:
            return gap
        if self.breaks == "half hours":
            return (gap / self.session_break).floor() * self.session_break
        if self.breaks == "days":
            # That an answer has no time could tell its outcome too, so it counts as no break.
            visible = (gap.nan_to_num(0.0) / self.day + 0.5).floor() * self.day
        else:
            visible = torch.zeros_like(gap)
        return visible.masked_fill(previous_time.isnan(), math.nan)

    def describe_time(self, time: Tensor, last: Tensor) -> Tensor:
        previous = last[:, 0]
        gap = self.visible_gap(time, previous[:, 1]).unsqueeze(1)
        goes_on, known = gap < self.session_break, ~gap.isnan()
        since = previous[:, 1:2] - last[:, :, 1] + gap
        session_time = (previous[:, 1:2] - previous[:, 4:5] + gap) * goes_on
        seconds = torch.cat([since, last[:, :, 2], session_time], 1)
        logs = torch.log1p(seconds.clamp(0.0, self.most_seconds)) / self.log_10
        steps = torch.log(previous[:, :1] + 2 - previous[:, 3:4]) * goes_on
        return torch.cat([logs[:, :6], steps, logs[:, 6:], torch.ones_like(gap)], 1) * known


def _squashed(numbers: Tensor) -> Tensor:
    return numbers.sign() * torch.log1p(numbers.abs())


def _with_flags(values: Tensor) -> Tensor:
    return torch.cat([values, (~values.isnan()).to(values.dtype)], -1)
