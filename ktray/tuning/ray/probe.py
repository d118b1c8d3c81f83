"""The probe is a Ray task that runs once on each node that joins, to check that it can train.

It has a module of its own so that a node without a GPU to check need not import PyTorch for it.
"""

from contextlib import suppress
from typing import NamedTuple

from ktray.errors import DeviceError, StorageError
from ktray.storage import Location


class GpuCheck(NamedTuple):
    memory: float = 0  # bytes of one GPU; 0 if none was checked, or if it does not work at all
    error: str = ""  # why it could not be used. If there is `memory` too, it was only busy.


class ProbeResult(NamedTuple):
    storage_error: str  # why the node could not write to the run folder; empty if it could
    gpu: GpuCheck


def probe(marker: Location, with_gpu: bool) -> ProbeResult:
    """Write the empty file `marker` in the run folder, where the driver will look for it.

    With `with_gpu`, first check this node's GPU.
    """
    gpu = _check_gpu() if with_gpu else GpuCheck()
    try:
        if not marker.parent.exists():  # Writing would create the folder.
            return ProbeResult("the run folder is not there", gpu)
        marker.write_bytes(b"")
    except StorageError as error:
        return ProbeResult(str(error), gpu)
    return ProbeResult("", gpu)


def _check_gpu() -> GpuCheck:
    from ktray.training.devices import GpuFault, claim_gpu, classify_gpu_fault, gpu_memory_bytes

    try:
        claim_gpu()
    except DeviceError as error:
        if classify_gpu_fault(error) != GpuFault.BROKEN:
            with suppress(RuntimeError):  # CUDA itself may have failed to start.
                return GpuCheck(gpu_memory_bytes(), str(error))
        return GpuCheck(error=str(error))
    return GpuCheck(gpu_memory_bytes())
