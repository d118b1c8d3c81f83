"""Real ktray and Ray processes for the slow tests. Each is ended by its own id."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ktray.runs.folder import RunFolder
from ktray.storage import Location
from ktray.tuning.journal import Journal

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
SEARCH = [sys.executable, "-m", "ktray.search"]


def environment(**changes):
    """Return this environment, with its commands on the PATH and the tests' models importable."""
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    values = os.environ | {"PATH": path, "PYTHONPATH": ROOT} | changes
    return {name: str(value) for name, value in values.items() if value is not None}


@contextmanager
def started(command, log, env=None, **options):
    """Start a process that writes to `log`. It and its descendants are killed on exit."""
    mark = uuid.uuid4().hex
    with Path(log).open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=file,
            stderr=subprocess.STDOUT,
            env=(env or environment()) | {"KTRAY_TEST_MARK": mark, "SPT_NOENV": "1"},
            start_new_session=True,
            **options,
        )
    process.family = lambda: _marked(mark)
    process.output = Path(log).read_text
    try:
        yield process
    finally:
        while family := process.family():
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            time.sleep(0.1)
        process.wait()


def run(command, env=None, **options):
    """Return the output of a command that must succeed."""
    ended = subprocess.run(
        list(map(str, command)),
        env=env or environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
        **options,
    )
    assert ended.returncode == 0, ended.stdout
    return ended.stdout


def wait_for(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, process.output()
        assert time.monotonic() < deadline, process and process.output()
        time.sleep(0.1)
    return result


def finished_trials(place):
    """Return the journal's entry for each finished trial, which holds when it ended."""
    logs = Journal(RunFolder(Location.parse(place)).study).read_logs(0)
    return [log["user_attr"]["ktray"] for log in logs if "ktray" in log.get("user_attr", {})]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _marked(mark):
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("KTRAY_TEST_MARK") == mark
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]
