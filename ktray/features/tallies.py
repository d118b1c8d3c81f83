"""What a student has done so far on each key: overall, on the item and on the skill.

Exports run this. A tally is seven float64 numbers:

    right, wrong, Σ surprise,  the last answer, a quick and a slow average of the answers as ±1,
    and a slow average of the surprise

where the surprise is the answer less the rate of right answers that its item usually gets.
"""

import torch
from torch import Tensor

from ktray.sequences.chains import add_up, sort_chains

# The ONNX converter rounds every constant to float32, so those of the features are exact in it.
QUICK, SLOW = 717 / 1024, 952 / 1024  # what a moving average keeps at each step: 0.7 and 0.93
LOG_10, MOST_SECONDS = 2.3025851249694824, 2.0**40
SESSION_BREAK = 1800.0  # seconds without a response
# What `describe` makes of a tally.
NAMES = ("right", "wrong", "ratio", "seen", "last", "quick", "slow", "surprise", "slow_surprise")


def keys_of(skills: Tensor, items: Tensor) -> Tensor:
    """[responses, 2 + k]: the student's key, the item's and each skill's; −1 for none."""
    of_item = torch.where(items > 0, 2 * items, -1).unsqueeze(1)
    return torch.cat([torch.zeros_like(of_item), of_item, (2 * skills + 1).clamp(min=-1)], 1)


def kept(like: Tensor, quick: float = QUICK, slow: float = SLOW) -> Tensor:
    """[7]: a response turns a tally into `kept · tally + added`."""
    return torch.tensor([1.0, 1.0, 1.0, 0.0, quick, slow, slow], dtype=torch.float64).to(like)


def added(correct: Tensor, surprise: Tensor, quick: float = QUICK, slow: float = SLOW) -> Tensor:
    """[responses, 7]."""
    right = correct.to(surprise.dtype)
    sign = 2 * right - 1
    averaged = [(1 - quick) * sign, (1 - slow) * sign, (1 - slow) * surprise]
    return torch.stack([right, 1 - right, surprise, sign] + averaged, 1)  # noqa: RUF005


def named(tallies: Tensor) -> Tensor:
    """Tallies [..., 7] → `NAMES` [..., 9]."""
    logs = torch.log1p(tallies[..., :3].abs())
    right, wrong, surprise = logs[..., :1], logs[..., 1:2], logs[..., 2:] * tallies[..., 2:3].sign()
    seen, averages = tallies[..., 3:4].abs(), tallies[..., 3:6]
    return torch.cat([right, wrong, right - wrong, seen, averages, surprise, tallies[..., 6:]], -1)


def describe(tallies: Tensor, keys: Tensor) -> Tensor:
    """Tallies [responses, 2 + k, 7] → `NAMES` [responses, 3, 9], with the skills' mean."""
    each = named(tallies)
    return _averaged(torch.cat([each[:, :2], each[:, 2:].sum(1, keepdim=True)], 1), keys)


def _averaged(sums: Tensor, keys: Tensor) -> Tensor:
    skills = (keys[:, 2:] >= 0).sum(1).clamp(min=1).view(-1, 1, 1)
    return torch.cat([sums[:, :2], sums[:, 2:] / skills], 1)


def tally_histories(
    history: Tensor, keys: Tensor, correct: Tensor, surprise: Tensor
) -> tuple[Tensor, Tensor]:
    """`describe` of the tallies before each response, and the last response [responses, 3] with
    the same student, the same item and any of its skills, or −1.

    `history` [responses] tells the students apart, each of whom has a run of rows.
    """
    owner, column = (keys >= 0).nonzero().unbind(1)
    order, place = sort_chains(history.index_select(0, owner), keys[owner, column])
    owner, follows = owner.index_select(0, order), place > 0
    previous = owner.roll(1)
    steps = added(correct, surprise).index_select(0, previous) * follows.unsqueeze(1)

    # Exact, as long as the surprises are multiples of a power of two.
    sums = steps[:, :3].cumsum(0)
    sums = sums - sums.index_select(0, torch.arange(place.size(0), device=place.device) - place)
    # Each round doubles the reach. After 512 steps, the slow average keeps less than 1e-16.
    averages, shrink, reach = steps[:, 4:].contiguous(), kept(steps)[4:], 1
    while reach < min(int(place.max()), 512):
        earlier = averages.roll(reach, 0) * (place > reach).unsqueeze(1)
        averages, shrink, reach = torch.addcmul(averages, earlier, shrink), shrink**2, 2 * reach

    count, cells = keys.size(0), 3 * owner + column.index_select(0, order).clamp(max=2)
    found = add_up(named(torch.cat([sums, steps[:, 3:4], averages], 1)), cells, 3 * count)
    last = torch.where(follows, previous, -1)
    latest = last.new_full([3 * count], -1).scatter_reduce(0, cells, last, "amax")
    return _averaged(found.view(count, 3, 9), keys), latest.view(count, 3)
