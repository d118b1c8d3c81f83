"""The Triton kernels of DKVMN's memory scan.

A student's memory is a matrix whose rows are called *slots*. A response's *exercise* (what was
asked) gives the slots' weights w. Its *interaction* (that and the answer) gives the erase vector e
and the add vector a. At each response t:

    read = Σ_slot w[slot] · memory[slot]
    memory += w · (a − memory · e)

The columns of the memory evolve independently. So a *program*, one of the copies of a kernel that
run in parallel, holds all the slots of COLUMNS columns in registers, and takes them through one
history. Axis 0 of the grid numbers the histories, and axis 1 the groups of columns.

History h is the responses from `offsets[h]` up to `offsets[h + 1]`. A *checkpoint* is a copy of the
memory, which the forward pass saves every CHECKPOINT_STEPS responses. `d_x` is the gradient of `x`.

No program loads what its own launch stores, so none needs a barrier. Offsets and rows are int64,
and so is every address computed from them. Loops are `while`, since Triton's interpreter cannot
take a `range` of a loaded bound with recent NumPy.
"""

from typing import TypeAlias

import triton
import triton.language as tl

CHECKPOINT_STEPS = tl.constexpr(32)  # how often the forward pass saves the memory
# The backward pass holds this many steps' memories in registers. It divides CHECKPOINT_STEPS.
SEGMENT_STEPS = tl.constexpr(8)
COLUMNS = tl.constexpr(8)

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor

# Triton would otherwise compile a kernel again for some values and alignments of these arguments.
_UNSPECIALISED = ["exercise_rows", "interaction_rows", "offsets", "slots", "dim"]


@triton.jit
def _load_step(
    inputs: tl.tuple,  # pointers to weights, erase, add, exercise_rows and interaction_rows
    t: Value,
    in_history: Value,  # false if `t` is past the history's end
    slot: Value,  # [PADDED_SLOTS, 1]: the slots' indices, padded to a power of two
    column: Value,  # [1, COLUMNS]: the indices of this program's columns
    slots: Value,
    dim: Value,
) -> tuple:
    """Load what response `t` writes: w [PADDED_SLOTS, 1], and e and a [1, COLUMNS].

    Return those three, then the indices of w in `weights`, and of e and a in `erase` and `add`.
    Unless `in_history`, all three are zero, so that writing them leaves the memory as it is.
    """
    weights, erase, add, exercise_rows, interaction_rows = inputs
    w_indices = tl.load(exercise_rows + t, in_history, 0) * slots + slot
    e_indices = tl.load(interaction_rows + t, in_history, 0) * dim + column
    # Not `in_history & …`: Triton 3.9's interpreter turns a broadcast comparison into integers.
    slot_mask = slot < tl.where(in_history, slots, 0)
    column_mask = column < tl.where(in_history, dim, 0)
    w = tl.load(weights + w_indices, slot_mask, 0.0)
    e = tl.load(erase + e_indices, column_mask, 0.0)
    a = tl.load(add + e_indices, column_mask, 0.0)
    return w, e, a, w_indices, e_indices


@triton.jit
def _replay_write(
    memory: Value,
    inputs: tl.tuple,  # pointers to weights, erase, add, exercise_rows and interaction_rows
    t: Value,
    in_history: Value,  # false if `t` is past the history's end
    slot: Value,  # [PADDED_SLOTS, 1]: the slots' indices, padded to a power of two
    column: Value,  # [1, COLUMNS]: the indices of this program's columns
    slots: Value,
    dim: Value,
) -> Value:
    """Return the memory after the write of response `t`, or unchanged unless `in_history`."""
    w, e, a, _w_indices, _e_indices = _load_step(inputs, t, in_history, slot, column, slots, dim)
    return memory + w * (a - memory * e)


