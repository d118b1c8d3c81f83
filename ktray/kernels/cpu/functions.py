"""Elementary functions of vectors and tiles. Each keeps NaN. Kernels omit `builder`."""

import math
from functools import partial, reduce

from llvmlite.ir import IRBuilder, Value

from ktray.kernels.cpu.lanes import (
    FLOATS,
    INTS,
    LANES,
    VECTOR,
    add,
    call,
    divide,
    lanewise,
    multiply,
    primitive,
    subtract,
)

LOG2_E = math.log2(math.e)

# (2^f − 1) / f on [−½, ½], highest power first: a minimax fit with relative error 1e-8.
_POLYNOMIAL = 1.54035089e-4, 1.33907362e-3, 9.61823751e-3, 5.55035743e-2, 0.240226498, 0.693147188
# Adding this rounds to an integer n and leaves 2^n's biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127


def _all(number: float) -> Value:
    return FLOATS([float(number)] * LANES)


@lanewise
def maximum(builder: IRBuilder, x: Value, y: Value) -> Value:
    """NaN if x is."""
    return builder.select(builder.fcmp_ordered(">", y, x), y, x)


@primitive(VECTOR)
def max_rows(builder: IRBuilder, tile: list[Value]) -> list[Value]:
    return [reduce(partial(maximum, builder), tile)]


@lanewise
def sqrt(builder: IRBuilder, x: Value) -> Value:
    return call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, x)


@lanewise
def unless_zero(builder: IRBuilder, test: Value, x: Value) -> Value:
    """x, but zero where `test` is."""
    return builder.select(builder.fcmp_ordered("==", test, _all(0)), _all(0), x)


def _split_power(builder: IRBuilder, x: Value) -> tuple[Value, Value]:
    """2^n and 2^f − 1 for x = n + f. From x = −127 down, 2^n is exactly zero."""
    x = maximum(builder, x, _all(-127))
    x = builder.select(builder.fcmp_ordered("<", _all(126), x), _all(126), x)
    rounded = builder.fadd(x, _all(_ROUNDER))
    f = builder.fsub(x, builder.fsub(rounded, _all(_ROUNDER)))
    power = builder.shl(builder.bitcast(rounded, INTS), INTS([23] * LANES))
    series = _all(_POLYNOMIAL[0])
    for coefficient in _POLYNOMIAL[1:]:
        series = add(builder, multiply(builder, series, f), _all(coefficient))
    return builder.bitcast(power, FLOATS), multiply(builder, series, f)


@lanewise
def exp2(builder: IRBuilder, x: Value) -> Value:
    """2^x, up to 2^126."""
    power, rest = _split_power(builder, x)
    return multiply(builder, power, add(builder, rest, _all(1)))


@lanewise
def sigmoid(builder: IRBuilder, x: Value) -> Value:
    odds_against = exp2(builder, multiply(builder, x, _all(-LOG2_E)))
    return divide(builder, _all(1), add(builder, odds_against, _all(1)))


@lanewise
def tanh(builder: IRBuilder, x: Value) -> Value:
    """m / (m + 2) with m = e^2x − 1, which stays accurate near zero."""
    power, rest = _split_power(builder, multiply(builder, x, _all(2 * LOG2_E)))
    m = add(builder, multiply(builder, power, rest), subtract(builder, power, _all(1)))
    return divide(builder, m, add(builder, m, _all(2)))
