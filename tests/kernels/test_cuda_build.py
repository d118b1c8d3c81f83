"""The kernels compile for an H100, which needs no GPU.

As a script, this prints each kernel's registers and spills for the given padded sizes or for all.
The test runs it so, because a process that interprets Triton cannot compile it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch

from ktray.sequences.packing import Packing


@pytest.mark.slow
def test_kernels_compile_for_an_h100_without_spills_or_reduced_precision():
    pytest.importorskip("triton", reason="the CUDA kernels need Triton: install ktray[gpu]")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    printed = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    builds = [json.loads(line) for line in printed.splitlines()]
    assert len(builds) == 4 * (2 + 3)  # four sizes of each kernel
    assert [build for build in builds if build["spilled_bytes"] or build["tf32"]] == []


def compile_instead_of_launching(kernel, *, grid, warmup, **arguments):
    """Compile a kernel for an H100, and print its use of registers and memory as JSON.

    Triton's own binder specialises the arguments, so this builds what a launch would.
    """
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    target = GPUTarget("cuda", 90, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *typed = kernel._pack_args(backend, arguments, *bind(**arguments))
    built = triton.compile(ASTSource(kernel, *typed), target, vars(options))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(built.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    settings = {name: value for name, value in arguments.items() if not torch.is_tensor(value)}
    record = {"kernel": built.name, **settings, "registers": int(registers)}
    record |= {"spilled_bytes": int(stack), "shared_bytes": built.metadata.shared}
    print(json.dumps(record | {"tf32": ".tf32" in built.asm["ptx"]}), flush=True)


def build(sizes):
    import triton

    from ktray.kernels import cuda

    triton.JITFunction.run = compile_instead_of_launching
    packing = Packing.of(np.array([2]))
    rows = torch.arange(2)
    for size in sizes:
        x = torch.zeros(size, size, requires_grad=True)
        if size >= 32:
            cuda.memory_scan(x, x, x, x, rows, rows, packing).sum().backward()
        if size <= 128:
            cuda.causal_attention(x[:2], x[:2], x[:2], x[0, :1], packing).sum().backward()


if __name__ == "__main__":
    build([int(size) for size in sys.argv[1:]] or [16, 32, 64, 128, 256])
