"""This module computes the features that a fit trains on, and hides some of them at random.

A *fit* is one training run. `known` is always a pair of masks, [skills] and [items], of the ids in
its training data. Any other id is treated as the unknown one, 0.
"""

import copy
import hashlib
import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.errors import InputError
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape, features_of
from ktray.sequences.batches import Batch, FeatureTable
from ktray.sequences.histories import Histories, split_into_parts
from ktray.sequences.responses import FEATURE_STEPS, known_items, known_skills, responses_at

_RESPONSES_PER_CHUNK = 16_384
_STUDENT_GROUPS = 10

_HIDE_ALL_RATE = 0.03  # of training histories, which keep only their skills and answers
_HIDE_INPUT_RATE = 0.03  # of training histories, for the items and for each column
_HIDE_ITEM_RATE = 0.02  # of single responses


class _CachedTable(NamedTuple):
    inputs_hash: bytes
    table: FeatureTable


# The features depend on the fold but on no hyperparameter, so one trial's tables serve the next.
# A process keeps no more than a fit needs anyway: its training table (True) and one other (False).
_latest_tables: dict[bool, _CachedTable] = {}


def tabulate_features(
    featurizer: Featurizer,
    shape: DataShape,
    histories: Histories,
    known: tuple[Tensor, Tensor],
    *,
    is_training_data: bool = False,
) -> FeatureTable:
    """Compute the features of every response on the CPU, or reuse the previous fit's.

    Set `is_training_data` if the featurizer was fitted on these histories. The cache keeps one
    table for training data and one for other data. The table is shared, so do not change it.
    """
    if is_training_data and not featurizer.rates.of_skills.any():
        raise InputError(
            "The model's features were never fitted. Its fit_statistics must call "
            "super().fit_statistics(training)."
        )
    inputs_hash = _hash_inputs(featurizer, shape, histories, known)
    cached = _latest_tables.get(is_training_data)
    if cached is not None and cached.inputs_hash == inputs_hash:
        return cached.table

    # Free the old table before the next one is allocated.
    del cached
    _latest_tables.pop(is_training_data, None)
    table = _compute_table(featurizer, shape, histories, known, is_training_data)
    _latest_tables[is_training_data] = _CachedTable(inputs_hash, table)
    # Drop the cached table when the data set is freed. `histories` may be a short-lived part of it,
    # but all parts share one `sets` array, which therefore lives as long as the data set.
    weakref.finalize(histories.sets, _latest_tables.pop, is_training_data, None)
    return table


def _hash_inputs(
    featurizer: Featurizer, shape: DataShape, histories: Histories, known: tuple[Tensor, Tensor]
) -> bytes:
    """Hash everything that a feature table is computed from."""
    arrays = [histories.offsets, histories.skill_set, histories.item, histories.correct]
    arrays.append(histories.sets)
    if histories.columns is not None:
        arrays.append(histories.columns)
    arrays += [tensor.numpy(force=True) for tensor in (*known, *featurizer.buffers())]

    digest = hashlib.sha256(repr((shape.features, shape.columns)).encode())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


@torch.no_grad()
def _compute_table(
    featurizer: Featurizer,
    shape: DataShape,
    histories: Histories,
    known: tuple[Tensor, Tensor],
    is_training_data: bool,
) -> FeatureTable:
    """Compute the features of every response, and store them as int16 to save memory.

    A number is stored as a count of 1 / `FEATURE_STEPS`, and a category as its index.

    If these are the training students, they are split into groups, and each group gets
    its rates of right answers from the others. A rare item's rate would otherwise give away the
    answer that is being predicted.
    """
    skill_is_known, item_is_known = known
    sets = known_skills(torch.tensor(histories.sets), skill_is_known)
    histories = replace(histories, sets=sets.numpy())
    steps_per_unit = torch.tensor(
        [1 if feature.categories else FEATURE_STEPS for feature in features_of(shape)]
    )
    table = torch.empty(histories.responses, len(steps_per_unit), dtype=torch.int16)

    group_count = _STUDENT_GROUPS if is_training_data else 1
    for group in range(min(group_count, histories.students)):
        students = np.arange(group, histories.students, group_count)
        group_featurizer = copy.deepcopy(featurizer).cpu()
        if is_training_data:
            # The rates need no columns, so `take` is spared copying them.
            group_featurizer.rates.leave_out(replace(histories, columns=None).take(students))
        lengths = histories.lengths
        for places in split_into_parts(lengths[students], _RESPONSES_PER_CHUNK):
            chunk = students[places]
            rows = histories.rows_of(chunk)
            responses = responses_at(histories, rows)
            responses = responses._replace(items=known_items(responses.items, item_is_known))
            history = torch.from_numpy(np.repeat(chunk, lengths[chunk]))
            features = group_featurizer.for_packed(responses, history)
            table.numpy()[rows] = features.mul_(steps_per_unit).short().numpy()
    return FeatureTable(table, 1 / steps_per_unit)


class Withholding:
    """Hides items and columns at random in training, so that a model learns to do without them.

    The *inputs* that can be hidden are the items, and then each of `shape.columns`.
    """

    def __init__(self, shape: DataShape, device: torch.device | str = "cpu") -> None:
        features = features_of(shape)
        needs = [[feature.needs_item for feature in features]]  # Input 0 is the items.
        for column in range(len(shape.columns)):
            needs.append([feature.column == column for feature in features])
        # [inputs, features]: 1 where the feature is computed from the input.
        self.needs = torch.tensor(needs, dtype=torch.float32, device=device)

    def __call__(self, batch: Batch) -> Batch:
        """Hide some inputs of some of the batch's histories."""
        packing = batch.packing
        items, features = self.hide(
            batch.items, batch.features, packing.history, len(packing.lengths)
        )
        return replace(batch, items=items, features=features)

    def hide(
        self, items: Tensor, features: Tensor, group: Tensor, group_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return items [responses] and features [responses, features] with the hidden ones at 0.

        The responses with the same number in `group` [responses], such as one history's, lose the
        same inputs. A few single responses also lose their item. Input 0 is the items, and a
        feature is hidden if `self.needs` [inputs, features] says that it needs a hidden input.
        """
        # For each group, one draw for hiding everything, and then one for each input.
        draws = torch.rand(group_count, 1 + len(self.needs), device=items.device)
        hides_all = draws[:, :1] < _HIDE_ALL_RATE
        hides_input = hides_all | (draws[:, 1:] < _HIDE_INPUT_RATE)  # [groups, inputs]

        hides_single_item = torch.rand(items.shape, device=items.device) < _HIDE_ITEM_RATE
        items = items.masked_fill(hides_input[:, 0].index_select(0, group) | hides_single_item, 0)

        # Each group has two masks over the features: for a response without an item, and with one.
        mask_with_item = (hides_input.float() @ self.needs == 0).float()
        mask_without_item = mask_with_item * (1 - self.needs[0])
        masks = torch.stack([mask_without_item, mask_with_item], 1).flatten(0, 1)
        mask_rows = 2 * group + (items > 0).long()
        return items, masks.index_select(0, mask_rows).mul_(features)
