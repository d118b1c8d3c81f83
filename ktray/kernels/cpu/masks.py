"""Dropout masks as a hash of a seed and the element's index.

No mask is stored: the backward pass hashes again. Nor does it matter which thread asks.
"""

import torch
from llvmlite.ir import IRBuilder, Value

from ktray.kernels.cpu.lanes import FLOATS, INT, INTS, LANES, VECTOR, primitive, repeat

Mask = tuple[int, int, float]  # seed, the threshold on 31 random bits, and the survivors' scale


def draw_mask(rate: float) -> Mask:
    """Seeded from torch's global generator, which a rate of 0 leaves alone."""
    if not 0 <= rate <= 1:
        raise ValueError(f"The dropout rate must be between 0 and 1, and is {rate}.")
    seed = int(torch.randint(2**63 - 1, (), device="cpu")) if rate else 0
    return seed, min(round(rate * 2**31), 2**31 - 1), 1 / (1 - rate) if rate < 1 else 0.0


@primitive(VECTOR)
def mask(builder: IRBuilder, index: Value, seed: Value, threshold: Value, scale: Value) -> list:
    """`scale` or 0 for the LANES elements from `index` on. Kernels omit `builder`."""

    def lanes(number: Value) -> Value:
        return repeat(builder, builder.trunc(number, INT))

    def mix(x: Value, shift: int, odd: int) -> Value:
        x = builder.xor(x, builder.lshr(x, INTS([shift] * LANES)))
        return builder.mul(x, INTS([odd] * LANES))

    x = builder.add(lanes(builder.add(index, seed)), INTS(list(range(LANES))))
    # The seed's upper half enters later, so that two streams are not shifts of one another.
    x = builder.xor(mix(x, 16, 0x21F0AAAD), lanes(builder.lshr(seed, seed.type(32))))
    x = builder.lshr(mix(mix(x, 15, 0x735A2D97), 15, 0x7FEB352D), INTS([1] * LANES))
    dropped = builder.icmp_signed("<", x, lanes(threshold))
    return [builder.select(dropped, FLOATS(None), repeat(builder, scale))]
