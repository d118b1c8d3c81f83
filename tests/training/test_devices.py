import pytest
import torch

from ktray.errors import DeviceError
from ktray.training import devices
from ktray.training.devices import GpuFault


@pytest.mark.parametrize(
    ("torch_message", "visible", "available", "words"),
    [
        ("No CUDA GPUs are available", "", False, "CUDA_VISIBLE_DEVICES hides"),
        ("The NVIDIA driver on your system is too old", "0", False, "too old for CUDA 13.0"),
        ("Found no NVIDIA driver on your system", "0", False, "NVIDIA_VISIBLE_DEVICES"),
        ("CUDA error: no kernel image is available", "0", True, "sm_70.*built for sm_75, sm_90"),
        ("CUDA error: out of memory", "0", True, "another program"),
        ("CUDA-capable devices are busy or unavailable", "0", True, "another program"),
    ],
)
def test_a_gpu_that_does_not_work_is_refused_with_the_cause(
    torch_message, visible, available, words, monkeypatch
):
    def compute(_):
        raise RuntimeError(torch_message)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(devices, "_compute", compute)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    with pytest.raises(DeviceError, match=f"{words}.*PyTorch says: {torch_message}"):
        devices.claim_gpu()


@pytest.mark.parametrize(("error", "lost"), [(RuntimeError, True), (torch.OutOfMemoryError, False)])
def test_only_an_error_that_stays_makes_a_device_lost(error, lost, monkeypatch):
    def compute(_):
        raise error("CUDA")

    assert not devices.is_lost(torch.device("cpu"))
    monkeypatch.setattr(devices, "_compute", compute)
    assert devices.is_lost(torch.device("cpu")) is lost


def test_a_working_gpu_computes_convolutions_in_full_precision(monkeypatch):
    monkeypatch.setattr(devices, "_compute", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert devices.claim_gpu().type == "cuda"
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), GpuFault.OUT_OF_MEMORY),
        (RuntimeError("CUDA error: out of memory"), GpuFault.OUT_OF_MEMORY),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), GpuFault.OUT_OF_MEMORY),
        (
            RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
            GpuFault.OUT_OF_MEMORY,
        ),
        (RuntimeError("CUDA-capable device(s) is/are busy or unavailable"), GpuFault.BUSY),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"), GpuFault.BROKEN),
        (RuntimeError("found at least two devices, cuda:0 and cpu!"), GpuFault.BROKEN),
        (DeviceError("The GPU cannot be used."), GpuFault.BROKEN),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), None),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), None),
    ],
)
def test_a_gpus_faults_are_told_from_a_models(error, fault):
    assert devices.classify_gpu_fault(error) == fault
