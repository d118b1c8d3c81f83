"""Searches as real processes: signals, a killed driver, S3, and what is left behind."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from pyarrow import fs

from ktray import KtrayError, run_search
from ktray.runs.folder import RunFolder
from ktray.storage import Location
from ktray.tuning.ray.loopback import LOOPBACK_ONLY, NO_DNS_OR_CLOUD_METADATA
from tests.served_models import ktray
from tests.tuning.fragile import REFERENCE, SECRET
from tests.tuning.processes import (
    ROOT,
    SEARCH,
    environment,
    finished_trials,
    free_port,
    run,
    started,
    wait_for,
)

pytestmark = pytest.mark.slow

KEY = "AKIAMADEUP"
# Trials of about a second, which is time enough to stop a search between them.
DAWDLING = [
    "--model",
    REFERENCE,
    "--max-epochs",
    2,
    "--set",
    "pause=0.5",
    "--set",
    "batch_size=999",
]


def test_a_search_survives_ctrl_c_and_sigkill_and_ends_with_the_trials_asked_for(
    small_log, tmp_path, capsys
):
    place = tmp_path / "my results" / "run"
    log = tmp_path / "log"
    first = [*SEARCH, *DAWDLING, "--data", small_log, "--trials", 12]
    with started([*first, "--results", place.parent, "--name", "run"], log) as driver:
        wait_for(lambda: len(finished_trials(place)) >= 2, driver)
        os.killpg(driver.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert driver.wait(120) == 130
        wait_for(lambda: not driver.family(), seconds=20)
    assert "Traceback" not in driver.output()
    folder = RunFolder.open(place)
    kept = finished_trials(place)
    assert folder.read_record().state == "interrupted"
    assert folder.read_table("leaderboard").set_index("model")["trials"]["fragile"] == len(kept)

    resume = shlex.split(driver.output().rpartition("To carry on: ")[2])
    with started(resume, log) as driver:
        wait_for(lambda: len(finished_trials(place)) >= len(kept) + 2, driver)
        driver.send_signal(signal.SIGSTOP)  # so that it cannot finish while a second one starts
        second = subprocess.run(resume, env=environment(), capture_output=True, text=True)
        assert (second.returncode, "is live" in second.stderr) == (2, True)
        driver.kill()
        driver.wait()
        wait_for(lambda: not driver.family(), seconds=90)
    ktray("status", place)
    assert "run: killed." in capsys.readouterr().out
    assert finished_trials(place)[: len(kept)] == kept
    kept = finished_trials(place)

    with started(resume, log) as driver:
        assert driver.wait(300) == 0, driver.output()
        wait_for(lambda: not driver.family(), seconds=20)
    assert finished_trials(place)[: len(kept)] == kept
    assert folder.read_table("trials")["trial"].tolist() == list(range(12))


def test_a_search_that_is_killed_in_each_later_phase_ends_as_an_unbroken_one(
    small_log, tmp_path, no_report
):
    flags = [*SEARCH, *DAWDLING, "--data", small_log, "--trials", 1, "--seeds", 2]
    flags += ["--time-limit", "10m", "--launcher", "local", "--results", tmp_path]
    ktray("search", *flags[len(SEARCH) :], "--name", "unbroken")
    command = [*flags, "--name", "killed"]
    # Each line is the last before a confirmation, the first final fit and the second.
    for line in ["trial 0 complete", "(fold 0, seed 1) complete", "(final fit, seed 0) complete"]:
        with started(command, tmp_path / "log") as driver:
            wait_for(lambda line=line: line in driver.output(), driver)
            driver.kill()
        command = [*flags, "--name", "killed", "--resume"]
    output = run(command)
    assert output.count(" complete: ") <= 1
    unbroken, killed = (RunFolder.open(tmp_path / name) for name in ("unbroken", "killed"))
    assert killed.read_table("leaderboard")["final_fit"].all()
    for split in ("valid", "test"):
        assert killed.read_predictions("fragile", split).equals(
            unbroken.read_predictions("fragile", split)
        )


@pytest.fixture
def bucket(tmp_path):
    """Yield a function from a key to its URI, credentials and all, on this test's S3 server."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with started(command, tmp_path / "s3.log") as server:
        wait_for(lambda: "Running on" in server.output(), server)
        options = {
            "scheme": "http",
            "endpoint_override": f"127.0.0.1:{port}",
            "region": "us-east-1",
        }
        keys = {"access_key": KEY, "secret_key": SECRET}
        fs.S3FileSystem(**options, **keys, allow_bucket_creation=True).create_dir("school")
        query = "&".join(f"{name}={value}" for name, value in options.items())
        yield lambda key: f"s3://{KEY}:{SECRET}@school/{key}?{query}"


