"""Fused `reference.causal_attention` on CUDA. This module launches `attention_kernels`.

The students' histories lie end to end without padding, and history h is the rows from `offsets[h]`
up to `offsets[h + 1]`. `longest` is the longest one's length. A launch runs a *program*, one copy
of the kernel, for each point of a *grid*. `d_x` is the gradient of `x`.
"""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ktray.kernels import reference
from ktray.kernels.cuda.attention_kernels import attend, key_gradients, query_gradients
from ktray.sequences.packing import Packing


class _LaunchSettings(NamedTuple):
    """The size of one program."""

    block: int  # responses
    warps: int
    max_registers: int | None = None  # for each thread; None leaves it to the compiler


# By a head's padded size, chosen so that no kernel spills registers on an H100 (sm_90).
_LAUNCH_SETTINGS = {
    16: _LaunchSettings(block=32, warps=4),
    32: _LaunchSettings(block=32, warps=8),
    64: _LaunchSettings(block=16, warps=8),
    # Left to itself, NVIDIA's assembler allots too few registers to the widest heads, and spills.
    128: _LaunchSettings(block=16, warps=8, max_registers=255),
}
MIN_PADDED_DIM = min(_LAUNCH_SETTINGS)
MAX_HEAD_DIM = max(_LAUNCH_SETTINGS)


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, slopes: Tensor, packing: Packing
) -> Tensor:
    """Let each response attend to itself and to the earlier ones of its history: [responses, dim].

    `slopes` [heads] lower each score by slope · log(1 + distance). Heads that are too wide for the
    kernels, and dtypes other than float32, run as the reference.
    """
    is_too_wide = queries.size(1) > MAX_HEAD_DIM * len(slopes)
    is_float32 = all(x.dtype == torch.float32 for x in (queries, keys, values, slopes))
    if is_too_wide or not is_float32:
        return reference.causal_attention(queries, keys, values, slopes, packing)
    return _Attention.apply(
        queries.contiguous(),
        keys.contiguous(),
        values.contiguous(),
        slopes.contiguous(),
        packing.offsets.long().contiguous(),
        packing.longest,
    )


def _launch(kernel: Any, longest: int, **tensors: Tensor) -> None:
    """Launch a kernel with one program for each history, head and block of responses.

    The grid covers the longest history. A program past the end of its own history returns at once.
    """
    queries = tensors["queries"]
    histories = len(tensors["offsets"]) - 1
    heads = len(tensors["slopes"])
    head_dim = queries.size(1) // heads
    # The sides of Triton's tensors are powers of two.
    padded_dim = max(MIN_PADDED_DIM, triton.next_power_of_2(head_dim))
    settings = _LAUNCH_SETTINGS[padded_dim]
    grid = (histories * heads, triton.cdiv(longest, settings.block))
    with torch.cuda.device_of(queries):
        kernel[grid](
            **tensors,
            heads=heads,
            head_dim=head_dim,
            scale=head_dim**-0.5,
            BLOCK=settings.block,
            PADDED_DIM=padded_dim,
            num_warps=settings.warps,
            maxnreg=settings.max_registers,
        )


class _Attention(torch.autograd.Function):
    """Causal attention that saves each query's log-sum-exp, and no weights, for its gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,  # [responses, heads · head_dim], as are keys and values
        keys: Tensor,
        values: Tensor,
        slopes: Tensor,  # [heads]: each lowers its head's scores by slope · log(1 + distance)
        offsets: Tensor,
        longest: int,
    ) -> Tensor:
        output = torch.empty_like(queries)
        log_sum_exps = queries.new_empty(len(queries), len(slopes))
        _launch(
            attend,
            longest,
            queries=queries,
            keys=keys,
            values=values,
            slopes=slopes,
            offsets=offsets,
            output=output,
            log_sum_exps=log_sum_exps,
        )
        ctx.save_for_backward(queries, keys, values, slopes, offsets, log_sum_exps, output)
        ctx.longest = longest
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, slopes, offsets, log_sum_exps, output = ctx.saved_tensors
        responses, heads = log_sum_exps.shape
        d_output = d_output.contiguous()
        # Softmax's gradient subtracts each query's Σ weight · d_weight, which is output · d_output.
        mean_d_weights = (output * d_output).view(responses, heads, -1).sum(2)
        inputs = {
            "queries": queries,
            "keys": keys,
            "values": values,
            "slopes": slopes,
            "offsets": offsets,
            "log_sum_exps": log_sum_exps,
            "d_output": d_output,
            "mean_d_weights": mean_d_weights,
        }
        d_queries = torch.empty_like(queries)
        d_keys = torch.empty_like(keys)
        d_values = torch.empty_like(values)
        d_slopes = torch.empty_like(log_sum_exps)  # [responses, heads]: each query's part
        _launch(query_gradients, ctx.longest, **inputs, d_queries=d_queries, d_slopes=d_slopes)
        _launch(key_gradients, ctx.longest, **inputs, d_keys=d_keys, d_values=d_values)
        return d_queries, d_keys, d_values, d_slopes.sum(0), None, None
