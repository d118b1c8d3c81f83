"""Fused `reference.memory_scan`: DKVMN's reads and writes, one tile of the memory at a time.

A student's memory is a matrix whose rows are called *slots*. A response's *exercise* (what was
asked) gives the slots' weights w. Its *interaction* (that and the answer) gives the erase vector e
and the add vector a. At each response:

    read = Σ_slot w[slot] · memory[slot]
    memory[slot] += w[slot] · (a − memory[slot] · e)

Given the weights, every cell of the memory evolves independently of the others. So a tile of
TILE_ROWS slots × LANES columns stays in registers for a whole history.

The backward pass needs the memory before every response, which is too large to store. It recomputes
it, as gradient checkpointing does: a history is cut into *segments* of SEGMENT_STEPS responses, and
each segment is replayed from a *checkpoint* of the memory at its start.

Kernels see tensors as bare pointers, and history h is the responses from `offsets[h]` up to
`offsets[h + 1]`. A tile's row is a *vector* of LANES (16) floats, its *lanes*. A *strip* is all the
tiles of the same TILE_ROWS slots, and `width` is the memory's columns, padded to whole vectors.
Each thread takes a *share* of the histories, from `start` to `stop`. `d_x` is the gradient of `x`.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.loads import (
    broadcast,
    broadcast_column,
    get_row,
    load,
    load_tile,
    replace_row,
    store,
    store_tile,
    zero_tile,
)
from ktray.kernels.cpu.operands import empty, pad_to, require_rows, require_shape, round_up, zeros
from ktray.kernels.cpu.reductions import add_lane_sums
from ktray.kernels.cpu.simd import LANES, TILE_ROWS, Tile, Vector
from ktray.kernels.cpu.threads import parallel_over_histories, sum_shares
from ktray.sequences.packing import Packing

TILE_SIZE = TILE_ROWS * LANES  # in floats
SEGMENT_STEPS = 16  # few enough that a segment's replayed tiles stay in the first-level cache


@Kernel
def _forward(
    weights: Floats,  # [exercises, slots]
    erase: Floats,  # [interactions, width]
    add: Floats,  # [interactions, width]
    initial: Floats,  # [slots, width]
    exercise_rows: Integers,  # [responses]: each response's row of `weights`
    interaction_rows: Integers,  # [responses]: each response's row of `erase` and `add`
    offsets: Integers,  # [histories + 1]
    reads: Floats,  # output [responses, width]
    slots: int,  # a multiple of TILE_ROWS
    width: int,
    start: int,  # this thread's histories
    stop: int,
) -> None:
    """Write DKVMN's read before each response, taking each memory tile through a whole history."""
    for history in range(start, stop):
        history_start = offsets[history]
        history_stop = offsets[history + 1]
        for column in range(0, width, LANES):
            for slot in range(0, slots, TILE_ROWS):
                memory = load_tile(initial + (slot * width + column), width)
                for t in range(history_start, history_stop):
                    slot_weights = weights + (exercise_rows[t] * slots + slot)
                    write_offset = interaction_rows[t] * width + column
                    out = reads + (t * width + column)
                    e = load(erase + write_offset)
                    a = load(add + write_offset)
                    # The read sums over all slots, so it continues from the earlier tiles' sum.
                    read = broadcast(0.0) if slot == 0 else load(out)
                    for r in range(TILE_ROWS):
                        cells = get_row(memory, r)
                        w = broadcast(slot_weights[r])
                        read += w * cells
                        memory = replace_row(memory, r, cells + w * (a - cells * e))
                    store(out, read)


@subroutine
def _write_tile(memory: Tile, slot_weights: Floats, erase: Floats, add: Floats) -> Tile:
    """Return a tile of the memory after one response's write: memory + w · (a − memory · e)."""
    return memory + broadcast_column(slot_weights, 1) * (load(add) - memory * load(erase))


@subroutine
def _backward_step(
    d_memory: Tile,  # the gradient of the tile after the response
    memory: Floats,  # [TILE_ROWS, LANES]: the tile before the response
    slot_weights: Floats,  # [TILE_ROWS]
    e: Vector,
    a: Vector,
    d_read: Vector,
    d_weight_terms: Floats,  # added to: [TILE_ROWS, LANES]; a row sums to its weight's gradient
    d_erase: Floats,  # added to: [LANES]
    d_add: Floats,  # added to: [LANES]
) -> Tile:
    """Backpropagate through one response's read and write, and return the gradient of `memory`.

    `e`, `a` and `d_read` are the tile's LANES columns of the erase vector, the add vector and the
    read's gradient.
    """
    d_a = broadcast(0.0)
    d_e = broadcast(0.0)
    for r in range(TILE_ROWS):
        cells = load(memory + r * LANES)
        d_cells = get_row(d_memory, r)
        w = broadcast(slot_weights[r])
        d_write = w * d_cells
        # The product w · cells is both added to the read and, times e, erased from the memory.
        d_weighted_cells = d_read - d_cells * e
        d_a += d_write
        d_e -= d_write * cells
        terms = d_weight_terms + r * LANES
        store(terms, load(terms) + cells * d_weighted_cells + d_cells * a)
        d_memory = replace_row(d_memory, r, d_cells + w * d_weighted_cells)
    store(d_add, load(d_add) + d_a)
    store(d_erase, load(d_erase) + d_e)
    return d_memory


