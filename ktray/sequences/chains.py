"""Chains: the responses of one student on one skill or item, in order.

Sorting by chain lets a whole batch be treated without a loop over time. A chain is made of entries,
one for each id of a response, so a response with many ids costs the others nothing.
"""

import torch
from torch import Tensor


def entries_of(sets: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each entry's response, id and share of its set, for sets[rows] filled up with −1."""
    if sets.size(1) == 1:
        owner = torch.arange(rows.size(0), device=rows.device)
        return owner, sets[:, 0].index_select(0, rows), torch.ones_like(owner).float()
    sizes = (sets >= 0).sum(1).index_select(0, rows)
    owner = torch.repeat_interleave(sizes)
    shifts = (rows * sets.size(1) - sizes.cumsum(0) + sizes).index_select(0, owner)
    ids = sets.flatten().index_select(0, shifts + torch.arange(owner.size(0), device=rows.device))
    return owner, ids, 1 / sizes.index_select(0, owner)


def sort_chains(history: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The order that groups entries by chain, and each one's place in its chain."""
    keys, order = torch.sort(history * (1 << 32) + ids, stable=True)
    index = torch.arange(keys.size(0), device=keys.device)
    first = torch.cummax(index * (keys != keys.roll(1)), 0)[0]
    return order, index - first


def unsort(values: Tensor, order: Tensor) -> Tensor:
    return torch.zeros_like(values).index_copy(0, order, values)


def add_up(values: Tensor, owner: Tensor, owners: int) -> Tensor:
    """[entries, …] → [owners, …]."""
    shape = [owners] + list(values.shape[1:])  # noqa: RUF005 (TorchScript has no starred lists)
    return values.new_zeros(shape).index_add(0, owner, values)
