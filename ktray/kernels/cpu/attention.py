"""SAKT's and AKT's attention: the tables of distances, the scratch space and the gradients."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.attention_loops import BIASED, MONOTONIC
from ktray.kernels.cpu.functions import LOG2_E
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.operands import empty, round_up, shaped, zeros
from ktray.kernels.cpu.threads import over_histories
from ktray.sequences.packing import Packing


@lru_cache(maxsize=16)
def _by_distance(span: int, lag: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mask, the distance and log(1 + distance), for distances from −LANES up: [span] each."""
    steps = torch.arange(-LANES, span - LANES, dtype=torch.float32, device="cpu")
    distance = steps.clamp(min=0)
    return zeros(span).masked_fill(steps < lag, float("-inf")), distance, distance.log1p()


class _Attention(torch.autograd.Function):
    """A `lag` of None is SAKT's, and `decay` its slopes."""

    @staticmethod
    def forward(ctx: Any, packing: Packing, lag: int | None, *tensors: Tensor) -> Tensor:
        queries, _, _, decay = tensors
        heads, dim = len(decay), queries.size(1) // len(decay)
        width, span = round_up(dim, LANES), round_up(packing.longest, LANES) + LANES
        hidden, distance, log_distance = _by_distance(span, lag or 0)
        if lag is None:
            bias, ramp = torch.addr(hidden, decay, log_distance, alpha=-LOG2_E), log_distance
        else:
            bias, ramp = hidden.repeat(heads, 1), distance
        forward, ctx.kernel = BIASED if lag is None else MONOTONIC
        ctx.layout = bias, ramp, packing.offsets, heads, dim, width, span
        ctx.costs = packing.lengths * (packing.lengths // 2 + LANES) * queries.size(1)
        ctx.save_for_backward(*tensors)
        out = empty(*queries.shape)

        def attend(first: int, last: int) -> None:
            scratch = empty(4, span, width), empty(3, span, LANES)
            forward(*tensors, *ctx.layout, *scratch, out, first, last)

        over_histories(attend, ctx.costs)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        tensors, d_out = ctx.saved_tensors, d_out.contiguous()
        heads, _, width, span = ctx.layout[-4:]
        d_inputs = [empty(*d_out.shape) for _ in range(3)]
        d_decay = empty(len(ctx.costs), heads, LANES)

        def attend(first: int, last: int) -> None:
            scratch = empty(7, span, width), empty(4, span, LANES)
            ctx.kernel(*tensors, *ctx.layout, *scratch, d_out, *d_inputs, d_decay, first, last)

        over_histories(attend, ctx.costs)
        return None, None, *d_inputs, d_decay.sum((0, 2))


def _attend(packing: Packing, lag: int | None, decay: Tensor, *inputs: Tensor) -> Tensor:
    heads, dim = len(decay), inputs[0].size(1)
    if dim % heads:
        raise ValueError(f"{heads} heads do not divide a width of {dim}. Change one of them.")
    checked = (shaped(x, packing.responses, dim) for x in inputs)
    return _Attention.apply(packing, lag, *checked, shaped(decay, heads))


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Each of [responses, dim] attends to its own row and the earlier ones; a slope a head."""
    return _attend(packing, None, slopes, queries, keys, values)


def monotonic_attention(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, lag: int, packing: Packing
) -> Tensor:
    """AKT's attention, with a decay a head. A `lag` of 1 hides each response's own row."""
    return _attend(packing, lag, decay, queries, keys, values)
