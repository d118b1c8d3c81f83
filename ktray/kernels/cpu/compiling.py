"""Compile a kernel with Numba on its first call, and cache the machine code on disk.

A *kernel* is a loop over tensors' raw memory, written in Python and compiled to a C function. Sizes
are among its arguments, so one compilation serves every size.
"""

import ctypes
import hashlib
import inspect
import re
import threading
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numba
import torch
from numba import types

from ktray.kernels.cpu.numba_internals import (
    CALLED_FROM_C,
    CALLED_FROM_KERNELS,
    FEATURES,
    PROCESSOR,
)
from ktray.kernels.cpu.simd import PointerType

# Annotations for a kernel's parameters. The caller passes a tensor, and the kernel gets a pointer.
Floats = Annotated[Any, torch.float32]
Integers = Annotated[Any, torch.int64]


class _ParameterType(NamedTuple):
    """The type of a kernel's parameter, as Numba, C and PyTorch each see it."""

    numba_type: types.Type
    c_type: Any
    dtype: torch.dtype | None  # None for a plain number


_TYPE_OF_ANNOTATION: dict[Any, _ParameterType] = {
    Floats: _ParameterType(PointerType(types.float32), ctypes.c_void_p, torch.float32),
    Integers: _ParameterType(PointerType(types.int64), ctypes.c_void_p, torch.int64),
    int: _ParameterType(types.int64, ctypes.c_int64, None),
    float: _ParameterType(types.float32, ctypes.c_float, None),
}
# With NumPy's error model, a division by zero gives infinity or NaN and does not raise.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", **CALLED_FROM_C}
_COMPILE_LOCK = threading.Lock()


def subroutine(function: Callable) -> Any:
    """Decorate a function that only kernels call. It is inlined into each of them."""
    options: dict[str, Any] = {"forceinline": True, **_OPTIONS, **CALLED_FROM_KERNELS}
    return numba.njit(**options)(function)


class Kernel:
    """A decorator that turns a Python function into a C function that runs without the GIL.

    Annotate each parameter with `Floats`, `Integers`, `int` or `float`, and pass every argument by
    keyword. A kernel checks no bounds: its caller is responsible for shapes and indices.

    `variant` is a suffix of the kernel's name in the cache on disk. It keeps apart kernels that are
    closures of the same function, such as `forward_biased` and `forward_monotonic`.
    """

    def __init__(self, function: Callable, variant: str = "") -> None:
        self._function = function
        self._name = function.__name__ + variant
        parameters = inspect.signature(function).parameters
        self._parameter_names = set(parameters)
        self._types = [_TYPE_OF_ANNOTATION[p.annotation] for p in parameters.values()]
        # These two are worked out here because a training step makes many small calls.
        self._values_in_order = itemgetter(*parameters)
        self._dtype_at_position = {
            position: kind.dtype
            for position, kind in enumerate(self._types)
            if kind.dtype is not None
        }
        self._c_function: Callable | None = None
        self._machine_code: Any = None  # must outlive `_c_function`, which points into it

    def __call__(self, **arguments: Any) -> None:
        """Run the kernel, with each tensor replaced by its address. The first call compiles it."""
        if arguments.keys() != self._parameter_names:
            mismatched = sorted(arguments.keys() ^ self._parameter_names)
            raise TypeError(f"Kernel {self._name} has missing or unknown arguments: {mismatched}.")
        c_arguments = list(self._values_in_order(arguments))
        for position, dtype in self._dtype_at_position.items():
            c_arguments[position] = _address(c_arguments[position], dtype)
        c_function = self._c_function or self._load_c_function()
        c_function(*c_arguments)

    def _load_c_function(self) -> Callable:
        """Return the kernel as a ctypes function. If several threads ask, only one compiles it."""
        with _COMPILE_LOCK:
            if self._c_function is None:
                self._machine_code = self._compile()
                c_types = [kind.c_type for kind in self._types]
                prototype = ctypes.CFUNCTYPE(None, *c_types)
                self._c_function = prototype(self._machine_code.address)
            return self._c_function

    def _compile(self) -> Any:
        """Return Numba's compiled function, from the cache on disk if it is there."""
        # Numba names cache files after the function's `__qualname__`, and would miss an edit to a
        # file that the function's own file imports. So put a hash of all those files in the name.
        # Then no entry is stale, and processes that race to write a file write the same thing.
        module = self._function.__module__.split(".")[-1]
        self._function.__qualname__ = f"{self._name}_{_source_digest(module)}"
        signature = types.none(*(kind.numba_type for kind in self._types))
        try:
            return numba.cfunc(signature, cache=True, **_OPTIONS)(self._function)
        except Exception:
            # The cache is unwritable or damaged. Any other error is raised again by this retry.
            return numba.cfunc(signature, **_OPTIONS)(self._function)


def _address(tensor: torch.Tensor, dtype: torch.dtype) -> int:
    """Return the address of a tensor's data, after checking that a kernel can read it."""
    if tensor.dtype is not dtype or not tensor.is_cpu or not tensor.is_contiguous():
        raise TypeError(
            f"The fused CPU kernels take contiguous {dtype} tensors on the CPU, and got "
            f"{tensor.dtype} on {tensor.device} with strides {tensor.stride()}. "
            "Convert it, or use the reference kernels."
        )
    return tensor.data_ptr()


@cache
def _source_digest(module: str) -> str:
    """Return a hash of everything that decides the machine code of a module's kernels.

    That is the module's source, the modules of this package that it imports (recursively), Numba's
    version and the processor.
    """
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from ktray\.kernels\.cpu\.(\w+) import", source, re.MULTILINE)
    imported_digests = [_source_digest(name) for name in imported]
    parts = (source, imported_digests, numba.__version__, PROCESSOR, FEATURES)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
