"""This module gives the driver a connection to Ray that it can open late and close early.

Ray takes seconds to import, so it is imported only when the session is opened.
"""

import signal
import threading
from contextlib import ExitStack

from ktray.tuning.ray.loopback import has_cluster


class RaySession:
    """A search's connection to Ray. Opening or closing it twice does no harm."""

    def __init__(self) -> None:
        # Decided before `open`, after which a Ray that ktray has started would look like a cluster.
        self.has_cluster = has_cluster()
        self.is_open = False
        self._cleanup = ExitStack()

    def open(self, uses_object_store: bool = False) -> None:
        """Join the cluster, or start a local Ray. `uses_object_store` lets a local Ray reach S3."""
        from ktray.tuning.ray.connection import connected

        if self.is_open:
            return
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        self._cleanup.enter_context(connected(uses_object_store))
        self.is_open = True
        # Ray has replaced the handler of SIGTERM. Put it back, which only the main thread may do.
        is_main_thread = threading.current_thread() is threading.main_thread()
        if sigterm_handler is not None and is_main_thread:
            signal.signal(signal.SIGTERM, sigterm_handler)

    def close(self) -> None:
        """Undo `open`: leave the cluster, or shut the local Ray down."""
        self.is_open = False
        self._cleanup.close()
