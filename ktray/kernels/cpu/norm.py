"""Dropout, the residual connection and layer norm in one pass over the responses."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktray.kernels.cpu.compiling import Floats, Kernel
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.masks import Mask, draw_mask, mask
from ktray.kernels.cpu.moves import first_part, load, load_part, splat, store, store_part, sum_lanes
from ktray.kernels.cpu.operands import empty, padded, round_up, shaped, zeros
from ktray.kernels.cpu.threads import add_up, over_rows

# Each sweep waits on the sum before it. Taking rows in groups lets those waits overlap.
GROUP = 8


@Kernel
def _forward(
    x: Floats, branch: Floats, weight: Floats, bias: Floats, dim: int, width: int, eps: float,
    seed: int, threshold: int, scale: float,
    centred: Floats, inverse_sd: Floats, out: Floats, first: int, last: int,
) -> None:  # fmt: skip
    size = np.float32(dim)
    for group in range(first, last, GROUP):
        end = min(group + GROUP, last)
        for i in range(group, end):
            total = splat(0.0)
            for c in range(0, dim, LANES):
                at = i * dim + c
                kept = load_part(branch + at, dim - c) * mask(at, seed, threshold, scale)
                y = load_part(x + at, dim - c) + kept
                store(centred + (i * width + c), y)
                total += y
            inverse_sd[i] = sum_lanes(total) / size  # the mean, until the next sweep
        for i in range(group, end):
            total, mean = splat(0.0), inverse_sd[i]
            for c in range(0, dim, LANES):
                y = first_part(load(centred + (i * width + c)) - mean, dim - c)
                store(centred + (i * width + c), y)
                total += y * y
            inverse_sd[i] = np.float32(1) / math.sqrt(sum_lanes(total) / size + eps)
        for i in range(group, end):
            for c in range(0, dim, LANES):
                y = load(centred + (i * width + c)) * inverse_sd[i]
                store_part(out + (i * dim + c), y * load(weight + c) + load(bias + c), dim - c)


@Kernel
def _backward(
    weight: Floats, centred: Floats, inverse_sd: Floats, dim: int, width: int,
    seed: int, threshold: int, scale: float, d_out: Floats, d_x: Floats, d_branch: Floats,
    d_weight: Floats, d_bias: Floats, d_normal: Floats, first: int, last: int,
) -> None:  # fmt: skip
    size = np.float32(dim)
    for i in range(first, last):
        total, along, inverse = splat(0.0), splat(0.0), inverse_sd[i]
        for c in range(0, dim, LANES):
            d = load_part(d_out + (i * dim + c), dim - c)
            y = load(centred + (i * width + c)) * inverse
            d_y = d * load(weight + c)
            store(d_normal + c, d_y)
            total += d_y
            along += d_y * y
            store(d_weight + c, load(d_weight + c) + d * y)
            store(d_bias + c, load(d_bias + c) + d)
        mean, slope = sum_lanes(total) / size, sum_lanes(along) / size * inverse
        for c in range(0, dim, LANES):
            at = i * dim + c
            d = (load(d_normal + c) - mean - load(centred + (i * width + c)) * slope) * inverse
            store_part(d_x + at, d, dim - c)
            store_part(d_branch + at, d * mask(at, seed, threshold, scale), dim - c)


class _ResidualNorm(torch.autograd.Function):
    """With the weight and the bias padded to whole vectors."""

    @staticmethod
    def forward(ctx: Any, eps: float, drawn: Mask, *tensors: Tensor) -> Tensor:
        (count, dim), width = tensors[0].shape, tensors[2].size(0)
        saved, out = (empty(count, width), empty(count)), empty(count, dim)

        def share(first: int, last: int) -> None:
            _forward(*tensors, dim, width, eps, *drawn, *saved, out, first, last)

        over_rows(share, count, dim)
        ctx.save_for_backward(tensors[2], *saved)
        ctx.drawn = drawn
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        tensors, d_out = ctx.saved_tensors, d_out.contiguous()
        (count, dim), width = d_out.shape, tensors[0].size(0)
        d_inputs = empty(count, dim), empty(count, dim)

        def share(first: int, last: int) -> tuple[Tensor, ...]:
            sums = zeros(width), zeros(width)
            outputs = *d_inputs, *sums, empty(width)
            _backward(*tensors, dim, width, *ctx.drawn, d_out, *outputs, first, last)
            return sums

        return None, None, *d_inputs, *add_up(over_rows(share, count, dim))


def residual_norm(x: Tensor, branch: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    """norm(x + dropout(branch)), on [responses, dim]."""
    count, dim = x.shape
    weight = zeros(dim) + 1 if norm.weight is None else norm.weight
    bias = zeros(dim) if norm.bias is None else norm.bias
    affine = (padded(shaped(p, dim), round_up(dim, LANES)) for p in (weight, bias))
    inputs = x.contiguous(), shaped(branch, count, dim)
    return _ResidualNorm.apply(norm.eps, draw_mask(rate), *inputs, *affine)
