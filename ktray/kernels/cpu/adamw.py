"""Fused `reference.adamw_rows`: an AdamW step on only those rows of a table that a batch used.

The gradient is sparse: its *entry* i is `gradient[i]`, and belongs to the table's row `rows[i]`.
The kernel sees tensors as pointers. `load_partial(pointer, n)` and `store_partial` move LANES (16)
floats at once, or only n if that is fewer.
"""

import math

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.loads import load_partial, store_partial
from ktray.kernels.cpu.operands import require_rows, require_shape
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.vector_math import sqrt

NO_ENTRY = -1


@Kernel
def _update_rows(
    table: Floats,  # [table rows, dim], updated in place, as are the next two
    mean: Floats,  # Adam's first moment
    square: Floats,  # Adam's second moment
    rows: Integers,  # [entries], with repeats
    gradient: Floats,  # [entries, dim]
    last_entry: Integers,  # scratch [table rows]: the last entry of each row
    previous_entry: Integers,  # scratch [entries]: the entry before this one with the same row
    entries: int,
    dim: int,
    decay_factor: float,  # 1 − learning rate · weight decay
    mean_rate: float,  # 1 − β₁
    square_rate: float,  # 1 − β₂
    step_size: float,  # learning rate / (1 − β₁^step)
    bias_correction: float,  # 1 / √(1 − β₂^step)
    eps: float,
) -> None:
    """Sum the gradient's entries for each listed row, and take one AdamW step on that row."""
    # Link the entries of each row into a list. Only the listed rows of `last_entry` are touched, so
    # the cost does not depend on the table's size.
    for entry in range(entries):
        last_entry[rows[entry]] = NO_ENTRY
    for entry in range(entries):
        previous_entry[entry] = last_entry[rows[entry]]
        last_entry[rows[entry]] = entry

    for entry in range(entries):
        if last_entry[rows[entry]] != entry:
            continue  # Each row is updated once, at its last entry.
        for c in range(0, dim, LANES):
            element = rows[entry] * dim + c
            remaining = dim - c

            g = load_partial(gradient + (entry * dim + c), remaining)
            earlier = previous_entry[entry]
            while earlier != NO_ENTRY:
                g += load_partial(gradient + (earlier * dim + c), remaining)
                earlier = previous_entry[earlier]

            m = load_partial(mean + element, remaining)
            v = load_partial(square + element, remaining)
            m += mean_rate * (g - m)
            v += square_rate * (g * g - v)
            decayed = load_partial(table + element, remaining) * decay_factor
            updated = decayed - step_size * m / (sqrt(v) * bias_correction + eps)
            store_partial(mean + element, m, remaining)
            store_partial(square + element, v, remaining)
            store_partial(table + element, updated, remaining)


def adamw_rows(
    table: Tensor,  # [rows, dim], updated in place, as are its two moments
    mean: Tensor,  # Adam's running mean of the gradient
    square: Tensor,  # Adam's running mean of the squared gradient
    rows: Tensor,  # [entries]: the table's row for each entry of a sparse gradient; may repeat
    gradient: Tensor,  # [entries, dim]; the entries of one row add up
    *,
    step: int,  # counts from 1
    learning_rate: float,
    weight_decay: float,
    betas: tuple[float, float],
    eps: float,
) -> None:
    """Take an AdamW step on the listed rows of a large embedding table, and on no other row."""
    entries = len(rows)
    row_shape = table.shape[1:]
    beta1, beta2 = betas
    originals = {"table": table, "mean": mean, "square": square}
    contiguous = {name: require_shape(x, *table.shape) for name, x in originals.items()}
    _update_rows(
        **contiguous,
        rows=require_rows(rows, entries, table),
        gradient=require_shape(gradient, entries, *row_shape),
        last_entry=torch.empty(len(table), dtype=torch.int64),
        previous_entry=torch.empty(entries, dtype=torch.int64),
        entries=entries,
        dim=math.prod(row_shape),
        decay_factor=1 - learning_rate * weight_decay,
        mean_rate=1 - beta1,
        square_rate=1 - beta2,
        step_size=learning_rate / (1 - beta1**step),
        bias_correction=(1 - beta2**step) ** -0.5,
        eps=eps,
    )
    # Where a tensor was not contiguous, the kernel has updated a copy of it.
    for name, original in originals.items():
        if contiguous[name] is not original:
            original.detach().copy_(contiguous[name])
