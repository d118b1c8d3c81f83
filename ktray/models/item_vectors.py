"""A user's model may have a vector for each item, such as an embedding of the question's text.

The vectors are kept in a table among the model's weights. Its first rows follow the vocabulary's
item indices. The rows after those belong to the *further items*, which have a vector but are not
in the vocabulary: they occur only in the test set, or in no log at all.

A response names its item twice. Its entry in `items` is 0 unless the model trained on the item, so
that no untrained row of a learned embedding is ever read. Its entry in `vector_rows` is kept.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ktray.data.cleaning.ids import normalise_id_column
from ktray.errors import InputError
from ktray.features.shape import DataShape


class ItemVectors(nn.Module):
    """The table of a model's item vectors. Row 0, and the row of an item without one, is zeros."""

    table: Tensor  # [items + further items, vector size]

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        if shape.vector_table is None:  # The model is being rebuilt, and its weights will follow.
            table = torch.zeros(shape.items + len(shape.further_item_ids), shape.vector_size)
        else:
            table = torch.tensor(shape.vector_table)
        self.register_buffer("table", table)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors [..., vector size] in these rows. A row out of range gives zeros."""
        is_in_range = (rows > 0) & (rows < self.table.size(0))
        return nn.functional.embedding(rows * is_in_range, self.table)

    def renumber(self, shape: DataShape, further_item_ids: Sequence[str]) -> None:
        """Give the rows after the vocabulary's to `further_item_ids`, and not to those of `shape`.

        The members of an ensemble may have different further items, but must number them alike.
        """
        row_of_item = {item: row for row, item in enumerate(shape.further_item_ids, shape.items)}
        further_rows = [row_of_item.get(item, 0) for item in further_item_ids]
        self.table = self.table[[*range(shape.items), *further_rows]]


def shape_with_vectors(shape: DataShape, vectors: object, model_name: str) -> DataShape:
    """Check what a model's `load_item_vectors` returned, and line it up with the data's items."""
    source = f"The load_item_vectors of {model_name}"
    if not isinstance(vectors, Mapping) or not vectors:
        raise InputError(f"{source} must return a dict from item ids to vectors, and no empty one.")
    ids = _spell_as_in_a_log(list(vectors), source)
    values = _stack(vectors, source)
    _check_ids_match(shape, ids, source)

    further_item_ids = tuple(sorted(set(ids) - set(shape.item_ids)))
    shape = replace(shape, vector_size=values.shape[1], further_item_ids=further_item_ids)
    table = np.zeros((shape.items + len(further_item_ids), shape.vector_size), np.float32)
    table[vector_rows_of(pd.Categorical(ids), shape)] = values
    return replace(shape, vector_table=table)


def vector_rows_of(items: pd.Categorical, shape: DataShape) -> np.ndarray:
    """Find the row of each of these item ids in a model's table. A missing or unknown id gets 0."""
    row_of_item = {item: row for row, item in enumerate(shape.item_ids)}
    row_of_item |= {item: row for row, item in enumerate(shape.further_item_ids, shape.items)}
    row_of_code = [row_of_item.get(item, 0) for item in items.categories.tolist()]
    row_of_code.append(0)  # An empty cell's code is −1, which selects this entry.
    return np.array(row_of_code, np.int32)[items.codes]


def describe_missing_vectors(shape: DataShape, model_name: str) -> list[str]:
    """Return a warning if a model has item vectors, but not for all the items of its data."""
    if shape.vector_table is None:
        return []
    item_ids = np.array(shape.item_ids[1:], dtype=object)
    missing = item_ids[~shape.vector_table[1 : shape.items].any(axis=1)]
    if not missing.size:
        return []
    return [
        f"{model_name} has no vector, or only zeros, for {len(missing):,} of the "
        f"{len(item_ids):,} items, such as {missing[0]!r}. Check load_item_vectors."
    ]


def describe_new_items_without_vectors(shape: DataShape, log_items: pd.Series) -> list[str]:
    """Return a warning if a model with item vectors lacks one for an item that is new to it.

    `log_items` [responses] covers the test set too, whose items no trial can know of.
    """
    if not shape.vector_size:
        return []
    new_items = set(log_items.dropna().unique()) - set(shape.item_ids)
    missing = sorted(new_items - set(shape.further_item_ids))
    if not missing:
        return []
    return [
        f"It has no vector for {len(missing):,} of the {len(new_items):,} items that it never "
        f"trained on, such as {missing[0]!r}, so it cannot tell those apart. Check "
        "load_item_vectors."
    ]


def _spell_as_in_a_log(keys: list[Any], source: str) -> list[str]:
    """Spell ids as reading a log does, so that `7`, `7.0` and `" 7"` are all `"7"`."""
    texts = [unicodedata.normalize("NFC", str(key).strip()) for key in keys]
    ids = pd.Series(normalise_id_column(pd.Categorical(texts)))
    invalid = np.flatnonzero(ids.isna() | (ids == "") | ids.duplicated())
    if invalid.size:
        raise InputError(
            f"{source} has the id {keys[invalid[0]]!r}, which is empty or spells an earlier id in "
            "another way. Remove it."
        )
    return ids.tolist()


def _stack(vectors: Mapping[Any, Any], source: str) -> np.ndarray:
    """Stack lists, arrays or tensors of one length into float32 [ids, vector size]."""
    rows: list[np.ndarray] = []
    for item, vector in vectors.items():
        row = _as_array(vector)
        if row.ndim != 1 or row.size == 0 or not np.isfinite(row).all():
            raise InputError(f"{source} must give the item {item!r} one row of finite numbers.")
        if rows and row.size != rows[0].size:
            raise InputError(
                f"{source} gives the item {item!r} {row.size} numbers, and the first item "
                f"{rows[0].size}. All vectors must have the same length."
            )
        rows.append(row)
    return np.stack(rows)


def _as_array(vector: Any) -> np.ndarray:
    """Convert a list, an array or a tensor to float32. What is not numbers gives an empty array."""
    if isinstance(vector, Tensor):
        return vector.float().numpy(force=True)
    try:
        return np.asarray(vector, np.float32)
    except (TypeError, ValueError):
        return np.zeros(0, np.float32)


def _check_ids_match(shape: DataShape, ids: list[str], source: str) -> None:
    """Refuse vectors of which the model could not train on a single one."""
    if shape.items == 1:
        raise InputError(
            f"{source} gives vectors for items, but the log has no items. Give --item-column."
        )
    # A shape that serves only to count parameters has no ids.
    if shape.item_ids and set(ids).isdisjoint(shape.item_ids):
        raise InputError(
            f"{source} has a vector for none of the log's items. Its ids look like {ids[0]!r}, and "
            f"the log's like {shape.item_ids[1]!r}. Spell them alike, or check --item-column."
        )
