"""A table's rows, each moved along a few directions by its response's own amounts."""

from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.functions import unless_zero
from ktray.kernels.cpu.lanes import LANES, ROWS
from ktray.kernels.cpu.layers import CODES, RELU, TANH, activate
from ktray.kernels.cpu.moves import add_lane_sums, load, load_tile, splat, store, zero_tile
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.products import strip_product
from ktray.kernels.cpu.threads import add_up, over_rows

BLOCK = 32  # responses at once: they stay in the first-level cache


@Kernel
def _forward(
    table: Floats, rows: Integers, amounts: Floats, directions: Floats, out: Floats,
    count: int, depth: int, width: int, activation: int, first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first * BLOCK, last * BLOCK, ROWS):
        strip = out + i * width
        for r in range(ROWS):
            source = table + rows[min(i + r, count - 1)] * width
            for c in range(0, width, LANES):
                store(strip + (r * width + c), load(source + c))
        strip_product(strip, width, amounts + i * depth, depth, 1, directions, depth, width, strip)
        activate(strip, ROWS * width, activation)


@Kernel
def _backward(
    rows: Integers, amounts: Floats, directions: Floats, out: Floats,
    count: int, depth: int, width: int, activation: int,
    d_out: Floats, learned: int, d_amounts: Floats, stride: int,
    block: Floats, d_table: Floats, d_directions: Floats, first: int, last: int,
) -> None:  # fmt: skip
    """`d_amounts` is [learned, stride], for the first so many directions."""
    for i in range(first * BLOCK, last * BLOCK, BLOCK):
        for c in range((count - i) * width, BLOCK * width, LANES):
            store(block + c, splat(0.0))
        for r in range(min(BLOCK, count - i)):
            sums = d_table + rows[i + r] * width
            for c in range(0, width, LANES):
                d = load(d_out + ((i + r) * width + c))
                if activation:
                    y = load(out + ((i + r) * width + c))
                    slope = 1.0 - y * y if activation == TANH else y * (1.0 - y)
                    d = unless_zero(y, d) if activation == RELU else d * slope
                store(block + (r * width + c), d)
                store(sums + c, load(sums + c) + d)
        for k in range(0, depth, ROWS):
            sums = d_directions + k * width
            strip_product(
                sums, width, amounts + (i * depth + k), 1, depth, block, BLOCK, width, sums
            )
        for k in range(learned):
            for r in range(0, BLOCK, ROWS):
                tile = zero_tile()
                for c in range(0, width, LANES):
                    direction = load(directions + (k * width + c))
                    tile += load_tile(block + (r * width + c), width) * direction
                add_lane_sums(d_amounts + (k * stride + i + r), tile)


def learned_sizes(sizes: list[int], needs_gradient: tuple[bool, ...]) -> list[int]:
    """Return the widths of the amounts, up to the last one that needs a gradient."""
    return [size for at, size in enumerate(sizes) if any(needs_gradient[at:])]


class _ShiftedRows(torch.autograd.Function):
    """With the table and the directions padded to whole vectors."""

    @staticmethod
    def forward(
        ctx: Any, activation: int, rows: Tensor, table: Tensor, directions: Tensor, *amounts: Tensor
    ) -> Tensor:
        count, (depth, width) = len(rows), directions.shape
        ctx.layout, ctx.stride = (count, depth, width, activation), round_up(count, BLOCK)
        ctx.sizes, ctx.distinct = [own.size(1) for own in amounts], len(table)
        # The directions' gradient is taken ROWS at a time, and so reads a little past the end.
        joined, out = empty(ctx.stride + ROWS, depth), empty(ctx.stride, width)
        torch.cat(amounts, 1, out=joined[:count])
        joined[count:] = 0
        operands = table, rows, joined, directions, out, *ctx.layout
        over_rows(lambda *share: _forward(*operands, *share), ctx.stride // BLOCK, BLOCK * width)
        ctx.save_for_backward(rows, joined, directions, out)
        return out[:count]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        count, depth, width, _ = ctx.layout
        needed = ctx.needs_input_grad[4:]
        sizes = learned_sizes(ctx.sizes, needed)
        d_amounts = zeros(sum(sizes), ctx.stride)
        operands = *ctx.saved_tensors, *ctx.layout, d_out.contiguous(), sum(sizes), d_amounts

        def share(first: int, last: int) -> tuple[Tensor, ...]:
            sums = zeros(ctx.distinct, width), zeros(round_up(depth, ROWS), width)
            _backward(*operands, ctx.stride, empty(BLOCK, width), *sums, first, last)
            return sums

        d_table, d_directions = add_up(over_rows(share, ctx.stride // BLOCK, BLOCK * width))
        each = d_amounts.t()[:count].split(sizes, 1)
        return None, None, d_table, d_directions[:depth], *each, *[None] * (len(needed) - len(each))


def shifted_rows(
    table: Tensor, rows: Tensor, activation: str, directions: Tensor, *amounts: Tensor
) -> Tensor:
    """Amounts that need no gradient cost least when they come last."""
    (distinct, dim), count = table.shape, len(rows)
    width, depth = round_up(dim, LANES), sum(own.size(1) for own in amounts)
    out = _ShiftedRows.apply(
        CODES[activation],
        row_indices(rows, count, table),
        padded(table, distinct, width),
        padded(shaped(directions, depth, dim), depth, width),
        *(shaped(own, count, own.size(1)) for own in amounts),
    )
    return out if dim == width else out[:, :dim]
