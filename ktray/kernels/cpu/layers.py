"""Fused `reference.linear`, which applies the bias and the activation while a row is in cache.

On the tall, narrow matrices of these models, PyTorch's BLAS spends as long copying as multiplying.
It is still used for the sizes that it does better: few rows, wide layers, and widths that are not
whole vectors.

Kernels see tensors as bare pointers. A *vector* is LANES (16) floats that are computed on at once.
A *strip* is TILE_ROWS whole rows of a matrix, and `strip_product` writes one strip of
`addend + a @ b`. Each thread takes a *share* of the rows or strips, from `start` to `stop`.
`d_x` is the gradient of `x`.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels import reference
from ktray.kernels.cpu.activations import ACTIVATION_CODES, IDENTITY, activate_in_place
from ktray.kernels.cpu.compiling import Floats, Kernel
from ktray.kernels.cpu.loads import load, store
from ktray.kernels.cpu.operands import empty, require_shape, zeros
from ktray.kernels.cpu.products import strip_product
from ktray.kernels.cpu.simd import LANES, TILE_ROWS
from ktray.kernels.cpu.threads import parallel_over_rows, sum_shares

# Outside these limits, BLAS is faster than the kernels.
MIN_MULTIPLICATIONS = 500_000
MAX_FEATURES = 256

BLOCK_ROWS = 32  # rows whose outer products are added at once: they stay in the first-level cache

# Each maps (the output's gradient, the output) to the gradient before the activation.
_ACTIVATION_BACKWARD = {
    "sigmoid": torch.ops.aten.sigmoid_backward,
    "tanh": torch.ops.aten.tanh_backward,
}


@Kernel
def _multiply_strips(
    x: Floats,  # [count, depth]
    matrix: Floats,  # [depth, width]
    bias: Floats,  # [width]
    out: Floats,  # [count, width]
    count: int,
    depth: int,
    width: int,
    activation: int,  # one of ACTIVATION_CODES
    start: int,  # this thread's strips, out of count // TILE_ROWS
    stop: int,
) -> None:
    """Write `activation(x @ matrix + bias)` to `out`, a strip of TILE_ROWS rows at a time.

    The last share also takes the rows that fill no whole strip. It covers them with a strip that
    ends at the last row, and so computes a few rows twice.
    """
    is_last_share = stop == count // TILE_ROWS
    end_row = count if is_last_share else stop * TILE_ROWS
    for row in range(start * TILE_ROWS, end_row, TILE_ROWS):
        first_row = min(row, end_row - TILE_ROWS)
        strip = out + first_row * width
        strip_product(
            addend=bias,
            addend_stride=0,  # the same bias for every row
            a=x + first_row * depth,
            a_row_stride=depth,
            a_column_stride=1,
            b=matrix,
            depth=depth,
            width=width,
            out=strip,
        )
        activate_in_place(strip, TILE_ROWS * width, activation)


@Kernel
def _add_parameter_gradients(
    d_out: Floats,  # [count, out_features]
    x: Floats,  # [count, in_features]
    d_weight: Floats,  # [out_features, in_features]
    d_bias: Floats,  # [out_features]
    out_features: int,
    in_features: int,
    start: int,  # this thread's rows
    stop: int,
) -> None:
    """Add `d_outᵀ @ x` to `d_weight` and `d_out.sum(0)` to `d_bias`, a block of rows at a time."""
    for first_row in range(start, stop, BLOCK_ROWS):
        block_rows = min(BLOCK_ROWS, stop - first_row)
        d_block = d_out + first_row * out_features
        for c in range(0, out_features, LANES):
            total = load(d_bias + c)
            for row in range(block_rows):
                total += load(d_block + (row * out_features + c))
            store(d_bias + c, total)
        for feature in range(0, out_features, TILE_ROWS):
            d_weight_strip = d_weight + feature * in_features
            strip_product(
                addend=d_weight_strip,
                addend_stride=in_features,
                a=d_block + feature,  # transposed
                a_row_stride=1,
                a_column_stride=out_features,
                b=x + first_row * in_features,
                depth=block_rows,
                width=in_features,
                out=d_weight_strip,
            )


def _should_use_kernels(x: Tensor, weight: Tensor) -> bool:
    """Return whether the kernels can compute `x @ weightᵀ`, and would be faster than BLAS."""
    count, _ = x.shape
    out_features, in_features = weight.shape
    is_narrow = max(out_features, in_features) <= MAX_FEATURES
    is_whole_vectors = out_features % LANES == 0 and in_features % LANES == 0
    fills_a_strip = count >= TILE_ROWS
    is_enough_work = count * out_features * in_features >= MIN_MULTIPLICATIONS
    return is_narrow and is_whole_vectors and fills_a_strip and is_enough_work


def _matmul(
    x: Tensor, matrix: Tensor, bias: Tensor | None = None, activation: int = IDENTITY
) -> Tensor:
    """Return `activation(x @ matrix + bias)`, for sizes that `_should_use_kernels` accepts."""
    count, depth = x.shape
    width = matrix.size(1)
    out = empty(count, width)
    run_share = partial(
        _multiply_strips,
        x=x.contiguous(),
        matrix=require_shape(matrix, depth, width),
        bias=zeros(width) if bias is None else require_shape(bias, width),
        out=out,
        count=count,
        depth=depth,
        width=width,
        activation=activation,
    )
    parallel_over_rows(run_share, count // TILE_ROWS, row_cost=TILE_ROWS * width)
    return out


def project(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x @ weightᵀ`, by the kernels or by PyTorch, whichever is faster.

    Autograd does not see the kernels, so call this only inside a `torch.autograd.Function`.
    """
    if _should_use_kernels(x, weight):
        return _matmul(x, weight.t())
    return functional.linear(x, weight)


