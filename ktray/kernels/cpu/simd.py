"""Teach Numba SIMD vectors, tiles and pointer arithmetic.

A *vector* is LANES (16) floats, its *lanes*, that one instruction computes on. A *tile* is
TILE_ROWS vectors that stay in registers.

Numba's auto-vectoriser will not keep accumulators in registers, so the kernels use vectors
explicitly. `+`, `-`, `*` and `/` work lane by lane, and broadcast a number to a vector and a vector
to a tile, as PyTorch would.

Every other operation is a *primitive*: a Python function that runs while a kernel is being compiled
and emits LLVM instructions through a `builder`. Kernels call it without that first argument, and by
position only. For example, `def load(builder, pointer)` is called as `load(pointer)`. Inside a
primitive, a tile is a list of `TILE_ROWS` LLVM vectors, and a vector is a list of one.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from ktray.kernels.cpu.numba_internals import FEATURES, declare

LANES = 16  # floats in a vector: one AVX-512 register, two AVX2 or four NEON
# Vectors in a tile: as many as leave some registers free to work with.
TILE_ROWS = 8 if "+avx512f" in FEATURES else 4

# LLVM's types, for use inside primitives.
FLOAT = ir.FloatType()
INT = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(FLOAT, LANES)
INT_VECTOR = ir.VectorType(INT, LANES)

# Annotations for subroutines. They are only for the reader, since Numba infers the types.
Vector: TypeAlias = Any
Tile: TypeAlias = Any


class SimdType(types.Type):
    """Numba's type for `rows` vectors held in registers: a vector if 1, and otherwise a tile."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        super().__init__(f"Simd{rows}x{LANES}")


class PointerType(types.CPointer):
    """Numba's type for a C pointer that allows `+` and `-`, so that kernels need no arrays."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    """The representation of a `SimdType` in LLVM: an array of vectors."""

    def __init__(self, model_manager: Any, simd_type: SimdType) -> None:
        super().__init__(model_manager, simd_type, ir.ArrayType(FLOAT_VECTOR, simd_type.rows))


register_model(PointerType)(models.PointerModel)

VECTOR_TYPE = SimdType(1)
TILE_TYPE = SimdType(TILE_ROWS)

_ANY_ARGUMENTS = ((types.VarArg(types.Any),),)


def _register(
    function: Any,
    infer_result_type: Callable,
    emit: Callable,
    accepted_arguments: Sequence[tuple] = _ANY_ARGUMENTS,
) -> None:
    """Make Numba compile each call of `function` to the instructions that `emit` writes.

    `infer_result_type` maps the arguments' types to the result's, or to None to refuse them. `emit`
    takes and returns a vector or a tile as a list of LLVM vectors, and gets any float as float32.
    `accepted_arguments` lists the tuples of argument types to which `emit` applies.

    Numba's public `overload` would compile a function for each use, which takes twice as long.
    """

    def infer_signature(*argument_types: types.Type) -> Any:
        result_type = infer_result_type(*argument_types)
        if result_type is None:
            return None
        narrowed_types = [
            types.float32 if isinstance(kind, types.Float) else kind for kind in argument_types
        ]
        return result_type(*narrowed_types)  # Calling a Numba type makes a signature.

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: tuple) -> ir.Value:
        """Emit one call, converting vectors and tiles between LLVM arrays and Python lists."""
        arguments = [
            _split_rows(builder, value, kind.rows) if isinstance(kind, SimdType) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *arguments)
        if result is None:
            return context.get_dummy_value()  # how Numba represents None
        if isinstance(result, list):
            return _join_rows(builder, result)
        return result

    declare(function, infer_signature)
    for argument_types in accepted_arguments:
        lower_builtin(function, *argument_types)(lower)


def _split_rows(builder: ir.IRBuilder, array: ir.Value, rows: int) -> list[ir.Value]:
    """Turn an LLVM array of vectors into a Python list of them."""
    return [builder.extract_value(array, r) for r in range(rows)]


def _join_rows(builder: ir.IRBuilder, rows: list[ir.Value]) -> ir.Value:
    """Turn a Python list of LLVM vectors into an LLVM array of them."""
    array = ir.ArrayType(FLOAT_VECTOR, len(rows))(ir.Undefined)
    for r, row in enumerate(rows):
        array = builder.insert_value(array, row, r)
    return array


def primitive(result_type: types.Type) -> Callable[[Callable], Any]:
    """Decorate a function that emits LLVM, so that kernels can call it without its `builder`."""

    def decorate(emit: Callable) -> Any:
        _register(emit, lambda *_argument_types: result_type, emit)
        return emit

    return decorate


def lanewise(emit: Callable) -> Any:
    """Decorate a function of single LLVM vectors, so that kernels can call it with broadcasting.

    A kernel omits the `builder`, and may pass any mix of numbers, vectors and tiles.
    """
    _register(emit, _broadcast_type, _with_broadcasting(emit))
    return emit


def _broadcast_type(*argument_types: types.Type) -> SimdType | None:
    """Return the tile type if any argument is a tile, else the vector type, or None for neither."""
    simd_types = [kind for kind in argument_types if isinstance(kind, SimdType)]
    return max(simd_types, key=lambda kind: kind.rows, default=None)


def _with_broadcasting(emit: Callable) -> Callable:
    """Extend a function of single LLVM vectors to numbers, vectors and tiles, row by row.

    For example, `tile * 2.0` fills a vector with 2.0, and calls `emit` on it and each of the rows.
    """

    def emit_rows(builder: ir.IRBuilder, *arguments: Any) -> list[ir.Value]:
        operands = [
            argument if isinstance(argument, list) else [fill_lanes(builder, argument)]
            for argument in arguments
        ]
        rows = max(len(operand) for operand in operands)
        # A single vector is repeated for every row of a tile.
        operands = [operand if len(operand) == rows else operand * rows for operand in operands]
        return [emit(builder, *row_operands) for row_operands in zip(*operands, strict=True)]

    return emit_rows


@primitive(types.int64)
def align_up(builder: ir.IRBuilder, size: ir.Value, multiple: ir.Value) -> ir.Value:
    """Round `size` up to a multiple of `multiple`, which is a power of two, inside a kernel."""
    overshoot = builder.add(size, builder.sub(multiple, multiple.type(1)))
    return builder.and_(overshoot, builder.neg(multiple))  # clears the bits below `multiple`


# Building blocks for primitives. They work on single LLVM values, and kernels cannot call them.


def shuffle(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Return the listed lanes of the concatenation of the vectors `x` and `y`."""
    return builder.shuffle_vector(x, y, ir.VectorType(INT, len(lanes))(list(lanes)))


