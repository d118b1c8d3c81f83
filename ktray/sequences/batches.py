"""Build batches of responses on the device that trains on them.

A batch has no padding. Its histories lie end to end in flat tensors of the shape [responses], and
a `Packing` says where each one begins.

A *window* is a stretch of one student's history. A *group* is the windows of one batch, and a
*chunk* is several consecutive groups whose responses are gathered at once, for speed.
"""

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
from ktray.sequences.responses import Responses, known_items, known_skills, responses_from_tensors
from ktray.sequences.windows import Windows

# Small batches are gathered together, about this many responses at a time, because the calls into
# PyTorch cost more than the copying.
_READ_AT_ONCE = 65_536
# With more keys than this for each possible value, nearly every value occurs.
_KEYS_TO_COVER_A_VALUE = 8
# Of the responses that `with_random_new_items` chooses, this share also loses its vector, and
# as many others lose their skills.
_HIDE_MORE_RATE = 0.1


@dataclass(frozen=True)
class DistinctInputs:
    """A batch's inputs without duplicates, so that a model can embed each one only once.

    Response i has the skills `skills[rows[i]]` and the answer `correct[rows[i]]`.
    """

    skills: Tensor  # [distinct, k], where k is the most skills that one response has
    correct: Tensor  # [distinct]
    rows: Tensor  # [responses]


@dataclass(frozen=True)
class FeatureTable:
    """Precomputed features of every response, quantised to two bytes each."""

    steps: Tensor  # [responses, features] int16: each value as a whole number of units
    unit: Tensor  # [features] float32

    def read(self, rows: Tensor) -> Tensor:
        """Return the features of the responses `rows` as float32 [rows, features]."""
        return self.steps.index_select(0, rows).float().mul_(self.unit)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The responses of several histories, end to end and without padding.

    `Model.packed_logits` receives one.

    Attributes:
        packing: Where each history starts and ends.
        skill_set: [responses] int64, each response's row of `sets`.
        items: [responses] int64. Index 0 is the unknown item.
        correct: [responses] int64, 0 or 1.
        features: [responses, features] float32. The last axis is empty if the model reads none.
        sets: [skill sets, k] int64: the skills of each distinct set, with −1 filling the rest.
            So `sets[skill_set]` gives each response's skills.
        vector_rows: [responses] int64, for `Model.look_up_vectors`. Unlike `items`, it tells apart
            the items that the model never trained on.
    """

    packing: Packing
    skill_set: Tensor
    items: Tensor
    correct: Tensor
    features: Tensor
    sets: Tensor
    weights: Tensor | None = None  # [responses]: weights in the loss; None if all are scored
    time: Tensor | None = None  # [responses] float64 seconds, for a model that reads raw times
    vector_rows: Tensor = None  # type: ignore[assignment]  # By default they equal `items`.

    def __post_init__(self) -> None:
        if self.vector_rows is None:
            object.__setattr__(self, "vector_rows", self.items)  # The class is frozen.

    def loss(self, logits: Tensor) -> Tensor:
        """Compute the mean binary cross-entropy of `logits` [responses]."""
        return binary_cross_entropy_with_logits(logits, self.correct.float(), self.weights)

    def padded(self) -> Responses:
        """Return the batch as [histories, longest] tensors, padded on the right."""
        pad = self.packing.pad
        skills = self.sets[pad(self.skill_set)]
        responses = responses_from_tensors(
            [skills, pad(self.correct), pad(self.items), pad(self.features)]
        )
        if self.time is not None:
            responses = responses._replace(columns=pad(self.time).unsqueeze(2))
        return responses._replace(vector_rows=pad(self.vector_rows))

    def distinct_skill_sets(self) -> DistinctInputs:
        """Return the batch's distinct skill sets. Their `correct` is all zero."""
        skill_sets, rows = _deduplicate(self.skill_set, len(self.sets))
        return DistinctInputs(
            self.sets.index_select(0, skill_sets), torch.zeros_like(skill_sets), rows
        )

    def distinct_skill_answer_pairs(self) -> DistinctInputs:
        """Return the batch's distinct pairs of a skill set and an answer."""
        # A key has the answer in its lowest bit, and the skill set above that.
        keys, rows = _deduplicate(self.skill_set * 2 + self.correct, 2 * len(self.sets))
        return DistinctInputs(self.sets.index_select(0, keys >> 1), keys & 1, rows)

    def with_random_unknown_ids(self, rate: float) -> Self:
        """Replace the skills and item of a random share `rate` of the responses by "unknown".

        This trains the embeddings at index 0, which serve for ids that the model has never seen.
        """
        is_kept = torch.rand(self.correct.shape, device=self.correct.device) >= rate
        # The unknown skill set and the unknown item are both 0, so multiplying masks them.
        return replace(
            self,
            skill_set=self.skill_set * is_kept,
            items=self.items * is_kept,
            vector_rows=self.vector_rows * is_kept,
        )


