"""Batches without padding, built on the device that trains on them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ktray.data.histories import Histories
from ktray.data.packing import Packing
from ktray.data.windows import Windows

# Responses. Small batches are read together, since the calls cost more than the copying.
_READ_AT_ONCE = 65_536


@dataclass(frozen=True)
class Distinct:
    """The distinct values of a batch, and the row that each response has among them."""

    skills: Tensor  # [distinct, k]
    correct: Tensor  # [distinct]
    items: Tensor  # [distinct]
    rows: Tensor  # [responses]


@dataclass(frozen=True, kw_only=True)
class Batch:
    packing: Packing
    skill_set: Tensor  # [responses], a row of `sets`
    items: Tensor  # [responses]
    correct: Tensor  # [responses]
    sets: Tensor  # [all sets, k]

    def skills(self) -> Tensor:
        """[responses, k]."""
        return self.sets.index_select(0, self.skill_set)

    def exercises(self) -> Distinct:
        """The distinct sets of skills."""
        keys, rows = _distinct(self.skill_set, len(self.sets))
        unused = torch.zeros_like(keys)
        return Distinct(self.sets.index_select(0, keys), unused, unused, rows)

    def interactions(self, by_item: bool) -> Distinct:
        """The distinct pairs of skills and answer. With items, nearly every response differs."""
        if by_item:
            rows = torch.arange(len(self.correct), device=self.correct.device)
            return Distinct(self.skills(), self.correct, self.items, rows)
        keys, rows = _distinct(self.skill_set * 2 + self.correct, 2 * len(self.sets))
        skills = self.sets.index_select(0, keys >> 1)
        return Distinct(skills, keys & 1, torch.zeros_like(keys), rows)

    def hide(self, rate: float) -> Self:
        """Make a random share of the responses unknown, so that index 0 is trained too."""
        shown = torch.rand(self.correct.shape, device=self.correct.device) >= rate
        return replace(self, skill_set=self.skill_set * shown, items=self.items * shown)


def _distinct(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """The keys that a table needs, all below `bound`, and the row of each of `keys` in it."""
    count = keys.size(0)
    if keys.is_cpu and count < 8 * bound:  # With more keys than that, few rows would be spare.
        present = np.zeros(bound, dtype=bool)
        present[keys.numpy()] = True
        rows = (np.cumsum(present) - 1)[keys.numpy()]
        return torch.from_numpy(np.flatnonzero(present)), torch.from_numpy(rows)
    # Counting distinct values would make the host wait for the GPU; spare rows cost less.
    if bound <= count:
        return torch.arange(bound, device=keys.device), keys
    return keys, torch.arange(count, device=keys.device)


def known_skills(skills: Tensor, known: Tensor) -> Tensor:
    """Sets [..., k] of the skills that `known` has, each once, rising and filled up with −1.

    An emptied set becomes {0}.
    """
    if skills.size(-1) == 1:
        return known_items(skills, known)
    beyond = known.size(0)
    ordered = known_items(skills, known).sort(-1)[0]
    repeated = ordered == torch.nn.functional.pad(ordered, (1, -1))  # or unknown
    ordered = ordered.masked_fill(repeated, beyond).sort(-1)[0]
    filling = -(torch.arange(skills.size(-1), device=skills.device) > 0).long()
    return torch.where(ordered < beyond, ordered, filling)


def known_items(items: Tensor, known: Tensor) -> Tensor:
    """Items, with 0 for those that `known` lacks."""
    inside = items * ((items > 0) & (items < known.size(0)))
    return inside * known[inside]


class BatchSource:
    """Histories on a device, as a model that knows only some of their ids sees them."""

    def __init__(self, histories: Histories, skills: Tensor, items: Tensor) -> None:
        self.device = skills.device
        with warnings.catch_warnings(action="ignore"):  # Shared, read-only arrays are only read.
            arrays = (histories.skill_set, histories.item, histories.correct, histories.sets)
            *self._columns, sets = (torch.from_numpy(array).to(self.device) for array in arrays)
        self._sets = known_skills(sets, skills)
        self._items = known_items(torch.arange(histories.item_count, device=self.device), items)

    def batches(self, groups: Sequence[Windows]) -> Iterator[Batch | None]:
        """A batch for each group, or None for an empty one, from one copy to the device."""
        sizes = np.array([group.lengths.sum() for group in groups], np.int64)
        cuts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _READ_AT_ONCE, prepend=-1))
        runs = [groups[first:last] for first, last in pairwise([*cuts, len(groups)])]
        plans = [_plan(run) for run in runs]
        uploaded = torch.from_numpy(np.concatenate([np.zeros(0, int), *plans])).to(self.device)
        for run, plan in zip(runs, uploaded.split([len(p) for p in plans]), strict=False):
            yield from self._read(run, plan)

    def _read(self, groups: Sequence[Windows], plan: Tensor) -> Iterator[Batch | None]:
        windows, sizes = sum(map(len, groups)), [int(group.lengths.sum()) for group in groups]
        shifts, lengths, *offsets = plan.split([windows, windows, *(len(g) + 1 for g in groups)])
        rows = shifts.repeat_interleave(lengths, output_size=sum(sizes))
        rows += torch.arange(sum(sizes), device=self.device)
        sets, items, answers = (column.index_select(0, rows).long() for column in self._columns)
        columns = (x.split(sizes) for x in (sets, self._items.index_select(0, items), answers))
        for group, own, skill_set, item, correct in zip(groups, offsets, *columns, strict=True):
            packing = Packing(group.lengths, own)
            batch = Batch(
                packing=packing, skill_set=skill_set, items=item, correct=correct, sets=self._sets
            )
            yield batch if len(group) else None


def _plan(groups: Sequence[Windows]) -> np.ndarray:
    """How far each window moves when all are joined, their lengths, and each group's offsets."""
    starts = np.concatenate([group.starts for group in groups])
    lengths = np.concatenate([group.lengths for group in groups])
    offsets = (part for group in groups for part in ([0], group.lengths.cumsum()))
    return np.concatenate([starts - (lengths.cumsum() - lengths), lengths, *offsets])
