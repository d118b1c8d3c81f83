"""Check, pad and allocate the tensors that are passed to kernels, which check no bounds."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Size = TypeVar("Size", int, np.ndarray)


def round_up(size: Size, multiple: int) -> Size:
    """Return the smallest multiple of `multiple` that is at least `size`."""
    return (size + multiple - 1) // multiple * multiple


def pad_to(x: Tensor, *shape: int) -> Tensor:
    """Return `x` as a contiguous tensor of this shape, with zeros added at the end of each axis."""
    if x.shape == shape:
        return x.contiguous()
    margins: list[int] = []  # before and after each axis, starting with the last axis
    for size, padded_size in zip(reversed(x.shape), reversed(shape), strict=True):
        margins += [0, padded_size - size]
    return functional.pad(x, margins).contiguous()


def empty(*shape: int) -> Tensor:
    """Allocate a float32 tensor on the CPU, whatever PyTorch's default dtype and device are."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def zeros(*shape: int) -> Tensor:
    """Return float32 zeros on the CPU, whatever PyTorch's default dtype and device are."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


def require_shape(x: Tensor, *shape: int) -> Tensor:
    """Return `x` as a contiguous tensor, or raise ValueError if it does not have this shape."""
    if x.shape != shape:
        raise ValueError(f"Expected a tensor of shape {list(shape)}, and got {list(x.shape)}.")
    return x.contiguous()


def require_rows(rows: Tensor, count: int, table: Tensor) -> Tensor:
    """Check that `rows` is `count` valid row numbers of `table`. Return it as contiguous int64."""
    if rows.dtype is not torch.int64:
        rows = rows.long()
    rows = require_shape(rows, count)
    # Read as unsigned, a negative index is a huge one, so one pass checks both ends.
    if count > 0 and rows.numpy().view("uint64").max() >= table.size(0):
        lowest = int(rows.min())
        highest = int(rows.max())
        raise IndexError(f"Rows {lowest} to {highest} are not all in a table of {len(table)} rows.")
    return rows
