"""Make sure that only one *driver*, the process that runs a search, works on a run at a time.

The driver rewrites a small file, driver.json, every few seconds. Each such write is a *beat*. A
second driver is refused while the first is alive. On the same machine the process can be looked up.
A driver elsewhere counts as alive while its file is fresh.

On an object store, "fresh" lasts longer than the longest outage that a driver waits out. So a
driver that could not beat is not taken for dead, and none is replaced while it is still repeating a
write, which would land on its successor's files.
"""

import json
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock

from ktray.errors import InputError, StorageError
from ktray.runs.folder import RunFolder
from ktray.storage import Location, retries

_BEAT_SECONDS = 10
_DEAD_AFTER_SECONDS = 45  # on a disk
_SPARE_BEATS = 3  # that may be missed around an outage of an object store
_START_TIME_TOLERANCE = 2  # seconds, as the system's clock may have been adjusted

# Of this process's past holds, whose driver.json it could not delete. A notebook outlives a search.
_abandoned_tokens: set[str] = set()


@dataclass(frozen=True)
class Beat:
    """The content of driver.json: which process drives the run, and when it last said so."""

    host: str
    pid: int
    started: float  # when the process began, which tells it from a later one with the same pid
    token: str  # tells one hold on the run from another, even within one process
    time: float  # when this was written, in seconds since 1970
    container: str | None = None  # Containers may share a host's name, but not its process ids.
    seconds_left: float | None = None  # the driver's estimate, for `ktray status`

    @property
    def is_here(self) -> bool:
        """Whether the driver's pid can be looked up from this process."""
        return self.host == socket.gethostname() and self.container in (None, _pid_namespace())

    def is_alive(self, dead_after_seconds: float) -> bool:
        """Tell whether the driver still runs: by its process if local, else by the beat's age."""
        is_fresh = time.time() - self.time < dead_after_seconds
        if not self.is_here:
            return is_fresh
        if self.token in _abandoned_tokens:
            return False
        try:
            process = psutil.Process(self.pid)
            is_same_process = abs(process.create_time() - self.started) < _START_TIME_TOLERANCE
            return is_same_process and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:  # The system may hide another user's process.
            return is_fresh


def live_driver(folder: RunFolder) -> Beat | None:
    """Return the last heartbeat of the run's driver, or None if no driver is alive."""
    beat = _read_beat(folder.heartbeat)
    is_alive = beat is not None and beat.is_alive(_dead_after_seconds(folder))
    return beat if is_alive else None


def read_run_state(folder: RunFolder) -> str:
    """Return the state in run.json, or "killed" if that says "running" but the driver has died."""
    # In this order, a driver that ends between the two reads is not taken for killed.
    driver = live_driver(folder)
    state = folder.read_record().state
    return "killed" if state == "running" and driver is None else state


def wait_for_remote_driver(folder: RunFolder, say: Callable[[str], None]) -> None:
    """If a driver on another machine holds the run, wait until it beats again or counts as dead.

    A driver that has just died still has a fresh file. Without this wait, a search that is resumed
    at once would be refused. `say` shows a message to the user.
    """
    last_beat = live_driver(folder)
    if last_beat is None or last_beat.is_here:
        return
    seconds = _dead_after_seconds(folder)
    say(f"Waiting up to {seconds:g} s to see if the driver on {last_beat.host} is alive.")
    deadline = time.monotonic() + seconds
    while live_driver(folder) == last_beat and time.monotonic() < deadline:
        time.sleep(1)


@contextmanager
def driving(
    folder: RunFolder, seconds_left: Callable[[], float | None] = lambda: None
) -> Iterator[threading.Event]:
    """Hold the run for this process, and keep its heartbeat fresh from a background thread.

    Yield an event that is set if another driver takes the run over, which can happen if this
    process is paused for so long that it counts as dead. `seconds_left` estimates the search's
    remaining time, which each beat stores for `ktray status`.
    """
    beat = _beat_of_this_process()
    _claim(folder, beat)
    displaced = threading.Event()
    done = threading.Event()

    def keep_beating() -> None:
        began_at = time.monotonic()
        # A beat that an outage has held up is old when it lands, so the next one follows at once.
        while not done.wait(began_at + _BEAT_SECONDS - time.monotonic()):
            began_at = time.monotonic()
            with suppress(StorageError):  # The search reports lost storage when it next writes.
                if _is_held_by_another(folder, beat):
                    displaced.set()
                    return
                if not done.is_set():  # The search may have ended while the read was held up.
                    _write_beat(folder.heartbeat, replace(beat, seconds_left=seconds_left()))

    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield displaced
    finally:
        done.set()
        thread.join(_BEAT_SECONDS)
        if not displaced.is_set():
            _release(folder, beat)


def _release(folder: RunFolder, beat: Beat) -> None:
    """Delete driver.json, unless another driver has taken the run over since the last beat."""
    try:
        if not _is_held_by_another(folder, beat):
            folder.heartbeat.delete()
    except StorageError:
        _abandoned_tokens.add(beat.token)


def _dead_after_seconds(folder: RunFolder) -> float:
    """Return how long after its last beat a driver on another machine counts as dead."""
    if folder.root.is_local:
        return _DEAD_AFTER_SECONDS
    return retries.OUTAGE_SECONDS + _SPARE_BEATS * _BEAT_SECONDS


def _is_held_by_another(folder: RunFolder, beat: Beat) -> bool:
    """Tell whether driver.json is that of another driver than the one that `beat` describes."""
    stored = _read_beat(folder.heartbeat)
    return stored is not None and stored.token != beat.token


def _beat_of_this_process() -> Beat:
    """Describe this process, so that another can later check whether it is still running."""
    process = psutil.Process()
    return Beat(
        host=socket.gethostname(),
        pid=process.pid,
        started=process.create_time(),
        token=uuid.uuid4().hex,
        time=time.time(),
        container=_pid_namespace(),
    )


def _claim(folder: RunFolder, beat: Beat) -> None:
    """Write the first heartbeat, or raise an InputError if another driver is alive."""
    try:
        with _results_lock(folder.root):
            if other := live_driver(folder):
                raise InputError(
                    f"The run {folder.name!r} is live: process {other.pid} on {other.host} is "
                    f"running it. Stop that first; if it has died, try again in "
                    f"{_dead_after_seconds(folder):g} seconds."
                )
            _write_beat(folder.heartbeat, beat)
    except (OSError, StorageError) as error:
        raise InputError(f"Cannot use {folder.root} for results. {error}") from error


def _results_lock(run: Location) -> AbstractContextManager[object]:
    """Lock the folder that holds the run, if it is on a local disk.

    An object store has no locks, so there two drivers that start together may both pass.
    """
    return FileLock((run.parent / ".lock").path) if run.is_local else nullcontext()


def _pid_namespace() -> str:
    """Identify this process's container by its Linux pid namespace. Elsewhere, return ""."""
    namespace = Path("/proc/self/ns/pid")
    return str(namespace.readlink()) if namespace.is_symlink() else ""


def _read_beat(location: Location) -> Beat | None:
    """Read driver.json. A damaged file counts as none, because a live driver soon rewrites it."""
    content = location.read_if_exists()
    if not content:
        return None
    try:
        return Beat(**json.loads(content))
    except (ValueError, TypeError):
        return None


def _write_beat(location: Location, beat: Beat) -> None:
    """Write driver.json, with the current time."""
    fresh = replace(beat, time=time.time())
    location.write_bytes(json.dumps(asdict(fresh)).encode())
