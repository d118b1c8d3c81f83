"""Dropout, alone and after a ReLU."""

from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Kernel
from ktray.kernels.cpu.functions import maximum, unless_zero
from ktray.kernels.cpu.lanes import LANES
from ktray.kernels.cpu.masks import Mask, draw_mask, mask
from ktray.kernels.cpu.moves import load_part, store_part
from ktray.kernels.cpu.operands import empty
from ktray.kernels.cpu.threads import over_rows


@Kernel
def _drop(
    x: Floats, out: Floats, floor: float, seed: int, threshold: int, scale: float,
    first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last, LANES):
        y = maximum(load_part(x + i, last - i), floor) * mask(i, seed, threshold, scale)
        store_part(out + i, y, last - i)


@Kernel
def _relu_backward(
    out: Floats, d_out: Floats, d_x: Floats, scale: float, first: int, last: int
) -> None:
    for i in range(first, last, LANES):
        d = unless_zero(load_part(out + i, last - i), load_part(d_out + i, last - i) * scale)
        store_part(d_x + i, d, last - i)


def _dropped(x: Tensor, drawn: Mask, floor: float = float("-inf")) -> Tensor:
    x, out = x.contiguous(), empty(*x.shape)
    over_rows(lambda *share: _drop(x, out, floor, *drawn, *share), x.numel(), 1)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, drawn: Mask) -> Tensor:
        ctx.drawn = drawn
        return _dropped(x, drawn)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        return _dropped(d_out, ctx.drawn), None


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, drawn: Mask) -> Tensor:
        out = _dropped(x, drawn, floor=0.0)
        ctx.save_for_backward(out)
        ctx.scale = drawn[2]
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        tensors = *ctx.saved_tensors, d_out.contiguous(), empty(*d_out.shape)
        over_rows(lambda *share: _relu_backward(*tensors, ctx.scale, *share), d_out.numel(), 1)
        return tensors[-1], None


def dropout(x: Tensor, rate: float) -> Tensor:
    return _Dropout.apply(x, draw_mask(rate)) if rate else x


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return _ReluDropout.apply(x, draw_mask(rate))
