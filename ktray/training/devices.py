"""This module sets the CPU's threads, checks that a GPU works, and tells its faults apart."""

import gc
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto

import torch

from ktray.errors import DeviceError

# Tests set this environment variable to a card's memory in GB. Their Ray nodes count GPUs that do
# not exist, and a worker that is granted one trains on the CPU.
LOGICAL_GPUS = "_KTRAY_LOGICAL_GPUS"

# CUDA, cuBLAS and cuDNN allocate memory of their own. PyTorch passes their failures on as text.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED|_STATUS_NOT_INITIALIZED")
_BUSY = "busy or unavailable"
# `cuda:0` is in the errors of a user's model that has only been written for a CPU.
_NAMES_THE_GPU = re.compile(r"CUDA|cuDNN|CUDNN|CUBLAS|NCCL|cuda:\d")


class GpuFault(Enum):
    """The ways in which a fit can fail on a GPU, though it might succeed with other hardware."""

    OUT_OF_MEMORY = auto()
    BUSY = auto()  # The card is in exclusive mode, and another process has it.
    BROKEN = auto()  # any other error of CUDA or its libraries


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Have PyTorch compute on this many threads within the block, and then as it did before."""
    callers_threads = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(callers_threads)


def claim_gpu(index: int = 0) -> torch.device:
    """Return the GPU that this process was granted. Raise `DeviceError` if it cannot compute."""
    is_stand_in = bool(os.environ.get(LOGICAL_GPUS))  # Only tests stand the CPU in for a GPU.
    device = torch.device("cpu") if is_stand_in else torch.device("cuda", index)
    with warnings.catch_warnings(action="ignore"):  # They would repeat the error at length.
        try:
            _compute(device)
        except Exception as error:  # PyTorch raises AssertionError, RuntimeError and its own types.
            first_line = str(error).strip().partition("\n")[0]
            raise DeviceError(
                f"The GPU cannot be used. {_diagnose(first_line, device)} "
                f"PyTorch says: {first_line}"
            ) from error
    # TF32 rounds coarsely, so validation would differ from the exported model's predictions.
    torch.backends.cudnn.allow_tf32 = False
    return device


def classify_gpu_fault(error: BaseException) -> GpuFault | None:
    """Return what an error in training on a GPU says of that GPU, or None if it is not about it."""
    message = str(error)
    if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(message):
        return GpuFault.OUT_OF_MEMORY
    if _BUSY in message:
        return GpuFault.BUSY
    if isinstance(error, DeviceError) or _NAMES_THE_GPU.search(message):
        return GpuFault.BROKEN
    return None


def release_gpu_memory() -> None:
    """Give back the memory of tensors that are no longer used, which PyTorch would keep."""
    gc.collect()
    with suppress(RuntimeError):  # An earlier error may have left the GPU unusable.
        torch.cuda.empty_cache()


def is_lost(device: torch.device) -> bool:
    """Tell whether an earlier error has left the device unusable for the rest of this process.

    Most CUDA errors do that. Running out of memory does not.
    """
    try:
        _compute(device)
    except RuntimeError as error:
        return classify_gpu_fault(error) != GpuFault.OUT_OF_MEMORY
    return False


def gpu_memory_bytes() -> float:
    """Return the total memory of the first GPU. That can be read even if the GPU is busy."""
    if stand_in_gigabytes := os.environ.get(LOGICAL_GPUS):
        return float(stand_in_gigabytes) * 1e9
    return torch.cuda.get_device_properties(0).total_memory


def _compute(device: torch.device) -> None:
    """Multiply two tiny matrices and wait for the result, which raises on a broken device."""
    if device.type == "cuda":
        torch.cuda.set_device(device)  # Triton and NCCL work on the current device.
    square = torch.ones(2, 2, device=device)
    (square @ square).sum().item()


def _diagnose(torch_message: str, device: torch.device) -> str:
    """Return a sentence with the likely reason why a GPU does not work, and what to do."""
    if _BUSY in torch_message or _OUT_OF_MEMORY.search(torch_message):
        return "See what nvidia-smi shows there: another program may hold it."
    if torch.version.cuda is None:
        return "This build of PyTorch has no CUDA: install one that has."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU from this process."
    if "too old" in torch_message or "insufficient" in torch_message:
        return f"The NVIDIA driver is too old for CUDA {torch.version.cuda}: upgrade it."
    if not torch.cuda.is_available():
        return (
            "No NVIDIA driver or GPU is visible. Check that nvidia-smi runs there; a container "
            "needs NVIDIA_VISIBLE_DEVICES, and the driver's folder on LD_LIBRARY_PATH."
        )
    if "no kernel image" in torch_message or "ARCH_MISMATCH" in torch_message:
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"Its architecture is sm_{major}{minor}, and this PyTorch is built for "
            f"{', '.join(torch.cuda.get_arch_list())}: install a build for it."
        )
    return "See what nvidia-smi shows there."
