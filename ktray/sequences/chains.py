"""Chains let a whole batch be processed without a loop over time.

A *chain* is one student's responses on one skill or item, in order. It is made of *entries*: a
response with three skills has three entries, one in each skill's chain. So a response with many
skills adds no padding to the others.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Entries(NamedTuple):
    """One entry for each skill of each response. Every field is [entries]."""

    response: Tensor  # the index of the entry's response
    skill: Tensor
    share: Tensor  # 1 / the number of skills that the response has


def entries_of(sets: Tensor, rows: Tensor) -> Entries:
    """List the entries of responses whose skills are `sets[rows]`.

    `sets` is [sets, k], padded with −1, and `rows` is [responses]. If two responses have the skills
    [4, 7] and [5, −1], the entries are response [0, 0, 1], skill [4, 7, 5] and share [½, ½, 1].
    """
    if sets.size(1) == 1:
        response = torch.arange(rows.size(0), device=rows.device)
        skill = sets[:, 0].index_select(0, rows)
        return Entries(response, skill, torch.ones_like(response).float())

    sizes = (sets >= 0).sum(1).index_select(0, rows)
    response = torch.repeat_interleave(sizes)
    first_entry = sizes.cumsum(0) - sizes
    first_cell = rows * sets.size(1)  # in the flattened `sets`
    entry = torch.arange(response.size(0), device=rows.device)
    # A response's nth entry takes the nth cell of its skill set.
    cell = entry + (first_cell - first_entry).index_select(0, response)
    skill = sets.flatten().index_select(0, cell)
    return Entries(response, skill, 1 / sizes.index_select(0, response))


def sort_chains(history: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Group entries into chains, given each entry's history number and id, both [entries].

    `history` tells the batch's students apart, and `ids` holds skills or items. Returns the order
    that sorts the entries by chain and then by time, and each sorted entry's position in its chain,
    from 0.
    """
    # Pack both numbers into one key. The entries come in time order, which a stable sort keeps.
    chain, order = torch.sort(history * (1 << 32) + ids, stable=True)
    return order, steps_since(chain != chain.roll(1))


def steps_since(is_start: Tensor) -> Tensor:
    """Count the entries since the latest start: True, False, False, True gives 0, 1, 2, 0."""
    index = torch.arange(is_start.size(0), device=is_start.device)
    # The running maximum carries the index of each start along the entries that follow it.
    latest_start = torch.cummax(index * is_start, 0)[0]
    return index - latest_start


def unsort(values: Tensor, order: Tensor) -> Tensor:
    """Put values [entries, …] that were sorted by `order` back in their original order."""
    return torch.zeros_like(values).index_copy(0, order, values)


def add_up(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Sum values [entries, …] by each entry's group [entries], giving [group_count, …]."""
    shape = [group_count] + list(values.shape[1:])  # noqa: RUF005 (TorchScript has no starred lists)
    return values.new_zeros(shape).index_add(0, group, values)
