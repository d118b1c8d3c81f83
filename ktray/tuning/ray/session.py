"""A search's connection to Ray. It loads Ray, which takes seconds, only when it is opened."""

import signal
import threading
from contextlib import ExitStack

from ktray.tuning.ray.loopback import has_cluster


class RaySession:
    def __init__(self) -> None:
        self.has_cluster, self.is_open, self._stack = has_cluster(), False, ExitStack()

    def open(self, uses_object_store: bool = False) -> None:
        """It may be open already."""
        from ktray.tuning.ray.connection import connected

        if not self.is_open:
            handler = signal.getsignal(signal.SIGTERM)
            self._stack.enter_context(connected(uses_object_store))
            self.is_open = True
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray has put its own in its place.

    def close(self) -> None:
        self.is_open = False
        self._stack.close()
