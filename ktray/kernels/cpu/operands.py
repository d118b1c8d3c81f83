"""What an op does to its tensors before a kernel, which checks no bounds, may have them."""

import torch
from torch import Tensor
from torch.nn import functional


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(x: Tensor, *shape: int) -> Tensor:
    """Contiguous, and grown to `shape` with zeros."""
    if x.shape == shape:
        return x.contiguous()
    margins = [m for old, new in zip(x.shape, shape, strict=True) for m in (new - old, 0)]
    return functional.pad(x, margins[::-1]).contiguous()


def empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


def shaped(x: Tensor, *shape: int) -> Tensor:
    """Contiguous, and known to have this shape."""
    if x.shape != shape:
        raise ValueError(f"Expected a tensor of shape {list(shape)}, and got {list(x.shape)}.")
    return x.contiguous()


def row_indices(rows: Tensor, count: int, table: Tensor) -> Tensor:
    """[count] contiguous int64, known to lie within the table."""
    rows = shaped(rows if rows.dtype is torch.int64 else rows.long(), count)
    # Read as unsigned, a negative index is a huge one.
    if count and rows.numpy().view("uint64").max() >= table.size(0):
        low, high = int(rows.min()), int(rows.max())
        raise IndexError(f"Rows {low} to {high} are not all in a table of {len(table)} rows.")
    return rows
