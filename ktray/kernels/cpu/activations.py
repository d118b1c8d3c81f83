"""Activation functions that a kernel selects by an integer code, since it cannot take a string.

A *vector* is LANES (16) floats, which `load` and `store` move to and from a pointer at once.
"""

from ktray.kernels.cpu.compiling import Floats, subroutine
from ktray.kernels.cpu.loads import load, store
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.vector_math import maximum, sigmoid, tanh

IDENTITY = 0
SIGMOID = 1
TANH = 2
RELU = 3
ACTIVATION_CODES = {"": IDENTITY, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}


@subroutine
def activate_in_place(values: Floats, count: int, activation: int) -> None:
    """Apply the activation with this code to `values[:count]`. `count` is a multiple of LANES."""
    if activation == IDENTITY:
        return
    for c in range(0, count, LANES):
        x = load(values + c)
        if activation == RELU:
            store(values + c, maximum(x, 0.0))
        elif activation == TANH:
            store(values + c, tanh(x))
        else:
            store(values + c, sigmoid(x))
