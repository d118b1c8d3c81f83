"""This module gives the driver a connection to Ray that it can open late and close early.

Ray takes seconds to import, so it is imported only when the session is opened.
"""

import json
import os
import signal
import threading
from contextlib import ExitStack

from ktray.tuning.ray.loopback import JOB_CONFIG_VARIABLE, WITHOUT_UV_HOOK, environment, has_cluster


class RaySession:
    """A search's connection to Ray. Opening or closing it twice does no harm."""

    def __init__(self) -> None:
        # Decided before `open`, after which a Ray that ktray has started would look like a cluster.
        self.has_cluster = has_cluster()
        self.is_open = False
        self._cleanup = ExitStack()

    def open(self, uses_object_store: bool = False) -> None:
        """Join the cluster, or start a local Ray. `uses_object_store` lets a local Ray reach S3."""
        if self.is_open:
            return
        with environment(_variables_for_import() if self.has_cluster else {}):
            from ktray.tuning.ray.connection import connected

        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            self._cleanup.enter_context(connected(uses_object_store))
        finally:
            # Ray has replaced the handler of SIGTERM. Only the main thread may put it back.
            is_main_thread = threading.current_thread() is threading.main_thread()
            if sigterm_handler is not None and is_main_thread:
                signal.signal(signal.SIGTERM, sigterm_handler)
        self.is_open = True

    def close(self) -> None:
        """Undo `open`: leave the cluster, or shut the local Ray down."""
        self.is_open = False
        self._cleanup.close()


def _variables_for_import() -> dict[str, str]:
    """Return the variables that keep Ray from sending a cluster a folder that nobody named.

    A job with `--working-dir` has uploaded its folder already. If its entrypoint is `uv run`, the
    workers need Ray's uv hook to get the same packages. A user's own setting also stands.
    """
    job_config = json.loads(os.environ.get(JOB_CONFIG_VARIABLE, "{}"))
    runtime_env = job_config.get("runtime_env") or {}
    if runtime_env.get("working_dir"):
        return {}
    return {name: os.environ.get(name, value) for name, value in WITHOUT_UV_HOOK.items()}
