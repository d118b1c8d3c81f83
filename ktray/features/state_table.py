"""A live state with a row for each key that the student has met, and no others.

It is the list [keys [rows], values [rows, width]]. Row 0, of the key −1, answers for any other key.
"""

import torch
from torch import Tensor


def empty_table(blank: Tensor) -> list[Tensor]:
    return [torch.full([1], -1, dtype=torch.long), blank.unsqueeze(0)]


def look_up(table: list[Tensor], keys: Tensor) -> Tensor:
    """keys [count, k] → [count, k, width]."""
    rows = (keys.unsqueeze(2) == table[0]).to(torch.uint8).argmax(2)
    return table[1][rows]


def stored(table: list[Tensor], keys: Tensor, values: Tensor) -> list[Tensor]:
    """A table with values [k, width] for the distinct keys [k], of which −1 is passed over."""
    replaced = (table[0].unsqueeze(1) == keys).any(1) & (table[0] >= 0)
    rows = torch.cat([~replaced, keys >= 0]).nonzero().squeeze(1)
    return [torch.cat([table[0], keys])[rows], torch.cat([table[1], values])[rows]]
