"""`memory_scan` on CUDA: what is launched, and what is kept for the backward pass."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ktray.kernels import reference
from ktray.kernels.cuda.memory_kernels import CHECKPOINT_STEPS, COLUMNS, scan_backward, scan_forward
from ktray.sequences.packing import Packing

MOST_SLOTS = 256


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
    tables = (weights, erase, add, initial)
    if len(initial) > MOST_SLOTS or any(table.dtype != torch.float32 for table in tables):
        return reference.memory_scan(*tables, exercise_rows, interaction_rows, packing)
    keep = torch.is_grad_enabled() and any(table.requires_grad for table in tables)
    inputs = (*tables, exercise_rows.long(), interaction_rows.long(), packing.offsets.long())
    return _MemoryScan.apply(*(x.contiguous() for x in inputs), keep)


def _launch(kernel: Any, initial: Tensor, offsets: Tensor, *arguments: Tensor | int) -> None:
    """A program for each history and block of columns; a thread holds eight cells of the memory."""
    slots, dim = initial.shape
    padded = max(32, triton.next_power_of_2(slots))
    grid = (len(offsets) - 1, triton.cdiv(dim, COLUMNS.value))
    with torch.cuda.device_of(initial):
        kernel[grid](*arguments, SLOTS=padded, num_warps=padded // 32)


class _MemoryScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, keep = arguments
        initial, rows, _, offsets = inputs[3:]
        slots, dim = initial.shape
        places = len(rows) // CHECKPOINT_STEPS.value + 1 if keep else 1
        checkpoints = initial.new_empty(places, slots, dim)
        reads = initial.new_empty(len(rows), dim)
        _launch(scan_forward, initial, offsets, *inputs, checkpoints, reads, slots, dim, int(keep))
        ctx.save_for_backward(*inputs, checkpoints)
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        initial, offsets = saved[3], saved[6]
        gradients = [torch.zeros_like(table) for table in saved[:4]]
        arguments = (*saved, d_reads.contiguous(), *gradients, *initial.shape)
        _launch(scan_backward, initial, offsets, *arguments)
        return *gradients, None, None, None, None
