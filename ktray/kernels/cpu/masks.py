"""Dropout masks that are computed from a hash of a seed and each element's index.

No mask is stored, because the backward pass can compute the same hash again. Nor does a mask depend
on how the work is split among threads.

Kernels work on *vectors* of LANES (16) numbers. A `@primitive` runs while a kernel is being
compiled, and emits LLVM instructions through `builder`. It returns a vector as a list of one.
"""

from typing import NamedTuple

import torch
from llvmlite.ir import IRBuilder, Value

from ktray.kernels.cpu.simd import (
    FLOAT_VECTOR,
    INT,
    INT_VECTOR,
    LANES,
    VECTOR_TYPE,
    fill_lanes,
    primitive,
)

_HASH_VALUES = 2**31  # an element's hash is uniform on range(_HASH_VALUES)


class DropoutMask(NamedTuple):
    """The three numbers from which a kernel computes a dropout mask."""

    seed: int
    threshold: int  # an element is dropped if its hash is below this
    scale: float  # the factor on the elements that are kept


def draw_mask(rate: float) -> DropoutMask:
    """Draw a mask's seed from PyTorch's global generator. A rate of 0 draws no random number."""
    if not 0 <= rate <= 1:
        raise ValueError(f"The dropout rate must be between 0 and 1, and is {rate}.")
    seed = int(torch.randint(2**63 - 1, (), device="cpu")) if rate > 0 else 0
    # The cap keeps the threshold within an int32. At a rate of 1, the scale zeroes what it misses.
    threshold = min(round(rate * _HASH_VALUES), _HASH_VALUES - 1)
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    return DropoutMask(seed, threshold, scale)


@primitive(VECTOR_TYPE)
def dropout_factors(
    builder: IRBuilder, index: Value, seed: Value, threshold: Value, scale: Value
) -> list[Value]:
    """Return a mask's factors for the LANES elements from `index` on: 0 if dropped, else `scale`.

    An element is dropped if a hash of its index and `seed` is below `threshold`. The hash's shifts
    and multipliers serve only to mix the bits. Kernels call this without `builder`.
    """

    def low_32_bits(number: Value) -> Value:
        return fill_lanes(builder, builder.trunc(number, INT))

    def scramble(x: Value, shift: int, multiplier: int) -> Value:
        """Return (x ^ (x >> shift)) * multiplier: one round of an integer hash."""
        x = builder.xor(x, builder.lshr(x, INT_VECTOR([shift] * LANES)))
        return builder.mul(x, INT_VECTOR([multiplier] * LANES))

    lane_numbers = INT_VECTOR(list(range(LANES)))
    hashes = builder.add(low_32_bits(builder.add(index, seed)), lane_numbers)
    hashes = scramble(hashes, 16, 0x21F0AAAD)
    # The seed's upper half enters after a round, so that two masks are not shifts of one another.
    hashes = builder.xor(hashes, low_32_bits(builder.lshr(seed, seed.type(32))))
    hashes = scramble(hashes, 15, 0x735A2D97)
    hashes = scramble(hashes, 15, 0x7FEB352D)
    hashes = builder.lshr(hashes, INT_VECTOR([1] * LANES))  # 31 bits, so never negative

    is_dropped = builder.icmp_signed("<", hashes, low_32_bits(threshold))
    zeros = FLOAT_VECTOR(None)
    return [builder.select(is_dropped, zeros, fill_lanes(builder, scale))]
