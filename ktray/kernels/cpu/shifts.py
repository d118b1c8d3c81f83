"""Fused `reference.shifted_rows`: `activation(table[rows] + amounts @ directions)`.

A response's item and features shift its embedding. Each *direction* is a learned vector, and a
response's *amounts* say how far it moves along each direction. `depth` is the number of directions.

Kernels see tensors as bare pointers, and work on *vectors* of LANES (16) floats. `width` is the
embedding's size, rounded up to whole vectors. A *strip* is TILE_ROWS whole rows, and
`strip_product` writes one strip of `addend + a @ b`. A *block* is BLOCK_ROWS responses, and each
thread takes a *share* of the blocks, from `start` to `stop`. `d_x` is the gradient of `x`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.activations import (
    ACTIVATION_CODES,
    IDENTITY,
    RELU,
    TANH,
    activate_in_place,
)
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.loads import broadcast, load, load_tile, store, zero_tile
from ktray.kernels.cpu.operands import empty, pad_to, require_rows, require_shape, round_up, zeros
from ktray.kernels.cpu.products import strip_product
from ktray.kernels.cpu.reductions import add_lane_sums
from ktray.kernels.cpu.simd import LANES, TILE_ROWS
from ktray.kernels.cpu.threads import parallel_over_rows, sum_shares
from ktray.kernels.cpu.vector_math import where_nonzero

BLOCK_ROWS = 32  # responses that are processed at once: they stay in the first-level cache


@Kernel
def _forward(
    table: Floats,  # [table rows, width]
    rows: Integers,  # [responses]
    amounts: Floats,  # [responses padded to whole blocks, depth]
    directions: Floats,  # [depth, width]
    out: Floats,  # output [responses padded to whole blocks, width]
    responses: int,
    depth: int,
    width: int,
    activation: int,  # one of ACTIVATION_CODES
    start: int,  # this thread's blocks
    stop: int,
) -> None:
    """Write `activation(table[rows] + amounts @ directions)` to `out`, a strip at a time."""
    for first_row in range(start * BLOCK_ROWS, stop * BLOCK_ROWS, TILE_ROWS):
        strip = out + first_row * width
        for r in range(TILE_ROWS):
            response = min(first_row + r, responses - 1)  # The padding repeats the last response.
            table_row = table + rows[response] * width
            for c in range(0, width, LANES):
                store(strip + (r * width + c), load(table_row + c))
        strip_product(
            addend=strip,
            addend_stride=width,
            a=amounts + first_row * depth,
            a_row_stride=depth,
            a_column_stride=1,
            b=directions,
            depth=depth,
            width=width,
            out=strip,
        )
        activate_in_place(strip, TILE_ROWS * width, activation)


@Kernel
def _backward(
    rows: Integers,  # [responses]
    amounts: Floats,  # [padded_responses + TILE_ROWS, depth], with zeros in the padding
    directions: Floats,  # [depth, width]
    out: Floats,  # [padded_responses, width], from the forward pass
    d_out: Floats,  # [responses, width]
    d_table: Floats,  # added to: [table rows, width]
    d_directions: Floats,  # added to: [depth padded to whole strips, width]
    d_amounts: Floats,  # added to, and transposed: [learned_count, padded_responses]
    d_block: Floats,  # scratch [BLOCK_ROWS, width]: a block's gradient before the activation
    responses: int,
    padded_responses: int,  # a multiple of BLOCK_ROWS
    depth: int,
    learned_count: int,  # how many of the first amounts get a gradient
    width: int,
    activation: int,  # one of ACTIVATION_CODES
    start: int,  # this thread's blocks
    stop: int,
) -> None:
    """Backpropagate through `activation(table[rows] + amounts @ directions)`, block by block."""
    for first_row in range(start * BLOCK_ROWS, stop * BLOCK_ROWS, BLOCK_ROWS):
        # In the last block, the rows past the last response have no gradient.
        real_rows = min(BLOCK_ROWS, responses - first_row)
        for element in range(real_rows * width, BLOCK_ROWS * width, LANES):
            store(d_block + element, broadcast(0.0))

        # Go back through the activation, and add the result to each response's row of d_table.
        for r in range(real_rows):
            response = first_row + r
            d_table_row = d_table + rows[response] * width
            for c in range(0, width, LANES):
                gradient = load(d_out + (response * width + c))
                if activation != IDENTITY:
                    y = load(out + (response * width + c))
                    if activation == RELU:
                        gradient = where_nonzero(y, gradient)
                    else:  # tanh or sigmoid, whose derivatives follow from their output y
                        derivative = 1.0 - y * y if activation == TANH else y * (1.0 - y)
                        gradient *= derivative
                store(d_block + (r * width + c), gradient)
                store(d_table_row + c, load(d_table_row + c) + gradient)

        # d_directions += amountsᵀ @ d_block
        for k in range(0, depth, TILE_ROWS):
            d_directions_strip = d_directions + k * width
            strip_product(
                addend=d_directions_strip,
                addend_stride=width,
                a=amounts + (first_row * depth + k),  # transposed
                a_row_stride=1,
                a_column_stride=depth,
                b=d_block,
                depth=BLOCK_ROWS,
                width=width,
                out=d_directions_strip,
            )

        # d_amounts += directions @ d_blockᵀ
        for k in range(learned_count):
            for r in range(0, BLOCK_ROWS, TILE_ROWS):
                products = zero_tile()
                for c in range(0, width, LANES):
                    direction = load(directions + (k * width + c))
                    products += load_tile(d_block + (r * width + c), width) * direction
                add_lane_sums(d_amounts + (k * padded_responses + first_row + r), products)


class LearnedAmounts:
    """The columns of `torch.cat(amounts, 1)` whose gradient a kernel has to compute.

    A kernel computes it for the first `count` columns. They reach to the end of the last tensor of
    amounts that requires a gradient. For example, with tensors of 2, 3 and 4 columns, of which only
    the second requires a gradient, `count` is 5.
    """

    def __init__(self, amounts: Sequence[Tensor]) -> None:
        learned = list(amounts)
        while learned and not learned[-1].requires_grad:
            learned.pop()
        self._column_counts = [amount.size(1) for amount in learned]
        self._skipped_tensors = len(amounts) - len(learned)
        self.count = sum(self._column_counts)

    def split_gradient(self, d_amounts: Tensor) -> list[Tensor | None]:
        """Split `d_amounts` [responses, count] into a gradient, or None, for each input tensor."""
        gradients = d_amounts.split(self._column_counts, 1) if self._column_counts else ()
        no_gradients = [None] * self._skipped_tensors
        return [*gradients, *no_gradients]


class _ShiftedRows(torch.autograd.Function):
    """`shifted_rows`, with the table and the directions already padded to whole vectors."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, rows: Tensor, table: Tensor, directions: Tensor, *amounts: Tensor
    ) -> Tensor:
        responses = len(rows)
        padded_responses = round_up(responses, BLOCK_ROWS)
        depth, width = directions.shape
        # The backward pass reads TILE_ROWS columns at a time, even if fewer are left in a row. The
        # extra rows keep that inside the buffer at the last row.
        joined_amounts = empty(padded_responses + TILE_ROWS, depth)
        torch.cat(amounts, 1, out=joined_amounts[:responses])
        joined_amounts[responses:] = 0
        out = empty(padded_responses, width)
        run_share = partial(
            _forward,
            table=table,
            rows=rows,
            amounts=joined_amounts,
            directions=directions,
            out=out,
            responses=responses,
            depth=depth,
            width=width,
            activation=activation,
        )
        parallel_over_rows(run_share, padded_responses // BLOCK_ROWS, row_cost=BLOCK_ROWS * width)
        ctx.save_for_backward(rows, joined_amounts, directions, out)
        ctx.activation = activation
        ctx.table_shape = table.shape
        ctx.learned_amounts = LearnedAmounts(amounts)  # those that need a gradient
        return out[:responses]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        rows, joined_amounts, directions, out = ctx.saved_tensors
        responses = rows.size(0)
        padded_responses = out.size(0)
        depth, width = directions.shape
        d_out = d_out.contiguous()
        d_amounts = zeros(ctx.learned_amounts.count, padded_responses)

        def run_share(start: int, stop: int) -> tuple[Tensor, ...]:
            d_table = zeros(*ctx.table_shape)
            d_directions = zeros(round_up(depth, TILE_ROWS), width)
            _backward(
                rows=rows,
                amounts=joined_amounts,
                directions=directions,
                out=out,
                d_out=d_out,
                d_table=d_table,
                d_directions=d_directions,
                d_amounts=d_amounts,
                d_block=empty(BLOCK_ROWS, width),
                responses=responses,
                padded_responses=padded_responses,
                depth=depth,
                learned_count=ctx.learned_amounts.count,
                width=width,
                activation=ctx.activation,
                start=start,
                stop=stop,
            )
            return d_table, d_directions

        blocks = padded_responses // BLOCK_ROWS
        partial_sums = parallel_over_rows(run_share, blocks, row_cost=BLOCK_ROWS * width)
        d_table, d_directions = sum_shares(partial_sums)
        amount_gradients = ctx.learned_amounts.split_gradient(d_amounts.t()[:responses])
        return None, None, d_table, d_directions[:depth], *amount_gradients


def shifted_rows(
    table: Tensor, rows: Tensor, activation: str, directions: Tensor, *amounts: Tensor
) -> Tensor:
    """Return `activation(table[rows] + cat(amounts, 1) @ directions)`: [responses, dim].

    `activation` is `sigmoid`, `tanh`, `relu`, or empty for none. Put the amounts that need no
    gradient last: the backward pass skips only those after the last that needs one.
    """
    table_rows, dim = table.shape
    responses = len(rows)
    width = round_up(dim, LANES)
    depth = sum(amount.size(1) for amount in amounts)
    out = _ShiftedRows.apply(
        ACTIVATION_CODES[activation],
        require_rows(rows, responses, table),
        pad_to(table, table_rows, width),
        pad_to(require_shape(directions, depth, dim), depth, width),
        *(require_shape(amount, responses, amount.size(1)) for amount in amounts),
    )
    return out if dim == width else out[:, :dim]
