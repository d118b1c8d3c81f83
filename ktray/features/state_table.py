"""A state table holds a row of numbers for each key (skill, item) that one student has met.

It is the list `[keys, values]`, of shapes [rows] and [rows, width], so a live state grows with what
the student has met and not with the vocabulary. Row 0 has the key −1 and holds the default values.
"""

import torch
from torch import Tensor


def empty_table(default: Tensor) -> list[Tensor]:
    """Make a table that returns `default` [width] for every key."""
    return [torch.full([1], -1, dtype=torch.long), default.unsqueeze(0)]


def look_up(table: list[Tensor], keys: Tensor) -> Tensor:
    """Return the values [count, k, width] of keys [count, k], or the default for a missing key."""
    table_keys, table_values = table
    matches = (keys.unsqueeze(2) == table_keys).to(torch.uint8)
    return table_values[matches.argmax(2)]  # Without a match, argmax gives row 0.


def with_rows(table: list[Tensor], keys: Tensor, values: Tensor) -> list[Tensor]:
    """Copy the table, and set values [k, width] for distinct keys [k]. A key of −1 is skipped."""
    table_keys, table_values = table
    # Append the new rows, and drop the old ones with the same keys. The default row always stays.
    is_replaced = (table_keys.unsqueeze(1) == keys).any(1) & (table_keys >= 0)
    kept_rows = torch.cat([~is_replaced, keys >= 0]).nonzero().squeeze(1)
    return [torch.cat([table_keys, keys])[kept_rows], torch.cat([table_values, values])[kept_rows]]
