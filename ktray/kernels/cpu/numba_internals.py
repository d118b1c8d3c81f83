"""The undocumented parts of Numba that the kernels use. Any release of Numba may move them."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global

# What Numba compiles for: this processor, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are set.
PROCESSOR = config.CPU_NAME or binding.get_host_cpu_name()  # type: ignore[attr-defined]
_REQUESTED_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = get_host_cpu_features() if _REQUESTED_FEATURES is None else _REQUESTED_FEATURES

# Compiler options that leave out reference counting and the wrapper for calls from Python.
CALLED_FROM_C: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True}
# Options that also leave out the wrapper for calls from C.
CALLED_FROM_KERNELS: dict[str, Any] = {**CALLED_FROM_C, "no_cfunc_wrapper": True}


def declare(function: Any, infer_signature: Callable[..., Any]) -> None:
    """Tell Numba's type inference how to type calls of `function` in compiled code.

    `infer_signature` takes the arguments' Numba types, with a constant such as 16 seen as a plain
    int64. It returns the call's signature, or None if `function` does not accept such arguments.
    """

    # Numba's protocol: `key` is the function, and `generic` is asked for each call's signature.
    class Template(AbstractTemplate):
        key: Any

        def generic(self, argument_types: tuple, keyword_types: dict) -> Any:
            return infer_signature(*(types.unliteral(kind) for kind in argument_types))

    Template.key = function
    infer_global(function, types.Function(Template))
