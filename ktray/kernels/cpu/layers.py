"""Linear layers on many rows, with the bias and the activation applied while a row is in cache.

BLAS spends as long copying these narrow matrices as multiplying them. It keeps the sizes that
it does better: few rows, wide layers, and widths that are not whole vectors.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels import reference
from ktray.kernels.cpu.compiling import Floats, Kernel, subroutine
from ktray.kernels.cpu.functions import maximum, sigmoid, tanh
from ktray.kernels.cpu.lanes import LANES, ROWS
from ktray.kernels.cpu.moves import load, store
from ktray.kernels.cpu.operands import empty, shaped, zeros
from ktray.kernels.cpu.products import strip_product
from ktray.kernels.cpu.threads import add_up, over_rows

FEWEST_PRODUCTS, WIDEST = 500_000, 256
DEPTH = 32  # rows whose outer products are added up at once: they stay in the first-level cache
NONE, SIGMOID, TANH, RELU = range(4)
CODES = {"": NONE, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}
_DERIVATIVES = {"sigmoid": torch.ops.aten.sigmoid_backward, "tanh": torch.ops.aten.tanh_backward}


@subroutine
def activate(values: Floats, count: int, activation: int) -> None:
    for c in range(0, count if activation else 0, LANES):
        y = load(values + c)
        if activation == RELU:
            store(values + c, maximum(y, 0.0))
        else:
            store(values + c, tanh(y) if activation == TANH else sigmoid(y))


@Kernel
def _multiply(
    x: Floats, matrix: Floats, bias: Floats, out: Floats, count: int, depth: int, width: int,
    activation: int, first: int, last: int,
) -> None:  # fmt: skip
    """On blocks of ROWS rows. The last also takes the rows left over, and so overlaps itself."""
    end = count if last == count // ROWS else last * ROWS
    for start in range(first * ROWS, end, ROWS):
        i = min(start, end - ROWS)
        block = out + i * width
        strip_product(bias, 0, x + i * depth, depth, 1, matrix, depth, width, block)
        activate(block, ROWS * width, activation)


@Kernel
def _add_outer_products(
    d: Floats, x: Floats, d_weight: Floats, d_bias: Floats, height: int, width: int,
    first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last, DEPTH):
        depth, rows = min(DEPTH, last - i), d + i * height
        for c in range(0, height, LANES):
            total = load(d_bias + c)
            for k in range(depth):
                total += load(rows + (k * height + c))
            store(d_bias + c, total)
        for r in range(0, height, ROWS):
            sums = d_weight + r * width
            strip_product(sums, width, rows + r, 1, height, x + i * width, depth, width, sums)


def _suits(x: Tensor, weight: Tensor) -> bool:
    (count, _), (height, width) = x.shape, weight.shape
    narrow = max(height, width) <= WIDEST and height % LANES == width % LANES == 0
    return narrow and count >= ROWS and count * height * width >= FEWEST_PRODUCTS


def _times(x: Tensor, matrix: Tensor, bias: Tensor | None = None, activation: int = NONE) -> Tensor:
    (count, depth), width = x.shape, matrix.size(1)
    bias, out = zeros(width) if bias is None else shaped(bias, width), empty(count, width)
    operands = x.contiguous(), shaped(matrix, depth, width), bias, out, count, depth, width
    over_rows(lambda *share: _multiply(*operands, activation, *share), count // ROWS, ROWS * width)
    return out


def project(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weightᵀ, for use inside an autograd function."""
    return _times(x, weight.t()) if _suits(x, weight) else functional.linear(x, weight)


def layer_gradients(x: Tensor, weight: Tensor, d_out: Tensor) -> tuple[Tensor, ...]:
    """Of x @ weightᵀ + bias, for each of the three."""
    if not _suits(x, weight):
        return d_out @ weight, d_out.t() @ x, d_out.sum(0)
    x, d_out = x.contiguous(), d_out.contiguous()
    shares = over_rows(partial(outer_products, d_out, x), x.size(0), len(weight))
    return _times(d_out, weight), *add_up(shares)


def outer_products(left: Tensor, right: Tensor, first: int, last: int) -> tuple[Tensor, ...]:
    """Return leftᵀ @ right and the sum of `left`, over some rows of whole vectors."""
    height, width = left.size(1), right.size(1)
    sums = zeros(height, width), zeros(height)
    _add_outer_products(left, right, *sums, height, width, first, last)
    return sums


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str
    ) -> Tensor:
        out = _times(x, weight.t(), bias, CODES[activation])
        ctx.save_for_backward(x, weight, out if activation else None)
        ctx.activation, ctx.biased = activation, bias is not None
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        if ctx.activation:
            d_out = _DERIVATIVES[ctx.activation](d_out, out)
        d_x, d_weight, d_bias = layer_gradients(x, weight, d_out)
        return d_x, d_weight, d_bias if ctx.biased else None, None


def linear(x: Tensor, layer: nn.Linear, activation: str = "") -> Tensor:
    """layer(x) on [rows, dim], then `sigmoid` or `tanh` if one is named."""
    if _suits(x, weight := layer.weight):
        return _Linear.apply(x, weight, layer.bias, activation)
    return reference.linear(x, layer, activation)
