"""Keep a process from writing any one object more than once a second.

Google Cloud Storage refuses faster writes, and so do some servers that speak S3's protocol.
"""

import math
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

WRITE_INTERVAL_SECONDS = 1.0


class Pacer:
    """Makes the threads that write to one store take turns at each object."""

    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}  # by path. It is infinite during a write.
        self._turn_ended = threading.Condition()

    @contextmanager
    def turn(self, paths: Collection[str]) -> Iterator[None]:
        """Wait until these objects may be written, and keep other threads off them in the block.

        The interval counts from the block's end, as the store may take the write at any moment
        until then.
        """
        with self._turn_ended:
            while (seconds := self._seconds_until_free(paths)) > 0:
                self._turn_ended.wait(min(seconds, WRITE_INTERVAL_SECONDS))
            self._free_at.update(dict.fromkeys(paths, math.inf))
        try:
            yield
        finally:
            with self._turn_ended:
                now = time.monotonic()
                self._free_at = {path: at for path, at in self._free_at.items() if at > now}
                self._free_at.update(dict.fromkeys(paths, now + WRITE_INTERVAL_SECONDS))
                self._turn_ended.notify_all()

    def _seconds_until_free(self, paths: Collection[str]) -> float:
        return max(self._free_at.get(path, -math.inf) for path in paths) - time.monotonic()