def test_a_search_on_s3_is_resumed_by_a_driver_with_an_empty_disk_and_tells_no_secret(
    bucket, small_log, tmp_path, capfd
):
    Location.parse(bucket("log.csv")).write_bytes(small_log.read_bytes())
    place = bucket("results/run")
    where = ["--results", bucket("results"), "--name", "run"]

    def on_a_new_disk(name):
        (disk := tmp_path / name).mkdir()
        return {"env": environment(HOME=disk, TMPDIR=None), "cwd": disk}

    command = [*SEARCH, *DAWDLING, "--trials", 8, "--data", bucket("log.csv"), *where]
    with started(command, tmp_path / "log", **on_a_new_disk("first")) as driver:
        wait_for(lambda: len(finished_trials(place)) >= 2, driver)
        driver.terminate()
        assert driver.wait(120) == 130, driver.output()
    kept = finished_trials(place)
    assert len(kept) < 8

    ktray("status", place)
    printed = driver.output() + "".join(capfd.readouterr())
    assert f"interrupted. No driver is running.\nfragile: {len(kept)}/8 trials" in printed
    again = [*SEARCH, "--resume", "--data", bucket("log.csv"), *where]
    printed += run(again, **on_a_new_disk("second"))
    folder = RunFolder.open(place)
    assert finished_trials(place)[: len(kept)] == kept
    assert folder.read_table("trials")["trial"].tolist() == list(range(8))
    assert folder.report.exists()
    assert not list((tmp_path / "second").glob("[!.]*"))

    data = ["--data", bucket("log.csv")]
    results = ["--results", bucket("results")]
    failing = ["--model", REFERENCE, "--set", "fault=secret", "--trials", 1, "--launcher", "local"]
    with pytest.raises(KtrayError, match="Every trial") as caught:
        ktray("search", *failing, *data, *results, "--name", "failed")
    (traceback,) = Location.parse(bucket("results/failed/failures")).children()
    assert b"in extra_loss" in traceback.read_bytes()
    printed += str(caught.value)
    ktray("leaderboard", bucket("results"))
    ktray("report", place)
    ktray("explain", place)
    ktray("predict", place, *data, "--out", bucket("out.csv"))
    ktray("evaluate", place, place, *data)
    ktray("evaluate", place, *data, "--json")
    ktray("refit", place, *data, *results, "--json")
    ktray("data", "inspect", bucket("log.csv"))
    ktray("data", "convert", bucket("log.csv"), bucket("clean.csv"))
    ktray("data", "simulate", bucket("made.csv"), "--students", 20)
    printed += "".join(capfd.readouterr())
    assert "run/fragile" in printed
    assert Location.parse(bucket("out.csv")).exists()

    written = [printed.encode(), *contents(Location.parse(bucket("results")))]
    assert len(written) > 40
    assert not any(word.encode() in content for word in (KEY, SECRET) for content in written)


def contents(location):
    """List the content of each file under a folder, and of each file within an export."""
    if location.is_folder():
        return [content for child in location.children() for content in contents(child)]
    if location.suffix == ".pt":
        archive = zipfile.ZipFile(io.BytesIO(location.read_bytes()))
        return [archive.read(name) for name in archive.namelist()]
    return [location.read_bytes()]


@pytest.mark.skipif(
    sys.platform != "linux"
    or os.geteuid() != 0
    or not all(map(shutil.which, ["strace", "ip", "unshare"])),
    reason="needs root, strace and iproute2",
)
def test_a_local_search_connects_to_nothing_but_loopback(small_log, tmp_path):
    """The search gets no help from the environment, so it runs in a network of its own."""
    bare = environment(HOME=tmp_path, **dict.fromkeys(LOOPBACK_ONLY | NO_DNS_OR_CLOUD_METADATA))
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    calls = "trace=connect,bind,sendto,sendmmsg"
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", tmp_path / "trace"]
    flags = ["--model", "logistic", "--trials", 1, "--max-epochs", 2, "--workers-per-trial", 2]
    run([*isolated, *trace, *SEARCH, *flags, "--data", small_log], bare, cwd=tmp_path)

    lines = (tmp_path / "trace").read_text(encoding="utf-8").splitlines()
    sent = [line for line in lines if "sa_family=AF_INET" in line and " bind(" not in line]
    assert len(sent) > 20
    assert [line for line in sent if not re.search(r'"(::ffff:)?127\.0\.0\.1"|"::1"', line)] == []
    assert [line for line in sent if "htons(53)" in line] == []
    assert not (tmp_path / ".ray").exists()


def test_a_failure_under_ray_keeps_its_traceback(small_log, tmp_path, no_report, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # The workers import the model from there.
    flags = {"model": REFERENCE, "set": {"fault": "raise"}, "trials": 1, "launcher": "actor"}
    with pytest.raises(KtrayError, match=r"failures/fragile-trial0-fold0-seed0\.txt"):
        run_search(small_log, results=tmp_path, name="run", **flags)
    (file,) = (tmp_path / "run" / "failures").iterdir()
    assert re.search(
        r"(?s)in extra_loss.*RuntimeError: a mistake in the model", file.read_text(encoding="utf-8")
    )
