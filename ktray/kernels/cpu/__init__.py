"""The ops of `ktray.kernels.reference`, fused for the CPU with Numba.

Each op here has the signature and the result of the reference op of the same name.

How an op is built
------------------
An op has three layers, which its module defines from the innermost out:

1. *Kernels*, usually `_forward` and `_backward`. `@Kernel` compiles each to a C function on its
   first call. A kernel sees a tensor as a bare pointer: element [i, c] of a matrix with rows of
   `width` floats is at `matrix + (i * width + c)`. It returns nothing, allocates nothing and checks
   no bounds. A `@subroutine` is a function that only kernels call.
2. A `torch.autograd.Function`, which allocates the outputs and the scratch buffers, and calls the
   kernels with tensors and numbers, all by keyword.
3. The public function, which checks shapes and indices, and pads the inputs.

For example, this doubles a contiguous tensor `x` whose size is a multiple of 16:

    @Kernel
    def _double(x: Floats, out: Floats, start: int, stop: int) -> None:
        for i in range(start, stop, LANES):
            store(out + i, load(x + i) * 2.0)

    _double(x=x, out=out, start=0, stop=x.numel())

Vocabulary
----------
SIMD (single instruction, multiple data) means that the processor applies one instruction to several
floats at once.

vector
    `LANES` (16) floats that are loaded, stored and computed on together.
lane
    One of the positions in a vector. Arithmetic works lane by lane, and is cheap. Summing across
    the lanes of a vector is slow.
tile
    `TILE_ROWS` (4 or 8) vectors: a small matrix [TILE_ROWS, LANES] that stays in registers.
strip
    `TILE_ROWS` whole rows of a matrix: tiles side by side.
panel
    `LANES` whole columns of a matrix: tiles one above another.
block
    A few consecutive rows that are processed together, so that they stay in the first-level cache.
share
    The part of the work that one thread does. A kernel takes its share as `start` and `stop`, which
    count rows, strips, blocks or histories, and exclude `stop` as `range` does.
packed histories
    A batch without padding: the students' responses lie end to end, and history h is the rows from
    `offsets[h]` up to `offsets[h + 1]`. See `ktray.sequences.packing`.
table, rows
    A table has one row for each distinct value in the batch, such as a skill. Response i uses
    `table[rows[i]]`.
dim, width
    `dim` is the true length of a row. `width` is `dim` rounded up to whole vectors.
d_x
    The gradient of the loss with respect to `x`.
scratch
    A buffer for a kernel's intermediate results. Each thread has its own.
"""

from ktray.kernels.cpu.adamw import adamw_rows
from ktray.kernels.cpu.attention import causal_attention, monotonic_attention
from ktray.kernels.cpu.elementwise import dropout, relu_dropout
from ktray.kernels.cpu.heap import keep_freed_memory
from ktray.kernels.cpu.layers import linear
from ktray.kernels.cpu.lstm import lstm_scan
from ktray.kernels.cpu.memory import memory_scan
from ktray.kernels.cpu.norm import residual_norm
from ktray.kernels.cpu.readout import tanh_readout
from ktray.kernels.cpu.shifts import shifted_rows
from ktray.kernels.cpu.tables import gather
from ktray.kernels.cpu.traits import trait_scan

__all__ = [
    "adamw_rows",
    "causal_attention",
    "dropout",
    "gather",
    "linear",
    "lstm_scan",
    "memory_scan",
    "monotonic_attention",
    "relu_dropout",
    "residual_norm",
    "shifted_rows",
    "tanh_readout",
    "trait_scan",
]

keep_freed_memory()
