"""Attention over packed histories. No queries × keys matrix is ever held, let alone saved.

The loops are built twice, so that SAKT does not wait for AKT's weights to compile.
"""

import math

from ktray.kernels.cpu.attention_weights import biased_weights, monotonic_weights
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.functions import LOG2_E
from ktray.kernels.cpu.lanes import LANES, ROWS, Vector
from ktray.kernels.cpu.moves import (
    load,
    load_part,
    load_tile,
    splat,
    store,
    store_part,
    store_tile,
    sum_rows,
    turn,
    zero_tile,
)
from ktray.kernels.cpu.products import product


@subroutine
def _pack(source: Floats, stride: int, length: int, dim: int, out: Floats, width: int) -> None:
    """One head of one history as [whole blocks, width], padded with zeros."""
    for c in range(0, dim, LANES):
        for j in range(length):
            store(out + (j * width + c), load_part(source + (j * stride + c), dim - c))
        for j in range(length, (length + LANES - 1) & -LANES):
            store(out + (j * width + c), splat(0.0))


@subroutine
def _unpack(
    packed: Floats, width: int, length: int, dim: int, out: Floats, stride: int, factor: float
) -> None:
    for c in range(0, dim, LANES):
        for j in range(length):
            store_part(out + (j * stride + c), load(packed + (j * width + c)) * factor, dim - c)


@subroutine
def _turn_block(rows: Floats, width: int, columns: Floats, factor: Vector) -> None:
    """[LANES, width] → [width, LANES], times a factor for each query."""
    for c in range(0, width, LANES):
        turn(rows + c, width, columns + c * LANES, LANES)
    for c in range(width):
        store(columns + c * LANES, load(columns + c * LANES) * factor)


@subroutine
def _mix(
    table: Floats, dim: int, width: int, weights: Floats, count: int, factor: Vector,
    columns: Floats, rows: Floats,
) -> None:  # fmt: skip
    """rows [LANES, width] = each query's factor × its weighted sum of the table's rows."""
    for c in range(0, dim, ROWS):
        tile = product(zero_tile(), table + c, 1, width, weights, LANES, count)
        store_tile(columns + c * LANES, LANES, tile * factor)
    for c in range(0, width, LANES):
        turn(columns + c * LANES, LANES, rows + c, width)


@subroutine
def _spread(weights: Floats, count: int, rows: Floats, seen: int, width: int, sums: Floats) -> None:
    """sums [count, width] += weights [count, LANES] @ rows [LANES, width], over `seen` queries."""
    for c in range(0, width, LANES):
        for j in range(0, count, ROWS):
            cell = sums + (j * width + c)
            tile = load_tile(cell, width)
            tile = product(tile, weights + j * LANES, LANES, 1, rows + c, width, seen)
            store_tile(cell, width, tile)


