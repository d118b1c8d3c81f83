"""DKVMN's summary and prediction in one pass over the responses."""

from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.functions import tanh
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.masks import Mask, draw_mask, mask
from ktray.kernels.cpu.moves import load, load_part, splat, store, store_part, sum_lanes
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_rows


@Kernel
def _forward(
    hidden: Floats, table: Floats, weight: Floats, rows: Integers, dim: int, width: int,
    seed: int, threshold: int, scale: float, out: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last):
        total = splat(0.0)
        for c in range(0, dim, LANES):
            at = i * dim + c
            f = tanh(load_part(hidden + at, dim - c) + load(table + (rows[i] * width + c)))
            total += f * (mask(at, seed, threshold, scale) * load(weight + c))
        out[i] = sum_lanes(total)


@Kernel
def _backward(
    hidden: Floats, table: Floats, weight: Floats, rows: Integers, dim: int, width: int,
    seed: int, threshold: int, scale: float,
    d_out: Floats, d_hidden: Floats, d_table: Floats, d_weight: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last):
        for c in range(0, dim, LANES):
            at, cell = i * dim + c, rows[i] * width + c
            f = tanh(load_part(hidden + at, dim - c) + load(table + cell))
            d_kept = mask(at, seed, threshold, scale) * d_out[i]
            d = d_kept * load(weight + c) * (1.0 - f * f)
            store(d_weight + c, load(d_weight + c) + d_kept * f)
            store(d_table + cell, load(d_table + cell) + d)
            store_part(d_hidden + at, d, dim - c)


class _TanhReadout(torch.autograd.Function):
    """With the table and the weight padded to whole vectors."""

    @staticmethod
    def forward(ctx: Any, drawn: Mask, *tensors: Tensor) -> Tensor:
        (count, dim), width = tensors[0].shape, tensors[2].size(0)
        out = empty(count)
        over_rows(lambda *share: _forward(*tensors, dim, width, *drawn, out, *share), count, dim)
        ctx.save_for_backward(*tensors)
        ctx.drawn = drawn
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        hidden, table, weight, _ = tensors = ctx.saved_tensors
        (count, dim), width = hidden.shape, weight.size(0)
        d_out, d_hidden = d_out.contiguous(), empty(count, dim)

        def share(first: int, last: int) -> tuple[Tensor, ...]:
            sums = zeros(*table.shape), zeros(width)
            _backward(*tensors, dim, width, *ctx.drawn, d_out, d_hidden, *sums, first, last)
            return sums

        return None, d_hidden, *add_up(over_rows(share, count, dim)), None


def tanh_readout(
    hidden: Tensor, table: Tensor, rows: Tensor, weight: Tensor, rate: float
) -> Tensor:
    """dropout(tanh(hidden + table[rows])) · weight: [responses]."""
    count, dim = hidden.shape
    width = round_up(dim, LANES)
    return _TanhReadout.apply(
        draw_mask(rate),
        hidden.contiguous(),
        padded(shaped(table, table.size(0), dim), table.size(0), width),
        padded(shaped(weight, dim), width),
        row_indices(rows, count, table),
    )
