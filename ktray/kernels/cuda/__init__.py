"""Two ops of `ktray.kernels.reference`, fused for CUDA with Triton.

Each op here has the signature and the result of the reference op of the same name. Any other op
runs as its reference. `ktray.kernels.self_check` tests each kernel before a model uses it.

How an op is built
------------------
`memory_kernels.py` and `attention_kernels.py` hold the kernels: `@triton.jit` functions that run on
the GPU. `memory.py` and `attention.py` hold the public op and a `torch.autograd.Function`, which
allocates the outputs and launches a kernel with `kernel[grid](name=tensor, …)`.

A kernel sees a tensor as a pointer to its first element. Adding a tensor of indices to a pointer
gives a tensor of addresses, and `tl.load(addresses, mask, other)` reads those where `mask` is true
and gives `other` elsewhere.

Vocabulary
----------
program, grid
    A launch runs many copies of a kernel in parallel, one for each point of the grid. Each copy is
    a program, and `tl.program_id(axis)` tells it which part of the work is its own.
tile
    A small tensor that a program holds in registers. Its sides are powers of two that are fixed at
    compile time (`tl.constexpr`, named in capitals), so masks hide the elements that do not exist.
block
    `BLOCK` consecutive responses of one history.
warp
    32 GPU threads that run in lockstep. A program's tiles are spread over `num_warps` of them.
spill
    A value that does not fit in the registers, and is kept in much slower memory.
packed histories
    A batch without padding: the students' responses lie end to end, and history h is the rows from
    `offsets[h]` up to `offsets[h + 1]`. See `ktray.sequences.packing`.
d_x
    The gradient of the loss with respect to `x`.
"""

from ktray.kernels.cuda.attention import causal_attention
from ktray.kernels.cuda.memory import memory_scan

__all__ = ["causal_attention", "memory_scan"]