class LinearGradients(NamedTuple):
    """The gradients of the three inputs of `x @ weightᵀ + bias`."""

    x: Tensor
    weight: Tensor
    bias: Tensor


def linear_gradients(x: Tensor, weight: Tensor, d_out: Tensor) -> LinearGradients:
    """Backpropagate `d_out` through `x @ weightᵀ + bias`."""
    if not _should_use_kernels(x, weight):
        return LinearGradients(x=d_out @ weight, weight=d_out.t() @ x, bias=d_out.sum(0))
    d_out = d_out.contiguous()
    run_share = partial(parameter_gradients, d_out, x.contiguous())
    d_weight, d_bias = sum_shares(parallel_over_rows(run_share, x.size(0), row_cost=len(weight)))
    return LinearGradients(x=_matmul(d_out, weight), weight=d_weight, bias=d_bias)


def parameter_gradients(d_out: Tensor, x: Tensor, start: int, stop: int) -> tuple[Tensor, ...]:
    """Return the gradients of a linear layer's weight and bias, from the rows `start` to `stop`.

    They are `d_outᵀ @ x` and `d_out.sum(0)`. Both tensors' widths must be multiples of LANES.
    """
    out_features = d_out.size(1)
    in_features = x.size(1)
    d_weight = zeros(out_features, in_features)
    d_bias = zeros(out_features)
    _add_parameter_gradients(
        d_out=d_out,
        x=x,
        d_weight=d_weight,
        d_bias=d_bias,
        out_features=out_features,
        in_features=in_features,
        start=start,
        stop=stop,
    )
    return d_weight, d_bias


class _Linear(torch.autograd.Function):
    """A linear layer and its activation, for sizes that `_should_use_kernels` accepts."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str
    ) -> Tensor:
        out = _matmul(x, weight.t(), bias, ACTIVATION_CODES[activation])
        # An activation's derivative is computed from its output.
        ctx.save_for_backward(x, weight, out if activation else None)
        ctx.activation = activation
        ctx.has_bias = bias is not None
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        if ctx.activation:
            d_out = _ACTIVATION_BACKWARD[ctx.activation](d_out, out)
        gradients = linear_gradients(x, weight, d_out)
        d_bias = gradients.bias if ctx.has_bias else None
        return gradients.x, gradients.weight, d_bias, None


def linear(x: Tensor, layer: nn.Linear, activation: str = "") -> Tensor:
    """Return `activation(layer(x))` for `x` [rows, dim].

    `activation` is `sigmoid`, `tanh`, or empty for none. `relu` has no backward pass here: for a
    ReLU, pass the result to `relu_dropout`.
    """
    weight = layer.weight
    if _should_use_kernels(x, weight):
        return _Linear.apply(x, weight, layer.bias, activation)
    return reference.linear(x, layer, activation)
