"""Fused `reference.dropout` and `reference.relu_dropout`, which store no mask.

A `DropoutMask` is only a seed and the rate, from which `dropout_factors` computes each element's
factor: 0 if it is dropped, and otherwise `scale`.

The kernels see their tensors as pointers to flat arrays, and each thread takes a *share* of the
elements, from `start` to `stop`. `load_partial(pointer, n)` and `store_partial` move LANES (16)
floats at once, or only n if that is fewer.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Kernel
from ktray.kernels.cpu.loads import load_partial, store_partial
from ktray.kernels.cpu.masks import DropoutMask, draw_mask, dropout_factors
from ktray.kernels.cpu.operands import empty
from ktray.kernels.cpu.simd import LANES
from ktray.kernels.cpu.threads import parallel_over_rows
from ktray.kernels.cpu.vector_math import maximum, where_nonzero


@Kernel
def _clamp_and_drop(
    x: Floats,
    out: Floats,
    floor: float,  # 0 for a ReLU, and −∞ for none
    seed: int,  # this and the next two are a DropoutMask
    threshold: int,
    scale: float,
    start: int,
    stop: int,
) -> None:
    """Write `dropout(x.clamp(min=floor))` to `out`, for the elements from `start` to `stop`."""
    for i in range(start, stop, LANES):
        remaining = stop - i
        clamped = maximum(load_partial(x + i, remaining), floor)
        store_partial(out + i, clamped * dropout_factors(i, seed, threshold, scale), remaining)


@Kernel
def _relu_dropout_backward(
    out: Floats, d_out: Floats, d_x: Floats, scale: float, start: int, stop: int
) -> None:
    """Write `d_out * scale` to `d_x`, or 0 where the ReLU or the dropout made the output 0."""
    for i in range(start, stop, LANES):
        remaining = stop - i
        output = load_partial(out + i, remaining)
        gradient = load_partial(d_out + i, remaining) * scale
        store_partial(d_x + i, where_nonzero(output, gradient), remaining)


def _apply_mask(x: Tensor, mask: DropoutMask, floor: float = float("-inf")) -> Tensor:
    """Return `x.clamp(min=floor)` times the dropout mask."""
    out = empty(*x.shape)
    run_share = partial(
        _clamp_and_drop,
        x=x.contiguous(),
        out=out,
        floor=floor,
        seed=mask.seed,
        threshold=mask.threshold,
        scale=mask.scale,
    )
    parallel_over_rows(run_share, x.numel(), row_cost=1)
    return out


class _Dropout(torch.autograd.Function):
    """Dropout, whose gradient is the same mask applied to the output's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: DropoutMask) -> Tensor:
        ctx.mask = mask
        return _apply_mask(x, mask)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        return _apply_mask(d_out, ctx.mask), None


class _ReluDropout(torch.autograd.Function):
    """A ReLU and then dropout. The zeros of the output show where no gradient flows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: DropoutMask) -> Tensor:
        out = _apply_mask(x, mask, floor=0.0)
        ctx.save_for_backward(out)
        ctx.scale = mask.scale
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (out,) = ctx.saved_tensors
        d_x = empty(*d_out.shape)
        run_share = partial(
            _relu_dropout_backward, out=out, d_out=d_out.contiguous(), d_x=d_x, scale=ctx.scale
        )
        parallel_over_rows(run_share, d_out.numel(), row_cost=1)
        return d_x, None


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, and scale the others by 1 / (1 − rate)."""
    if rate == 0:
        return x
    return _Dropout.apply(x, draw_mask(rate))


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    """Return `dropout(relu(x), rate)`."""
    return _ReluDropout.apply(x, draw_mask(rate))