def fill_lanes(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """Return an LLVM vector with `number` in every lane."""
    undefined = ir.VectorType(number.type, LANES)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, number, INT(0))
    return shuffle(builder, in_first_lane, in_first_lane, [0] * LANES)


def call_intrinsic(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call of one of LLVM's built-in functions, declaring it first if need be."""
    function = builder.module.globals.get(name)
    if function is None:
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments)


# Allow fused multiply-adds only: the other fast-math flags would lose NaN and infinity.
_FAST_MATH = ("contract",)


def add(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.fadd(x, y, flags=_FAST_MATH)


def subtract(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.fsub(x, y, flags=_FAST_MATH)


def multiply(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.fmul(x, y, flags=_FAST_MATH)


def divide(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.fdiv(x, y, flags=_FAST_MATH)


def _register_simd_operators() -> None:
    """Let kernels use Python's arithmetic operators on vectors and tiles."""
    emitters = {
        operator.add: add,
        operator.iadd: add,
        operator.sub: subtract,
        operator.isub: subtract,
        operator.mul: multiply,
        operator.imul: multiply,
        operator.truediv: divide,
    }
    operand_types = [(SimdType, SimdType), (SimdType, types.Float), (types.Float, SimdType)]
    for python_operator, emit in emitters.items():
        _register(python_operator, _broadcast_type, _with_broadcasting(emit), operand_types)


def _register_pointer_operators() -> None:
    """Let kernels write `pointer + n` and `pointer - n` to move by n elements, as in C."""

    def infer_result_type(left: types.Type, _right: types.Type) -> PointerType | None:
        return left if isinstance(left, PointerType) else None

    # `gep` is LLVM's instruction for pointer arithmetic.
    def move_forward(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
        return builder.gep(pointer, [offset])

    def move_back(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
        return builder.gep(pointer, [builder.neg(offset)])

    operand_types = [(PointerType, types.Integer)]
    _register(operator.add, infer_result_type, move_forward, operand_types)
    _register(operator.sub, infer_result_type, move_back, operand_types)


_register_simd_operators()
_register_pointer_operators()
