"""The inner loops of every matrix product in the kernels.

The left operand `a` is addressed by two strides: a[r, k] is at `r * a_row_stride + k *
a_column_stride`. Swapping the strides multiplies by the transpose of a matrix without copying it.
`depth` is the size of the axis that is summed over.

Matrices are bare pointers. A *tile* is a matrix [TILE_ROWS, LANES] that stays in registers, and a
*strip* is TILE_ROWS whole rows. `load` reads LANES floats. `broadcast_column` reads one float from
each of TILE_ROWS rows, and repeats it across that row of a tile.
"""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.loads import broadcast_column, load, load_tile, store_tile
from ktray.kernels.cpu.simd import LANES, TILE_ROWS, Tile

_TWO_TILES_FIT_IN_REGISTERS = TILE_ROWS == 8  # that is, with AVX-512


@subroutine
def tile_product(
    addend: Tile,
    a: Floats,  # [TILE_ROWS, depth]
    a_row_stride: int,
    a_column_stride: int,
    b: Floats,  # [depth, LANES]
    b_row_stride: int,
    depth: int,
) -> Tile:
    """Return the tile `addend + a @ b`, as a sum of outer products of a's columns and b's rows."""
    for k in range(depth):
        column = broadcast_column(a + k * a_column_stride, a_row_stride)
        addend += column * load(b + k * b_row_stride)
    return addend


@subroutine
def strip_product(
    addend: Floats,  # [TILE_ROWS, width]; may be `out` itself
    addend_stride: int,  # 0 adds the same row, such as a bias, to every row
    a: Floats,  # [TILE_ROWS, depth]
    a_row_stride: int,
    a_column_stride: int,
    b: Floats,  # [depth, width]
    depth: int,
    width: int,
    out: Floats,  # [TILE_ROWS, width]
) -> None:
    """Write `addend + a @ b` to `out`, for one strip of TILE_ROWS rows."""
    # Where there are enough registers, two tiles side by side share the loads from `a`.
    paired_width = width // (2 * LANES) * (2 * LANES) if _TWO_TILES_FIT_IN_REGISTERS else 0
    for c in range(0, paired_width, 2 * LANES):
        left = load_tile(addend + c, addend_stride)
        right = load_tile(addend + (c + LANES), addend_stride)
        for k in range(depth):
            column = broadcast_column(a + k * a_column_stride, a_row_stride)
            left += column * load(b + (k * width + c))
            right += column * load(b + (k * width + c + LANES))
        store_tile(out + c, width, left)
        store_tile(out + (c + LANES), width, right)

    # Take the remaining columns one tile at a time.
    for c in range(paired_width, width, LANES):
        tile = load_tile(addend + c, addend_stride)
        tile = tile_product(tile, a, a_row_stride, a_column_stride, b + c, width, depth)
        store_tile(out + c, width, tile)
