"""Batches without padding, built on the device that trains on them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ktray.data.histories import Histories
from ktray.data.packing import Packing
from ktray.data.windows import Windows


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
        shown = torch.rand(len(self.correct), device=self.correct.device) >= rate
        return replace(self, skill_set=self.skill_set * shown, items=self.items * shown)


def _distinct(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    if keys.device.type == "cpu":
        present = np.zeros(bound, dtype=bool)
        present[keys.numpy()] = True
        rows = (np.cumsum(present) - 1)[keys.numpy()]
        return torch.from_numpy(np.flatnonzero(present)), torch.from_numpy(rows)
    # Counting distinct values would make the host wait for the GPU; spare rows cost less.
    if bound <= len(keys):
        return torch.arange(bound, device=keys.device), keys
    return keys, torch.arange(len(keys), device=keys.device)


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
        plans = [np.concatenate([g.starts, [0], np.cumsum(g.lengths)]) for g in groups]
        uploaded = torch.from_numpy(np.concatenate(plans or [np.zeros(0, int)])).to(self.device)
        for group, plan in zip(groups, uploaded.split([len(p) for p in plans]), strict=False):
            starts, offsets = plan[: len(group)], plan[len(group) :]
            yield self._batch(starts, Packing(group.lengths, offsets)) if len(group) else None

    def _batch(self, starts: Tensor, packing: Packing) -> Batch:
        rows = starts.index_select(0, packing.history) + packing.position
        skill_set, items, correct = (c.index_select(0, rows).long() for c in self._columns)
        items = self._items.index_select(0, items)
        return Batch(
            packing=packing, skill_set=skill_set, items=items, correct=correct, sets=self._sets
        )
