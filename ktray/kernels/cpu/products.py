"""The inner loop of every matrix product in the kernels."""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.lanes import Tile
from ktray.kernels.cpu.moves import load, load_column


@subroutine
def product(
    tile: Tile, a: Floats, a_row: int, a_step: int, b: Floats, b_step: int, depth: int
) -> Tile:
    """tile[r] + Σ_k a[r · a_row + k · a_step] × the vector at b[k · b_step], for k < depth."""
    for k in range(depth):
        tile += load_column(a + k * a_step, a_row) * load(b + k * b_step)
    return tile
