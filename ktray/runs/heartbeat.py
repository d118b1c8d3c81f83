"""One driver a run. The driver keeps a small file fresh, and a second one is refused."""

import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace

import psutil
from filelock import FileLock

from ktray.errors import InputError, StorageError
from ktray.runs.folder import RunFolder
from ktray.storage import Location

_BEAT_SECONDS = 10
_DEAD_AFTER_SECONDS = 45


@dataclass(frozen=True)
class _Beat:
    host: str
    pid: int
    started: float  # tells the driver from a later process with the same pid
    token: str
    time: float

    def is_alive(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.time < _DEAD_AFTER_SECONDS
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        return False


@contextmanager
def driving(folder: RunFolder) -> Iterator[threading.Event]:
    """Hold the run. The event is set if another driver has taken it over, as after a long pause."""
    location, process = folder.heartbeat, psutil.Process()
    own = _Beat(socket.gethostname(), process.pid, process.create_time(), uuid.uuid4().hex, 0)
    _claim(folder, own)
    displaced, done = threading.Event(), threading.Event()

    def beat() -> None:
        while not displaced.is_set() and not done.wait(_BEAT_SECONDS):
            with suppress(StorageError):  # The search reports lost storage when it next writes.
                if (_read(location) or own).token == own.token:
                    _write(location, own)
                else:
                    displaced.set()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield displaced
    finally:
        done.set()
        thread.join(_BEAT_SECONDS)
        with suppress(StorageError):
            if not displaced.is_set():
                location.delete()


def _claim(folder: RunFolder, own: _Beat) -> None:
    try:
        with _exclusive(folder.root):
            other = _read(folder.heartbeat)
            if other is not None and other.is_alive():
                raise InputError(
                    f"The run {folder.name!r} is live: process {other.pid} on {other.host} is "
                    f"driving it. Stop that first; if it has died, try again in "
                    f"{_DEAD_AFTER_SECONDS} seconds."
                )
            _write(folder.heartbeat, own)
    except (OSError, StorageError) as error:
        raise InputError(f"Cannot use {folder.root} for results. {error}") from error


def _exclusive(root: Location) -> AbstractContextManager[object]:
    """An object store has no locks, so there two drivers that start together may both pass."""
    return FileLock(f"{root.parent.path}/.lock") if root.is_local else nullcontext()


def _read(location: Location) -> _Beat | None:
    return _Beat(**json.loads(location.read_bytes())) if location.exists() else None


def _write(location: Location, own: _Beat) -> None:
    location.write_bytes(json.dumps(asdict(replace(own, time=time.time()))).encode())
