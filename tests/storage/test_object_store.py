"""`Location` against a local S3 server that replaces objects under its readers, and fails."""

import math
import os
import pickle
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from ktray.data.dataset import load_dataset
from ktray.errors import StorageError
from ktray.runs.folder import RunFolder
from ktray.storage import Location, object_store, pacing, retries
from ktray.storage.retries import stop_retrying_on
from ktray.tuning.journal import Journal
from tests.storage.faulty_server import DROP, speed_up
from tests.tuning.processes import wait_for

pytestmark = pytest.mark.slow

OLD = b"old " * 100


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    speed_up(monkeypatch, 30)


def before_next_download(s3, action):
    """Call `action` once, between a reader's look at an object and its request for the bytes."""
    actions = [action]

    def act(request):
        if "Range" in request.headers and actions:
            actions.pop()()

    s3.fault = act


@pytest.mark.parametrize("repeats", [0, 10, 100, 1000])
@pytest.mark.parametrize("read", [Location.read_bytes, Location.read_if_exists])
def test_an_object_that_is_replaced_while_it_is_read_comes_back_whole(s3, read, repeats):
    new = b"new " * repeats
    s3.put("file", OLD)
    before_next_download(s3, lambda: s3.put("file", new))
    assert read(s3.location("file")) == new


def test_an_object_that_is_deleted_while_it_is_read_is_missing(s3):
    s3.put("file", OLD)
    before_next_download(s3, lambda: s3.call_store("DELETE", "/file"))
    assert s3.location("file").read_if_exists() is None


def test_predictions_that_are_replaced_while_they_are_read_come_back_whole(s3):
    key = "run/predictions/dkt.parquet"
    new = pd.DataFrame({"split": "test", "probability": range(500)})
    s3.put(key, new.head(3).to_parquet())
    before_next_download(s3, lambda: s3.put(key, new.to_parquet()))
    assert RunFolder(s3.location("run")).read_predictions("dkt", "test").equals(new)


def test_a_journal_is_read_even_if_it_grows_during_every_download(s3):
    lines = [b'{"line":0}\n']

    def grow(request):
        if "Range" in request.headers:
            lines.append(b'{"line":1}\n')
            s3.put("journal", b"".join(lines))

    s3.put("journal", lines[0])
    s3.fault = grow
    assert Journal(s3.location("journal")).read_logs(0) == [{"line": 0}]


def test_an_open_file_never_mixes_two_versions(s3):
    s3.put("log.csv", OLD * 10_000)
    with s3.location("log.csv").open() as file:
        assert file.read(4) == b"old "
        s3.put("log.csv", OLD.upper() * 10_000)
        with pytest.raises(OSError, match="replaced"):
            file.read()


@pytest.mark.parametrize("fault", [429, 500, 502, 503, 504, DROP])
def test_every_request_of_every_operation_is_repeated_after_a_passing_fault(s3, fault):
    folder = s3.location("results/run")
    file = folder / "fits" / "file"
    assert not folder.exists()
    for failing_request in range(4):

        def despite_fault(operation, position=failing_request):
            faults = iter([None] * position + [fault] * 3)
            s3.fault = lambda request: next(faults, None)
            return operation()

        despite_fault(lambda: file.write_bytes(OLD))
        assert despite_fault(file.read_bytes) == OLD
        assert despite_fault(lambda: file.open().read()) == OLD
        assert despite_fault(folder.is_folder)
        assert despite_fault(folder.children) == [file.parent]
        despite_fault(file.delete if failing_request % 2 else folder.delete)
        assert despite_fault(file.read_if_exists) is None


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.zip", "log.csv.xz", "log.parquet"])
def test_a_log_is_read_through_an_outage(s3, small_log, tmp_path, name):
    log = pd.read_csv(small_log)
    write = log.to_parquet if name.endswith(".parquet") else log.to_csv
    write(tmp_path / name, index=False)
    s3.put(name, (tmp_path / name).read_bytes())
    s3.fail_for(0.3, starts_with=lambda request: "Range" in request.headers)
    assert load_dataset(s3.uri(name)).data_hash == load_dataset(str(tmp_path / name)).data_hash
    assert s3.refused


