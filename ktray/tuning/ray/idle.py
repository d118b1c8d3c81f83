"""A cluster's CPUs after the trials: they score, bootstrap and explain."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch

from ktray.parallel import Helper, T

_MOST_HELPERS = 32


class IdleWorker:
    def __init__(self) -> None:
        torch.set_num_threads(1)

    def run(self, job: Callable[[], T]) -> T:
        return job()


class _RemoteHelper(Helper):
    is_remote = True

    def __init__(self) -> None:
        worker: Any = ray.remote(num_cpus=1)(IdleWorker)
        self.actor = worker.remote()
        self._started = self.actor.run.remote(bool)

    def is_ready(self) -> bool:
        return bool(ray.wait([self._started], timeout=0)[0])

    def run(self, job: Callable[[], T]) -> T:
        return ray.get(self.actor.run.remote(job))


@contextmanager
def idle_workers(count: int) -> Iterator[list[Helper]]:
    helpers = [_RemoteHelper() for _ in range(min(count, _MOST_HELPERS))]
    try:
        yield [*helpers]
    finally:
        for helper in helpers:
            ray.kill(helper.actor)
