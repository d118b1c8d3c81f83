"""DKVMN's read and write, a tile of the memory at a time.

Given the weights, every cell of the memory evolves alone. So a tile of ROWS slots × LANES columns
stays in registers for a whole history, and the backward pass replays only that tile's states.
"""

from typing import Any

import torch
from torch import Tensor

from ktray.data.packing import Packing
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.lanes import LANES, ROWS
from ktray.kernels.cpu.moves import (
    add_lane_sums,
    load,
    load_column,
    load_tile,
    row_of,
    splat,
    store,
    store_tile,
    with_row,
    zero_tile,
)
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_histories

TILE = ROWS * LANES


@Kernel
def _forward(
    weights: Floats, erase: Floats, add: Floats, initial: Floats,
    exercises: Integers, interactions: Integers, offsets: Integers, slots: int, width: int,
    reads: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for history in range(first, last):
        start, end = offsets[history], offsets[history + 1]
        for column in range(0, width, LANES):
            for slot in range(0, slots, ROWS):
                memory = load_tile(initial + (slot * width + column), width)
                for t in range(start, end):
                    w = weights + (exercises[t] * slots + slot)
                    cell, out = interactions[t] * width + column, reads + (t * width + column)
                    e, a = load(erase + cell), load(add + cell)
                    read = load(out) if slot else splat(0.0)
                    for r in range(ROWS):
                        m, w_r = row_of(memory, r), splat(w[r])
                        read += w_r * m
                        memory = with_row(memory, r, m + w_r * (a - m * e))
                    store(out, read)


@Kernel
def _backward(
    weights: Floats, erase: Floats, add: Floats, initial: Floats,
    exercises: Integers, interactions: Integers, offsets: Integers, slots: int, width: int,
    d_weights: Floats, d_erase: Floats, d_add: Floats, d_initial: Floats,
    d_reads: Floats, states: Floats, terms: Floats, first: int, last: int,
) -> None:  # fmt: skip
    """`states` and `terms` hold a tile a step. The terms of w's gradient start and end at zero."""
    for history in range(first, last):
        start, end = offsets[history], offsets[history + 1]
        for slot in range(0, slots, ROWS):
            for column in range(0, width, LANES):
                memory = load_tile(initial + (slot * width + column), width)
                for t in range(start, end):
                    cell = interactions[t] * width + column
                    store_tile(states + (t - start) * TILE, LANES, memory)
                    shares = load_column(weights + (exercises[t] * slots + slot), 1)
                    memory += shares * (load(add + cell) - memory * load(erase + cell))
                d_memory = zero_tile()
                for t in range(end - 1, start - 1, -1):
                    w = weights + (exercises[t] * slots + slot)
                    cell = interactions[t] * width + column
                    e, a = load(erase + cell), load(add + cell)
                    d_read, d_a, d_e = load(d_reads + (t * width + column)), splat(0.0), splat(0.0)
                    for r in range(ROWS):
                        at = (t - start) * TILE + r * LANES
                        m, d, w_r = load(states + at), row_of(d_memory, r), splat(w[r])
                        d_write, through = w_r * d, d_read - d * e
                        d_a += d_write
                        d_e -= d_write * m
                        store(terms + at, load(terms + at) + m * through + d * a)
                        d_memory = with_row(d_memory, r, d + w_r * through)
                    store(d_add + cell, load(d_add + cell) + d_a)
                    store(d_erase + cell, load(d_erase + cell) + d_e)
                corner = d_initial + (slot * width + column)
                store_tile(corner, width, load_tile(corner, width) + d_memory)
            for t in range(start, end):  # Summing across lanes is slow, so it waits until now.
                own = terms + (t - start) * TILE
                add_lane_sums(d_weights + (exercises[t] * slots + slot), load_tile(own, LANES))
                store_tile(own, LANES, zero_tile())


class _MemoryScan(torch.autograd.Function):
    """On tables padded to whole tiles."""

    @staticmethod
    def forward(ctx: Any, packing: Packing, *tensors: Tensor) -> Tensor:
        slots, width = tensors[3].shape
        ctx.layout, ctx.costs = (packing.offsets, slots, width), packing.lengths * (slots * width)
        ctx.longest, reads = packing.longest, empty(packing.responses, width)
        over_histories(lambda *share: _forward(*tensors, *ctx.layout, reads, *share), ctx.costs)
        ctx.save_for_backward(*tensors)
        return reads

    @staticmethod
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        tensors, d_reads = ctx.saved_tensors, d_reads.contiguous()

        def scan(first: int, last: int) -> tuple[Tensor, ...]:
            gradients = tuple(map(torch.zeros_like, tensors[:4]))
            scratch = empty(ctx.longest, TILE), zeros(ctx.longest, TILE)
            _backward(*tensors, *ctx.layout, *gradients, d_reads, *scratch, first, last)
            return gradients

        return None, *add_up(over_histories(scan, ctx.costs)), None, None


def memory_scan(
    weights: Tensor,  # [exercises, slots]
    erase: Tensor,  # [interactions, dim]
    add: Tensor,  # [interactions, dim]
    initial: Tensor,  # [slots, dim]
    exercise_rows: Tensor,
    interaction_rows: Tensor,
    packing: Packing,
) -> Tensor:
    """DKVMN's read before each response: [responses, dim]."""
    slots, dim = initial.shape
    exercises, interactions = weights.size(0), erase.size(0)
    height, width = round_up(slots, ROWS), round_up(dim, LANES)
    reads = _MemoryScan.apply(
        packing,
        padded(shaped(weights, exercises, slots), exercises, height),
        padded(shaped(erase, interactions, dim), interactions, width),
        padded(shaped(add, interactions, dim), interactions, width),
        padded(initial, height, width),
        row_indices(exercise_rows, packing.responses, weights),
        row_indices(interaction_rows, packing.responses, erase),
    )
    return reads if dim == width else reads[:, :dim]
