"""Reading rows of a table, and updating only those that were read."""

import math
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.functions import sqrt
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.moves import load_part, store_part
from ktray.kernels.cpu.operands import row_indices, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_rows


@Kernel
def _add_rows(
    table: Floats, rows: Integers, entries: Floats, dim: int, first: int, last: int
) -> None:
    if dim == 1:
        for i in range(first, last):
            table[rows[i]] += entries[i]
        return
    for i in range(first, last):
        for c in range(0, dim, LANES):
            cell, entry = table + (rows[i] * dim + c), entries + (i * dim + c)
            store_part(cell, load_part(cell, dim - c) + load_part(entry, dim - c), dim - c)


def sum_by_row(entries: Tensor, rows: Tensor, count: int) -> Tensor:
    """[count, …]: each row's entries added up. The rows must have been checked."""
    entries, dim = entries.contiguous(), math.prod(entries.shape[1:])

    def share(first: int, last: int) -> tuple[Tensor, ...]:
        table = zeros(count, *entries.shape[1:])
        _add_rows(table, rows, entries, dim, first, last)
        return (table,)

    return add_up(over_rows(share, len(rows), dim))[0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.count = len(table)
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        return sum_by_row(d_out, ctx.saved_tensors[0], ctx.count), None


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """[responses, dim]."""
    return _Gather.apply(table, row_indices(rows, len(rows), table))


@Kernel
def _adamw(
    table: Floats, mean: Floats, square: Floats, rows: Integers, gradient: Floats,
    latest: Integers, earlier: Integers, entries: int, dim: int, keep: float,
    mean_rate: float, square_rate: float, step_size: float, unbias: float, eps: float,
) -> None:  # fmt: skip
    # Chain each row's entries together. Only listed rows of `latest` are touched, so the cost
    # does not depend on the table's size.
    for i in range(entries):
        latest[rows[i]] = -1
    for i in range(entries):
        earlier[i] = latest[rows[i]]
        latest[rows[i]] = i
    for i in range(entries):
        if latest[rows[i]] != i:
            continue
        for c in range(0, dim, LANES):
            cell, left = rows[i] * dim + c, dim - c
            g, j = load_part(gradient + (i * dim + c), left), earlier[i]
            while j >= 0:
                g, j = g + load_part(gradient + (j * dim + c), left), earlier[j]
            m, v = load_part(mean + cell, left), load_part(square + cell, left)
            m += mean_rate * (g - m)
            v += square_rate * (g * g - v)
            x = load_part(table + cell, left) * keep - step_size * m / (sqrt(v) * unbias + eps)
            store_part(mean + cell, m, left)
            store_part(square + cell, v, left)
            store_part(table + cell, x, left)


def adamw_rows(
    table: Tensor,  # [rows, dim], updated in place, as are its two moments
    mean: Tensor,
    square: Tensor,
    rows: Tensor,  # [entries], with repeats
    gradient: Tensor,  # [entries, dim]; the entries of one row add up
    *,
    step: int,
    learning_rate: float,
    weight_decay: float,
    betas: tuple[float, float],
    eps: float,
) -> None:
    """AdamW on the listed rows of a large embedding table. Other rows stay as they are."""
    entries, targets = len(rows), (table, mean, square)
    dense = [shaped(target, *table.shape) for target in targets]
    _adamw(
        *dense, row_indices(rows, entries, table), shaped(gradient, entries, *table.shape[1:]),
        torch.empty(len(table), dtype=torch.int64), torch.empty(entries, dtype=torch.int64),
        entries, math.prod(table.shape[1:]), 1 - learning_rate * weight_decay,
        1 - betas[0], 1 - betas[1], learning_rate / (1 - betas[0] ** step),
        (1 - betas[1] ** step) ** -0.5, eps,
    )  # fmt: skip
    for target, updated in zip(targets, dense, strict=True):
        if updated is not target:
            target.detach().copy_(updated)