@triton.jit(do_not_specialize=[*_UNSPECIALISED, "save_checkpoints"])
def scan_forward(
    weights: Pointer,  # [exercises, slots]
    erase: Pointer,  # [interactions, dim]
    add: Pointer,  # [interactions, dim]
    initial: Pointer,  # [slots, dim]
    exercise_rows: Pointer,  # [responses]: each response's row of `weights`
    interaction_rows: Pointer,  # [responses]: each response's row of `erase` and `add`
    offsets: Pointer,  # [histories + 1]
    checkpoints: Pointer,  # output [responses // CHECKPOINT_STEPS + 1, slots, dim]
    reads: Pointer,  # output [responses, dim]
    slots: Value,
    dim: Value,
    save_checkpoints: Value,  # 0 if no backward pass will follow
    PADDED_SLOTS: tl.constexpr,
) -> None:
    """Write DKVMN's read before each response, for COLUMNS columns of one history's memory."""
    inputs = (weights, erase, add, exercise_rows, interaction_rows)
    start = tl.load(offsets + tl.program_id(0))
    stop = tl.load(offsets + tl.program_id(0) + 1)
    slot = tl.arange(0, PADDED_SLOTS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cell = slot * dim + column
    cell_mask = (slot < slots) & (column < dim)

    memory = tl.load(initial + cell, cell_mask, 0.0)
    t = start
    while t < stop:
        # A history's first step needs no checkpoint. The others then lie CHECKPOINT_STEPS or more
        # apart, across histories too, so t // CHECKPOINT_STEPS gives each a place of its own.
        if (save_checkpoints != 0) & (t > start) & ((t - start) % CHECKPOINT_STEPS == 0):
            tl.store(checkpoints + t // CHECKPOINT_STEPS * slots * dim + cell, memory, cell_mask)
        w, e, a, _w_indices, _e_indices = _load_step(inputs, t, t < stop, slot, column, slots, dim)
        tl.store(reads + t * dim + column, tl.sum(w * memory, 0, keep_dims=True), column < dim)
        memory += w * (a - memory * e)
        t += 1


@triton.jit(do_not_specialize=_UNSPECIALISED)
def scan_backward(
    weights: Pointer,  # this and the next seven are as in `scan_forward`
    erase: Pointer,
    add: Pointer,
    initial: Pointer,
    exercise_rows: Pointer,
    interaction_rows: Pointer,
    offsets: Pointer,
    checkpoints: Pointer,
    d_reads: Pointer,  # [responses, dim]
    d_weights: Pointer,  # this and the next three start at zero, and programs add to them
    d_erase: Pointer,
    d_add: Pointer,
    d_initial: Pointer,
    slots: Value,
    dim: Value,
    PADDED_SLOTS: tl.constexpr,
) -> None:
    """Backpropagate through DKVMN's scan, for COLUMNS columns of one history's memory.

    The history is taken in segments of SEGMENT_STEPS responses, from the last to the first. The
    memories of each segment are recomputed from the nearest checkpoint before it.
    """
    inputs = (weights, erase, add, exercise_rows, interaction_rows)
    start = tl.load(offsets + tl.program_id(0))
    stop = tl.load(offsets + tl.program_id(0) + 1)
    slot = tl.arange(0, PADDED_SLOTS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cell = slot * dim + column
    cell_mask = (slot < slots) & (column < dim)

    d_memory = tl.full((PADDED_SLOTS, COLUMNS), 0.0, tl.float32)
    segment_start = start + (stop - 1 - start) // SEGMENT_STEPS * SEGMENT_STEPS
    while segment_start >= start:
        # 1. Load the nearest checkpoint, and replay the writes up to the segment's start.
        t = segment_start - (segment_start - start) % CHECKPOINT_STEPS
        if t == start:
            memory = tl.load(initial + cell, cell_mask, 0.0)
        else:
            checkpoint = checkpoints + t // CHECKPOINT_STEPS * slots * dim
            memory = tl.load(checkpoint + cell, cell_mask, 0.0)
        while t < segment_start:
            memory = _replay_write(memory, inputs, t, t < stop, slot, column, slots, dim)
            t += 1

        # 2. Replay the segment, and keep the memory before each of its steps.
        memories = (memory,)
        for step in tl.static_range(SEGMENT_STEPS - 1):
            t = segment_start + step
            memory = _replay_write(memory, inputs, t, t < stop, slot, column, slots, dim)
            # Triton has no starred tuples.
            memories = memories + (memory,)  # type: ignore[assignment]  # noqa: RUF005

        # 3. Go back through the segment's steps.
        for step in tl.static_range(SEGMENT_STEPS - 1, -1, -1):
            t = segment_start + step
            memory = memories[step]
            if t < stop:
                w, e, a, w_indices, e_indices = _load_step(
                    inputs, t, t < stop, slot, column, slots, dim
                )
                d_read = tl.load(d_reads + t * dim + column, column < dim, 0.0)
                d_w = tl.sum(memory * d_read + d_memory * (a - memory * e), 1, keep_dims=True)
                d_e = -tl.sum(d_memory * w * memory, 0, keep_dims=True)
                d_a = tl.sum(d_memory * w, 0, keep_dims=True)
                tl.atomic_add(d_weights + w_indices, d_w, slot < slots, sem="relaxed")
                tl.atomic_add(d_erase + e_indices, d_e, column < dim, sem="relaxed")
                tl.atomic_add(d_add + e_indices, d_a, column < dim, sem="relaxed")
                d_memory += w * (d_read - d_memory * e)
        segment_start -= SEGMENT_STEPS
    tl.atomic_add(d_initial + cell, d_memory, cell_mask, sem="relaxed")
