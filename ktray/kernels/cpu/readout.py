"""DKVMN's summary and prediction in one pass over the responses."""

from typing import Any

import torch
from torch import Tensor, nn

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.functions import tanh
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.layers import layer_gradients, project
from ktray.kernels.cpu.masks import Mask, draw_mask, mask
from ktray.kernels.cpu.moves import load, load_part, splat, store, store_part, sum_lanes
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_rows


@Kernel
def _forward(
    hidden: Floats, weight: Floats, rows: Integers, dim: int, width: int,
    seed: int, threshold: int, scale: float,
    table: Floats, bias: Floats, out: Floats, first: int, last: int,
) -> None:  # fmt: skip
    """Leaves the summary, before dropout, in `hidden`."""
    for i in range(first, last):
        total = splat(0.0)
        for c in range(0, dim, LANES):
            at = i * dim + c
            f = tanh(load_part(hidden + at, dim - c) + load(table + (rows[i] * width + c)))
            store_part(hidden + at, f, dim - c)
            total += f * (mask(at, seed, threshold, scale) * load(weight + c))
        out[i] = sum_lanes(total) + bias[0]


@Kernel
def _backward(
    summary: Floats, weight: Floats, rows: Integers, dim: int, width: int,
    seed: int, threshold: int, scale: float,
    d_out: Floats, d_hidden: Floats, d_table: Floats, d_weight: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last):
        for c in range(0, dim, LANES):
            at, cell = i * dim + c, rows[i] * width + c
            f = load_part(summary + at, dim - c)
            d_kept = mask(at, seed, threshold, scale) * d_out[i]
            d = d_kept * load(weight + c) * (1.0 - f * f)
            store(d_weight + c, load(d_weight + c) + d_kept * f)
            store(d_table + cell, load(d_table + cell) + d)
            store_part(d_hidden + at, d, dim - c)


class _TanhReadout(torch.autograd.Function):
    """With the table and the output's weight padded to whole vectors."""

    @staticmethod
    def forward(ctx: Any, drawn: Mask, *tensors: Tensor) -> Tensor:
        x, matrix, table, rows, weight, bias = tensors
        hidden = project(x, matrix)
        (count, dim), (ctx.exercises, width) = hidden.shape, table.shape
        ctx.layout, out = (dim, width, *drawn), empty(count)
        operands = hidden, weight, rows, *ctx.layout, table, bias, out
        over_rows(lambda *share: _forward(*operands, *share), count, dim)
        ctx.save_for_backward(x, matrix, hidden, weight, rows)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix, *tensors = ctx.saved_tensors
        count, (dim, width) = x.size(0), ctx.layout[:2]
        d_out, d_hidden = d_out.contiguous(), empty(count, dim)

        def share(first: int, last: int) -> tuple[Tensor, ...]:
            sums = zeros(ctx.exercises, width), zeros(1, width)
            _backward(*tensors, *ctx.layout, d_out, d_hidden, *sums, first, last)
            return sums

        d_table, d_weight = add_up(over_rows(share, count, dim))
        d_x, d_matrix, _ = layer_gradients(x, matrix, d_hidden)
        return None, d_x, d_matrix, d_table, None, d_weight, d_out.sum(0, keepdim=True)


def tanh_readout(
    x: Tensor, matrix: Tensor, table: Tensor, rows: Tensor, output: nn.Linear, rate: float
) -> Tensor:
    """output(dropout(tanh(x @ matrixᵀ + table[rows]))): [responses]."""
    exercises, dim = table.size(0), matrix.size(0)
    width = round_up(dim, LANES)
    return _TanhReadout.apply(
        draw_mask(rate),
        x,
        matrix,
        padded(shaped(table, exercises, dim), exercises, width),
        row_indices(rows, x.size(0), table),
        padded(shaped(output.weight, 1, dim), 1, width),
        shaped(output.bias, 1),
    )
