"""DKVMN's read and write, a tile of the memory at a time.

Given the weights, every cell of the memory evolves alone. So a tile of ROWS slots × LANES columns
stays in registers for a whole history, and the backward pass replays only that tile's states.
"""

from typing import Any

import torch
from torch import Tensor

from ktray.data.packing import Packing
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.lanes import LANES, ROWS
from ktray.kernels.cpu.moves import (
    add_lane_sums,
    load,
    load_column,
    load_part,
    load_tile,
    row_of,
    splat,
    store,
    store_part,
    store_tile,
    with_row,
    zero_tile,
)
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_histories

# One step's vectors lie together in scratch, so that the inner loops read consecutive lines.
ERASE, ADD, READ, D_ERASE, D_ADD, STEP = range(0, 6 * LANES, LANES)
STATE = ROWS * LANES


@Kernel
def _forward(
    weights: Floats, erase: Floats, add: Floats, initial: Floats,
    exercises: Integers, interactions: Integers, offsets: Integers, slots: int, width: int,
    reads: Floats, dim: int, steps: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for history in range(first, last):
        start = offsets[history]
        length = offsets[history + 1] - start
        for column in range(0, width, LANES):
            for t in range(length):
                step, cell = steps + t * STEP, interactions[start + t] * width + column
                store(step + ERASE, load(erase + cell))
                store(step + ADD, load(add + cell))
                store(step + READ, splat(0.0))
            for slot in range(0, slots, ROWS):
                memory = load_tile(initial + (slot * width + column), width)
                for t in range(length):
                    step, w = steps + t * STEP, weights + (exercises[start + t] * slots + slot)
                    read = load(step + READ)
                    for r in range(ROWS):
                        m, w_r = row_of(memory, r), splat(w[r])
                        read += w_r * m
                        m += w_r * (load(step + ADD) - m * load(step + ERASE))
                        memory = with_row(memory, r, m)
                    store(step + READ, read)
            for t in range(length):
                read = load(steps + (t * STEP + READ))
                store_part(reads + ((start + t) * dim + column), read, dim - column)


@subroutine
def _tile_backward(
    weights: Floats, d_weights: Floats, exercises: Integers, slots: int,
    initial: Floats, d_initial: Floats, width: int, steps: Floats, states: Floats, length: int,
) -> None:  # fmt: skip
    memory = load_tile(initial, width)
    for t in range(length):
        step = steps + t * STEP
        store_tile(states + t * STATE, LANES, memory)
        w = load_column(weights + exercises[t] * slots, 1)
        memory += w * (load(step + ADD) - memory * load(step + ERASE))
    d_memory = zero_tile()
    for t in range(length - 1, -1, -1):
        step, w = steps + t * STEP, weights + exercises[t] * slots
        d_add, d_erase = load(step + D_ADD), load(step + D_ERASE)
        for r in range(ROWS):
            state = states + (t * STATE + r * LANES)
            m, d, w_r = load(state), row_of(d_memory, r), splat(w[r])
            d_write = w_r * d
            d_add += d_write
            d_erase -= d_write * m
            through = load(step + READ) - d * load(step + ERASE)
            store(state, m * through + d * load(step + ADD))  # the terms of w[r]'s gradient
            d_memory = with_row(d_memory, r, d + w_r * through)
        store(step + D_ADD, d_add)
        store(step + D_ERASE, d_erase)
    for t in range(length):
        add_lane_sums(d_weights + exercises[t] * slots, load_tile(states + t * STATE, LANES))
    store_tile(d_initial, width, load_tile(d_initial, width) + d_memory)


@Kernel
def _backward(
    weights: Floats, erase: Floats, add: Floats, initial: Floats,
    exercises: Integers, interactions: Integers, offsets: Integers, slots: int, width: int,
    d_weights: Floats, d_erase: Floats, d_add: Floats, d_initial: Floats,
    d_reads: Floats, dim: int, steps: Floats, states: Floats, first: int, last: int,
) -> None:  # fmt: skip
    for history in range(first, last):
        start = offsets[history]
        length = offsets[history + 1] - start
        for column in range(0, width, LANES):
            for t in range(length):
                step, cell = steps + t * STEP, interactions[start + t] * width + column
                store(step + ERASE, load(erase + cell))
                store(step + ADD, load(add + cell))
                store(step + READ, load_part(d_reads + ((start + t) * dim + column), dim - column))
                store(step + D_ERASE, splat(0.0))
                store(step + D_ADD, splat(0.0))
            for slot in range(0, slots, ROWS):
                cell = slot * width + column
                _tile_backward(
                    weights + slot, d_weights + slot, exercises + start, slots,
                    initial + cell, d_initial + cell, width, steps, states, length,
                )  # fmt: skip
            for t in range(length):
                step, cell = steps + t * STEP, interactions[start + t] * width + column
                store(d_erase + cell, load(d_erase + cell) + load(step + D_ERASE))
                store(d_add + cell, load(d_add + cell) + load(step + D_ADD))


class _MemoryScan(torch.autograd.Function):
    """On tables padded to whole tiles."""

    @staticmethod
    def forward(ctx: Any, packing: Packing, dim: int, *tensors: Tensor) -> Tensor:
        slots, width = tensors[3].shape
        reads = empty(packing.responses, dim)

        def scan(first: int, last: int) -> None:
            steps = empty(packing.longest, STEP)
            _forward(*tensors, packing.offsets, slots, width, reads, dim, steps, first, last)

        over_histories(scan, packing.lengths * (slots * width))
        ctx.save_for_backward(*tensors)
        ctx.packing = packing
        return reads

    @staticmethod
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        tensors, packing, d_reads = ctx.saved_tensors, ctx.packing, d_reads.contiguous()
        slots, width = tensors[3].shape

        def scan(first: int, last: int) -> tuple[Tensor, ...]:
            gradients = tuple(zeros(*table.shape) for table in tensors[:4])
            scratch = empty(packing.longest, STEP), empty(packing.longest, STATE)
            _backward(
                *tensors, packing.offsets, slots, width,
                *gradients, d_reads, d_reads.size(1), *scratch, first, last,
            )  # fmt: skip
            return gradients

        gradients = add_up(over_histories(scan, packing.lengths * (slots * width)))
        return None, None, *gradients, None, None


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
    return _MemoryScan.apply(
        packing,
        dim,
        padded(shaped(weights, exercises, slots), exercises, height),
        padded(shaped(erase, interactions, dim), interactions, width),
        padded(shaped(add, interactions, dim), interactions, width),
        padded(initial, height, width),
        row_indices(exercise_rows, packing.responses, weights),
        row_indices(interaction_rows, packing.responses, erase),
    )
