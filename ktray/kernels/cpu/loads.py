"""Primitives that make vectors and tiles, and move them to and from memory.

A *vector* is LANES (16) floats, its *lanes*, that the processor computes on at once. A *tile* is
TILE_ROWS vectors that stay in registers. A `stride` is the number of floats from the start of one
row in memory to the start of the next.

A *primitive* runs while a kernel is being compiled, and emits LLVM instructions through `builder`,
an argument that the kernel's call leaves out. Inside a primitive, a tile is a list of TILE_ROWS
LLVM vectors, and a vector is a list of one. `builder.gep(pointer, [n])` is C's `pointer + n`.
"""

import itertools

from llvmlite.ir import FunctionType, IRBuilder, Value, VectorType, VoidType
from numba import types

from ktray.kernels.cpu.simd import (
    FLOAT,
    FLOAT_VECTOR,
    INT,
    INT_VECTOR,
    LANES,
    TILE_ROWS,
    TILE_TYPE,
    VECTOR_TYPE,
    call_intrinsic,
    fill_lanes,
    primitive,
    shuffle,
)

ALIGNMENT = 4  # in bytes: a vector may start at any float
_ZEROS = FLOAT_VECTOR(None)


def _as_vector_pointer(builder: IRBuilder, pointer: Value) -> Value:
    return builder.bitcast(pointer, FLOAT_VECTOR.as_pointer())


