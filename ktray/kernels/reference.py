"""Each op in plain PyTorch. The fused kernels must compute the same results.

The ops work on packed histories: a batch's responses lie end to end, without padding, and a
`Packing` says where each history starts. A `table` has one row for each distinct value in the
batch, such as a skill, and `rows` [responses] says which row each response uses.
`rate` is the probability of dropping an element: 0 outside training.

A *response* is one answer of one student, and a *history* is a student's responses in order. In
DKVMN, an *exercise* is what was asked, an *interaction* is that together with the answer, and
*slots* are the rows of a student's memory.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels import equations, trait_filter
from ktray.kernels.trait_filter import Belief, FilterInputs
from ktray.sequences.packing import Packing


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`: [responses, dim]."""
    return table.index_select(0, rows)


def shifted_rows(
    table: Tensor, rows: Tensor, activation: str, directions: Tensor, *amounts: Tensor
) -> Tensor:
    """Return `activation(table[rows] + cat(amounts, 1) @ directions)`: [responses, dim].

    This shifts each response's embedding along `directions` [k, dim]. The amounts, [responses, k]
    once joined, say how far. `activation` is `sigmoid`, `tanh`, `relu`, or empty for none.
    """
    shifted = torch.addmm(gather(table, rows), torch.cat(amounts, 1), directions)
    return getattr(torch, activation)(shifted) if activation else shifted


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
    w = packing.pad(gather(weights, exercise_rows))
    e = packing.pad(gather(erase, interaction_rows))
    a = packing.pad(gather(add, interaction_rows))
    return packing.unpad(equations.memory_scan(w, e, a, initial))


def linear(x: Tensor, layer: nn.Linear, activation: str = "") -> Tensor:
    """Return `activation(layer(x))` for `x` [rows, dim].

    `activation` is `sigmoid`, `tanh`, or empty for none. The fused op takes no other.
    """
    return getattr(torch, activation)(layer(x)) if activation else layer(x)


def tanh_readout(
    x: Tensor, matrix: Tensor, table: Tensor, rows: Tensor, output: nn.Linear, rate: float
) -> Tensor:
    """Return DKVMN's logits, `output(dropout(tanh(x @ matrixᵀ + table[rows])))`: [responses].

    `x` [responses, dim] is what was read from the memory, and `matrix` is [hidden, dim]. `table`
    [exercises, hidden] is each exercise's own term, and `output` maps `hidden` to one logit.
    """
    summary = torch.tanh(torch.addmm(gather(table, rows), x, matrix.t()))
    return output(dropout(summary, rate)).view(-1)


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Let each response attend to itself and to the earlier ones of its history: [responses, dim].

    `slopes` [heads] lower each score by slope · log(1 + distance).
    """
    distance = equations.distances(packing.longest, queries.device)
    weights = equations.biased_weights(packing.pad(queries), packing.pad(keys), slopes, distance)
    return packing.unpad(equations.mix_values(weights, packing.pad(values)))


def monotonic_attention(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, lag: int, packing: Packing
) -> Tensor:
    """Apply AKT's attention, whose scores shrink with distance at the rates `decay` [heads].

    With a `lag` of 0 a response attends to itself and to earlier ones, and with 1 only to earlier
    ones. Returns [responses, dim].
    """
    distance = equations.distances(packing.longest, queries.device)
    distance = distance.masked_fill(distance < lag, -1)  # A negative distance hides the key.
    weights = equations.monotonic_weights(packing.pad(queries), packing.pad(keys), decay, distance)
    return packing.unpad(equations.mix_values(weights, packing.pad(values)))


def lstm_scan(
    layer: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, *shift: Tensor
) -> Tensor:
    """Return a batch-first LSTM's hidden state before each response.

    The inputs are `table[rows]`, and the state before a history's first response is zero. If given,
    `shift` is `(directions, *amounts)`, and `cat(amounts, 1) @ directions` is added to the inputs.
    """
    inputs = shifted_rows(table, rows, "", *shift) if shift else gather(table, rows)
    after, _ = layer(packing.pad(inputs))
    before = functional.pad(after, (0, 0, 1, -1))  # one step later in time, starting with zeros
    return packing.unpad(before)


def trait_scan(inputs: FilterInputs, cells_back: Tensor, packing: Packing) -> tuple[Tensor, Belief]:
    """Run the filter of `irt`. Return the logits [responses], and the beliefs after each response.

    `trait_filter.scan` describes the arguments. The beliefs [responses, width] have no gradient.
    """
    *by_response, drift, is_lasting = inputs
    padded = FilterInputs._make([*map(packing.pad, by_response), drift, is_lasting])
    logits, after = trait_filter.scan(padded, packing.pad(cells_back))
    return packing.unpad(logits), Belief._make(packing.unpad(part.detach()) for part in after)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, and scale the others by 1 / (1 − rate)."""
    return functional.dropout(x, rate, training=rate > 0)


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return dropout(torch.relu(x), rate)


def residual_norm(x: Tensor, branch: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    """Return `norm(x + dropout(branch, rate))`, for `x` and `branch` [responses, dim]."""
    return norm(x + dropout(branch, rate))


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
    beta1, beta2 = betas
    # Each repeat of a row gets the row's whole gradient, so all of them write the same values.
    g = torch.zeros_like(table).index_add_(0, rows, gradient)[rows]
    m = mean[rows].lerp(g, 1 - beta1)
    v = square[rows].lerp(g * g, 1 - beta2)
    change = (m / (1 - beta1**step)) / ((v / (1 - beta2**step)).sqrt() + eps)
    table[rows] = table[rows] * (1 - learning_rate * weight_decay) - learning_rate * change
    mean[rows] = m
    square[rows] = v
