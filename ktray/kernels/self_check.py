"""Test each Triton kernel against its reference before trusting it on an untried GPU.

An op's *reference* is its plain PyTorch version. Its *size* is the number of memory slots for
`memory_scan`, and the size of a head for `causal_attention`. Triton compiles a separate *build* of
a kernel for each power of two that the size rounds up to. Each build is checked on its first use in
a process, on each device. An op that fails any check runs as its reference from then on.
"""

import importlib
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.kernels import reference
from ktray.sequences.packing import Packing

# The largest error allowed, relative to a result's largest element or to 1, whichever is larger.
# A matrix product in TF32 is off by ten times this.
TOLERANCE = 1e-4

# The first history is long enough to pass a checkpoint of the memory scan and a block of attention.
_SAMPLE_LENGTHS = np.array([34, 1])
_SAMPLE_RESPONSES = int(_SAMPLE_LENGTHS.sum())


def _scan_slots(weights: Tensor, *_other_arguments: Any) -> int:
    return weights.size(1)


def _scan_sample(random: np.random.Generator, slots: int) -> list[np.ndarray]:
    """Draw small inputs for `memory_scan`, with this many memory slots, in its arguments' order."""
    exercises = 5
    interactions = 7
    dim = 3
    weights = random.dirichlet(np.full(slots, 1 / slots), exercises)  # Each row sums to 1.
    erase = random.random((interactions, dim))
    add = random.random((interactions, dim))
    initial = random.random((slots, dim))
    exercise_rows = random.integers(exercises, size=_SAMPLE_RESPONSES)
    interaction_rows = random.integers(interactions, size=_SAMPLE_RESPONSES)
    return [weights, erase, add, initial, exercise_rows, interaction_rows]


def _attention_head_dim(
    queries: Tensor, _keys: Tensor, _values: Tensor, slopes: Tensor, _packing: Packing
) -> int:
    return queries.size(1) // len(slopes)


def _attention_sample(random: np.random.Generator, head_dim: int) -> list[np.ndarray]:
    """Draw small inputs for `causal_attention`, with two heads of this size."""
    slopes = np.array([-0.5, 1.5])
    queries, keys, values = random.normal(size=(3, _SAMPLE_RESPONSES, len(slopes) * head_dim))
    return [queries, keys, values, slopes]


class _OpCheck(NamedTuple):
    """How to check one Triton op."""

    size_of_call: Callable[..., int]  # from a call's arguments, the size that selects the build
    draw_sample: Callable[[np.random.Generator, int], list[np.ndarray]]  # inputs of that size


OP_CHECKS = {
    "memory_scan": _OpCheck(_scan_slots, _scan_sample),
    "causal_attention": _OpCheck(_attention_head_dim, _attention_sample),
}


@dataclass(frozen=True)
class _Build:
    """One compiled form of an op's kernels, on one device."""

    op_name: str
    device: torch.device
    log2_size: int  # rounded up


class SelfCheck:
    """The source of the CUDA path's ops, which remembers which kernels have passed their checks."""

    def __init__(self) -> None:
        self.warnings: list[str] = []  # one for each op that has failed
        self._passed_builds: dict[_Build, Callable[..., Tensor]] = {}
        self._failed_ops: set[str] = set()

    def checked_op(self, op_name: str) -> Callable[..., Any]:
        """Return a Triton op that checks itself on first use, or the reference if there is none."""
        if op_name in OP_CHECKS:
            return partial(self._run, op_name)
        return getattr(reference, op_name)

    def _run(self, op_name: str, *arguments: Any) -> Tensor:
        """Run an op with Triton, or as its reference if any of its builds has failed the check."""
        size = OP_CHECKS[op_name].size_of_call(*arguments)
        build = _Build(op_name, arguments[0].device, log2_size=(size - 1).bit_length())
        if build not in self._passed_builds and op_name not in self._failed_ops:
            self._check(build, size)
        if op_name in self._failed_ops:
            return getattr(reference, op_name)(*arguments)
        with _recognising_a_full_gpu():
            return self._passed_builds[build](*arguments)

    def _check(self, build: _Build, size: int) -> None:
        """Test a build on a sample of this size, and record whether it passed."""
        try:
            fused_op = getattr(importlib.import_module("ktray.kernels.cuda"), build.op_name)
            with _recognising_a_full_gpu():
                fault = _compare_with_reference(build.op_name, fused_op, size, build.device)
        except torch.OutOfMemoryError:
            raise  # A full GPU says nothing about the kernel.
        except Exception as error:
            # Test whether the GPU still works. After some errors, such as an illegal address, every
            # call on it raises. The reference would then fail too, so let this line's error escape.
            torch.ones(1, device=build.device).item()
            fault = f"failed to compile or run ({_summarise_error(error)})"
        if fault is None:
            self._passed_builds[build] = fused_op
        else:
            self._failed_ops.add(build.op_name)
            self.warnings.append(
                f"The Triton kernel of {build.op_name} {fault}, so its slower reference is used."
            )


@contextmanager
def _recognising_a_full_gpu() -> Iterator[None]:
    """Raise `torch.OutOfMemoryError` if the GPU runs out of memory in any way within the block.

    Only PyTorch's allocator raises that type. Loading a kernel's code onto a full GPU raises a
    plain `RuntimeError` with the driver's message.
    """
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from error
        raise


def _compare_with_reference(
    op_name: str, fused_op: Callable, size: int, device: torch.device
) -> str | None:
    """Return a phrase that says how a fused op differs from its reference, or None if they agree.

    The reference runs on the CPU in float64, where no setting of the GPU can affect it.
    """
    if device.type == "meta":  # Its tensors have shapes, but no values to compare.
        return None
    sample = OP_CHECKS[op_name].draw_sample(np.random.default_rng(0), size)
    reference_op = getattr(reference, op_name)
    fused_results = _output_and_gradients(fused_op, sample, device, torch.float32)
    exact_results = _output_and_gradients(reference_op, sample, torch.device("cpu"), torch.float64)
    for index, (fused, exact) in enumerate(zip(fused_results, exact_results, strict=True)):
        error = np.abs(fused - exact).max() / max(1.0, np.abs(exact).max())
        if np.isnan(error) or error > TOLERANCE:
            result_name = "output" if index == 0 else "gradient"
            return f"gave a wrong {result_name} (off by {error:.2g})"
    return None


def _output_and_gradients(
    op: Callable, sample: list[np.ndarray], device: torch.device, dtype: torch.dtype
) -> list[np.ndarray]:
    """Run an op on `sample`, and return its output followed by each float input's gradient.

    The gradients are for a random gradient of the output, which is the same in every call. They are
    computed even under the caller's `no_grad` or `inference_mode`.
    """
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [torch.tensor(array, device=device) for array in sample]
        inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
        output = op(*inputs, Packing.of(_SAMPLE_LENGTHS, device))
        d_output = output.new_tensor(np.random.default_rng(1).normal(size=output.shape))
        gradients = torch.autograd.grad(output, [x for x in inputs if x.requires_grad], d_output)
        return [result.numpy(force=True) for result in (output, *gradients)]


def _summarise_error(error: BaseException) -> str:
    """Return the root cause of an error, in one short line.

    Triton's compiler wraps the cause in another error for each calling function, and quotes their
    source. Its `error_message` is the text without that source.
    """
    while error.__cause__ is not None:
        error = error.__cause__
    message = getattr(error, "error_message", None) or str(error)
    return textwrap.shorten(f"{type(error).__name__}: {message}", 240, placeholder=" …")