def _row_pointers(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    """Return `pointer + r * stride` for each row r of a tile."""
    return [builder.gep(pointer, [builder.mul(stride, stride.type(r))]) for r in range(TILE_ROWS)]


def _first_lanes_mask(builder: IRBuilder, count: Value) -> Value:
    """Return a vector of booleans that is true in the first `count` lanes."""
    limit = fill_lanes(builder, builder.trunc(count, INT))
    return builder.icmp_signed("<", INT_VECTOR(list(range(LANES))), limit)


@primitive(VECTOR_TYPE)
def broadcast(builder: IRBuilder, number: Value) -> list[Value]:
    """Return a vector with `number` in every lane."""
    return [fill_lanes(builder, number)]


@primitive(TILE_TYPE)
def zero_tile(builder: IRBuilder) -> list[Value]:
    return [_ZEROS] * TILE_ROWS


@primitive(VECTOR_TYPE)
def load(builder: IRBuilder, pointer: Value) -> list[Value]:
    """Return the vector `pointer[:LANES]`."""
    return [builder.load(_as_vector_pointer(builder, pointer), align=ALIGNMENT)]


@primitive(types.none)
def store(builder: IRBuilder, pointer: Value, vector: list[Value]) -> None:
    """Write a vector to `pointer[:LANES]`."""
    builder.store(vector[0], _as_vector_pointer(builder, pointer), align=ALIGNMENT)


@primitive(VECTOR_TYPE)
def load_partial(builder: IRBuilder, pointer: Value, count: Value) -> list[Value]:
    """Load at most `count` floats, and fill any remaining lanes with zeros.

    This reads the end of a row that is not a whole number of vectors. A masked load is slow, so it
    is used only if `count` is less than LANES.
    """
    is_whole = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(is_whole, likely=True) as (if_whole, if_partial):
        with if_whole:
            whole_vector = load(builder, pointer)[0]
            whole_branch = builder.block
        with if_partial:
            partial_vector = call_intrinsic(
                builder,
                f"llvm.masked.load.v{LANES}f32.p0",
                FLOAT_VECTOR,
                _as_vector_pointer(builder, pointer),
                INT(ALIGNMENT),
                _first_lanes_mask(builder, count),
                _ZEROS,  # for the lanes that are not read
            )
            partial_branch = builder.block
    # A phi node takes its value from whichever branch ran.
    vector = builder.phi(FLOAT_VECTOR)
    vector.add_incoming(whole_vector, whole_branch)
    vector.add_incoming(partial_vector, partial_branch)
    return [vector]


@primitive(types.none)
def store_partial(builder: IRBuilder, pointer: Value, vector: list[Value], count: Value) -> None:
    """Store at most the first `count` lanes of a vector, and leave the memory after them alone."""
    is_whole = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(is_whole, likely=True) as (if_whole, if_partial):
        with if_whole:
            store(builder, pointer, vector)
        with if_partial:
            call_intrinsic(
                builder,
                f"llvm.masked.store.v{LANES}f32.p0",
                VoidType(),
                vector[0],
                _as_vector_pointer(builder, pointer),
                INT(ALIGNMENT),
                _first_lanes_mask(builder, count),
            )


@primitive(VECTOR_TYPE)
def keep_first_lanes(builder: IRBuilder, vector: list[Value], count: Value) -> list[Value]:
    """Return the vector with its lanes from `count` on set to zero."""
    return [builder.select(_first_lanes_mask(builder, count), vector[0], _ZEROS)]


@primitive(TILE_TYPE)
def load_tile(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    """Return the tile whose row r is the vector at `pointer + r * stride`."""
    return [load(builder, source)[0] for source in _row_pointers(builder, pointer, stride)]


@primitive(types.none)
def store_tile(builder: IRBuilder, pointer: Value, stride: Value, tile: list[Value]) -> None:
    """Write row r of a tile to `pointer + r * stride`."""
    for target, row in zip(_row_pointers(builder, pointer, stride), tile, strict=True):
        store(builder, target, [row])


@primitive(TILE_TYPE)
def broadcast_column(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    """Return the tile whose row r has the one float `pointer[r * stride]` in every lane."""
    sources = _row_pointers(builder, pointer, stride)
    return [fill_lanes(builder, builder.load(source)) for source in sources]


@primitive(VECTOR_TYPE)
def get_row(builder: IRBuilder, tile: list[Value], index: Value) -> list[Value]:
    """Return the vector `tile[index]`.

    Registers cannot be indexed, so this compares `index` with every row's number. Use it in a loop
    over `range(TILE_ROWS)`: LLVM unrolls that loop, and the comparisons then cost nothing.
    """
    chosen = tile[0]
    for r, row in enumerate(tile):
        is_chosen = builder.icmp_signed("==", index, index.type(r))
        chosen = builder.select(is_chosen, row, chosen)
    return [chosen]


@primitive(TILE_TYPE)
def replace_row(
    builder: IRBuilder, tile: list[Value], index: Value, vector: list[Value]
) -> list[Value]:
    """Return the tile with `vector` as row `index`. Use it in a loop over `range(TILE_ROWS)`."""
    # Empty assembly that claims to touch memory is a barrier to the optimiser. Without it, LLVM
    # keeps one row's operands in registers for the next, and moves the tile to memory for room.
    builder.asm(FunctionType(VoidType(), []), "", "~{memory}", [], side_effect=True)
    return [
        builder.select(builder.icmp_signed("==", index, index.type(r)), vector[0], row)
        for r, row in enumerate(tile)
    ]


@primitive(types.none)
def transpose_square(
    builder: IRBuilder, source: Value, source_stride: Value, out: Value, out_stride: Value
) -> None:
    """Write the transpose of a square of LANES × LANES floats, as four squares of 8 × 8."""

    def eight_floats_at(pointer: Value, stride: Value, row: int, column: int) -> Value:
        offset = builder.add(builder.mul(stride, stride.type(row)), stride.type(column))
        return builder.bitcast(builder.gep(pointer, [offset]), VectorType(FLOAT, 8).as_pointer())

    for top, left in itertools.product(range(0, LANES, 8), repeat=2):
        rows = [
            builder.load(eight_floats_at(source, source_stride, top + r, left), align=ALIGNMENT)
            for r in range(8)
        ]
        for r, row in enumerate(_transpose_8_by_8(builder, rows)):
            builder.store(row, eight_floats_at(out, out_stride, left + r, top), align=ALIGNMENT)


def _transpose_8_by_8(builder: IRBuilder, rows: list[Value]) -> list[Value]:
    """Transpose eight LLVM vectors of eight floats, in registers.

    Transposing swaps each element's row number with its lane number. Each of three rounds swaps one
    bit of the two numbers, by shuffling together the pairs of rows that differ in that bit.
    """
    for bit in (1, 2, 4):
        # Lanes 0 to 7 are those of the pair's row without the bit, and 8 to 15 the other's.
        lanes_without_bit = [8 + lane - bit if lane & bit else lane for lane in range(8)]
        lanes_with_bit = [lane + bit for lane in lanes_without_bit]
        shuffled = []
        for r in range(8):
            lanes = lanes_with_bit if r & bit else lanes_without_bit
            shuffled.append(shuffle(builder, rows[r & ~bit], rows[r | bit], lanes))
        rows = shuffled
    return rows