def test_an_upload_of_several_parts_is_never_stored_without_one(s3):
    content = os.urandom(11 << 20)
    s3.fail_for(0.3, starts_with=lambda request: request.args.get("partNumber") == "2")
    s3.location("large").write_bytes(content)
    assert s3.refused
    assert len(s3.write_times["large"]) == 1
    assert s3.location("large").read_bytes() == content


@pytest.fixture
def ctrl_c():
    """Let SIGINT raise `KeyboardInterrupt`. A shell's background job starts with it ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_does_not_cut_an_upload_short(s3, ctrl_c):
    def interrupt(request):
        if "uploads" in request.args:
            signal.raise_signal(signal.SIGINT)

    s3.fault = interrupt
    with pytest.raises(KeyboardInterrupt):
        s3.location("file").write_bytes(OLD)
    wait_for(s3.location("file").exists, seconds=30)
    assert s3.location("file").read_bytes() == OLD


def test_a_refusal_is_not_repeated(s3):
    s3.fail_for(math.inf, 403)
    with pytest.raises(StorageError, match=r"Cannot write s3://bucket.*ACCESS_DENIED"):
        s3.location("file").write_bytes(OLD)
    assert s3.refused == 1


def test_a_missing_bucket_is_named_at_once(s3):
    elsewhere = Location.parse(s3.uri("file").replace(s3.bucket, "no-such-bucket"))
    with pytest.raises(StorageError, match="NO_SUCH_BUCKET") as caught:
        elsewhere.write_bytes(OLD)
    assert "unavailable" not in str(caught.value)


def test_a_server_that_has_never_answered_is_taken_for_a_wrong_address(s3):
    s3.fail_for(math.inf, DROP)
    with pytest.raises(StorageError, match="Check its address"):
        s3.location("file").exists()


def test_a_worker_that_starts_in_an_outage_waits_it_out(s3):
    s3.location("file").write_bytes(OLD)
    sent = pickle.dumps(s3.location("file"))
    object_store.store_at.cache_clear()  # as in a new process
    s3.fail_for(1, DROP)
    assert pickle.loads(sent).read_bytes() == OLD


def test_a_lasting_outage_is_logged_and_waited_for_only_once(s3, caplog):
    s3.fail_for(math.inf)
    with pytest.raises(StorageError, match=r"unavailable for \d s.*SLOW_DOWN"):
        s3.location("file").write_bytes(OLD)
    refused_before = s3.refused
    with pytest.raises(StorageError, match="still unavailable"):
        s3.location("other").exists()
    assert s3.refused - refused_before <= 2
    assert s3.bucket in caplog.text
    assert "hush" not in caplog.text

    s3.fail_for(0)
    assert not s3.location("other").exists()
    s3.fail_for(0.5)
    assert not s3.location("other").exists()


def test_a_request_to_stop_ends_the_wait_on_every_thread(s3, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 100)
    stop_requested = threading.Event()
    s3.fail_for(math.inf, starts_with=lambda request: stop_requested.set() or True)
    with stop_retrying_on(stop_requested), ThreadPoolExecutor(1) as thread:
        error = thread.submit(s3.location("file").write_bytes, OLD).exception()
    assert isinstance(error, StorageError)
    assert re.search(r"unavailable for \d\d? s", str(error))


def test_writes_deletions_and_folder_markers_are_spaced_out(s3, monkeypatch):
    interval = 0.3
    monkeypatch.setattr(pacing, "WRITE_INTERVAL_SECONDS", interval)
    folder = s3.location("run/fits")
    files = [folder / name for name in "abc"]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda file: file.write_bytes(OLD), files * 2))
        list(threads.map(Location.delete, files[:2]))
    folder.delete()
    files[2].write_bytes(OLD)
    object_store.store_at.cache_clear()  # as when the driver deletes what a worker has written
    files[2].delete()

    gaps = s3.shortest_gaps()
    assert set(gaps) == {"run/fits/", "run/fits/a", "run/fits/b", "run/fits/c"}
    assert min(gaps.values()) >= interval
