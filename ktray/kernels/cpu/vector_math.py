"""Elementary functions that kernels apply, lane by lane, to vectors and tiles.

A *vector* is LANES (16) floats, its *lanes*, and a *tile* is several vectors. Each function runs
while a kernel is being compiled, and emits LLVM instructions through `builder`, an argument that
the kernel's call leaves out. A NaN in `x` gives a NaN in the result.
"""

import math

from llvmlite.ir import IRBuilder, Value

from ktray.kernels.cpu.simd import (
    FLOAT_VECTOR,
    INT_VECTOR,
    LANES,
    add,
    call_intrinsic,
    divide,
    lanewise,
    multiply,
    subtract,
)

LOG2_E = math.log2(math.e)  # exp(x) = exp2(x * LOG2_E)

# (2^f − 1) / f on [−½, ½], highest power first: a minimax fit with relative error 1e-8.
_POLYNOMIAL = (1.54035089e-4, 1.33907362e-3, 9.61823751e-3, 5.55035743e-2, 0.240226498, 0.693147188)

# A float32 stores 2^n as the number n + 127, above 23 bits of mantissa.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_MIN_EXPONENT = -127  # stored as all zero bits, which is 0.0
_MAX_EXPONENT = 126
# Floats this large are whole numbers. So adding this to x rounds x to an integer n, and leaves
# n + 127 in the lowest bits of the sum.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS


def _constant(number: float) -> Value:
    """Return an LLVM constant with `number` in every lane."""
    return FLOAT_VECTOR([float(number)] * LANES)


@lanewise
def maximum(builder: IRBuilder, x: Value, y: Value) -> Value:
    """Return the larger of `x` and `y`. If either is NaN, return `x`."""
    return builder.select(builder.fcmp_ordered(">", y, x), y, x)


@lanewise
def sqrt(builder: IRBuilder, x: Value) -> Value:
    return call_intrinsic(builder, f"llvm.sqrt.v{LANES}f32", FLOAT_VECTOR, x)


@lanewise
def where_nonzero(builder: IRBuilder, condition: Value, x: Value) -> Value:
    """Return `torch.where(condition != 0, x, 0)`."""
    return builder.select(builder.fcmp_ordered("==", condition, _constant(0)), _constant(0), x)


def _exp2_parts(builder: IRBuilder, x: Value) -> tuple[Value, Value]:
    """Split `x` into the nearest integer n and a fraction f, and return 2^n and 2^f − 1.

    `x` is first clamped to the exponents of a float32. From −127 down, 2^n is exactly zero.
    """
    x = maximum(builder, x, _constant(_MIN_EXPONENT))
    too_large = builder.fcmp_ordered("<", _constant(_MAX_EXPONENT), x)
    x = builder.select(too_large, _constant(_MAX_EXPONENT), x)

    # _ROUNDER is so large that adding it rounds away x's fraction. It also holds the exponent's
    # bias, so the lowest bits of the sum are n + 127.
    rounded = builder.fadd(x, _constant(_ROUNDER))
    nearest_integer = builder.fsub(rounded, _constant(_ROUNDER))
    fraction = builder.fsub(x, nearest_integer)
    # Shifting n + 127 into the exponent's place gives the bits of 2^n.
    rounded_bits = builder.bitcast(rounded, INT_VECTOR)
    power_bits = builder.shl(rounded_bits, INT_VECTOR([_MANTISSA_BITS] * LANES))

    # The polynomial approximates (2^f − 1) / f.
    series = _constant(_POLYNOMIAL[0])
    for coefficient in _POLYNOMIAL[1:]:  # Horner's rule
        series = add(builder, multiply(builder, series, fraction), _constant(coefficient))
    return builder.bitcast(power_bits, FLOAT_VECTOR), multiply(builder, series, fraction)


@lanewise
def exp2(builder: IRBuilder, x: Value) -> Value:
    """Return 2^x, capped at 2^126."""
    power, excess = _exp2_parts(builder, x)  # 2^x = power * (excess + 1)
    return multiply(builder, power, add(builder, excess, _constant(1)))


@lanewise
def sigmoid(builder: IRBuilder, x: Value) -> Value:
    """Return 1 / (exp(−x) + 1)."""
    exp_minus_x = exp2(builder, multiply(builder, x, _constant(-LOG2_E)))
    return divide(builder, _constant(1), add(builder, exp_minus_x, _constant(1)))


@lanewise
def tanh(builder: IRBuilder, x: Value) -> Value:
    """Return tanh(x) as expm1(2x) / (expm1(2x) + 2), which stays accurate near zero."""
    power, excess = _exp2_parts(builder, multiply(builder, x, _constant(2 * LOG2_E)))
    # exp(2x) = power * (excess + 1), so exp(2x) − 1 = power * excess + (power − 1).
    expm1 = add(builder, multiply(builder, power, excess), subtract(builder, power, _constant(1)))
    return divide(builder, expm1, add(builder, expm1, _constant(2)))
