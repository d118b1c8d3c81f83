"""The CPU kernels on systems and processors that the tests cannot run on.

As a script, this runs the kernels' tests for a processor without AVX, whose vectors are as narrow
as ARM's. It then compiles every kernel for the other platforms.
"""

import gc
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

from ktray.kernels.cpu import heap
from ktray.kernels.cpu.compiling import Kernel

PROCESSOR_OF_TARGET = {
    "arm64-apple-darwin": "apple-m1",
    "aarch64-unknown-linux-gnu": "generic",
    "x86_64-pc-windows-msvc": "haswell",
}


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_only_linux_is_asked_for_its_c_library(system, monkeypatch):
    asked = []
    monkeypatch.setattr(platform, "libc_ver", lambda: asked.append(system) or ("", ""))
    monkeypatch.setattr(sys, "platform", system)
    heap.keep_freed_memory()
    assert asked == []


@pytest.mark.exhaustive
def test_every_kernel_is_right_without_avx_and_compiles_for_arm_and_windows(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def compile_for(triple, source):
    """Compile LLVM source for a target. LLVM ends the process if the target cannot express it."""
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(cpu=PROCESSOR_OF_TARGET[triple], opt=3)
    module = binding.parse_assembly(source)
    module.triple = triple
    module.data_layout = str(machine.target_data)
    return machine.emit_object(module)


if __name__ == "__main__":
    assert pytest.main(["-q", str(Path(__file__).with_name("test_cpu.py"))]) == 0
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    kernels = [value for value in gc.get_objects() if type(value) is Kernel]
    assert kernels
    for kernel in kernels:
        source = kernel._machine_code.inspect_llvm()
        assert "llvm.x86" not in source
        print(kernel._name, [len(compile_for(triple, source)) for triple in PROCESSOR_OF_TARGET])
