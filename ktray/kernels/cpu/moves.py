"""Vectors and tiles to and from memory, and sums across them. Kernels omit `builder`."""

import itertools
from functools import partial, reduce

from llvmlite.ir import FunctionType, IRBuilder, Value, VectorType, VoidType
from numba import types

from ktray.kernels.cpu.lanes import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    LANES,
    ROWS,
    TILE,
    VECTOR,
    add,
    call,
    primitive,
    repeat,
    shuffle,
)


def _wide(builder: IRBuilder, pointer: Value) -> Value:
    return builder.bitcast(pointer, FLOATS.as_pointer())


def _row_starts(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    return [builder.gep(pointer, [builder.mul(stride, stride.type(r))]) for r in range(ROWS)]


def _first_lanes(builder: IRBuilder, count: Value) -> Value:
    limit = repeat(builder, builder.trunc(count, INT))
    return builder.icmp_signed("<", INTS(list(range(LANES))), limit)


@primitive(VECTOR)
def splat(builder: IRBuilder, number: Value) -> list[Value]:
    return [repeat(builder, number)]


@primitive(TILE)
def zero_tile(builder: IRBuilder) -> list[Value]:
    return [FLOATS(None)] * ROWS


@primitive(VECTOR)
def load(builder: IRBuilder, pointer: Value) -> list[Value]:
    return [builder.load(_wide(builder, pointer), align=4)]


@primitive(types.none)
def store(builder: IRBuilder, pointer: Value, vector: list[Value]) -> None:
    builder.store(vector[0], _wide(builder, pointer), align=4)


@primitive(VECTOR)
def load_part(builder: IRBuilder, pointer: Value, count: Value) -> list[Value]:
    """At most `count` floats, then zeros. Masked moves are slow, so whole vectors avoid them."""
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (all_, some):
        with all_:
            whole = load(builder, pointer)[0], builder.block
        with some:
            operands = _wide(builder, pointer), INT(4), _first_lanes(builder, count), FLOATS(None)
            part = (
                call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *operands),
                builder.block,
            )
    merged = builder.phi(FLOATS)
    merged.add_incoming(*whole)
    merged.add_incoming(*part)
    return [merged]


@primitive(types.none)
def store_part(builder: IRBuilder, pointer: Value, vector: list[Value], count: Value) -> None:
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (all_, some):
        with all_:
            store(builder, pointer, vector)
        with some:
            operands = vector[0], _wide(builder, pointer), INT(4), _first_lanes(builder, count)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", VoidType(), *operands)


@primitive(VECTOR)
def first_part(builder: IRBuilder, vector: list[Value], count: Value) -> list[Value]:
    """Zero the lanes from `count` on."""
    return [builder.select(_first_lanes(builder, count), vector[0], FLOATS(None))]


@primitive(TILE)
def load_tile(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    return [load(builder, start)[0] for start in _row_starts(builder, pointer, stride)]


@primitive(types.none)
def store_tile(builder: IRBuilder, pointer: Value, stride: Value, tile: list[Value]) -> None:
    for start, row in zip(_row_starts(builder, pointer, stride), tile, strict=True):
        store(builder, start, [row])


@primitive(TILE)
def load_column(builder: IRBuilder, pointer: Value, stride: Value) -> list[Value]:
    """Row r is pointer[r · stride] in every lane."""
    return [repeat(builder, builder.load(start)) for start in _row_starts(builder, pointer, stride)]


@primitive(VECTOR)
def row_of(builder: IRBuilder, tile: list[Value], r: Value) -> list[Value]:
    """For loops over range(ROWS). LLVM unrolls them, and the choice then costs nothing."""
    chosen = tile[0]
    for number, row in enumerate(tile):
        chosen = builder.select(builder.icmp_signed("==", r, r.type(number)), row, chosen)
    return [chosen]


@primitive(TILE)
def with_row(builder: IRBuilder, tile: list[Value], r: Value, vector: list[Value]) -> list[Value]:
    """The tile with row r replaced, in such a loop."""
    # Without this barrier LLVM keeps one row's operands in registers for the next, and spills
    # the tile to make room.
    builder.asm(FunctionType(VoidType(), []), "", "~{memory}", [], side_effect=True)
    return [
        builder.select(builder.icmp_signed("==", r, r.type(number)), vector[0], row)
        for number, row in enumerate(tile)
    ]


@primitive(VECTOR)
def sum_rows(builder: IRBuilder, tile: list[Value]) -> list[Value]:
    return [reduce(partial(add, builder), tile)]


def _fold(builder: IRBuilder, x: Value, lanes: int) -> Value:
    """Add the upper half to the lower until `lanes` are left."""
    while (count := x.type.count) > lanes:
        halves = range(count // 2), range(count // 2, count)
        x = add(builder, *(shuffle(builder, x, x, half) for half in halves))
    return x


@primitive(types.float32)
def sum_lanes(builder: IRBuilder, vector: list[Value]) -> Value:
    return builder.extract_element(_fold(builder, vector[0], 1), INT(0))


@primitive(types.none)
def add_lane_sums(builder: IRBuilder, pointer: Value, tile: list[Value]) -> None:
    """pointer[r] += the sum of row r, with the rows sharing their shuffles."""

    def neighbours(x: Value, y: Value) -> Value:
        evens = [0, 2, 8, 10, 4, 6, 12, 14]  # within each 128 bits, where shuffles are cheap
        odds = [lane + 1 for lane in evens]
        return add(builder, shuffle(builder, x, y, evens), shuffle(builder, x, y, odds))

    for first in range(0, ROWS, 4):
        a, b, c, d = (_fold(builder, row, 8) for row in tile[first : first + 4])
        sums = _fold(builder, neighbours(neighbours(a, b), neighbours(c, d)), 4)
        four = VectorType(FLOAT, 4).as_pointer()
        target = builder.bitcast(builder.gep(pointer, [INT(first)]), four)
        builder.store(add(builder, builder.load(target, align=4), sums), target, align=4)


@primitive(types.none)
def turn(builder: IRBuilder, source: Value, stride: Value, out: Value, out_stride: Value) -> None:
    """Transpose a square of LANES × LANES floats, as four squares of 8 × 8."""

    def eight(pointer: Value, step: Value, row: int, column: int) -> Value:
        offset = builder.add(builder.mul(step, step.type(row)), step.type(column))
        return builder.bitcast(builder.gep(pointer, [offset]), VectorType(FLOAT, 8).as_pointer())

    for top, left in itertools.product(range(0, LANES, 8), repeat=2):
        rows = [builder.load(eight(source, stride, top + r, left), align=4) for r in range(8)]
        for bit in (1, 2, 4):  # swap this bit of the row's number with that of the lane's
            low = [8 + lane - bit if lane & bit else lane for lane in range(8)]
            high = [lane + bit for lane in low]
            rows = [
                shuffle(builder, rows[r & ~bit], rows[r | bit], high if r & bit else low)
                for r in range(8)
            ]
        for r, row in enumerate(rows):
            builder.store(row, eight(out, out_stride, left + r, top), align=4)
