"""This module checks that a GPU works before it is used, and explains why if it does not."""

import os

import torch

from ktray.errors import DeviceError

# Tests set this environment variable. Their Ray nodes count GPUs that do not exist, and a worker
# that is granted one trains on the CPU.
LOGICAL_GPUS = "_KTRAY_LOGICAL_GPUS"
_UNLIMITED_BYTES = 1e15


def claim_gpu(index: int = 0) -> torch.device:
    """Return the GPU that this process was granted. Raise `DeviceError` if it cannot compute."""
    if os.environ.get(LOGICAL_GPUS):  # Only tests set this, to stand the CPU in for a GPU.
        return torch.device("cpu")
    device = torch.device("cuda", index)
    try:
        _compute(device)
    except Exception as error:  # PyTorch raises AssertionError, RuntimeError and types of its own.
        first_line = str(error).strip().partition("\n")[0]
        raise DeviceError(
            f"A GPU was granted, and it does not work. {_diagnose(first_line, device)} "
            f"PyTorch says: {first_line}"
        ) from error
    # TF32 rounds coarsely, so validation would differ from the exported model's predictions.
    torch.backends.cudnn.allow_tf32 = False
    return device


def default_device() -> torch.device:
    """Return the device for training in this process: a GPU if PyTorch sees one, or else the CPU.

    A visible GPU that does not work is an error, and is not replaced by the CPU.
    """
    return claim_gpu() if torch.cuda.device_count() else torch.device("cpu")


def is_lost(device: torch.device) -> bool:
    """Tell whether an earlier error has left the device unusable for the rest of this process.

    Most CUDA errors do that. Running out of memory does not.
    """
    try:
        _compute(device)
    except torch.OutOfMemoryError:
        return False
    except RuntimeError:
        return True
    return False


def gpu_memory_bytes(device: torch.device) -> float:
    """Return the total memory of a GPU. The CPU, as a stand-in for a GPU in tests, has no limit."""
    if device.type != "cuda":
        return _UNLIMITED_BYTES
    return torch.cuda.get_device_properties(device).total_memory


def _compute(device: torch.device) -> None:
    """Multiply two tiny matrices and wait for the result, which raises on a broken device."""
    square = torch.ones(2, 2, device=device)
    (square @ square).sum().item()


def _diagnose(torch_message: str, device: torch.device) -> str:
    """Return a sentence with the likely reason why a GPU does not work, and what to do."""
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
    return "See what nvidia-smi shows there: another program may hold its memory."