@Kernel
def _backward(
    weights: Floats,  # [exercises, slots]
    erase: Floats,  # [interactions, width]
    add: Floats,  # [interactions, width]
    initial: Floats,  # [slots, width]
    exercise_rows: Integers,  # [responses]: each response's row of `weights`
    interaction_rows: Integers,  # [responses]: each response's row of `erase` and `add`
    offsets: Integers,  # [histories + 1]
    d_reads: Floats,  # [responses, width]
    d_weights: Floats,  # added to, as are the next three
    d_erase: Floats,
    d_add: Floats,
    d_initial: Floats,
    checkpoints: Floats,  # scratch [segments, width / LANES, TILE_SIZE]
    d_strip: Floats,  # scratch [width / LANES, TILE_SIZE], zero before and after
    replayed: Floats,  # scratch [SEGMENT_STEPS, TILE_SIZE]: a tile before each step of a segment
    d_weight_terms: Floats,  # scratch [SEGMENT_STEPS, TILE_SIZE], zero before and after
    slots: int,  # a multiple of TILE_ROWS
    width: int,
    start: int,  # this thread's histories
    stop: int,
) -> None:
    """Backpropagate through DKVMN's scan, for one history and one strip of slots at a time.

    `d_strip` carries the gradient of the strip's memory from each segment to the one before it. It
    and `checkpoints` store whole tiles in turn, so a column's tile is at `column * TILE_ROWS`.
    `d_weight_terms` collects the slot weights' gradients, still to be summed across lanes.
    """
    for history in range(start, stop):
        history_start = offsets[history]
        history_stop = offsets[history + 1]
        segments = (history_stop - history_start + SEGMENT_STEPS - 1) // SEGMENT_STEPS
        for slot in range(0, slots, TILE_ROWS):
            # 1. Run the writes forward, and save the memory at the start of each segment.
            for column in range(0, width, LANES):
                memory = load_tile(initial + (slot * width + column), width)
                store_tile(checkpoints + column * TILE_ROWS, LANES, memory)
                for segment in range(1, segments):
                    segment_start = history_start + segment * SEGMENT_STEPS
                    for t in range(segment_start - SEGMENT_STEPS, segment_start):
                        slot_weights = weights + (exercise_rows[t] * slots + slot)
                        write_offset = interaction_rows[t] * width + column
                        memory = _write_tile(
                            memory, slot_weights, erase + write_offset, add + write_offset
                        )
                    store_tile(checkpoints + (segment * width + column) * TILE_ROWS, LANES, memory)

            # 2. Take the segments from last to first.
            for segment in range(segments - 1, -1, -1):
                segment_start = history_start + segment * SEGMENT_STEPS
                segment_stop = min(segment_start + SEGMENT_STEPS, history_stop)
                for column in range(0, width, LANES):
                    # Replay the segment from its checkpoint, and keep the tile before each step.
                    memory = load_tile(checkpoints + (segment * width + column) * TILE_ROWS, LANES)
                    for t in range(segment_start, segment_stop):
                        store_tile(replayed + (t - segment_start) * TILE_SIZE, LANES, memory)
                        slot_weights = weights + (exercise_rows[t] * slots + slot)
                        write_offset = interaction_rows[t] * width + column
                        memory = _write_tile(
                            memory, slot_weights, erase + write_offset, add + write_offset
                        )

                    # Go back through the segment's steps.
                    d_memory = load_tile(d_strip + column * TILE_ROWS, LANES)
                    for t in range(segment_stop - 1, segment_start - 1, -1):
                        slot_weights = weights + (exercise_rows[t] * slots + slot)
                        write_offset = interaction_rows[t] * width + column
                        step_offset = (t - segment_start) * TILE_SIZE
                        d_read = load(d_reads + (t * width + column))
                        d_memory = _backward_step(
                            d_memory=d_memory,
                            memory=replayed + step_offset,
                            slot_weights=slot_weights,
                            e=load(erase + write_offset),
                            a=load(add + write_offset),
                            d_read=d_read,
                            d_weight_terms=d_weight_terms + step_offset,
                            d_erase=d_erase + write_offset,
                            d_add=d_add + write_offset,
                        )
                    store_tile(d_strip + column * TILE_ROWS, LANES, d_memory)

                # Summing across lanes is slow, so it is done once, after all the columns.
                for t in range(segment_start, segment_stop):
                    terms = d_weight_terms + (t - segment_start) * TILE_SIZE
                    d_slot_weights = d_weights + (exercise_rows[t] * slots + slot)
                    add_lane_sums(d_slot_weights, load_tile(terms, LANES))
                    store_tile(terms, LANES, zero_tile())

            # 3. The gradient that has reached the history's start is the initial memory's.
            for column in range(0, width, LANES):
                target = d_initial + (slot * width + column)
                source = d_strip + column * TILE_ROWS
                store_tile(target, width, load_tile(target, width) + load_tile(source, LANES))
                store_tile(source, LANES, zero_tile())


