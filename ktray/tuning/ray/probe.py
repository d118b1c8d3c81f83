"""The probe is a Ray task that runs once on each node that joins, to check that it can train.

It has a module of its own so that a node without a GPU to check need not import PyTorch for it.
"""

from typing import NamedTuple

from ktray.errors import StorageError
from ktray.storage import Location


class ProbeResult(NamedTuple):
    storage_error: str  # why the node could not write to the run folder; empty if it could
    gpu_memory: float  # bytes of one GPU; 0 if none was checked


def probe(marker: Location, with_gpu: bool) -> ProbeResult:
    """Write the empty file `marker` in the run folder, where the driver will look for it.

    With `with_gpu`, first check this node's GPU, and raise `DeviceError` if it does not work.
    """
    gpu_memory = 0.0
    if with_gpu:
        from ktray.training.devices import claim_gpu, gpu_memory_bytes

        gpu_memory = gpu_memory_bytes(claim_gpu())
    try:
        if not marker.parent.exists():  # Writing would create the folder.
            return ProbeResult("the run folder is not there", gpu_memory)
        marker.write_bytes(b"")
    except StorageError as error:
        return ProbeResult(str(error), gpu_memory)
    return ProbeResult("", gpu_memory)
