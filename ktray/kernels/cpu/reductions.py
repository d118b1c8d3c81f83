"""Primitives that reduce a tile across its rows, or a vector across its lanes.

A *vector* is 16 floats, its *lanes*, that the processor computes on at once. A *tile* is TILE_ROWS
(4 or 8) vectors. `shuffle` picks the listed lanes from two vectors laid end to end.

A *primitive* runs while a kernel is being compiled, and emits LLVM instructions through `builder`,
an argument that the kernel's call leaves out. It gets a tile as a list of LLVM vectors, and a
vector as a list of one.
"""

from functools import partial, reduce

from llvmlite.ir import IRBuilder, Value, VectorType
from numba import types

from ktray.kernels.cpu.loads import ALIGNMENT
from ktray.kernels.cpu.simd import FLOAT, INT, TILE_ROWS, VECTOR_TYPE, add, primitive, shuffle
from ktray.kernels.cpu.vector_math import maximum


@primitive(VECTOR_TYPE)
def sum_rows(builder: IRBuilder, tile: list[Value]) -> list[Value]:
    """Return the vector `tile.sum(dim=0)`."""
    return [reduce(partial(add, builder), tile)]


@primitive(VECTOR_TYPE)
def max_rows(builder: IRBuilder, tile: list[Value]) -> list[Value]:
    """Return the vector `tile.amax(dim=0)`."""
    return [reduce(partial(maximum, builder), tile)]


@primitive(types.float32)
def sum_lanes(builder: IRBuilder, vector: list[Value]) -> Value:
    """Return the float `vector.sum()`."""
    return builder.extract_element(_add_halves(builder, vector[0], lanes_left=1), INT(0))


@primitive(types.none)
def add_lane_sums(builder: IRBuilder, pointer: Value, tile: list[Value]) -> None:
    """Do `pointer[:TILE_ROWS] += tile.sum(dim=1)`.

    Four rows at a time share their shuffles, which is faster than `sum_lanes` on each row.
    """
    for first_row in range(0, TILE_ROWS, 4):
        rows = [_add_halves(builder, row, lanes_left=8) for row in tile[first_row : first_row + 4]]
        first_pair = _add_adjacent_lanes(builder, rows[0], rows[1])
        second_pair = _add_adjacent_lanes(builder, rows[2], rows[3])
        # Lanes r and r + 4 each hold half of the sum of row r.
        half_sums = _add_adjacent_lanes(builder, first_pair, second_pair)
        row_sums = _add_halves(builder, half_sums, lanes_left=4)

        first_target = builder.gep(pointer, [INT(first_row)])
        targets = builder.bitcast(first_target, VectorType(FLOAT, 4).as_pointer())
        totals = add(builder, builder.load(targets, align=ALIGNMENT), row_sums)
        builder.store(totals, targets, align=ALIGNMENT)


def _add_halves(builder: IRBuilder, x: Value, lanes_left: int) -> Value:
    """Add the upper half of an LLVM vector to its lower half, until it has `lanes_left` lanes."""
    while (lanes := x.type.count) > lanes_left:
        lower_half = shuffle(builder, x, x, range(lanes // 2))
        upper_half = shuffle(builder, x, x, range(lanes // 2, lanes))
        x = add(builder, lower_half, upper_half)
    return x


def _add_adjacent_lanes(builder: IRBuilder, x: Value, y: Value) -> Value:
    """Return [x0+x1, x2+x3, y0+y1, y2+y3, x4+x5, x6+x7, y4+y5, y6+y7] for vectors of 8 floats.

    In this order no float leaves its group of 128 bits, within which shuffles are cheap.
    """
    even_lanes = [0, 2, 8, 10, 4, 6, 12, 14]  # 0 to 7 are lanes of x, and 8 to 15 of y
    odd_lanes = [lane + 1 for lane in even_lanes]
    return add(builder, shuffle(builder, x, y, even_lanes), shuffle(builder, x, y, odd_lanes))
