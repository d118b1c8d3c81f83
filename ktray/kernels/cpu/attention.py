"""Fused `reference.causal_attention` (SAKT) and `reference.monotonic_attention` (AKT).

This module prepares the buffers for `attention_kernels`, which holds the loops. The students'
histories lie end to end without padding, and `packing` says where each starts. Each thread takes a
*share* of them, from `start` to `stop`.

The kernels work on LANES (16) floats at once. In `_Attention`, `dim` is the size of one head, and
`width` is that rounded up to a multiple of LANES. `span` is the longest history's length, rounded
up likewise, plus ZERO_DISTANCE: the index of distance 0 in an array that is indexed by distance.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ktray.kernels.cpu.attention_kernels import BIASED, MONOTONIC, ZERO_DISTANCE
from ktray.kernels.cpu.operands import empty, require_shape, round_up, zeros
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.threads import parallel_over_histories
from ktray.kernels.cpu.vector_math import LOG2_E
from ktray.sequences.packing import Packing


class _DistanceTables(NamedTuple):
    """Arrays [span] whose entry `ZERO_DISTANCE + d` is for a key d steps before the query."""

    mask: Tensor  # 0 where the query may see the key, and otherwise −∞
    distance: Tensor  # d, or 0 where d is negative
    log_distance: Tensor  # log(1 + distance)


@lru_cache(maxsize=16)
def _distance_tables(span: int, lag: int) -> _DistanceTables:
    """Return the tables for queries that see only the keys at least `lag` steps before them."""
    steps = torch.arange(-ZERO_DISTANCE, span - ZERO_DISTANCE, dtype=torch.float32, device="cpu")
    mask = zeros(span).masked_fill(steps < lag, float("-inf"))
    distance = steps.clamp(min=0)
    return _DistanceTables(mask, distance, distance.log1p())


class _Attention(torch.autograd.Function):
    """Attention in which each head's `decay` says how fast it discounts distant keys.

    If `monotonic` (AKT), scores are multiplied by a factor that falls with distance. Otherwise
    (SAKT), they are lowered by decay · log(1 + distance). A query sees only the keys that are at
    least `lag` steps before it.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,  # [responses, heads · dim], as are keys and values
        keys: Tensor,
        values: Tensor,
        decay: Tensor,  # [heads]
        packing: Packing,
        monotonic: bool,
        lag: int,
    ) -> Tensor:
        heads = len(decay)
        dim = queries.size(1) // heads
        width = round_up(dim, LANES)
        span = round_up(packing.longest, LANES) + ZERO_DISTANCE
        tables = _distance_tables(span, lag)
        if monotonic:
            kernels = MONOTONIC
            bias = tables.mask.repeat(heads, 1)
            distances = tables.distance
        else:
            kernels = BIASED
            # [heads, span]: mask − decay · log(1 + distance). The kernels' softmax uses 2^x in
            # place of e^x, so every term of a score is multiplied by log₂(e).
            bias = torch.addr(tables.mask, decay, tables.log_distance, alpha=-LOG2_E)
            distances = tables.log_distance
        layout = {  # the arguments that both kernels take, besides the inputs and the scratch
            "bias": bias,
            "distances": distances,
            "offsets": packing.offsets,
            "heads": heads,
            "dim": dim,
            "width": width,
            "span": span,
        }
        # Estimate each history's work, so that the threads get equal amounts.
        mean_keys_per_query = packing.lengths // 2 + LANES
        costs = packing.lengths * mean_keys_per_query * queries.size(1)
        out = empty(*queries.shape)

        def run_share(start: int, stop: int) -> None:
            kernels.forward(
                queries=queries,
                keys=keys,
                values=values,
                out=out,
                decay=decay,
                **layout,
                head_buffers=empty(3, span, width),  # one head's queries, keys and values
                block_buffers=empty(3, span, LANES),  # weights, and AKT's two decay terms
                columns=empty(width, LANES),
                start=start,
                stop=stop,
            )

        parallel_over_histories(run_share, costs)
        ctx.save_for_backward(queries, keys, values, decay)
        ctx.kernels = kernels
        ctx.layout = layout
        ctx.costs = costs
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, decay = ctx.saved_tensors
        span = ctx.layout["span"]
        width = ctx.layout["width"]
        histories = len(ctx.costs)
        d_out = d_out.contiguous()
        d_queries = empty(*queries.shape)
        d_keys = empty(*keys.shape)
        d_values = empty(*values.shape)
        d_decay = empty(histories, len(decay), LANES)  # partial sums, which are added up below

        def run_share(start: int, stop: int) -> None:
            ctx.kernels.backward(
                queries=queries,
                keys=keys,
                values=values,
                d_out=d_out,
                d_queries=d_queries,
                d_keys=d_keys,
                d_values=d_values,
                d_decay=d_decay,
                decay=decay,
                **ctx.layout,
                head_buffers=empty(6, span, width),  # as in `forward`, and three gradients
                block_buffers=empty(4, span, LANES),  # as in `forward`, and the scores' gradient
                columns=empty(width, LANES),
                start=start,
                stop=stop,
            )

        parallel_over_histories(run_share, ctx.costs)
        return d_queries, d_keys, d_values, d_decay.sum((0, 2)), None, None, None


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    decay: Tensor,
    packing: Packing,
    *,
    monotonic: bool,
    lag: int,
) -> Tensor:
    """Check the inputs' shapes, and apply `_Attention`."""
    heads = len(decay)
    model_dim = queries.size(1)
    if model_dim % heads != 0:
        raise ValueError(f"{heads} heads do not divide a width of {model_dim}. Change one of them.")
    return _Attention.apply(
        require_shape(queries, packing.responses, model_dim),
        require_shape(keys, packing.responses, model_dim),
        require_shape(values, packing.responses, model_dim),
        require_shape(decay, heads),
        packing,
        monotonic,
        lag,
    )


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Let each response attend to itself and to the earlier ones of its history: [responses, dim].

    `slopes` [heads] lower each score by slope · log(1 + distance).
    """
    return _attend(queries, keys, values, slopes, packing, monotonic=False, lag=0)


def monotonic_attention(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, lag: int, packing: Packing
) -> Tensor:
    """Apply AKT's attention, whose scores shrink with distance at the rates `decay` [heads].

    With a `lag` of 0 a response attends to itself and to earlier ones, and with 1 only to earlier
    ones. Returns [responses, dim].
    """
    return _attend(queries, keys, values, decay, packing, monotonic=True, lag=lag)
