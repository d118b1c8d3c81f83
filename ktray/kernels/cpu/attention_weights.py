"""The attention weights of one head, for one block of LANES consecutive queries.

A *vector* is LANES (16) floats, its *lanes*, that are computed on at once. A *tile* is TILE_ROWS
vectors. `load_tile(pointer, stride)` reads its row r from `pointer + r * stride`, and
`tile_product` returns `addend + a @ b`. `dim` is the size of a head, and `width` is that rounded up
to whole vectors.

Weights are laid out as [keys, LANES]: each vector is a key, and each lane is a query. So a softmax
over the keys never has to sum across lanes. Scores are multiplied by log₂(e), so that `exp2` can
stand in for `exp`.

`bias` and `distances` point into arrays that are indexed by the distance from a key to a query, at
the entry for the block's first query and key 0. The vector at `bias - key` therefore holds that
key's bias for each query of the block. The bias is −∞ where a query may not see the key, so masking
costs nothing.
"""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.loads import broadcast, load, load_tile, store, store_tile, zero_tile
from ktray.kernels.cpu.products import tile_product
from ktray.kernels.cpu.reductions import max_rows, sum_rows
from ktray.kernels.cpu.simd import LANES, TILE_ROWS, Vector, align_up
from ktray.kernels.cpu.vector_math import LOG2_E, exp2, maximum, sqrt

# Finite, so that a query with no key to see gets weights of zero and not NaN.
LOWEST_SCORE = -3e38


@subroutine
def _softmax_numerators(scores: Floats, key_count: int, max_score: Vector) -> Vector:
    """Replace `scores` [key_count, LANES] by 2^(score − max_score). Return 1 / each query's sum."""
    total = broadcast(0.0)
    for key in range(0, key_count, TILE_ROWS):
        numerators = exp2(load_tile(scores + key * LANES, LANES) - max_score)
        store_tile(scores + key * LANES, LANES, numerators)
        total += sum_rows(numerators)
    # A query that sees a key has a sum of at least 2^0 = 1. For any other, 0.5 avoids 1 / 0.
    return 1.0 / maximum(total, 0.5)


@subroutine
def biased_weights(
    query_columns: Floats,  # [dim, LANES]: the block's queries, transposed and times log₂(e) / √dim
    keys: Floats,  # [key_count, width]
    bias: Floats,  # indexed by distance, as the module's docstring explains
    weights: Floats,  # output [key_count, LANES]
    key_count: int,
    dim: int,
    width: int,
) -> Vector:
    """Compute SAKT's weights, `softmax(q·k + bias)`, as in `equations.biased_weights`.

    The weights are left unnormalised. Return the factor that makes each query's weights sum to 1.
    """
    max_score = broadcast(LOWEST_SCORE)
    for key in range(0, key_count, TILE_ROWS):
        scores = tile_product(
            addend=load_tile(bias - key, -1),  # Each later key is one step nearer.
            a=keys + key * width,
            a_row_stride=width,
            a_column_stride=1,
            b=query_columns,
            b_row_stride=LANES,
            depth=dim,
        )
        store_tile(weights + key * LANES, LANES, scores)
        max_score = maximum(max_rows(scores), max_score)
    return _softmax_numerators(weights, key_count, max_score)


@subroutine
def monotonic_weights(
    query_columns: Floats,  # [dim, LANES]: the block's queries, transposed and times log₂(e) / √dim
    keys: Floats,  # [key_count, width]
    bias: Floats,  # 0 or −∞, indexed by distance, as the module's docstring explains
    distances: Floats,  # the distance itself, indexed likewise
    decay: float,
    weights: Floats,  # output [key_count, LANES]
    shrink_factors: Floats,  # output [key_count, LANES]: exp(−decay · effective distance)
    decay_terms: Floats,  # output [key_count, LANES]: −∂(shrunk score) / ∂decay
    key_count: int,
    dim: int,
    width: int,
) -> Vector:
    """Compute AKT's weights, `softmax(q·k · shrink factor)`, as in `equations.monotonic_weights`.

    The weights are left unnormalised. Return the factor that makes each query's weights sum to 1.
    `shrink_factors` and `decay_terms` are for the backward pass.
    """
    # The extra keys lie past the history's end, so `bias` hides them from every real query.
    key_count = align_up(key_count, TILE_ROWS)
    # Until step 4, two of the outputs hold intermediate results.
    plain_scores = decay_terms
    effective_distances = shrink_factors

    # 1. Compute plain attention, softmax(q·k).
    max_score = broadcast(LOWEST_SCORE)
    for key in range(0, key_count, TILE_ROWS):
        scores = tile_product(
            addend=zero_tile(),
            a=keys + key * width,
            a_row_stride=width,
            a_column_stride=1,
            b=query_columns,
            b_row_stride=LANES,
            depth=dim,
        )
        store_tile(plain_scores + key * LANES, LANES, scores)
        scores += load_tile(bias - key, -1)  # Each later key is one step nearer.
        store_tile(weights + key * LANES, LANES, scores)
        max_score = maximum(max_rows(scores), max_score)
    normaliser = _softmax_numerators(weights, key_count, max_score)

    # 2. A key's effective distance is √(the plain attention on later keys · its distance).
    later_attention = broadcast(0.0)
    for key in range(key_count - 1, -1, -1):
        effective_distance = sqrt(later_attention * normaliser * load(distances - key))
        store(effective_distances + key * LANES, effective_distance)
        later_attention += load(weights + key * LANES)

    # 3. Compute the shrink factors, and keep them in `weights` until step 4.
    for key in range(0, key_count, TILE_ROWS):
        exponents = load_tile(effective_distances + key * LANES, LANES) * (-LOG2_E * decay)
        store_tile(weights + key * LANES, LANES, exp2(exponents))

    # 4. Shrink the scores, fill in the outputs, and take the softmax again.
    max_score = broadcast(LOWEST_SCORE)
    for key in range(key_count):
        offset = key * LANES
        shrink_factor = load(weights + offset)
        score = load(plain_scores + offset) * shrink_factor
        # Dividing by log₂(e) takes the score back to its natural scale.
        store(decay_terms + offset, score * load(effective_distances + offset) * (1 / LOG2_E))
        store(shrink_factors + offset, shrink_factor)
        score += load(bias - key)
        store(weights + offset, score)
        max_score = maximum(score, max_score)
    return _softmax_numerators(weights, key_count, max_score)
