"""Fused `reference.residual_norm`: dropout, the residual connection and layer norm in one pass.

Kernels see tensors as bare pointers, and work on *vectors* of LANES (16) floats, which `sum_lanes`
adds up. `width` is a row's length `dim`, rounded up to whole vectors. `load_partial(pointer, n)`
reads at most n floats, and fills the rest with zeros. Each thread takes a *share* of the rows, from
`start` to `stop`. `d_x` is the gradient of `x`.

No dropout mask is stored. `dropout_factors` computes it in both passes, from the three numbers of a
`DropoutMask`: an element's factor is 0 if it is dropped, and otherwise `scale`.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktray.kernels.cpu.compiling import Floats, Kernel
from ktray.kernels.cpu.loads import (
    broadcast,
    keep_first_lanes,
    load,
    load_partial,
    store,
    store_partial,
)
from ktray.kernels.cpu.masks import DropoutMask, draw_mask, dropout_factors
from ktray.kernels.cpu.operands import empty, pad_to, require_shape, round_up, zeros
from ktray.kernels.cpu.reductions import sum_lanes
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.threads import parallel_over_rows, sum_shares

# Each sweep over a row has to wait for a sum from the sweep before it. Sweeping a block of rows at
# a time lets the processor overlap those waits.
BLOCK_ROWS = 8


@Kernel
def _forward(
    x: Floats,  # [responses, dim]
    branch: Floats,  # [responses, dim]
    weight: Floats,  # [width]
    bias: Floats,  # [width]
    centred: Floats,  # output [responses, width]: x + dropout(branch), less each row's mean
    inverse_std: Floats,  # output [responses]: 1 / √(each row's variance + eps)
    out: Floats,  # output [responses, dim]
    dim: int,
    width: int,
    eps: float,
    seed: int,  # this and the next two are a DropoutMask
    threshold: int,
    scale: float,
    start: int,  # this thread's responses
    stop: int,
) -> None:
    """Write `layer_norm(x + dropout(branch))` to `out`, in three sweeps over each block of rows."""
    float_dim = np.float32(dim)
    means = inverse_std  # The buffer holds each row's mean until the second sweep overwrites it.
    for block_start in range(start, stop, BLOCK_ROWS):
        block_stop = min(block_start + BLOCK_ROWS, stop)

        # Add the branch to x, and find each row's mean.
        for i in range(block_start, block_stop):
            total = broadcast(0.0)
            for c in range(0, dim, LANES):
                element = i * dim + c
                branch_part = load_partial(branch + element, dim - c)
                after_dropout = branch_part * dropout_factors(element, seed, threshold, scale)
                summed = load_partial(x + element, dim - c) + after_dropout
                store(centred + (i * width + c), summed)
                total += summed
            means[i] = sum_lanes(total) / float_dim

        # Subtract the mean, and find each row's variance.
        for i in range(block_start, block_stop):
            squares = broadcast(0.0)
            mean = means[i]
            for c in range(0, dim, LANES):
                # The padding past `dim` must stay zero, or it would count towards the variance.
                deviation = keep_first_lanes(load(centred + (i * width + c)) - mean, dim - c)
                store(centred + (i * width + c), deviation)
                squares += deviation * deviation
            inverse_std[i] = np.float32(1) / math.sqrt(sum_lanes(squares) / float_dim + eps)

        # Divide by the standard deviation, and apply the weight and the bias.
        for i in range(block_start, block_stop):
            for c in range(0, dim, LANES):
                normalised = load(centred + (i * width + c)) * inverse_std[i]
                result = normalised * load(weight + c) + load(bias + c)
                store_partial(out + (i * dim + c), result, dim - c)


@Kernel
def _backward(
    weight: Floats,  # [width]
    centred: Floats,  # [responses, width], from the forward pass
    inverse_std: Floats,  # [responses], from the forward pass
    d_out: Floats,  # [responses, dim]
    d_x: Floats,  # output [responses, dim]
    d_branch: Floats,  # output [responses, dim]
    d_weight: Floats,  # added to: [width]
    d_bias: Floats,  # added to: [width]
    d_normalised_row: Floats,  # scratch [width]
    dim: int,
    width: int,
    seed: int,  # this and the next two are a DropoutMask
    threshold: int,
    scale: float,
    start: int,  # this thread's responses
    stop: int,
) -> None:
    """Backpropagate through `layer_norm(x + dropout(branch))`, in two sweeps over each row.

    With n the normalised row: d_x = (d_n − mean(d_n) − n · mean(d_n · n)) / std.
    """
    float_dim = np.float32(dim)
    for i in range(start, stop):
        row_inverse_std = inverse_std[i]

        # Go back through the weight and the bias, and sum d_n and d_n · n.
        d_total = broadcast(0.0)
        dot_product = broadcast(0.0)
        for c in range(0, dim, LANES):
            d_result = load_partial(d_out + (i * dim + c), dim - c)
            normalised = load(centred + (i * width + c)) * row_inverse_std
            d_normalised = d_result * load(weight + c)
            store(d_normalised_row + c, d_normalised)
            d_total += d_normalised
            dot_product += d_normalised * normalised
            store(d_weight + c, load(d_weight + c) + d_result * normalised)
            store(d_bias + c, load(d_bias + c) + d_result)
        d_mean = sum_lanes(d_total) / float_dim
        # centred · slope is the formula's n · mean(d_n · n).
        slope = sum_lanes(dot_product) / float_dim * row_inverse_std

        # Go back through the normalisation and the dropout.
        for c in range(0, dim, LANES):
            element = i * dim + c
            d_centred = load(d_normalised_row + c) - d_mean
            d_summed = (d_centred - load(centred + (i * width + c)) * slope) * row_inverse_std
            store_partial(d_x + element, d_summed, dim - c)
            d_before_dropout = d_summed * dropout_factors(element, seed, threshold, scale)
            store_partial(d_branch + element, d_before_dropout, dim - c)


class _ResidualNorm(torch.autograd.Function):
    """`residual_norm`, with the weight and the bias already padded to whole vectors."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        branch: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        mask: DropoutMask,
    ) -> Tensor:
        responses, dim = x.shape
        width = weight.size(0)
        centred = empty(responses, width)
        inverse_std = empty(responses)
        out = empty(responses, dim)
        run_share = partial(
            _forward,
            x=x,
            branch=branch,
            weight=weight,
            bias=bias,
            centred=centred,
            inverse_std=inverse_std,
            out=out,
            dim=dim,
            width=width,
            eps=eps,
            seed=mask.seed,
            threshold=mask.threshold,
            scale=mask.scale,
        )
        parallel_over_rows(run_share, responses, row_cost=dim)
        ctx.save_for_backward(weight, centred, inverse_std)
        ctx.mask = mask
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        weight, centred, inverse_std = ctx.saved_tensors
        d_out = d_out.contiguous()
        responses, dim = d_out.shape
        width = weight.size(0)
        d_x = empty(responses, dim)
        d_branch = empty(responses, dim)

        def run_share(start: int, stop: int) -> tuple[Tensor, ...]:
            d_weight = zeros(width)
            d_bias = zeros(width)
            _backward(
                weight=weight,
                centred=centred,
                inverse_std=inverse_std,
                d_out=d_out,
                d_x=d_x,
                d_branch=d_branch,
                d_weight=d_weight,
                d_bias=d_bias,
                d_normalised_row=empty(width),
                dim=dim,
                width=width,
                seed=ctx.mask.seed,
                threshold=ctx.mask.threshold,
                scale=ctx.mask.scale,
                start=start,
                stop=stop,
            )
            return d_weight, d_bias

        d_weight, d_bias = sum_shares(parallel_over_rows(run_share, responses, row_cost=dim))
        return d_x, d_branch, d_weight, d_bias, None, None


def residual_norm(x: Tensor, branch: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    """Return `norm(x + dropout(branch, rate))`, for `x` and `branch` [responses, dim]."""
    responses, dim = x.shape
    width = round_up(dim, LANES)
    # A LayerNorm can be built without a weight or a bias. Ones and zeros have the same effect.
    weight = zeros(dim).fill_(1) if norm.weight is None else norm.weight
    bias = zeros(dim) if norm.bias is None else norm.bias
    return _ResidualNorm.apply(
        x.contiguous(),
        require_shape(branch, responses, dim),
        pad_to(require_shape(weight, dim), width),
        pad_to(require_shape(bias, dim), width),
        norm.eps,
        draw_mask(rate),
    )