def _loops(monotonic: bool) -> tuple[Kernel, Kernel]:
    def forward(
        queries: Floats, keys: Floats, values: Floats, decay: Floats, bias: Floats, ramp: Floats,
        offsets: Integers, heads: int, dim: int, width: int, span: int,
        tables: Floats, blocks: Floats, out: Floats, first: int, last: int,
    ) -> None:  # fmt: skip
        size, stride = span * width, heads * dim
        q, k, v, columns = tables, tables + size, tables + 2 * size, tables + 3 * size
        weights, shrinks, pulls = blocks, blocks + span * LANES, blocks + 2 * span * LANES
        for task in range(first * heads, last * heads):
            history, head = divmod(task, heads)
            length = offsets[history + 1] - offsets[history]
            at = offsets[history] * stride + head * dim
            _pack(queries + at, stride, length, dim, q, width)
            _pack(keys + at, stride, length, dim, k, width)
            _pack(values + at, stride, length, dim, v, width)
            for i in range(0, length, LANES):
                count, block = min(i + LANES, length), q + i * width
                near = bias + (head * span + LANES + i)
                _turn_block(block, width, columns, splat(LOG2_E / math.sqrt(dim)))
                if monotonic:
                    factor = monotonic_weights(
                        columns, k, dim, width, count, near, weights,
                        ramp + (LANES + i), decay[head], shrinks, pulls,
                    )  # fmt: skip
                else:
                    factor = biased_weights(columns, k, dim, width, count, near, weights)
                _mix(v, dim, width, weights, count, factor, columns, block)
            _unpack(q, width, length, dim, out + at, stride, 1.0)

    def backward(
        queries: Floats, keys: Floats, values: Floats, decay: Floats, bias: Floats, ramp: Floats,
        offsets: Integers, heads: int, dim: int, width: int, span: int,
        tables: Floats, blocks: Floats, d_out: Floats,
        d_queries: Floats, d_keys: Floats, d_values: Floats, d_decay: Floats, first: int, last: int,
    ) -> None:  # fmt: skip
        size, stride = span * width, heads * dim
        q, k, v, columns = tables, tables + size, tables + 2 * size, tables + 3 * size
        d_o, d_k, d_v = tables + 4 * size, tables + 5 * size, tables + 6 * size
        weights, shrinks, pulls = blocks, blocks + span * LANES, blocks + 2 * span * LANES
        d_scores, scale = blocks + 3 * span * LANES, 1 / math.sqrt(dim)
        for task in range(first * heads, last * heads):
            history, head = divmod(task, heads)
            length = offsets[history + 1] - offsets[history]
            at = offsets[history] * stride + head * dim
            _pack(queries + at, stride, length, dim, q, width)
            _pack(keys + at, stride, length, dim, k, width)
            _pack(values + at, stride, length, dim, v, width)
            _pack(d_out + at, stride, length, dim, d_o, width)
            for cell in range(0, (length + ROWS) * width, LANES):
                store(d_k + cell, splat(0.0))
                store(d_v + cell, splat(0.0))
            pull = splat(0.0)
            for i in range(0, length, LANES):
                count, block = min(i + LANES, length), q + i * width
                near, far = bias + (head * span + LANES + i), ramp + (LANES + i)
                _turn_block(block, width, columns, splat(LOG2_E / math.sqrt(dim)))
                if monotonic:
                    factor = monotonic_weights(
                        columns, k, dim, width, count, near, weights,
                        far, decay[head], shrinks, pulls,
                    )  # fmt: skip
                else:
                    factor = biased_weights(columns, k, dim, width, count, near, weights)
                _turn_block(d_o + i * width, width, columns, splat(1.0))
                mean = splat(0.0)
                for j in range(0, count, ROWS):
                    tile = product(zero_tile(), v + j * width, width, 1, columns, LANES, dim)
                    store_tile(d_scores + j * LANES, LANES, tile)
                    mean += sum_rows(tile * load_tile(weights + j * LANES, LANES))
                mean *= factor
                part = splat(0.0)
                for j in range(count):
                    weight = load(weights + j * LANES) * factor
                    d = weight * (load(d_scores + j * LANES) - mean)
                    if monotonic:
                        part += d * load(pulls + j * LANES)
                        d *= load(shrinks + j * LANES)
                    else:
                        part += d * load(far + -j)
                    store(weights + j * LANES, weight)
                    store(d_scores + j * LANES, d)
                pull -= part
                _spread(weights, count, d_o + i * width, count - i, width, d_v)
                _spread(d_scores, count, block, count - i, width, d_k)
                _mix(k, dim, width, d_scores, count, splat(1.0), columns, block)
            store(d_decay + task * LANES, pull)
            _unpack(q, width, length, dim, d_queries + at, stride, scale)
            _unpack(d_k, width, length, dim, d_keys + at, stride, scale)
            _unpack(d_v, width, length, dim, d_values + at, stride, 1.0)

    variant = "monotonic" if monotonic else "biased"
    return Kernel(forward, variant), Kernel(backward, variant)


BIASED, MONOTONIC = _loops(False), _loops(True)
