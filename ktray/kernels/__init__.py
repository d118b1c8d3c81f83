"""The costly ops of the models, each as plain PyTorch and as fused kernels for the CPU and CUDA.

There are three *paths*, which compute the same results up to rounding:

- `reference` is plain PyTorch. It defines what each op means, so read it first.
- `cpu` is fused with Numba.
- `cuda` is fused with Triton.

A model is handed the ops of one path:

    ops = Kernels(choose_path(device))
    embedded = ops.gather(table, rows)
"""

import importlib
import importlib.util
import os
import shutil
from typing import Any

import torch

from ktray.kernels import reference
from ktray.kernels.self_check import SelfCheck

_TRITON_CAPABILITY = (8, 0)  # the oldest NVIDIA cards that Triton supports: Ampere, and not a T4

_self_check = SelfCheck()  # shared, so that each Triton kernel is checked once in a process


class Kernels:
    """The fastest version of each costly operation for one device.

    `Model.packed_logits` receives one as `ops`. Each function of `ktray/kernels/reference.py` is a
    method here, which runs a fused kernel if the device has one, and the reference otherwise. Only
    the four below are public. Their tensors are [responses, …], and `packing` is `batch.packing`,
    which says where each student's history starts:

    - `gather(table, rows)` returns `table[rows]`, with a quicker backward pass.
    - `lstm_scan(lstm, table, rows, packing)` runs a batch-first `nn.LSTM` over the inputs
      `table[rows]`, and returns its hidden state before each response. The fused kernel covers
      one layer; a deeper LSTM, or an `nn.GRU`, runs in PyTorch.
    - `causal_attention(queries, keys, values, slopes, packing)` lets each response attend to itself
      and the earlier ones of its history. `slopes` [heads] lower each score by
      slope · log(1 + distance), so zeros give plain attention.
    - `residual_norm(x, branch, norm, rate)` returns `norm(x + dropout(branch, rate))`. Give the
      rate 0 outside training.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        # The self-check's own list, which grows whenever a Triton kernel fails in this process.
        self.warnings: list[str] = _self_check.warnings if path == "cuda" else []

    def __getattr__(self, name: str) -> Any:
        """Look up an op on its first use, which is also when Numba is imported."""
        reference_op = getattr(reference, name)  # raises AttributeError if there is no such op
        if self.path == "cuda":
            op = _self_check.checked_op(name)
        else:
            module = importlib.import_module(f"ktray.kernels.{self.path}")
            op = getattr(module, name, reference_op)
        setattr(self, name, op)  # Later uses find the attribute, and skip `__getattr__`.
        return op


def choose_path(device: torch.device, kernel: str = "auto") -> str:
    """Return the path that `--kernel` selects on this device: `cpu`, `cuda` or `reference`.

    `kernel` is that flag's value: `auto` for the fastest path that the device has, or `reference`.
    """
    if kernel != "auto":
        return "reference"
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda" and _can_run_triton(device):
        return "cuda"
    return "reference"


def _can_run_triton(device: torch.device) -> bool:
    """Tell whether Triton is installed, supports this GPU, and has the C compiler that it needs."""
    is_installed = importlib.util.find_spec("triton") is not None
    is_supported = torch.cuda.get_device_capability(device) >= _TRITON_CAPABILITY
    # Triton looks for these, to compile the code that launches its kernels.
    has_compiler = any([os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang")])
    return is_installed and is_supported and has_compiler
