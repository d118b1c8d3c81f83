"""Try each Triton kernel against its reference before trusting it with an untried GPU.

Triton builds a kernel anew for each power of two of its size, so each such build is checked, once
a process and device. An op that fails any check runs as its reference from then on.
"""

import importlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.kernels import reference
from ktray.sequences.packing import Packing

TOLERANCE = 1e-4  # of a result's largest element, or of 1; a product in TF32 is off by ten times it
_LENGTHS = np.array([34, 1])  # past a checkpoint of the scan, and past a block of attention
_RESPONSES = int(_LENGTHS.sum())


def _scan_sample(random: np.random.Generator, slots: int) -> list[np.ndarray]:
    weights = random.dirichlet(np.full(slots, 1 / slots), 5)
    erase, add, initial = random.random((7, 3)), random.random((7, 3)), random.random((slots, 3))
    return [weights, erase, add, initial, *(random.integers(n, size=_RESPONSES) for n in (5, 7))]


def _attention_sample(random: np.random.Generator, width: int) -> list[np.ndarray]:
    return [*random.normal(size=(3, _RESPONSES, 2 * width)), np.array([-0.5, 1.5])]


# For each op: the size that selects its build, from a call's arguments; and an input of a size.
SAMPLES: dict[str, tuple[Callable[..., int], Callable[..., list[np.ndarray]]]] = {
    "memory_scan": (lambda weights, *_: weights.size(1), _scan_sample),
    "causal_attention": (lambda q, k, v, slopes, _: q.size(1) // len(slopes), _attention_sample),
}


@dataclass(frozen=True)
class _Build:
    op: str
    device: torch.device
    size_bits: int


class SelfCheck:
    """The CUDA path's ops, and what has been learnt about them."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._passed: dict[_Build, Callable[..., Tensor]] = {}
        self._failed: set[str] = set()

    def op(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name) if name in SAMPLES else getattr(reference, name)

    def _call(self, op: str, *arguments: Any) -> Tensor:
        device, size = arguments[0].device, SAMPLES[op][0](*arguments)
        build = _Build(op, device, (size - 1).bit_length())
        if build not in self._passed and op not in self._failed:
            self._check(build, size)
        return (getattr(reference, op) if op in self._failed else self._passed[build])(*arguments)

    def _check(self, build: _Build, size: int) -> None:
        op, device = build.op, build.device
        try:
            fused = getattr(importlib.import_module("ktray.kernels.cuda"), op)
            fault = _difference(op, fused, size, device)
        except torch.OutOfMemoryError:
            raise  # says nothing about the kernel
        except Exception as error:
            # After a fault on the GPU every call raises, this one too, and so would the reference.
            torch.ones(1, device=device).item()
            fault = f"failed to compile or run ({_summary(error)})"
        if fault is None:
            self._passed[build] = fused
        else:
            self._failed.add(op)
            self.warnings.append(
                f"The Triton kernel of {op} {fault}, so its slower reference is used."
            )


def _difference(op: str, fused: Callable, size: int, device: torch.device) -> str | None:
    """The reference runs on the CPU in float64, where no setting of the GPU's reaches it."""
    if device.type == "meta":  # has no values to compare
        return None
    sample = SAMPLES[op][1](np.random.default_rng(0), size)
    actual = _results(fused, sample, device, torch.float32)
    expected = _results(getattr(reference, op), sample, torch.device("cpu"), torch.float64)
    for at, (ours, exact) in enumerate(zip(actual, expected, strict=True)):
        error = np.abs(ours - exact).max() / max(1.0, np.abs(exact).max())
        if not error <= TOLERANCE:
            return f"gave a wrong {'gradient' if at else 'output'} (off by {error:.2g})"
    return None


def _results(
    op: Callable, sample: list[np.ndarray], device: torch.device, dtype: torch.dtype
) -> list[np.ndarray]:
    """The output and each gradient, whether or not the caller is recording gradients."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [torch.tensor(array, device=device) for array in sample]
        inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
        output = op(*inputs, Packing.of(_LENGTHS, device))
        upstream = output.new_tensor(np.random.default_rng(1).normal(size=output.shape))
        gradients = torch.autograd.grad(output, [x for x in inputs if x.requires_grad], upstream)
        return [result.numpy(force=True) for result in (output, *gradients)]


def _summary(error: BaseException) -> str:
    """Triton's compiler wraps the cause in an error for each caller, and quotes their source."""
    while error.__cause__ is not None:
        error = error.__cause__
    said = getattr(error, "error_message", None) or str(error)
    return textwrap.shorten(f"{type(error).__name__}: {said}", 240, placeholder=" …")
