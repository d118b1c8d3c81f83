"""A stand-in for a card in exclusive mode. A lock that is held until exit is CUDA's context."""

import functools

from filelock import FileLock, Timeout

from ktray.training import devices
from ktray.tuning.launch import worker
from ktray.tuning.ray.worker_group import WorkerContext


class OnExclusiveCard(WorkerContext):
    def start_worker(self, resources, gpu_index):
        worker._CLAIM_SECONDS = 0
        devices._compute = lambda _: _create_context(f"{self.folder.root.parent.path}/card.lock")
        return super().start_worker(resources, gpu_index)


@functools.cache
def _create_context(path):
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RuntimeError(
            "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
        ) from None
    return lock
