"""The Triton kernels of causal attention with a distance bias, in the manner of FlashAttention.

The students' histories lie end to end, and history h is the responses from `offsets[h]` up to
`offsets[h + 1]`. A *program*, one of the copies of a kernel that run in parallel, takes one *block*
of BLOCK responses, for one head of one history. Axis 0 of the grid numbers the pairs of a history
and a head, and axis 1 the blocks. `query` and `key` are positions within the history. PADDED_DIM is
`head_dim` padded to a power of two, and `d_x` is the gradient of `x`.

The weights are never stored: the backward pass rebuilds them from each query's log-sum-exp. Every
output element has one writer, and no program loads what its own launch stores. Offsets are int64,
and so is every address computed from them.

Queries are loaded again for each block of keys. Held across the loop, the operand of a float32
`tl.dot` would take a whole row of registers in every thread.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor

# Triton would otherwise compile a kernel again for some values and alignments of these arguments.
_UNSPECIALISED = ["offsets", "heads", "head_dim"]


@triton.jit
def _locate_program(offsets: Pointer, heads: Value) -> tuple:
    """Return this program's head, that head's first row in its history, and the history's length.

    Rows are those of a tensor viewed as [responses · heads, head_dim], where head h of response r
    is row r · heads + h.
    """
    history = tl.program_id(0) // heads
    head = tl.program_id(0) % heads
    history_start = tl.load(offsets + history)
    first_row = history_start * heads + head
    length = (tl.load(offsets + history + 1) - history_start).to(tl.int32)
    return head, first_row, length


@triton.jit
def _index_block(
    first_row: Value,
    positions: Value,
    length: Value,
    heads: Value,
    head_dim: Value,
    PADDED_DIM: tl.constexpr,
) -> tuple:
    """Locate one head's `positions` [BLOCK] in a tensor viewed as [responses · heads, head_dim].

    Return their rows [BLOCK], the flat indices of their elements [BLOCK, PADDED_DIM], and a mask of
    the elements that exist.
    """
    rows = first_row + positions.to(tl.int64) * heads
    columns = tl.arange(0, PADDED_DIM)[None, :]
    indices = rows[:, None] * head_dim + columns
    mask = (positions[:, None] < length) & (columns < head_dim)
    return rows, indices, mask


@triton.jit
def _dot(a: Value, b: Value) -> Value:
    """Return `a @ b` in full float32. The default, TF32, keeps only ten bits of the mantissa."""
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def _biased_scores(q: Value, k: Value, slope: Value, query: Value, key: Value) -> tuple:
    """Return q·k − slope · log(1 + distance), and that logarithm: [queries, keys] each.

    `q` and `k` are [BLOCK, PADDED_DIM], and `query` and `key` [BLOCK] are their positions. A key
    that comes after the query has a score of −∞.
    """
    distance = query[:, None] - key[None, :]
    log_distance = tl.log(1.0 + tl.maximum(distance, 0).to(tl.float32))
    scores = _dot(q, tl.trans(k)) - slope * log_distance
    return tl.where(distance >= 0, scores, float("-inf")), log_distance


@triton.jit(do_not_specialize=_UNSPECIALISED)
def attend(
    queries: Pointer,  # [responses, heads, head_dim], as are keys, values and output
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,  # [heads]
    offsets: Pointer,  # [histories + 1]
    output: Pointer,
    log_sum_exps: Pointer,  # output [responses, heads]: the log of each softmax's denominator
    heads: Value,
    head_dim: Value,
    scale: Value,  # 1 / √head_dim
    BLOCK: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """Compute the output of one block of queries, looping over the blocks of keys up to it.

    The softmax is online: the running sums are relative to the largest score so far, and are
    rescaled whenever that grows.
    """
    head, first_row, length = _locate_program(offsets, heads)
    first_query = tl.program_id(1) * BLOCK
    if first_query >= length:
        return
    slope = tl.load(slopes + head)
    query = first_query + tl.arange(0, BLOCK)
    query_rows, query_indices, query_mask = _index_block(
        first_row, query, length, heads, head_dim, PADDED_DIM
    )

    # Every query sees key 0, so `max_score` is finite from the first block on.
    max_score = tl.full((BLOCK,), float("-inf"), tl.float32)
    weight_sum = tl.full((BLOCK,), 0.0, tl.float32)
    value_sum = tl.full((BLOCK, PADDED_DIM), 0.0, tl.float32)
    first_key = 0
    while first_key <= first_query:
        key = first_key + tl.arange(0, BLOCK)
        _key_rows, key_indices, key_mask = _index_block(
            first_row, key, length, heads, head_dim, PADDED_DIM
        )
        q = tl.load(queries + query_indices, query_mask, 0.0) * scale
        k = tl.load(keys + key_indices, key_mask, 0.0)
        scores, _log_distance = _biased_scores(q, k, slope, query, key)
        new_max_score = tl.maximum(max_score, tl.max(scores, 1))
        weights = tl.exp(scores - new_max_score[:, None])
        rescale = tl.exp(max_score - new_max_score)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        value_sum *= rescale[:, None]
        value_sum += _dot(weights, tl.load(values + key_indices, key_mask, 0.0))
        max_score = new_max_score
        first_key += BLOCK
    tl.store(output + query_indices, value_sum / weight_sum[:, None], query_mask)
    tl.store(log_sum_exps + query_rows, max_score + tl.log(weight_sum), query < length)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def query_gradients(
    queries: Pointer,  # [responses, heads, head_dim], as are keys, values, d_output and d_queries
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,  # [heads]
    offsets: Pointer,  # [histories + 1]
    log_sum_exps: Pointer,  # [responses, heads], from the forward pass
    d_output: Pointer,
    mean_d_weights: Pointer,  # [responses, heads]: each query's Σ weight · d_weight
    d_queries: Pointer,  # output
    d_slopes: Pointer,  # output [responses, heads]: the caller sums over the responses
    heads: Value,
    head_dim: Value,
    scale: Value,  # 1 / √head_dim
    BLOCK: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """Compute the gradients of one block of queries and of the slope, looping over earlier keys."""
    head, first_row, length = _locate_program(offsets, heads)
    first_query = tl.program_id(1) * BLOCK
    if first_query >= length:
        return
    slope = tl.load(slopes + head)
    query = first_query + tl.arange(0, BLOCK)
    query_rows, query_indices, query_mask = _index_block(
        first_row, query, length, heads, head_dim, PADDED_DIM
    )
    # With an infinite log-sum-exp, a query past the history's end gets weights of zero.
    log_sum_exp = tl.load(log_sum_exps + query_rows, query < length, float("inf"))
    mean_d_weight = tl.load(mean_d_weights + query_rows, query < length, 0.0)

    d_q = tl.full((BLOCK, PADDED_DIM), 0.0, tl.float32)
    d_slope = tl.full((BLOCK,), 0.0, tl.float32)
    first_key = 0
    while first_key <= first_query:
        key = first_key + tl.arange(0, BLOCK)
        _key_rows, key_indices, key_mask = _index_block(
            first_row, key, length, heads, head_dim, PADDED_DIM
        )
        k = tl.load(keys + key_indices, key_mask, 0.0)
        v = tl.load(values + key_indices, key_mask, 0.0)
        q = tl.load(queries + query_indices, query_mask, 0.0) * scale
        d_out = tl.load(d_output + query_indices, query_mask, 0.0)
        scores, log_distance = _biased_scores(q, k, slope, query, key)
        weights = tl.exp(scores - log_sum_exp[:, None])
        d_weights = _dot(d_out, tl.trans(v))
        d_scores = weights * (d_weights - mean_d_weight[:, None])
        d_q += _dot(d_scores, k)
        d_slope -= tl.sum(d_scores * log_distance, 1)
        first_key += BLOCK
    tl.store(d_queries + query_indices, d_q * scale, query_mask)
    tl.store(d_slopes + query_rows, d_slope, query < length)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def key_gradients(
    queries: Pointer,  # [responses, heads, head_dim], as are keys, values and their gradients
    keys: Pointer,
    values: Pointer,
    slopes: Pointer,  # [heads]
    offsets: Pointer,  # [histories + 1]
    log_sum_exps: Pointer,  # [responses, heads], from the forward pass
    d_output: Pointer,  # [responses, heads, head_dim]
    mean_d_weights: Pointer,  # [responses, heads]: each query's Σ weight · d_weight
    d_keys: Pointer,  # output
    d_values: Pointer,  # output
    heads: Value,
    head_dim: Value,
    scale: Value,  # 1 / √head_dim
    BLOCK: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """Compute the gradients of one block of keys and values, looping over the later queries."""
    head, first_row, length = _locate_program(offsets, heads)
    first_key = tl.program_id(1) * BLOCK
    if first_key >= length:
        return
    slope = tl.load(slopes + head)
    key = first_key + tl.arange(0, BLOCK)
    _key_rows, key_indices, key_mask = _index_block(
        first_row, key, length, heads, head_dim, PADDED_DIM
    )
    k = tl.load(keys + key_indices, key_mask, 0.0)
    v = tl.load(values + key_indices, key_mask, 0.0)

    d_k = tl.full((BLOCK, PADDED_DIM), 0.0, tl.float32)
    d_v = tl.full((BLOCK, PADDED_DIM), 0.0, tl.float32)
    first_query = first_key
    while first_query < length:
        query = first_query + tl.arange(0, BLOCK)
        query_rows, query_indices, query_mask = _index_block(
            first_row, query, length, heads, head_dim, PADDED_DIM
        )
        q = tl.load(queries + query_indices, query_mask, 0.0) * scale
        d_out = tl.load(d_output + query_indices, query_mask, 0.0)
        # With an infinite log-sum-exp, a query past the history's end gets weights of zero.
        log_sum_exp = tl.load(log_sum_exps + query_rows, query < length, float("inf"))
        mean_d_weight = tl.load(mean_d_weights + query_rows, query < length, 0.0)
        scores, _log_distance = _biased_scores(q, k, slope, query, key)
        weights = tl.exp(scores - log_sum_exp[:, None])
        d_weights = _dot(d_out, tl.trans(v))
        d_scores = weights * (d_weights - mean_d_weight[:, None])
        d_v += _dot(tl.trans(weights), d_out)
        d_k += _dot(tl.trans(d_scores), q)  # `q` already includes `scale`.
        first_query += BLOCK
    tl.store(d_keys + key_indices, d_k, key_mask)
    tl.store(d_values + key_indices, d_v, key_mask)
