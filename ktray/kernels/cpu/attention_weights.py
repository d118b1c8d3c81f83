"""One head's attention for a block of LANES queries.

Each lane is a query and each vector a key, so a softmax never has to sum across lanes. Scores are
in units of log 2. `bias` and `ramp` point at the entry for the first query's distance from the
first key; the bias is −∞ where a key is hidden, so masking costs nothing.
"""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.functions import LOG2_E, exp2, max_rows, maximum, sqrt
from ktray.kernels.cpu.lanes import LANES, ROWS, Vector
from ktray.kernels.cpu.moves import load, load_tile, splat, store, store_tile, sum_rows, zero_tile
from ktray.kernels.cpu.products import product

# Finite, so that a query with no key to see gets weights of zero and not NaN.
LOWEST = -3e38


@subroutine
def _exponentiate(weights: Floats, count: int, top: Vector) -> Vector:
    total = splat(0.0)
    for j in range(0, count, ROWS):
        tile = exp2(load_tile(weights + j * LANES, LANES) - top)
        store_tile(weights + j * LANES, LANES, tile)
        total += sum_rows(tile)
    return 1.0 / maximum(total, 0.5)  # the largest term is 1, unless there is none


@subroutine
def biased_weights(
    queries: Floats, keys: Floats, dim: int, width: int, count: int, bias: Floats, weights: Floats
) -> Vector:
    """Fill weights [count, LANES], and return the factor that makes each query's sum to 1.

    queries is [dim, LANES] and keys [count, width].
    """
    top = splat(LOWEST)
    for j in range(0, count, ROWS):
        tile = product(load_tile(bias + -j, -1), keys + j * width, width, 1, queries, LANES, dim)
        store_tile(weights + j * LANES, LANES, tile)
        top = maximum(max_rows(tile), top)
    return _exponentiate(weights, count, top)


@subroutine
def monotonic_weights(
    queries: Floats, keys: Floats, dim: int, width: int, count: int, bias: Floats, weights: Floats,
    ramp: Floats, decay: float, shrinks: Floats, pulls: Floats,
) -> Vector:  # fmt: skip
    """Likewise for AKT, with the factor on each score and −∂(shrunk score)/∂decay."""
    top, count = splat(LOWEST), (count + ROWS - 1) & -ROWS
    for j in range(0, count, ROWS):
        tile = product(zero_tile(), keys + j * width, width, 1, queries, LANES, dim)
        store_tile(pulls + j * LANES, LANES, tile)
        tile += load_tile(bias + -j, -1)
        store_tile(weights + j * LANES, LANES, tile)
        top = maximum(max_rows(tile), top)
    normaliser = _exponentiate(weights, count, top)
    later = splat(0.0)
    for j in range(count - 1, -1, -1):
        store(shrinks + j * LANES, sqrt(later * normaliser * load(ramp + -j)))
        later += load(weights + j * LANES)
    top = splat(LOWEST)
    for j in range(0, count, ROWS):
        at = j * LANES
        store_tile(weights + at, LANES, exp2(load_tile(shrinks + at, LANES) * (-LOG2_E * decay)))
    for j in range(count):
        at = j * LANES
        shrink = load(weights + at)
        score = load(pulls + at) * shrink
        store(pulls + at, score * load(shrinks + at) * (1 / LOG2_E))
        store(shrinks + at, shrink)
        score += load(bias + -j)
        store(weights + at, score)
        top = maximum(score, top)
    return _exponentiate(weights, count, top)
