"""The forward and backward kernels of attention, over students' histories that lie end to end.

A kernel takes one head of one history at a time, and copies its queries, keys and values to scratch
buffers. It then takes the queries in blocks of LANES, each against all the keys up to the block's
end. So no queries × keys matrix is ever held, and the backward pass computes the weights again.

Here `dim` is the size of one head, and `width` is that rounded up to whole vectors. `span` is the
longest history's length, rounded up to whole blocks, plus one block.

Tensors are bare pointers, and history h is their rows from `offsets[h]` up to `offsets[h + 1]`. A
*vector* is LANES (16) floats that are computed on at once, and a *tile* is TILE_ROWS vectors.
`tile_product` returns the tile `addend + a @ b`. `d_x` is the gradient of `x`.

SAKT adds to each score a `bias` that depends on the key's distance from the query. AKT (called
`monotonic`) multiplies the score by a *shrink factor* that falls with distance, and its `bias` only
masks. The functions that compute the weights leave them unnormalised, and return a `normaliser`:
1 / each query's sum. They use 2^x for e^x, so queries are first multiplied by log₂(e).
"""

import math
from typing import NamedTuple

from ktray.kernels.cpu.attention_weights import biased_weights, monotonic_weights
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.loads import (
    broadcast,
    load,
    load_partial,
    load_tile,
    store,
    store_partial,
    store_tile,
    transpose_square,
    zero_tile,
)
from ktray.kernels.cpu.products import tile_product
from ktray.kernels.cpu.reductions import sum_rows
from ktray.kernels.cpu.simd import LANES, TILE_ROWS, Vector, align_up
from ktray.kernels.cpu.vector_math import LOG2_E

# The index of distance 0 in an array by distance. The entries before it are for negative distances,
# which occur within a block, where a key may come after a query.
ZERO_DISTANCE = LANES


@subroutine
def _copy_head_in(
    source: Floats, stride: int, length: int, dim: int, scratch: Floats, width: int
) -> None:
    """Copy one head of one history, [length, dim] with rows `stride` apart, to a scratch buffer.

    The copy is padded with zeros to [whole blocks, width].
    """
    for c in range(0, dim, LANES):
        for t in range(length):
            store(scratch + (t * width + c), load_partial(source + (t * stride + c), dim - c))
        for t in range(length, align_up(length, LANES)):
            store(scratch + (t * width + c), broadcast(0.0))


@subroutine
def _copy_head_out(
    scratch: Floats, width: int, length: int, dim: int, target: Floats, stride: int, factor: float
) -> None:
    """Write `scratch[:length, :dim] * factor` to one head of a tensor with rows `stride` apart."""
    for c in range(0, dim, LANES):
        for t in range(length):
            scaled = load(scratch + (t * width + c)) * factor
            store_partial(target + (t * stride + c), scaled, dim - c)


@subroutine
def _transpose_block(block: Floats, width: int, columns: Floats, factor: Vector) -> None:
    """Transpose `block` [LANES, width] into `columns` [width, LANES], and multiply by `factor`.

    `factor` has one number for each row of `block`.
    """
    for c in range(0, width, LANES):
        transpose_square(block + c, width, columns + c * LANES, LANES)
    for c in range(width):
        store(columns + c * LANES, load(columns + c * LANES) * factor)


@subroutine
def _sum_over_keys(
    weights: Floats,  # [key_count, LANES]
    key_rows: Floats,  # [key_count, width]: a row for each key, such as its value
    factor: Vector,  # one for each query
    columns: Floats,  # scratch [width, LANES]
    out: Floats,  # output [LANES, width]
    key_count: int,
    dim: int,
    width: int,
) -> None:
    """Write each query's weighted sum of the keys' rows: `out = factor · weightsᵀ @ key_rows`.

    The transpose of the result is built in `columns`, where each lane is a query, as in `weights`.
    """
    for c in range(0, dim, TILE_ROWS):
        tile = tile_product(
            addend=zero_tile(),
            a=key_rows + c,  # transposed
            a_row_stride=1,
            a_column_stride=width,
            b=weights,
            b_row_stride=LANES,
            depth=key_count,
        )
        store_tile(columns + c * LANES, LANES, tile * factor)
    for c in range(0, width, LANES):
        transpose_square(columns + c * LANES, LANES, out + c, width)


@subroutine
def _add_over_queries(
    weights: Floats,  # [key_count, LANES]
    query_rows: Floats,  # [query_count, width]: a row for each query of the block
    sums: Floats,  # added to: [key_count, width]
    key_count: int,
    query_count: int,  # LANES, or fewer in a history's last block
    width: int,
) -> None:
    """Add each key's weighted sum of the queries' rows: `sums += weights @ query_rows`."""
    for c in range(0, width, LANES):
        for key in range(0, key_count, TILE_ROWS):
            corner = sums + (key * width + c)  # the tile's first element
            tile = tile_product(
                addend=load_tile(corner, width),
                a=weights + key * LANES,
                a_row_stride=LANES,
                a_column_stride=1,
                b=query_rows + c,
                b_row_stride=width,
                depth=query_count,
            )
            store_tile(corner, width, tile)


