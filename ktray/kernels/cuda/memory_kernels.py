"""DKVMN's scan: a program holds a few columns of one history's memory in registers.

No program loads what its own launch stores, so none needs a barrier. Offsets and rows are int64,
and so is every address computed from them. Loops are `while`, since Triton's interpreter cannot
take a `range` of a loaded bound with recent NumPy.
"""

from typing import TypeAlias

import triton
import triton.language as tl

CHECKPOINT_STEPS = tl.constexpr(32)
# The backward pass holds this many steps' memories in registers. It divides CHECKPOINT_STEPS.
HELD_STEPS = tl.constexpr(8)
COLUMNS = tl.constexpr(8)

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor
# Triton would otherwise compile again for each alignment of these slices, and for some sizes.
_VARYING = ["exercise_rows", "interaction_rows", "offsets", "slots", "dim"]


@triton.jit
def _load_step(
    inputs: tl.tuple, at: Value, live: Value, slot: Value, column: Value, slots: Value, dim: Value
) -> tuple:
    """w [slots, 1], e and a [1, columns], and where they lie. Unless `live`, a write of nothing."""
    weights, erase, add, exercise_rows, interaction_rows = inputs
    slot_at = tl.load(exercise_rows + at, live, 0) * slots + slot
    column_at = tl.load(interaction_rows + at, live, 0) * dim + column
    # Not `live & …`: Triton 3.9's interpreter turns a broadcast comparison into integers.
    is_slot, is_column = slot < tl.where(live, slots, 0), column < tl.where(live, dim, 0)
    w = tl.load(weights + slot_at, is_slot, 0.0)
    e = tl.load(erase + column_at, is_column, 0.0)
    a = tl.load(add + column_at, is_column, 0.0)
    return w, e, a, slot_at, column_at


@triton.jit(do_not_specialize=[*_VARYING, "keep"])
def scan_forward(
    weights: Pointer,  # [exercises, slots]
    erase: Pointer,  # [interactions, dim]
    add: Pointer,  # [interactions, dim]
    initial: Pointer,  # [slots, dim]
    exercise_rows: Pointer,  # [responses]
    interaction_rows: Pointer,  # [responses]
    offsets: Pointer,  # [histories + 1]
    checkpoints: Pointer,  # [responses // CHECKPOINT_STEPS + 1, slots, dim], written if `keep`
    reads: Pointer,  # [responses, dim]
    slots: Value,
    dim: Value,
    keep: Value,
    SLOTS: tl.constexpr,
) -> None:
    inputs = (weights, erase, add, exercise_rows, interaction_rows)
    start, end = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
    slot = tl.arange(0, SLOTS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cell, is_cell = slot * dim + column, (slot < slots) & (column < dim)

    memory = tl.load(initial + cell, is_cell, 0.0)
    at = start
    while at < end:
        # A history's first step needs no checkpoint. The others then lie CHECKPOINT_STEPS or more
        # apart, across histories too, so each has a place of its own.
        if (keep != 0) & (at > start) & ((at - start) % CHECKPOINT_STEPS == 0):
            tl.store(checkpoints + at // CHECKPOINT_STEPS * slots * dim + cell, memory, is_cell)
        w, e, a, _slot_at, _column_at = _load_step(inputs, at, at < end, slot, column, slots, dim)
        tl.store(reads + at * dim + column, tl.sum(w * memory, 0, keep_dims=True), column < dim)
        memory += w * (a - memory * e)
        at += 1


@triton.jit(do_not_specialize=_VARYING)
def scan_backward(
    weights: Pointer,
    erase: Pointer,
    add: Pointer,
    initial: Pointer,
    exercise_rows: Pointer,
    interaction_rows: Pointer,
    offsets: Pointer,
    checkpoints: Pointer,
    d_reads: Pointer,
    d_weights: Pointer,  # this and the next three start at zero, and programs add to them
    d_erase: Pointer,
    d_add: Pointer,
    d_initial: Pointer,
    slots: Value,
    dim: Value,
    SLOTS: tl.constexpr,
) -> None:
    """From the end, HELD_STEPS at a time: replay the writes since a checkpoint, then go back."""
    inputs = (weights, erase, add, exercise_rows, interaction_rows)
    start, end = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
    slot = tl.arange(0, SLOTS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cell, is_cell = slot * dim + column, (slot < slots) & (column < dim)

    d_memory = tl.full((SLOTS, COLUMNS), 0.0, tl.float32)
    first = start + (end - 1 - start) // HELD_STEPS * HELD_STEPS
    while first >= start:
        at = first - (first - start) % CHECKPOINT_STEPS
        if at == start:
            memory = tl.load(initial + cell, is_cell, 0.0)
        else:
            saved = checkpoints + at // CHECKPOINT_STEPS * slots * dim
            memory = tl.load(saved + cell, is_cell, 0.0)
        while at < first:
            replayed = _load_step(inputs, at, at < end, slot, column, slots, dim)
            memory += replayed[0] * (replayed[2] - memory * replayed[1])
            at += 1

        held = (memory,)
        for i in tl.static_range(HELD_STEPS - 1):
            step = _load_step(inputs, first + i, first + i < end, slot, column, slots, dim)
            memory += step[0] * (step[2] - memory * step[1])
            # Triton has no starred tuples.
            held = held + (memory,)  # type: ignore[assignment]  # noqa: RUF005

        for i in tl.static_range(HELD_STEPS - 1, -1, -1):
            at, memory = first + i, held[i]
            if at < end:
                w, e, a, slot_at, column_at = _load_step(
                    inputs, at, at < end, slot, column, slots, dim
                )
                d_read = tl.load(d_reads + at * dim + column, column < dim, 0.0)
                d_w = tl.sum(memory * d_read + d_memory * (a - memory * e), 1, keep_dims=True)
                d_e = -tl.sum(d_memory * w * memory, 0, keep_dims=True)
                d_a = tl.sum(d_memory * w, 0, keep_dims=True)
                tl.atomic_add(d_weights + slot_at, d_w, slot < slots, sem="relaxed")
                tl.atomic_add(d_erase + column_at, d_e, column < dim, sem="relaxed")
                tl.atomic_add(d_add + column_at, d_a, column < dim, sem="relaxed")
                d_memory += w * (d_read - d_memory * e)
        first -= HELD_STEPS
    tl.atomic_add(d_initial + cell, d_memory, is_cell, sem="relaxed")
