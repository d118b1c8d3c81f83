"""Whole searches with their results on a local S3 server that fails and counts writes."""

import json
import math
import socket
import time
from dataclasses import asdict

import pytest

from ktray import run_search
from ktray.errors import InputError, Interrupted, StorageError
from ktray.runs import heartbeat
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import Beat, driving, live_driver, read_run_state
from ktray.storage import retries
from ktray.tuning.journal import Journal
from ktray.tuning.progress import Progress
from tests.storage.faulty_server import DROP, speed_up
from tests.tuning.processes import SEARCH, started, wait_for

MINUTE = 60
SPEED_UP = 40


@pytest.fixture
def search(s3, small_log, no_report):
    def run(**flags):
        usual = {"model": "logistic", "trials": 4, "max_epochs": 2, "launcher": "local"}
        result = run_search(small_log, results=s3.uri("results"), name="run", **usual | flags)
        return RunFolder.open(result.path)

    return run


@pytest.fixture
def short_waits(monkeypatch):
    speed_up(monkeypatch, SPEED_UP)
    monkeypatch.setattr(heartbeat, "_BEAT_SECONDS", heartbeat._BEAT_SECONDS / SPEED_UP)
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", MINUTE)  # with room for a busy machine


def writes_to(part_of_key):
    return lambda request: request.method == "POST" and part_of_key in request.path


def assert_complete(run, trials):
    assert read_run_state(run) == "complete"
    assert run.read_table("trials")["trial"].tolist() == list(range(trials))
    assert set(run.read_table("trials")["state"]) <= {"complete", "pruned"}
    assert len(Journal(run.study).finished_trials()) == trials
    assert run.export("logistic").exists()
    assert not run.heartbeat.exists()
    assert not run.staging.exists()


def test_the_waits_cover_a_minute_with_time_to_spare():
    assert retries.OUTAGE_SECONDS >= 1.5 * MINUTE


@pytest.mark.slow
def test_no_object_is_written_twice_in_a_second_and_trials_are_announced_once_stored(
    s3, search, monkeypatch
):
    stored_when_announced = []

    def look(progress, text, status):
        stored = Journal(s3.location("results/run/study.journal")).finished_trials()
        stored_when_announced.append(len(stored) >= status.trials_done)

    monkeypatch.setattr(Progress, "fit_ended", look)
    monkeypatch.setattr("ktray.tuning.launch.worker._SECONDS_AT_RISK", 0)
    assert_complete(search(trials=6), trials=6)

    gaps = s3.shortest_gaps()
    rewritten = {"study.journal", "run.json", "trials.csv", "leaderboard.csv", "driver.json", ""}
    assert {f"results/run/{name}" for name in rewritten} <= set(gaps)
    assert {key: gap for key, gap in gaps.items() if gap < 1} == {}
    assert stored_when_announced
    assert all(stored_when_announced)


@pytest.mark.slow
def test_a_search_outlasts_an_outage_at_each_of_its_stages(s3, search, short_waits):
    stages = [
        ("driver.json", 503),
        ("study.journal", DROP),
        ("/fits/", 500),
        ("/staging/", 429),
        ("/run/models/", 503),
    ]
    ends_at = 0
    fault = None

    def fail_at_each_stage(request):
        nonlocal ends_at, fault
        is_back = time.monotonic() > ends_at
        if stages and writes_to(stages[0][0])(request) and is_back:
            _, fault = stages.pop(0)
            ends_at = time.monotonic() + MINUTE / SPEED_UP
        return fault if time.monotonic() < ends_at else None

    s3.fault = fail_at_each_stage
    assert_complete(search(), trials=4)
    assert not stages


@pytest.mark.slow
def test_a_lasting_outage_ends_a_search_with_the_reason_and_it_resumes(
    s3, search, short_waits, monkeypatch
):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 1)
    s3.fail_for(math.inf, starts_with=writes_to("/fits/"))
    with pytest.raises(StorageError, match=r"(?s)unavailable.*SLOW_DOWN.*--resume"):
        search()
    s3.fail_for(0)
    assert_complete(search(resume=True), trials=4)


@pytest.mark.slow
def test_a_driver_that_could_not_beat_for_a_minute_is_alive_and_keeps_others_out(s3):
    folder = RunFolder(s3.location("results/run"))

    def leave_beat(age):
        beat = Beat("elsewhere", 1, 0, "token", time.time() - age)
        s3.put("results/run/driver.json", json.dumps(asdict(beat)).encode())

    leave_beat(age=heartbeat._BEAT_SECONDS + retries.OUTAGE_SECONDS)
    assert live_driver(folder) is not None
    with pytest.raises(InputError, match="is live"), driving(folder):
        pass
    leave_beat(age=2 * MINUTE + 1)
    assert live_driver(folder) is None


@pytest.mark.slow
@pytest.mark.parametrize("first_failure", ["HEAD", "POST"])
def test_a_driver_beats_again_after_an_outage(s3, short_waits, first_failure):
    folder = RunFolder(s3.location("results/run"))
    with driving(folder) as taken_over:
        s3.fail_for(MINUTE / SPEED_UP, starts_with=lambda request: request.method == first_failure)
        wait_for(lambda: s3.refused, seconds=30)
        outage_began = time.time()
        wait_for(lambda: json.loads(folder.heartbeat.read_bytes())["time"] > outage_began)
        assert not taken_over.is_set()
    assert not folder.heartbeat.exists()


def search_command(s3, log, launcher, trials):
    flags = ["--model", "logistic", "--trials", trials, "--max-epochs", 2, "--launcher", launcher]
    return [*SEARCH, *flags, "--data", log, "--results", s3.uri("results"), "--name", "run"]


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param("local", marks=pytest.mark.slow),
        pytest.param("actor", marks=pytest.mark.exhaustive),
    ],
)
def test_sigterm_does_not_wait_for_an_outage(s3, small_log, tmp_path, launcher):
    s3.fail_for(math.inf, starts_with=writes_to("/fits/"))
    with started(search_command(s3, small_log, launcher, 4), tmp_path / "log") as driver:
        wait_for(lambda: s3.refused, driver)
        driver.terminate()
        assert driver.wait(retries.OUTAGE_SECONDS / 2) == Interrupted.exit_code
    assert "--resume" in driver.output()
    assert "Traceback" not in driver.output()


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["local", "actor"])
def test_a_search_outlasts_a_true_minute(s3, small_log, tmp_path, monkeypatch, launcher):
    run = RunFolder(s3.location("results/run"))
    s3.fail_for(MINUTE, starts_with=writes_to("/fits/"))
    with started(search_command(s3, small_log, launcher, 8), tmp_path / "log") as driver:
        wait_for(lambda: s3.refused, driver)
        monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")
        assert read_run_state(run) == "running"  # It answers as soon as the store is back.
        assert driver.wait(600) == 0, driver.output()
    assert_complete(run, trials=8)
    assert run.report.exists()
    assert min(s3.shortest_gaps().values()) >= 1