def _forward_kernel(monotonic: bool) -> Kernel:
    """Return the forward kernel of AKT's attention if `monotonic`, and otherwise of SAKT's."""

    def forward(
        queries: Floats,  # [responses, heads, dim], as are keys, values and out
        keys: Floats,
        values: Floats,
        out: Floats,
        decay: Floats,  # [heads]; only AKT reads it, since SAKT's slopes are part of `bias`
        bias: Floats,  # [heads, span], by distance
        distances: Floats,  # [span], by distance; only AKT reads it
        offsets: Integers,  # [histories + 1]
        head_buffers: Floats,  # scratch [3, span, width]
        block_buffers: Floats,  # scratch [3, span, LANES]
        columns: Floats,  # scratch [width, LANES]: a block, transposed
        heads: int,
        dim: int,
        width: int,
        span: int,
        start: int,  # this thread's histories
        stop: int,
    ) -> None:
        """Write each query's attention-weighted sum of the values to `out`."""
        head_queries = head_buffers
        head_keys = head_buffers + span * width
        head_values = head_buffers + 2 * span * width
        weights = block_buffers
        shrink_factors = block_buffers + span * LANES
        decay_terms = block_buffers + 2 * span * LANES

        stride = heads * dim
        for history_and_head in range(start * heads, stop * heads):
            history, head = divmod(history_and_head, heads)
            length = offsets[history + 1] - offsets[history]
            origin = offsets[history] * stride + head * dim  # this head of the first response
            _copy_head_in(queries + origin, stride, length, dim, head_queries, width)
            _copy_head_in(keys + origin, stride, length, dim, head_keys, width)
            _copy_head_in(values + origin, stride, length, dim, head_values, width)

            for first_query in range(0, length, LANES):
                key_count = min(first_query + LANES, length)
                block = head_queries + first_query * width
                block_bias = bias + (head * span + ZERO_DISTANCE + first_query)
                block_distances = distances + (ZERO_DISTANCE + first_query)
                _transpose_block(block, width, columns, broadcast(LOG2_E / math.sqrt(dim)))
                if monotonic:
                    normaliser = monotonic_weights(
                        query_columns=columns,
                        keys=head_keys,
                        bias=block_bias,
                        distances=block_distances,
                        decay=decay[head],
                        weights=weights,
                        shrink_factors=shrink_factors,
                        decay_terms=decay_terms,
                        key_count=key_count,
                        dim=dim,
                        width=width,
                    )
                else:
                    normaliser = biased_weights(
                        columns, head_keys, block_bias, weights, key_count, dim, width
                    )
                # The block's queries are no longer needed, so its outputs take their place.
                _sum_over_keys(
                    weights, head_values, normaliser, columns, block, key_count, dim, width
                )
            _copy_head_out(head_queries, width, length, dim, out + origin, stride, 1.0)

    return Kernel(forward, variant="_monotonic" if monotonic else "_biased")


