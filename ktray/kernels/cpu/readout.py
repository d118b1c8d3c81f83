"""Fused `reference.tanh_readout`: DKVMN's summary layer and output layer in one pass.

summary = tanh(x @ matrixᵀ + table[rows])
logits = dropout(summary) @ weightᵀ + bias

`x` [responses, any] is what each response read from DKVMN's memory, and `table[rows]` is the term
for the question that it was asked. `dim` is the summary's size, and `width` is that rounded up to
whole *vectors* of LANES (16) floats, which `sum_lanes` adds up.

Kernels see tensors as bare pointers. Each thread takes a *share* of the responses, from `start` to
`stop`. `dropout_factors` computes the mask from the three numbers of a `DropoutMask`: 0 for a
dropped element, and otherwise `scale`. `d_x` is the gradient of `x`.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.layers import linear_gradients, project
from ktray.kernels.cpu.loads import broadcast, load, load_partial, store, store_partial
from ktray.kernels.cpu.masks import DropoutMask, draw_mask, dropout_factors
from ktray.kernels.cpu.operands import empty, pad_to, require_rows, require_shape, round_up, zeros
from ktray.kernels.cpu.reductions import sum_lanes
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.threads import parallel_over_rows, sum_shares
from ktray.kernels.cpu.vector_math import tanh


@Kernel
def _forward(
    hidden: Floats,  # [responses, dim]: x @ matrixᵀ, which is overwritten with the summary
    table: Floats,  # [table rows, width]
    rows: Integers,  # [responses]
    weight: Floats,  # [width]
    bias: Floats,  # [1]
    logits: Floats,  # output [responses]
    dim: int,
    width: int,
    seed: int,  # this and the next two are a DropoutMask
    threshold: int,
    scale: float,
    start: int,  # this thread's responses
    stop: int,
) -> None:
    """Write `dropout(tanh(hidden + table[rows])) @ weight + bias` to `logits`."""
    for i in range(start, stop):
        total = broadcast(0.0)
        for c in range(0, dim, LANES):
            element = i * dim + c
            projected = load_partial(hidden + element, dim - c)
            summary = tanh(projected + load(table + (rows[i] * width + c)))
            store_partial(hidden + element, summary, dim - c)
            total += summary * (dropout_factors(element, seed, threshold, scale) * load(weight + c))
        logits[i] = sum_lanes(total) + bias[0]


@Kernel
def _backward(
    summaries: Floats,  # [responses, dim]: the output of the tanh, before dropout
    rows: Integers,  # [responses]
    weight: Floats,  # [width]
    d_logits: Floats,  # [responses]
    d_hidden: Floats,  # output [responses, dim]: the gradient of x @ matrixᵀ
    d_table: Floats,  # added to: [table rows, width]
    d_weight: Floats,  # added to: [width]
    dim: int,
    width: int,
    seed: int,  # this and the next two are a DropoutMask
    threshold: int,
    scale: float,
    start: int,  # this thread's responses
    stop: int,
) -> None:
    """Backpropagate through `dropout(tanh(hidden + table[rows])) @ weight`."""
    for i in range(start, stop):
        for c in range(0, dim, LANES):
            element = i * dim + c
            table_element = rows[i] * width + c
            summary = load_partial(summaries + element, dim - c)
            masked_d_logit = dropout_factors(element, seed, threshold, scale) * d_logits[i]
            d_before_tanh = masked_d_logit * load(weight + c) * (1.0 - summary * summary)
            store(d_weight + c, load(d_weight + c) + masked_d_logit * summary)
            store(d_table + table_element, load(d_table + table_element) + d_before_tanh)
            store_partial(d_hidden + element, d_before_tanh, dim - c)


class _TanhReadout(torch.autograd.Function):
    """`tanh_readout`, with the table and the output's weight already padded to whole vectors."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        matrix: Tensor,
        table: Tensor,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        mask: DropoutMask,
    ) -> Tensor:
        hidden = project(x, matrix)  # x @ matrixᵀ
        responses, dim = hidden.shape
        logits = empty(responses)
        run_share = partial(
            _forward,
            hidden=hidden,
            table=table,
            rows=rows,
            weight=weight,
            bias=bias,
            logits=logits,
            dim=dim,
            width=table.size(1),
            seed=mask.seed,
            threshold=mask.threshold,
            scale=mask.scale,
        )
        parallel_over_rows(run_share, responses, row_cost=dim)
        summaries = hidden  # overwritten by the kernel
        ctx.save_for_backward(x, matrix, summaries, rows, weight)
        ctx.table_shape = table.shape
        ctx.mask = mask
        return logits

    @staticmethod
    def backward(ctx: Any, d_logits: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix, summaries, rows, weight = ctx.saved_tensors
        responses, dim = summaries.shape
        table_rows, width = ctx.table_shape
        d_logits = d_logits.contiguous()
        d_hidden = empty(responses, dim)

        def run_share(start: int, stop: int) -> tuple[Tensor, ...]:
            d_table = zeros(table_rows, width)
            d_weight = zeros(1, width)
            _backward(
                summaries=summaries,
                rows=rows,
                weight=weight,
                d_logits=d_logits,
                d_hidden=d_hidden,
                d_table=d_table,
                d_weight=d_weight,
                dim=dim,
                width=width,
                seed=ctx.mask.seed,
                threshold=ctx.mask.threshold,
                scale=ctx.mask.scale,
                start=start,
                stop=stop,
            )
            return d_table, d_weight

        d_table, d_weight = sum_shares(parallel_over_rows(run_share, responses, row_cost=dim))
        d_x, d_matrix, _unused_d_bias = linear_gradients(x, matrix, d_hidden)
        d_bias = d_logits.sum(0, keepdim=True)
        return d_x, d_matrix, d_table, None, d_weight, d_bias, None


def tanh_readout(
    x: Tensor, matrix: Tensor, table: Tensor, rows: Tensor, output: nn.Linear, rate: float
) -> Tensor:
    """Return the logits `output(dropout(tanh(x @ matrixᵀ + table[rows])))`: [responses]."""
    table_rows = table.size(0)
    dim = matrix.size(0)
    width = round_up(dim, LANES)
    return _TanhReadout.apply(
        x,
        matrix,
        pad_to(require_shape(table, table_rows, dim), table_rows, width),
        require_rows(rows, x.size(0), table),
        pad_to(require_shape(output.weight, 1, dim), 1, width),
        require_shape(output.bias, 1),
        draw_mask(rate),
    )
