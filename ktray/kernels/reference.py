"""Each op on packed histories, in plain PyTorch. The other paths must compute the same.

A table has a row for each distinct value in the batch, and `rows` [responses] index it.
`rate` is the probability of dropping an element: 0 outside training.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels import equations
from ktray.sequences.packing import Packing


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """[responses, dim]."""
    return table.index_select(0, rows)


def shifted_rows(
    table: Tensor, rows: Tensor, activation: str, directions: Tensor, *amounts: Tensor
) -> Tensor:
    """table[rows] + amounts @ directions, then `sigmoid`, `tanh` or `relu` if one is named.

    The amounts are [responses, k] each, and stand side by side. Returns [responses, dim].
    """
    shifted = torch.addmm(gather(table, rows), torch.cat(amounts, 1), directions)
    return getattr(torch, activation)(shifted) if activation else shifted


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
    w = packing.pad(gather(weights, exercise_rows))
    e = packing.pad(gather(erase, interaction_rows))
    a = packing.pad(gather(add, interaction_rows))
    return packing.unpad(equations.memory_scan(w, e, a, initial))


def linear(x: Tensor, layer: nn.Linear, activation: str = "") -> Tensor:
    """layer(x) on [rows, dim], then `sigmoid` or `tanh` if one is named."""
    return getattr(torch, activation)(layer(x)) if activation else layer(x)


def tanh_readout(
    x: Tensor, matrix: Tensor, table: Tensor, rows: Tensor, output: nn.Linear, rate: float
) -> Tensor:
    """output(dropout(tanh(x @ matrixᵀ + table[rows]))): [responses]."""
    summary = torch.tanh(torch.addmm(gather(table, rows), x, matrix.t()))
    return output(dropout(summary, rate)).view(-1)


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Each of [responses, dim] attends to its own row and the earlier ones; a slope a head."""
    distance = equations.distances(packing.longest, queries.device)
    weights = equations.biased_weights(packing.pad(queries), packing.pad(keys), slopes, distance)
    return packing.unpad(equations.mix_values(weights, packing.pad(values)))


def monotonic_attention(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, lag: int, packing: Packing
) -> Tensor:
    """AKT's attention, with a decay a head. A `lag` of 1 hides each response's own row."""
    distance = equations.distances(packing.longest, queries.device)
    distance = distance.masked_fill(distance < lag, -1)
    weights = equations.monotonic_weights(packing.pad(queries), packing.pad(keys), decay, distance)
    return packing.unpad(equations.mix_values(weights, packing.pad(values)))


def lstm_scan(
    layer: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, *shift: Tensor
) -> Tensor:
    """A one-layer, batch-first LSTM's output before each response: zeros before the first.

    `shift` has the directions and the amounts of `shifted_rows`, if the inputs have any.
    """
    inputs = shifted_rows(table, rows, "", *shift) if shift else gather(table, rows)
    after, _ = layer(packing.pad(inputs))
    return packing.unpad(functional.pad(after, (0, 0, 1, -1)))


def dropout(x: Tensor, rate: float) -> Tensor:
    return functional.dropout(x, rate, training=rate > 0)


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return dropout(torch.relu(x), rate)


def residual_norm(x: Tensor, branch: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    """norm(x + dropout(branch)), on [responses, dim]."""
    return norm(x + dropout(branch, rate))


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
    g = torch.zeros_like(table).index_add_(0, rows, gradient)[rows]
    m = mean[rows].lerp(g, 1 - betas[0])
    v = square[rows].lerp(g * g, 1 - betas[1])
    change = (m / (1 - betas[0] ** step)) / ((v / (1 - betas[1] ** step)).sqrt() + eps)
    table[rows] = table[rows] * (1 - learning_rate * weight_decay) - learning_rate * change
    mean[rows], square[rows] = m, v
