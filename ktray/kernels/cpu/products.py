"""The inner loop of every matrix product in the kernels."""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.lanes import LANES, ROWS, Tile
from ktray.kernels.cpu.moves import load, load_column, load_tile, store_tile


@subroutine
def product(
    tile: Tile, a: Floats, a_row: int, a_step: int, b: Floats, b_step: int, depth: int
) -> Tile:
    """tile[r] + Σ_k a[r · a_row + k · a_step] × the vector at b[k · b_step], for k < depth."""
    for k in range(depth):
        tile += load_column(a + k * a_step, a_row) * load(b + k * b_step)
    return tile


@subroutine
def strip_product(
    start: Floats, start_row: int, a: Floats, a_row: int, a_step: int, b: Floats,
    depth: int, width: int, out: Floats,
) -> None:  # fmt: skip
    """out [ROWS, width] = start + a [ROWS, depth] @ b [depth, width].

    Where there are registers for two tiles, they share the loads from `a`.
    """
    paired = width & -2 * LANES if ROWS == 8 else 0
    for c in range(0, paired, 2 * LANES):
        left, right = load_tile(start + c, start_row), load_tile(start + (c + LANES), start_row)
        for k in range(depth):
            column = load_column(a + k * a_step, a_row)
            left += column * load(b + (k * width + c))
            right += column * load(b + (k * width + c + LANES))
        store_tile(out + c, width, left)
        store_tile(out + (c + LANES), width, right)
    for c in range(paired, width, LANES):
        tile = product(load_tile(start + c, start_row), a, a_row, a_step, b + c, width, depth)
        store_tile(out + c, width, tile)
