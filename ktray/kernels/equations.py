"""The papers' equations on padded tensors, in TorchScript's subset of Python.

Exports run these, and the fused kernels are tested against them.

DKVMN keeps a memory for each student, whose rows Mv_i are its *slots*. A question's weights w say
how much it reads from and writes to each slot. In attention, `distance` [queries, keys] is how many
steps a key lies before a query.
"""

import math

import torch
from torch import Tensor


def read_memory(memory: Tensor, weights: Tensor) -> Tensor:
    """Return DKVMN's read, Σ_i w_i Mv_i, for memory [batch, slots, dim] and w [batch, slots]."""
    return torch.bmm(weights.unsqueeze(1), memory).squeeze(1)


def write_memory(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """Return DKVMN's memory after a write: Mv_i ⊙ (1 − w_i e) + w_i a, for each slot i.

    It is computed as Mv_i + w_i (a − Mv_i ⊙ e), which passes over the memory twice and not four
    times. `erase` and `add` are [batch, dim].
    """
    change = torch.addcmul(add.unsqueeze(1), memory, erase.unsqueeze(1), value=-1)
    return torch.addcmul(memory, weights.unsqueeze(2), change)


def memory_scan(weights: Tensor, erase: Tensor, add: Tensor, initial: Tensor) -> Tensor:
    """Return what DKVMN reads at each step, before that step's write: [batch, time, dim].

    weights is [batch, time, slots], erase and add [batch, time, dim], initial [slots, dim].
    """
    memory = initial.expand(weights.size(0), -1, -1)
    reads = []
    w = weights.unbind(1)
    e = erase.unbind(1)
    a = add.unbind(1)
    for t in range(len(w)):
        reads.append(read_memory(memory, w[t]))
        memory = write_memory(memory, w[t], e[t], a[t])
    return torch.stack(reads, 1)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshape [batch, time, dim] to [batch, heads, time, dim / heads]."""
    return x.reshape(x.size(0), x.size(1), heads, -1).transpose(1, 2)


def mix_values(weights: Tensor, values: Tensor) -> Tensor:
    """Return each query's weighted sum of the values, with the heads joined: [batch, queries, dim].

    weights is [batch, heads, queries, keys], and values [batch, keys, dim].
    """
    return (weights @ split_heads(values, weights.size(1))).transpose(1, 2).flatten(2)


def distances(time: int, device: torch.device) -> Tensor:
    """Return how many steps each key lies before each query, negative if after: [time, time]."""
    steps = torch.arange(time, device=device)
    return steps.unsqueeze(1) - steps


def attention_scores(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    """Return q·k / √d, where d is the size of a head: [batch, heads, queries, keys]."""
    scaled = queries / math.sqrt(queries.size(2) // heads)
    return split_heads(scaled, heads) @ split_heads(keys, heads).transpose(2, 3)


def biased_weights(queries: Tensor, keys: Tensor, slopes: Tensor, distance: Tensor) -> Tensor:
    """Return the attention weights softmax(q·k / √d − slope_h · log(1 + distance)).

    There is a slope for each head h. A key at a negative `distance` [queries, keys] gets no weight.
    The result is [batch, heads, queries, keys].
    """
    bias = -slopes.view(-1, 1, 1) * torch.log1p(distance.clamp(min=0).to(slopes.dtype))
    bias = bias.masked_fill(distance < 0, float("-inf"))
    return torch.softmax(attention_scores(queries, keys, slopes.size(0)) + bias, -1)


def monotonic_weights(queries: Tensor, keys: Tensor, decay: Tensor, distance: Tensor) -> Tensor:
    """Return AKT's attention weights [batch, heads, queries, keys]. See `monotonic_softmax`."""
    return monotonic_softmax(attention_scores(queries, keys, decay.size(0)), decay, distance)


def monotonic_softmax(scores: Tensor, decay: Tensor, distance: Tensor) -> Tensor:
    """Turn scores [batch, heads, queries, keys] into AKT's attention weights.

    Before the softmax, a key's score in head h shrinks by exp(−decay_h · √(distance · later)).
    `later` is the share of the plain attention, softmax(scores), that goes to the keys after it. So
    a key fades faster if more recent keys match the query. As in the authors' code, no gradient
    flows through the plain attention.

    A key at a negative `distance` is masked. A query that sees no key gets weights of zero.
    """
    masked = distance < 0
    # Not −∞, which would give NaN to a query whose keys are all masked.
    plain = torch.softmax(scores.detach().masked_fill(masked, -1e30), -1)
    # The attention on later keys is summed from the far end, because 1 − cumsum cancels badly and
    # the square root magnifies that error.
    later = torch.nn.functional.pad(plain[..., 1:], (0, 1)).flip(-1).cumsum(-1).flip(-1)
    shrink = torch.exp(-decay.view(-1, 1, 1) * torch.sqrt(later * distance.clamp(min=0)))
    return torch.softmax((scores * shrink).masked_fill(masked, -1e30), -1) * ~masked