def _backward_kernel(monotonic: bool) -> Kernel:
    """Return the backward kernel of AKT's attention if `monotonic`, and otherwise of SAKT's."""

    def backward(
        queries: Floats,  # [responses, heads, dim], as are the next six
        keys: Floats,
        values: Floats,
        d_out: Floats,
        d_queries: Floats,  # output, as are the next three
        d_keys: Floats,
        d_values: Floats,
        d_decay: Floats,  # [histories, heads, LANES]: the caller sums over histories and lanes
        decay: Floats,  # [heads]: AKT's decays or SAKT's slopes
        bias: Floats,  # [heads, span], by distance
        distances: Floats,  # [span]: the distance for AKT, and log(1 + distance) for SAKT
        offsets: Integers,  # [histories + 1]
        head_buffers: Floats,  # scratch [6, span, width]
        block_buffers: Floats,  # scratch [4, span, LANES]
        columns: Floats,  # scratch [width, LANES]: a block, transposed
        heads: int,
        dim: int,
        width: int,
        span: int,
        start: int,  # this thread's histories
        stop: int,
    ) -> None:
        """Backpropagate `d_out` to the queries, the keys, the values and each head's decay."""
        head_queries = head_buffers
        head_keys = head_buffers + span * width
        head_values = head_buffers + 2 * span * width
        d_head_out = head_buffers + 3 * span * width
        d_head_keys = head_buffers + 4 * span * width
        d_head_values = head_buffers + 5 * span * width
        weights = block_buffers
        shrink_factors = block_buffers + span * LANES
        decay_terms = block_buffers + 2 * span * LANES
        d_scores = block_buffers + 3 * span * LANES
        d_weights = d_scores  # The buffer holds the weights' gradient until step 3 overwrites it.

        stride = heads * dim
        scale = 1 / math.sqrt(dim)
        for history_and_head in range(start * heads, stop * heads):
            history, head = divmod(history_and_head, heads)
            length = offsets[history + 1] - offsets[history]
            origin = offsets[history] * stride + head * dim  # this head of the first response
            _copy_head_in(queries + origin, stride, length, dim, head_queries, width)
            _copy_head_in(keys + origin, stride, length, dim, head_keys, width)
            _copy_head_in(values + origin, stride, length, dim, head_values, width)
            _copy_head_in(d_out + origin, stride, length, dim, d_head_out, width)
            # Zero the sums. They are updated in whole tiles, which can reach past the last key.
            for element in range(0, (length + TILE_ROWS) * width, LANES):
                store(d_head_keys + element, broadcast(0.0))
                store(d_head_values + element, broadcast(0.0))
            d_head_decay = broadcast(0.0)

            for first_query in range(0, length, LANES):
                key_count = min(first_query + LANES, length)
                query_count = key_count - first_query
                block = head_queries + first_query * width
                d_block_out = d_head_out + first_query * width
                block_bias = bias + (head * span + ZERO_DISTANCE + first_query)
                block_distances = distances + (ZERO_DISTANCE + first_query)

                # 1. Compute the block's weights again.
                _transpose_block(block, width, columns, broadcast(LOG2_E / math.sqrt(dim)))
                if monotonic:
                    normaliser = monotonic_weights(
                        query_columns=columns,
                        keys=head_keys,
                        bias=block_bias,
                        distances=block_distances,
                        decay=decay[head],
                        weights=weights,
                        shrink_factors=shrink_factors,
                        decay_terms=decay_terms,
                        key_count=key_count,
                        dim=dim,
                        width=width,
                    )
                else:
                    normaliser = biased_weights(
                        columns, head_keys, block_bias, weights, key_count, dim, width
                    )

                # 2. d_weights = values @ d_outᵀ. Find its weighted mean for each query.
                _transpose_block(d_block_out, width, columns, broadcast(1.0))
                mean_d_weight = broadcast(0.0)
                for key in range(0, key_count, TILE_ROWS):
                    tile = tile_product(
                        addend=zero_tile(),
                        a=head_values + key * width,
                        a_row_stride=width,
                        a_column_stride=1,
                        b=columns,
                        b_row_stride=LANES,
                        depth=dim,
                    )
                    store_tile(d_weights + key * LANES, LANES, tile)
                    mean_d_weight += sum_rows(tile * load_tile(weights + key * LANES, LANES))
                mean_d_weight *= normaliser

                # 3. Go back through the softmax, and then through the decay, which lowers scores.
                decay_total = broadcast(0.0)
                for key in range(key_count):
                    weight = load(weights + key * LANES) * normaliser
                    d_score = weight * (load(d_weights + key * LANES) - mean_d_weight)
                    if monotonic:
                        decay_total += d_score * load(decay_terms + key * LANES)
                        d_score *= load(shrink_factors + key * LANES)
                    else:
                        decay_total += d_score * load(block_distances - key)
                    store(weights + key * LANES, weight)
                    store(d_scores + key * LANES, d_score)
                d_head_decay -= decay_total

                # 4. Pass the gradient on to the values, the keys and the queries. The block's
                # queries are then no longer needed, so their gradient takes their place.
                _add_over_queries(
                    weights, d_block_out, d_head_values, key_count, query_count, width
                )
                _add_over_queries(d_scores, block, d_head_keys, key_count, query_count, width)
                _sum_over_keys(
                    d_scores, head_keys, broadcast(1.0), columns, block, key_count, dim, width
                )

            store(d_decay + history_and_head * LANES, d_head_decay)
            # `head_queries` holds the queries' gradient. Step 4 left out the scores' 1 / √dim.
            _copy_head_out(head_queries, width, length, dim, d_queries + origin, stride, scale)
            _copy_head_out(d_head_keys, width, length, dim, d_keys + origin, stride, scale)
            _copy_head_out(d_head_values, width, length, dim, d_values + origin, stride, 1.0)

    return Kernel(backward, variant="_monotonic" if monotonic else "_biased")


class AttentionKernels(NamedTuple):
    """The two kernels of one kind of attention."""

    forward: Kernel
    backward: Kernel


# `monotonic` is a constant to Numba, so SAKT does not wait for AKT's weights to compile.
BIASED = AttentionKernels(_forward_kernel(monotonic=False), _backward_kernel(monotonic=False))
MONOTONIC = AttentionKernels(_forward_kernel(monotonic=True), _backward_kernel(monotonic=True))
