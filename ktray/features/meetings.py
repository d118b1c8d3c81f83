"""Track when a student last met each key: themselves, an item or a skill (see `tallies.keys_of`).

An *entry* is one key of one response. A student's *clock* adds up the seconds from each of
their times to the next. It stands still for a response without a time, or with an earlier time.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktray.sequences.chains import sort_chains, unsort

LONGEST_GAP = 2.0**32  # seconds. A longer one would cost the clock its precision.


class Elapsed(NamedTuple):
    """What lies between a student's last meeting with each key and a question: [questions, 2 + k].

    For a key that the student has not met, all three fields are 0.
    """

    meetings: Tensor  # the student's earlier responses with the key
    steps: Tensor  # the responses to other things since the last of them
    # From the last of them to the student's previous response. The gap from there to the question
    # is left out, as a prediction may see it only blurred.
    seconds: Tensor


class Timeline(NamedTuple):
    """The order and the times of responses whose histories lie end to end."""

    previous_entry: Tensor  # [responses, 2 + k]: the key's previous entry, flattened, or −1
    meetings: Tensor  # [responses, 2 + k]: the key's earlier entries in the same history
    # [responses]: the last time that the student gave, before and after the response, or NaN
    previous_time: Tensor
    latest_time: Tensor
    # [responses + 1], before each response. Only its differences are used, so each student's clock
    # starts where the last one's ended.
    clock: Tensor


def seconds_between(previous_time: Tensor, time: Tensor, longest: float = LONGEST_GAP) -> Tensor:
    """Return how far the clock moves from one time to the next: 0 if either is NaN."""
    return (time - previous_time).nan_to_num(0.0).clamp(0, longest)


def timeline_of(keys: Tensor, history: Tensor, time: Tensor) -> Timeline:
    """Link each of keys [responses, 2 + k] to its previous entry, and run the students' clocks.

    `history` [responses] numbers the history that each response belongs to, and `time` [responses]
    is in seconds. The key −1 stands for none, and is never met again.
    """
    # `sort_chains` joins a history's number and a key into one number, so no key may be negative.
    order, position = sort_chains(history.repeat_interleave(keys.size(1)), keys.flatten() + 1)
    meetings = unsort(position, order).view_as(keys) * (keys >= 0)
    previous_entry = unsort(order.roll(1), order).view_as(keys).masked_fill(meetings == 0, -1)

    starts_history = meetings[:, 0] == 0  # The student's key comes first.
    row = torch.arange(time.size(0), device=time.device)
    # A running maximum carries each row that has a time forward, over the rows that have none.
    latest_timed_row = torch.cummax(row * (starts_history | ~time.isnan()), 0)[0]
    latest_time = time.index_select(0, latest_timed_row)
    previous_time = latest_time.roll(1).masked_fill(starts_history, math.nan)
    clock = nn.functional.pad(seconds_between(previous_time, time).cumsum(0), (1, 0))
    return Timeline(previous_entry, meetings, previous_time, latest_time, clock)


def elapsed_before(clock: Tensor, rows: Tensor, last_rows: Tensor, meetings: Tensor) -> Elapsed:
    """Measure from the responses `last_rows` [questions, 2 + k] to just before `rows` [questions].

    `clock` is that of a `Timeline`. `last_rows` may be −1 where `meetings` is 0.
    """
    is_met = meetings > 0
    steps = rows.unsqueeze(1) - (last_rows + 1)
    seconds = clock.index_select(0, rows).unsqueeze(1) - clock.take(last_rows + 1)
    return Elapsed(meetings, steps * is_met, seconds * is_met)