def with_random_new_items(batch: Batch, rate: float) -> Batch:
    """Show a random share `rate` of the responses as if their items were new to the model.

    They keep their vectors, on which a model that also learns an embedding of each item would
    otherwise never have to rely. A few lose the vector or the skills too, as new items may.
    """
    draw = torch.rand(batch.correct.shape, device=batch.correct.device) / rate
    is_new = draw < 1
    lacks_vector = draw < _HIDE_MORE_RATE
    lacks_skills = is_new & (draw >= 1 - _HIDE_MORE_RATE)
    return replace(
        batch,
        skill_set=batch.skill_set.masked_fill(lacks_skills, 0),
        items=batch.items.masked_fill(is_new, 0),
        vector_rows=batch.vector_rows.masked_fill(lacks_vector, 0),
    )


def _deduplicate(keys: Tensor, key_limit: int) -> tuple[Tensor, Tensor]:
    """Return `(table, rows)` with `table[rows] == keys`, for keys in `range(key_limit)`.

    This is `torch.unique(keys, return_inverse=True)`, except that `table` may have unused or equal
    entries where removing them would cost more than it saves.
    """
    key_count = keys.size(0)
    # On the CPU, find the distinct keys, unless there are so many that nearly every value occurs.
    if keys.is_cpu and key_count < _KEYS_TO_COVER_A_VALUE * key_limit:
        is_present = np.zeros(key_limit, dtype=bool)
        is_present[keys.numpy()] = True
        rows = (np.cumsum(is_present) - 1)[keys.numpy()]
        return torch.from_numpy(np.flatnonzero(is_present)), torch.from_numpy(rows)
    # Counting distinct values would make the host wait for a GPU. So the table is either every
    # possible key or the keys as they are, whichever is shorter.
    if key_limit <= key_count:
        return torch.arange(key_limit, device=keys.device), keys
    return keys, torch.arange(key_count, device=keys.device)


