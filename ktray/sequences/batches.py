"""Batches without padding, built on the device that trains on them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ktray.sequences.histories import Histories
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, bundled, known_items, known_skills
from ktray.sequences.windows import Windows

# Responses. Small batches are read together, since the calls cost more than the copying.
_READ_AT_ONCE = 65_536


@dataclass(frozen=True)
class Distinct:
    """The distinct values of a batch, and the row that each response has among them."""

    skills: Tensor  # [distinct, k]
    correct: Tensor  # [distinct]
    rows: Tensor  # [responses]


@dataclass(frozen=True)
class FeatureTable:
    """The features of all the responses of some histories, at two bytes each."""

    steps: Tensor  # [responses, features] int16
    unit: Tensor  # [features] float32

    def read(self, rows: Tensor) -> Tensor:
        return self.steps.index_select(0, rows).float().mul_(self.unit)


@dataclass(frozen=True, kw_only=True)
class Batch:
    packing: Packing
    skill_set: Tensor  # [responses], a row of `sets`
    items: Tensor  # [responses]
    correct: Tensor  # [responses]
    features: Tensor  # [responses, features]; none for a model that reads none
    sets: Tensor  # [all sets, k]
    weights: Tensor | None = None  # [responses], in the loss; None if all are scored

    def loss(self, logits: Tensor) -> Tensor:
        """Compute the mean cross-entropy of logits [responses]."""
        return binary_cross_entropy_with_logits(logits, self.correct.float(), self.weights)

    def padded(self) -> Responses:
        """[histories, longest]."""
        pad = self.packing.pad
        ids = [self.sets[pad(self.skill_set)], pad(self.correct), pad(self.items)]
        return bundled([*ids, pad(self.features)])

    def exercises(self) -> Distinct:
        """The distinct sets of skills."""
        keys, rows = _distinct(self.skill_set, len(self.sets))
        return Distinct(self.sets.index_select(0, keys), torch.zeros_like(keys), rows)

    def interactions(self) -> Distinct:
        """The distinct pairs of skills and answer."""
        keys, rows = _distinct(self.skill_set * 2 + self.correct, 2 * len(self.sets))
        return Distinct(self.sets.index_select(0, keys >> 1), keys & 1, rows)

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


class BatchSource:
    """Histories on a device, as a model that knows only some of their ids sees them."""

    def __init__(
        self,
        histories: Histories,
        skills: Tensor,
        items: Tensor,
        features: FeatureTable | None = None,
    ) -> None:
        self.device = skills.device
        self._features = features and FeatureTable(
            features.steps.to(self.device), features.unit.to(self.device)
        )
        with warnings.catch_warnings(action="ignore"):  # Shared, read-only arrays are only read.
            arrays = (histories.skill_set, histories.item, histories.correct, histories.sets)
            *self._columns, sets = (torch.from_numpy(array).to(self.device) for array in arrays)
        self._sets = known_skills(sets, skills)
        self._items = known_items(torch.arange(histories.item_count, device=self.device), items)
        self._weights = None
        if histories.scored is not None and histories.scored.any():
            # They average 1, so that the loss keeps its size beside a model's penalties.
            weights = histories.scored / histories.scored.mean()
            self._weights = torch.tensor(weights, dtype=torch.float32, device=self.device)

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
        none = torch.empty(len(rows), 0, device=self.device)
        columns = (
            x.split(sizes) for x in (rows, sets, self._items.index_select(0, items), answers)
        )
        for group, own, at, skill_set, item, correct in zip(groups, offsets, *columns, strict=True):
            batch = Batch(
                packing=Packing(group.lengths, own),
                skill_set=skill_set,
                items=item,
                correct=correct,
                features=self._features.read(at) if self._features else none[: len(at)],
                sets=self._sets,
                weights=None if self._weights is None else self._weights.index_select(0, at),
            )
            yield batch if len(group) else None


def _plan(groups: Sequence[Windows]) -> np.ndarray:
    """How far each window moves when all are joined, their lengths, and each group's offsets."""
    starts = np.concatenate([group.starts for group in groups])
    lengths = np.concatenate([group.lengths for group in groups])
    offsets = (part for group in groups for part in ([0], group.lengths.cumsum()))
    return np.concatenate([starts - (lengths.cumsum() - lengths), lengths, *offsets])
