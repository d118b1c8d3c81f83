import threading
import time
from contextlib import closing

import pytest

from ktray.runs.folder import RunFolder
from ktray.training.metrics import AUC
from ktray.tuning import run_writer
from ktray.tuning.journal import Journal
from ktray.tuning.run_writer import RunWriter
from tests.storage.faulty_server import faulty_s3, speed_up

pytestmark = pytest.mark.slow


@pytest.fixture
def s3(monkeypatch):
    speed_up(monkeypatch, 5)
    with faulty_s3() as server:
        yield server


@pytest.fixture
def writer(s3):
    folder = RunFolder(s3.location("run"))
    with closing(RunWriter(folder, Journal(folder.study))) as writer:
        yield writer


def test_changes_made_during_an_outage_wait_for_nothing_and_share_a_write(s3, writer):
    is_back = threading.Event()
    s3.fault = lambda request: None if is_back.is_set() else 503
    announced = []
    for number in range(50):
        writer.journal.append_logs([{"number": number}])
        writer.journal.commit()
        writer.save_journal(afterwards=lambda number=number: announced.append(number))
    assert announced == []

    is_back.set()
    writer.flush()
    assert announced == list(range(50))
    assert len(Journal(writer.folder.study).read_logs(0)) == 50
    assert len(s3.write_times["run/study.journal"]) <= 2


def test_an_outage_does_not_put_off_the_next_table_of_trials(s3, writer):
    s3.fail_for(1)
    writer.write_trials_if_due([], AUC)
    writer.flush()
    deadline = time.monotonic() + 30  # A hundred times the outage would be 100 s.
    while len(s3.write_times["run/trials.csv"]) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
        writer.write_trials_if_due([], AUC)
    assert len(s3.write_times["run/trials.csv"]) >= 2


def test_checkpoints_are_left_when_deletions_fall_behind_but_weights_are_not(
    s3, writer, monkeypatch
):
    monkeypatch.setattr(run_writer, "_MOST_DELETION_DELAY_SECONDS", 0.1)
    for folder in ("fits", "checkpoints"):
        s3.put(f"run/{folder}/a.safetensors", b"weights")
    s3.put("run/fits/b.safetensors", b"weights")
    writer.delete(writer.folder.fit("a"))
    writer.delete(writer.folder.checkpoint("a"))
    writer.delete(writer.folder.fit("b"))
    writer.flush()
    assert writer.folder.fit_keys() == set()
    assert writer.folder.checkpoint("a").exists()