class BatchSource:
    """Holds histories on a device, and cuts batches out of them.

    `skills` [skills] and `items` [items] mark the ids that the model was trained on, and set the
    device. In the batches, any other id becomes 0, which means unknown, except in `vector_rows`.
    With `with_time`, the batches hold the first of `histories.columns`, which must be the time.
    """

    def __init__(
        self,
        histories: Histories,
        skills: Tensor,
        items: Tensor,
        features: FeatureTable | None = None,
        with_time: bool = False,
    ) -> None:
        self.device = skills.device
        self._skill_set = self._to_device(histories.skill_set)
        self._item = self._to_device(histories.item)
        self._correct = self._to_device(histories.correct)
        self._known_sets = known_skills(self._to_device(histories.sets), skills)
        self._item_is_known = items

        self._features = None
        if features is not None:
            self._features = FeatureTable(
                features.steps.to(self.device), features.unit.to(self.device)
            )
        self._time = None
        if with_time and histories.columns is not None:
            self._time = self._to_device(np.ascontiguousarray(histories.columns[:, 0]))
        self._weights = None
        if histories.scored is not None and histories.scored.any():
            # Responses that must not count in the loss get the weight 0. The weights are scaled to
            # average 1, so that the loss does not shrink relative to a model's regularisation.
            weights = histories.scored / histories.scored.mean()
            self._weights = torch.tensor(weights, dtype=torch.float32, device=self.device)

    def batches(self, groups: Sequence[Windows]) -> Iterator[Batch | None]:
        """Yield a batch for each group of windows, or None for an empty group.

        A group is empty when a data-parallel worker gets no share of a small batch. The indices for
        all the batches go to the device in a single copy.
        """
        if len(groups) == 0:
            return
        chunks = _split_into_chunks(groups)
        layouts = [_chunk_layout(chunk) for chunk in chunks]
        on_device = torch.from_numpy(np.concatenate(layouts)).to(self.device)
        device_layouts = on_device.split([len(layout) for layout in layouts])
        for chunk, layout in zip(chunks, device_layouts, strict=True):
            yield from self._read_chunk(chunk, layout)

    def _read_chunk(self, groups: Sequence[Windows], layout: Tensor) -> Iterator[Batch | None]:
        """Gather the responses of several batches at once, and yield each batch's slice.

        `layout` is `_chunk_layout(groups)`, on the device: each window's shift, then each window's
        length, and then each group's offsets. A response's place in the chunk plus its window's
        shift is its row in the histories.
        """
        window_count = sum(len(group) for group in groups)
        offset_counts = [len(group) + 1 for group in groups]
        shifts, lengths, *offsets = layout.split([window_count, window_count, *offset_counts])
        batch_sizes = [int(group.lengths.sum()) for group in groups]
        response_count = sum(batch_sizes)
        rows = shifts.repeat_interleave(lengths, output_size=response_count)
        rows += torch.arange(response_count, device=self.device)

        def gather(column: Tensor) -> Tensor:
            return column.index_select(0, rows).long()

        # Each of these has one tensor for each batch.
        batch_rows = rows.split(batch_sizes)
        skill_sets = gather(self._skill_set).split(batch_sizes)
        all_items = gather(self._item)
        vector_rows = all_items.split(batch_sizes)
        items = known_items(all_items, self._item_is_known).split(batch_sizes)
        correct = gather(self._correct).split(batch_sizes)
        for index, group in enumerate(groups):
            if len(group) == 0:
                yield None
                continue
            yield Batch(
                packing=Packing(group.lengths, offsets[index]),
                skill_set=skill_sets[index],
                items=items[index],
                correct=correct[index],
                features=self._features_at(batch_rows[index]),
                sets=self._known_sets,
                weights=_rows_of(self._weights, batch_rows[index]),
                time=_rows_of(self._time, batch_rows[index]),
                vector_rows=vector_rows[index],
            )

    def _features_at(self, rows: Tensor) -> Tensor:
        if self._features is None:
            return torch.empty(len(rows), 0, device=self.device)
        return self._features.read(rows)

    def _to_device(self, array: np.ndarray) -> Tensor:
        # PyTorch warns of read-only arrays, such as those in shared memory. These are only read.
        with warnings.catch_warnings(action="ignore"):
            return torch.from_numpy(array).to(self.device)


def _rows_of(column: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if column is None else column.index_select(0, rows)


def _split_into_chunks(groups: Sequence[Windows]) -> list[Sequence[Windows]]:
    """Split the groups, in order, into chunks of about `_READ_AT_ONCE` responses."""
    sizes = np.array([group.lengths.sum() for group in groups], np.int64)
    responses_before = sizes.cumsum() - sizes
    chunk_of_group = responses_before // _READ_AT_ONCE
    chunk_starts = np.flatnonzero(np.diff(chunk_of_group, prepend=-1))
    return [groups[start:end] for start, end in pairwise([*chunk_starts, len(groups)])]


def _chunk_layout(groups: Sequence[Windows]) -> np.ndarray:
    """Put all that a device needs to gather these groups' responses into one int64 array.

    The array has three parts:

    - shifts [windows]: a window's first row in the histories, minus its first row in the chunk
    - lengths [windows]
    - for each group, the offsets of its `Packing` [the group's windows + 1]
    """
    starts = np.concatenate([group.starts for group in groups])
    lengths = np.concatenate([group.lengths for group in groups])
    starts_in_chunk = lengths.cumsum() - lengths
    parts = [starts - starts_in_chunk, lengths]
    first_offset = np.zeros(1, np.int64)
    for group in groups:
        parts += [first_offset, group.lengths.cumsum()]
    return np.concatenate(parts)
