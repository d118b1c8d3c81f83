import json
import subprocess
import sys
import time

import psutil
import pytest

from ktray.errors import InputError
from ktray.runs import heartbeat
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import driving
from ktray.storage import Location


@pytest.fixture
def folder(tmp_path):
    return RunFolder(Location.parse(tmp_path / "run"))


def leave_beat(folder, **changes):
    with driving(folder):
        beat = json.loads(folder.heartbeat.read_bytes())
    folder.heartbeat.write_bytes(json.dumps(beat | changes).encode())


def test_a_second_driver_is_refused_but_another_run_is_not(folder):
    with driving(folder), driving(RunFolder(folder.root.parent / "other")):
        with pytest.raises(InputError, match="is live"), driving(folder):
            pass
        assert folder.heartbeat.exists()
    assert not folder.heartbeat.exists()


def test_a_dead_driver_on_this_machine_is_replaced_at_once(folder):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    leave_beat(folder, pid=ended.pid)
    with driving(folder):
        assert json.loads(folder.heartbeat.read_bytes())["pid"] != ended.pid


def test_a_driver_elsewhere_counts_as_dead_within_a_minute(folder):
    leave_beat(folder, host="elsewhere", time=time.time() - 59)
    leave_beat(folder, host="elsewhere", time=time.time() - 15)
    with pytest.raises(InputError, match="on elsewhere"), driving(folder):
        pass


def test_a_driver_notices_that_it_has_been_replaced(folder, monkeypatch):
    monkeypatch.setattr(heartbeat, "_BEAT_SECONDS", 0.5)
    with driving(folder) as displaced:
        beat = json.loads(folder.heartbeat.read_bytes()) | {"token": "another"}
        folder.heartbeat.write_bytes(json.dumps(beat).encode())
        assert displaced.wait(30)
    assert folder.heartbeat.exists()


def test_a_driver_that_ends_before_it_notices_its_successor_leaves_that_heartbeat(folder):
    with driving(folder):
        beat = json.loads(folder.heartbeat.read_bytes()) | {"token": "another"}
        folder.heartbeat.write_bytes(json.dumps(beat).encode())
    assert folder.heartbeat.exists()


@pytest.mark.parametrize(("age", "is_alive"), [(15, True), (59, False)])
def test_a_process_that_the_system_hides_is_judged_by_its_heartbeat(
    folder, monkeypatch, age, is_alive
):
    def hidden(pid):
        raise psutil.AccessDenied(pid)

    leave_beat(folder, time=time.time() - age)
    monkeypatch.setattr(psutil, "Process", hidden)
    assert (heartbeat.live_driver(folder) is not None) == is_alive
