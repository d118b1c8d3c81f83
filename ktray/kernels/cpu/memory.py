"""DKVMN's read and write, a tile of the memory at a time.

Given the weights, every cell of the memory evolves alone. So a tile of ROWS slots × LANES columns
stays in registers for a whole history, and the backward pass replays that tile's states a stretch
at a time.
"""

from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.lanes import LANES, ROWS, Tile, Vector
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
from ktray.sequences.packing import Packing

TILE = ROWS * LANES
STEPS = 16  # of a stretch, whose replayed states stay in the first-level cache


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


@subroutine
def _written(memory: Tile, w: Floats, erase: Floats, add: Floats) -> Tile:
    return memory + load_column(w, 1) * (load(add) - memory * load(erase))


@subroutine
def _step_back(
    d_memory: Tile, state: Floats, w: Floats, e: Vector, a: Vector, d_read: Vector,
    terms: Floats, d_erase: Floats, d_add: Floats,
) -> Tile:  # fmt: skip
    """The tile's gradient before a step. The step's own gradients are added to the last three."""
    d_a, d_e = splat(0.0), splat(0.0)
    for r in range(ROWS):
        m, d, w_r = load(state + r * LANES), row_of(d_memory, r), splat(w[r])
        d_write, through = w_r * d, d_read - d * e
        d_a += d_write
        d_e -= d_write * m
        store(terms + r * LANES, load(terms + r * LANES) + m * through + d * a)
        d_memory = with_row(d_memory, r, d + w_r * through)
    store(d_add, load(d_add) + d_a)
    store(d_erase, load(d_erase) + d_e)
    return d_memory


@Kernel
def _backward(
    weights: Floats, erase: Floats, add: Floats, initial: Floats,
    exercises: Integers, interactions: Integers, offsets: Integers, slots: int, width: int,
    d_weights: Floats, d_erase: Floats, d_add: Floats, d_initial: Floats, d_reads: Floats,
    marks: Floats, carried: Floats, states: Floats, terms: Floats, first: int, last: int,
) -> None:  # fmt: skip
    """`marks` has ROWS slots at the start of each stretch, and `carried` their gradient.

    `states` and `terms` hold a tile a step. `carried` and `terms` start and end at zero.
    """
    for history in range(first, last):
        begin, stop = offsets[history], offsets[history + 1]
        stretches = (stop - begin + STEPS - 1) // STEPS
        for slot in range(0, slots, ROWS):
            for column in range(0, width, LANES):
                memory = load_tile(initial + (slot * width + column), width)
                store_tile(marks + column * ROWS, LANES, memory)
                for stretch in range(1, stretches):
                    for t in range(begin + (stretch - 1) * STEPS, begin + stretch * STEPS):
                        w, cell = exercises[t] * slots + slot, interactions[t] * width + column
                        memory = _written(memory, weights + w, erase + cell, add + cell)
                    store_tile(marks + (stretch * width + column) * ROWS, LANES, memory)
            for stretch in range(stretches - 1, -1, -1):
                start = begin + stretch * STEPS
                end = min(start + STEPS, stop)
                for column in range(0, width, LANES):
                    memory = load_tile(marks + (stretch * width + column) * ROWS, LANES)
                    for t in range(start, end):
                        store_tile(states + (t - start) * TILE, LANES, memory)
                        w, cell = exercises[t] * slots + slot, interactions[t] * width + column
                        memory = _written(memory, weights + w, erase + cell, add + cell)
                    d_memory = load_tile(carried + column * ROWS, LANES)
                    for t in range(end - 1, start - 1, -1):
                        w, cell = exercises[t] * slots + slot, interactions[t] * width + column
                        at, d_read = (t - start) * TILE, load(d_reads + (t * width + column))
                        d_memory = _step_back(
                            d_memory, states + at, weights + w, load(erase + cell),
                            load(add + cell), d_read, terms + at, d_erase + cell, d_add + cell,
                        )  # fmt: skip
                    store_tile(carried + column * ROWS, LANES, d_memory)
                for t in range(start, end):  # Summing across lanes is slow, so it waits until now.
                    own = terms + (t - start) * TILE
                    add_lane_sums(d_weights + (exercises[t] * slots + slot), load_tile(own, LANES))
                    store_tile(own, LANES, zero_tile())
            for column in range(0, width, LANES):
                corner, own = d_initial + (slot * width + column), carried + column * ROWS
                store_tile(corner, width, load_tile(corner, width) + load_tile(own, LANES))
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
            strip = ROWS * d_reads.size(1)
            marks = empty(ctx.longest // STEPS + 1, strip)
            scratch = marks, zeros(strip), empty(STEPS, TILE), zeros(STEPS, TILE)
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
