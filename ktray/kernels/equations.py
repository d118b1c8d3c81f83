"""The papers' equations on padded tensors, in TorchScript's subset of Python.

Exports run these, and the fused kernels are tested against them.
"""

import math

import torch
from torch import Tensor


def read_memory(memory: Tensor, weights: Tensor) -> Tensor:
    """read = Σ_i w_i Mv_i, for memory [batch, slots, dim] and weights [batch, slots]."""
    return torch.bmm(weights.unsqueeze(1), memory).squeeze(1)


def write_memory(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """Mv_i ⊙ (1 − w_i e) + w_i a, rearranged to pass over the memory twice and not four times."""
    change = torch.addcmul(add.unsqueeze(1), memory, erase.unsqueeze(1), value=-1)
    return torch.addcmul(memory, weights.unsqueeze(2), change)


def memory_scan(weights: Tensor, erase: Tensor, add: Tensor, initial: Tensor) -> Tensor:
    """What each step reads before it writes: [batch, time, dim].

    weights is [batch, time, slots], erase and add [batch, time, dim], initial [slots, dim].
    """
    memory = initial.expand(weights.size(0), -1, -1)
    reads = []
    w, e, a = weights.unbind(1), erase.unbind(1), add.unbind(1)
    for t in range(len(w)):
        reads.append(read_memory(memory, w[t]))
        memory = write_memory(memory, w[t], e[t], a[t])
    return torch.stack(reads, 1)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, time, dim] → [batch, heads, time, dim / heads]."""
    return x.reshape(x.size(0), x.size(1), heads, -1).transpose(1, 2)


def mix_values(weights: Tensor, values: Tensor) -> Tensor:
    """Weights [batch, heads, queries, keys] on values [batch, keys, dim], the heads joined."""
    return (weights @ split_heads(values, weights.size(1))).transpose(1, 2).flatten(2)


def distances(time: int, device: torch.device) -> Tensor:
    """[queries, keys]: how many steps the key lies before the query; negative if after."""
    steps = torch.arange(time, device=device)
    return steps.unsqueeze(1) - steps


def attention_scores(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    """q·k / √d: [batch, heads, queries, keys]."""
    scaled = queries / math.sqrt(queries.size(2) // heads)
    return split_heads(scaled, heads) @ split_heads(keys, heads).transpose(2, 3)


def biased_weights(queries: Tensor, keys: Tensor, slopes: Tensor, distance: Tensor) -> Tensor:
    """softmax(q·k / √d − slope_h · log(1 + distance)) over keys at a distance of 0 or more."""
    bias = -slopes.view(-1, 1, 1) * torch.log1p(distance.clamp(min=0).to(slopes.dtype))
    bias = bias.masked_fill(distance < 0, float("-inf"))
    return torch.softmax(attention_scores(queries, keys, slopes.size(0)) + bias, -1)


def monotonic_weights(queries: Tensor, keys: Tensor, decay: Tensor, distance: Tensor) -> Tensor:
    """AKT's attention over keys at a distance of 0 or more; all zero where there is none.

    A score shrinks by exp(−decay_h · √(distance · the plain attention on later keys)). As in the
    authors' code, no gradient flows through that plain attention.
    """
    return monotonic_softmax(attention_scores(queries, keys, decay.size(0)), decay, distance)


def monotonic_softmax(scores: Tensor, decay: Tensor, distance: Tensor) -> Tensor:
    hidden = distance < 0
    plain = torch.softmax(scores.detach().masked_fill(hidden, -1e30), -1)
    # Summed from the far end: 1 − cumsum cancels badly, and the square root magnifies that.
    later = torch.nn.functional.pad(plain[..., 1:], (0, 1)).flip(-1).cumsum(-1).flip(-1)
    shrink = torch.exp(-decay.view(-1, 1, 1) * torch.sqrt(later * distance.clamp(min=0)))
    return torch.softmax((scores * shrink).masked_fill(hidden, -1e30), -1) * ~hidden
