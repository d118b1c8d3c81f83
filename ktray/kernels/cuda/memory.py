"""Fused `reference.memory_scan` on CUDA. This module launches `memory_kernels`.

A student's memory is a matrix whose rows are called *slots*. A response's *exercise* (what was
asked) selects a row of the slots' `weights`. Its *interaction* (that and the answer) selects a row
of `erase` and `add`. History h is the responses from `offsets[h]` up to `offsets[h + 1]`.

A launch runs a *program*, one copy of the kernel, for each point of a *grid*. A program's threads
come in *warps* of 32. `d_x` is the gradient of `x`.
"""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ktray.kernels import reference
from ktray.kernels.cuda.memory_kernels import CHECKPOINT_STEPS, COLUMNS, scan_backward, scan_forward
from ktray.sequences.packing import Packing

MAX_SLOTS = 256
WARP_THREADS = 32


def memory_scan(
    weights: Tensor,  # [exercises, slots]
    erase: Tensor,  # [interactions, dim]
    add: Tensor,  # [interactions, dim]
    initial: Tensor,  # [slots, dim]
    exercise_rows: Tensor,  # [responses]: each response's row of `weights`
    interaction_rows: Tensor,  # [responses]: each response's row of `erase` and `add`
    packing: Packing,
) -> Tensor:
    """Return what DKVMN reads from its memory before each response: [responses, dim].

    Memories of more than MAX_SLOTS slots, and dtypes other than float32, run as the reference.
    """
    tables = (weights, erase, add, initial)
    is_float32 = all(table.dtype == torch.float32 for table in tables)
    if len(initial) > MAX_SLOTS or not is_float32:
        return reference.memory_scan(*tables, exercise_rows, interaction_rows, packing)
    needs_backward = torch.is_grad_enabled() and any(table.requires_grad for table in tables)
    return _MemoryScan.apply(
        weights.contiguous(),
        erase.contiguous(),
        add.contiguous(),
        initial.contiguous(),
        exercise_rows.long().contiguous(),
        interaction_rows.long().contiguous(),
        packing.offsets.long().contiguous(),
        needs_backward,
    )


def _launch(kernel: Any, *, initial: Tensor, offsets: Tensor, **arguments: Tensor | int) -> None:
    """Launch a kernel with one program for each history and each COLUMNS columns of the memory.

    A program has as many threads as padded slots, so each thread holds COLUMNS cells.
    """
    slots, dim = initial.shape
    histories = len(offsets) - 1
    padded_slots = max(WARP_THREADS, triton.next_power_of_2(slots))
    grid = (histories, triton.cdiv(dim, COLUMNS.value))
    with torch.cuda.device_of(initial):
        kernel[grid](
            **arguments,
            initial=initial,
            offsets=offsets,
            slots=slots,
            dim=dim,
            PADDED_SLOTS=padded_slots,
            num_warps=padded_slots // WARP_THREADS,
        )


class _MemoryScan(torch.autograd.Function):
    """DKVMN's scan, which saves the memory only every CHECKPOINT_STEPS steps for its gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor,
        erase: Tensor,
        add: Tensor,
        initial: Tensor,
        exercise_rows: Tensor,
        interaction_rows: Tensor,
        offsets: Tensor,
        needs_backward: bool,
    ) -> Tensor:
        slots, dim = initial.shape
        responses = len(exercise_rows)
        # Without a backward pass no memory is saved, but the kernel still takes a tensor for it.
        checkpoint_count = responses // CHECKPOINT_STEPS.value + 1 if needs_backward else 1
        checkpoints = initial.new_empty(checkpoint_count, slots, dim)
        reads = initial.new_empty(responses, dim)
        _launch(
            scan_forward,
            weights=weights,
            erase=erase,
            add=add,
            initial=initial,
            exercise_rows=exercise_rows,
            interaction_rows=interaction_rows,
            offsets=offsets,
            checkpoints=checkpoints,
            reads=reads,
            save_checkpoints=int(needs_backward),
        )
        ctx.save_for_backward(
            weights, erase, add, initial, exercise_rows, interaction_rows, offsets, checkpoints
        )
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        weights, erase, add, initial, exercise_rows, interaction_rows, offsets, checkpoints = saved
        # Zeros, because every program adds its part to these.
        d_weights = torch.zeros_like(weights)
        d_erase = torch.zeros_like(erase)
        d_add = torch.zeros_like(add)
        d_initial = torch.zeros_like(initial)
        _launch(
            scan_backward,
            weights=weights,
            erase=erase,
            add=add,
            initial=initial,
            exercise_rows=exercise_rows,
            interaction_rows=interaction_rows,
            offsets=offsets,
            checkpoints=checkpoints,
            d_reads=d_reads.contiguous(),
            d_weights=d_weights,
            d_erase=d_erase,
            d_add=d_add,
            d_initial=d_initial,
        )
        return d_weights, d_erase, d_add, d_initial, None, None, None, None