class _MemoryScan(torch.autograd.Function):
    """`memory_scan`, with the slots and the columns already padded to whole tiles."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor,
        erase: Tensor,
        add: Tensor,
        initial: Tensor,
        exercise_rows: Tensor,
        interaction_rows: Tensor,
        packing: Packing,
    ) -> Tensor:
        slots, width = initial.shape
        costs = packing.lengths * (slots * width)
        reads = empty(packing.responses, width)
        run_share = partial(
            _forward,
            weights=weights,
            erase=erase,
            add=add,
            initial=initial,
            exercise_rows=exercise_rows,
            interaction_rows=interaction_rows,
            offsets=packing.offsets,
            reads=reads,
            slots=slots,
            width=width,
        )
        parallel_over_histories(run_share, costs)
        ctx.save_for_backward(weights, erase, add, initial, exercise_rows, interaction_rows)
        ctx.packing = packing
        ctx.costs = costs
        return reads

    @staticmethod
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        weights, erase, add, initial, exercise_rows, interaction_rows = ctx.saved_tensors
        slots, width = initial.shape
        strip_size = TILE_ROWS * width
        max_segments = ctx.packing.longest // SEGMENT_STEPS + 1
        d_reads = d_reads.contiguous()

        def run_share(start: int, stop: int) -> tuple[Tensor, ...]:
            d_weights = torch.zeros_like(weights)
            d_erase = torch.zeros_like(erase)
            d_add = torch.zeros_like(add)
            d_initial = torch.zeros_like(initial)
            _backward(
                weights=weights,
                erase=erase,
                add=add,
                initial=initial,
                exercise_rows=exercise_rows,
                interaction_rows=interaction_rows,
                offsets=ctx.packing.offsets,
                d_reads=d_reads,
                d_weights=d_weights,
                d_erase=d_erase,
                d_add=d_add,
                d_initial=d_initial,
                checkpoints=empty(max_segments, strip_size),
                d_strip=zeros(strip_size),
                replayed=empty(SEGMENT_STEPS, TILE_SIZE),
                d_weight_terms=zeros(SEGMENT_STEPS, TILE_SIZE),
                slots=slots,
                width=width,
                start=start,
                stop=stop,
            )
            return d_weights, d_erase, d_add, d_initial

        partial_sums = parallel_over_histories(run_share, ctx.costs)
        d_weights, d_erase, d_add, d_initial = sum_shares(partial_sums)
        return d_weights, d_erase, d_add, d_initial, None, None, None


def memory_scan(
    weights: Tensor,  # [exercises, slots]
    erase: Tensor,  # [interactions, dim]
    add: Tensor,  # [interactions, dim]
    initial: Tensor,  # [slots, dim]
    exercise_rows: Tensor,  # [responses]: each response's row of `weights`
    interaction_rows: Tensor,  # [responses]: each response's row of `erase` and `add`
    packing: Packing,
) -> Tensor:
    """Return what DKVMN reads from its memory before each response: [responses, dim]."""
    slots, dim = initial.shape
    exercises = weights.size(0)
    interactions = erase.size(0)
    padded_slots = round_up(slots, TILE_ROWS)
    width = round_up(dim, LANES)
    reads = _MemoryScan.apply(
        pad_to(require_shape(weights, exercises, slots), exercises, padded_slots),
        pad_to(require_shape(erase, interactions, dim), interactions, width),
        pad_to(require_shape(add, interactions, dim), interactions, width),
        pad_to(initial, padded_slots, width),
        require_rows(exercise_rows, packing.responses, weights),
        require_rows(interaction_rows, packing.responses, erase),
        packing,
    )
    return reads if dim == width else reads[:, :dim]
