"""`causal_attention` on CUDA: what is launched, and what is kept for the backward pass."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ktray.kernels import reference
from ktray.kernels.cuda.attention_kernels import attend, key_gradients, query_gradients
from ktray.sequences.packing import Packing

# Padded head width → steps a block and warps, chosen so that no kernel spills registers on sm_90.
BLOCKS = {16: (32, 4), 32: (32, 8), 64: (16, 8), 128: (16, 8)}


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Each of [responses, dim] attends to its own row and the earlier ones; a slope a head."""
    inputs = (queries, keys, values, slopes)
    if queries.size(1) > max(BLOCKS) * len(slopes) or any(x.dtype != torch.float32 for x in inputs):
        return reference.causal_attention(*inputs, packing)
    offsets = packing.offsets.long()
    return _Attention.apply(packing.longest, *(x.contiguous() for x in (*inputs, offsets)))


def _launch(kernel: Any, longest: int, *tensors: Tensor) -> None:
    """The grid covers the longest history; a program past its own history's end returns at once."""
    queries, _, _, slopes, offsets = tensors[:5]
    heads = len(slopes)
    width = queries.size(1) // heads
    padded = max(min(BLOCKS), triton.next_power_of_2(width))
    block, warps = BLOCKS[padded]
    # Left to itself, ptxas allots too few registers to the widest heads, and spills.
    options = {"num_warps": warps, "maxnreg": 255 if padded == max(BLOCKS) else None}
    grid = ((len(offsets) - 1) * heads, triton.cdiv(longest, block))
    with torch.cuda.device_of(queries):
        kernel[grid](*tensors, heads, width, width**-0.5, BLOCK=block, WIDTH=padded, **options)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, longest: int, *inputs: Tensor) -> Tensor:
        queries, _, _, slopes, _ = inputs
        output, log_totals = torch.empty_like(queries), queries.new_empty(len(queries), len(slopes))
        _launch(attend, longest, *inputs, output, log_totals)
        ctx.save_for_backward(*inputs, log_totals, output)
        ctx.longest = longest
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, log_totals, output = ctx.saved_tensors
        d_output = d_output.contiguous()
        centres = (output * d_output).view(*log_totals.shape, -1).sum(2)
        d_queries, d_keys, d_values = (torch.empty_like(output) for _ in range(3))
        d_slopes = torch.empty_like(log_totals)
        shared = (*inputs, log_totals, d_output, centres)
        _launch(query_gradients, ctx.longest, *shared, d_queries, d_slopes)
        _launch(key_gradients, ctx.longest, *shared, d_keys, d_values)
        return None, d_queries, d_keys, d_values, d_slopes.sum(0), None
