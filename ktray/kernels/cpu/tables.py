"""Fused `reference.gather`: look up rows of a table, with a faster backward pass than PyTorch's.

The kernel sees tensors as bare pointers. `load_partial(pointer, n)` and `store_partial` move LANES
(16) floats at once, or only n if that is fewer. Each thread takes a *share* of the responses, from
`start` to `stop`, and adds to its own copy of `d_table`, the table's gradient.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.loads import load_partial, store_partial
from ktray.kernels.cpu.operands import require_rows, zeros
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.threads import parallel_over_rows, sum_shares


@Kernel
def _backward(
    rows: Integers,  # [responses]
    d_out: Floats,  # [responses, dim]
    d_table: Floats,  # added to: [table rows, dim]
    dim: int,
    start: int,  # this thread's responses
    stop: int,
) -> None:
    """Do `d_table[rows[i]] += d_out[i]` for each response i."""
    if dim == 1:  # For single floats, plain indexing is faster than partial loads.
        for i in range(start, stop):
            d_table[rows[i]] += d_out[i]
        return
    for i in range(start, stop):
        for c in range(0, dim, LANES):
            target = d_table + (rows[i] * dim + c)
            source = d_out + (i * dim + c)
            total = load_partial(target, dim - c) + load_partial(source, dim - c)
            store_partial(target, total, dim - c)


class _Gather(torch.autograd.Function):
    """`table[rows]`, for rows that are known to lie within the table."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.table_shape = table.shape
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        d_out = d_out.contiguous()
        dim = math.prod(d_out.shape[1:])

        def run_share(start: int, stop: int) -> tuple[Tensor, ...]:
            d_table = zeros(*ctx.table_shape)
            _backward(rows=rows, d_out=d_out, d_table=d_table, dim=dim, start=start, stop=stop)
            return (d_table,)

        (d_table,) = sum_shares(parallel_over_rows(run_share, len(rows), row_cost=dim))
        return d_table, None


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`: [responses, dim]."""
    return _Gather.apply(table, require_rows(rows, len(rows), table))
