"""Causal attention with a distance bias: a program takes BLOCK steps of one head of one history.

Weights are never stored: the backward pass rebuilds them from each query's log-sum-exp. Every
output element has one writer, and no program loads what its own launch stores. Offsets are int64,
and so is every address computed from them. Queries are loaded anew for each block of keys: held
across the loop, a float32 dot's operand takes a whole row of registers in every thread.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor


@triton.jit
def _locate(offsets: Pointer, heads: Value) -> tuple:
    """This program's head, its first row in [responses · heads], and the history's length."""
    history, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    start = tl.load(offsets + history)
    return head, start * heads + head, (tl.load(offsets + history + 1) - start).to(tl.int32)


@triton.jit
def _tile(
    origin: Value, step: Value, length: Value, heads: Value, width: Value, WIDTH: tl.constexpr
) -> tuple:
    """These steps' rows [BLOCK], their elements [BLOCK, WIDTH], and which elements exist."""
    row, column = origin + step.to(tl.int64) * heads, tl.arange(0, WIDTH)[None, :]
    return row, row[:, None] * width + column, (step[:, None] < length) & (column < width)


@triton.jit
def _dot(a: Value, b: Value) -> Value:
    return tl.dot(a, b, input_precision="ieee")  # the default keeps ten bits of a float32


@triton.jit
def _scores(q: Value, k: Value, slope: Value, query: Value, key: Value) -> tuple:
    """[queries, keys]: q·k − slope · log(1 + distance), −∞ for a later key; and that logarithm."""
    distance = query[:, None] - key[None, :]
    log_distance = tl.log(1.0 + tl.maximum(distance, 0).to(tl.float32))
    scores = _dot(q, tl.trans(k)) - slope * log_distance
    return tl.where(distance >= 0, scores, float("-inf")), log_distance


@triton.jit(do_not_specialize=["offsets", "heads", "width"])
def attend(
    queries: Pointer,  # [responses, heads, width], as are keys, values and output
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,  # [heads]
    offsets: Pointer,  # [histories + 1]
    output: Pointer,
    log_totals: Pointer,  # [responses, heads]
    heads: Value,
    width: Value,
    scale: Value,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    head, origin, length = _locate(offsets, heads)
    first = tl.program_id(1) * BLOCK
    if first >= length:
        return
    slope, query = tl.load(slopes + head), first + tl.arange(0, BLOCK)
    row, at, real = _tile(origin, query, length, heads, width, WIDTH)

    # Every query sees key 0, so `peak` is finite from the first block on.
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    total = tl.full((BLOCK,), 0.0, tl.float32)
    mixed = tl.full((BLOCK, WIDTH), 0.0, tl.float32)
    first_key = 0
    while first_key <= first:
        key = first_key + tl.arange(0, BLOCK)
        _key_row, key_at, key_real = _tile(origin, key, length, heads, width, WIDTH)
        q = tl.load(queries + at, real, 0.0) * scale
        scores = _scores(q, tl.load(keys + key_at, key_real, 0.0), slope, query, key)[0]
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        mixed = mixed * shrink[:, None] + _dot(weights, tl.load(values + key_at, key_real, 0.0))
        peak = new_peak
        first_key += BLOCK
    tl.store(output + at, mixed / total[:, None], real)
    tl.store(log_totals + row, peak + tl.log(total), query < length)


@triton.jit(do_not_specialize=["offsets", "heads", "width"])
def query_gradients(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,
    offsets: Pointer,
    log_totals: Pointer,
    d_output: Pointer,
    centres: Pointer,  # [responses, heads]: output · d_output, which softmax's gradient subtracts
    d_queries: Pointer,
    d_slopes: Pointer,  # [responses, heads]: each query's share
    heads: Value,
    width: Value,
    scale: Value,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    head, origin, length = _locate(offsets, heads)
    first = tl.program_id(1) * BLOCK
    if first >= length:
        return
    slope, query = tl.load(slopes + head), first + tl.arange(0, BLOCK)
    row, at, real = _tile(origin, query, length, heads, width, WIDTH)
    log_total = tl.load(log_totals + row, query < length, float("inf"))  # no weight past the end
    centre = tl.load(centres + row, query < length, 0.0)

    d_q = tl.full((BLOCK, WIDTH), 0.0, tl.float32)
    d_slope = tl.full((BLOCK,), 0.0, tl.float32)
    first_key = 0
    while first_key <= first:
        key = first_key + tl.arange(0, BLOCK)
        _key_row, key_at, key_real = _tile(origin, key, length, heads, width, WIDTH)
        k, v = tl.load(keys + key_at, key_real, 0.0), tl.load(values + key_at, key_real, 0.0)
        q, d_out = tl.load(queries + at, real, 0.0) * scale, tl.load(d_output + at, real, 0.0)
        scores, log_distance = _scores(q, k, slope, query, key)
        weights = tl.exp(scores - log_total[:, None])
        d_scores = weights * (_dot(d_out, tl.trans(v)) - centre[:, None])
        d_q += _dot(d_scores, k)
        d_slope -= tl.sum(d_scores * log_distance, 1)
        first_key += BLOCK
    tl.store(d_queries + at, d_q * scale, real)
    tl.store(d_slopes + row, d_slope, query < length)


@triton.jit(do_not_specialize=["offsets", "heads", "width"])
def key_gradients(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,
    offsets: Pointer,
    log_totals: Pointer,
    d_output: Pointer,
    centres: Pointer,
    d_keys: Pointer,
    d_values: Pointer,
    heads: Value,
    width: Value,
    scale: Value,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    head, origin, length = _locate(offsets, heads)
    first = tl.program_id(1) * BLOCK
    if first >= length:
        return
    slope, key = tl.load(slopes + head), first + tl.arange(0, BLOCK)
    _key_row, key_at, key_real = _tile(origin, key, length, heads, width, WIDTH)
    k, v = tl.load(keys + key_at, key_real, 0.0), tl.load(values + key_at, key_real, 0.0)

    d_k = tl.full((BLOCK, WIDTH), 0.0, tl.float32)
    d_v = tl.full((BLOCK, WIDTH), 0.0, tl.float32)
    while first < length:
        query = first + tl.arange(0, BLOCK)
        row, at, real = _tile(origin, query, length, heads, width, WIDTH)
        q, d_out = tl.load(queries + at, real, 0.0) * scale, tl.load(d_output + at, real, 0.0)
        log_total = tl.load(log_totals + row, query < length, float("inf"))
        centre = tl.load(centres + row, query < length, 0.0)
        weights = tl.exp(_scores(q, k, slope, query, key)[0] - log_total[:, None])
        d_scores = weights * (_dot(d_out, tl.trans(v)) - centre[:, None])
        d_v += _dot(tl.trans(weights), d_out)
        d_k += _dot(tl.trans(d_scores), q)
        first += BLOCK
    tl.store(d_keys + key_at, d_k, key_real)
    tl.store(d_values + key_at, d_v, key_real)
