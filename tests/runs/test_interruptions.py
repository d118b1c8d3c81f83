"""A search, a resume and a refit are cut off at a write. What was published stays in service."""

import errno
import json
import shutil
import signal
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ktray import KtrayError, run_search
from ktray.data.options import ReadOptions
from ktray.results import evaluation
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.weights import SavedModel
from ktray.storage import Location
from ktray.training.metrics import auc
from ktray.tuning import driver
from ktray.tuning.refit import refit_run
from tests.runs.turns import turns

FAULTS = ("stop", "kill", "fail once", "disk full")
OPERATIONS = ("search", "resume", "refit")
SCORES = ["model", "valid_auc", "test_auc", "export"]


class Killed(BaseException):
    """No handler of the product's may write after it."""


@contextmanager
def fault_at(number, fault):
    """Let `number` writes and deletions pass, and then cause the fault. Yield the list of all."""
    writes = []
    lock = threading.Lock()

    def guarded(original, deletes):
        def write(location, *content):
            with lock:
                writes.append(location)
                count = len(writes)
            if fault == "kill" and count > number:
                raise Killed
            if fault == "stop" and count == number + 1:
                signal.raise_signal(signal.SIGTERM)
            full = fault == "disk full" and count > number and not deletes
            if full or (fault == "fail once" and count == number + 1):
                with location._access("write"):
                    raise OSError(errno.ENOSPC, "No space left on device")
            return original(location, *content)

        return write

    def terminated(*_):  # What SIGTERM does to a process that has no handler for it.
        nonlocal fault
        fault = "kill"

    before = signal.signal(signal.SIGTERM, terminated)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Location, "write_with", guarded(Location.write_with, False))
            patch.setattr(Location, "delete", guarded(Location.delete, True))
            yield writes
    finally:
        signal.signal(signal.SIGTERM, before)


@dataclass
class Scene:
    log: Path
    results: Path

    def folder(self, operation):
        return RunFolder(Location.parse(self.results / ("new" if operation == "refit" else "run")))

    def perform(self, operation):
        """As a user would: a run that has begun is resumed, and a finished refit is left."""
        folder = self.folder(operation)
        if operation == "refit" and not folder.exists():
            where = {"results": str(self.results), "name": "new"}
            refit_run(str(self.results / "run"), str(self.log), ReadOptions(), **where)
        elif operation != "refit":
            flags = {"model": "logistic", "trials": 1, "max_epochs": 2, "launcher": "local"}
            flags |= {"model": "logistic,bkt", "trials": 2} if operation == "resume" else {}
            run_search(self.log, results=self.results, name="run", resume=folder.exists(), **flags)


def in_service(folder):
    """Check that the table, weights and predictions agree, and return each export's checksum."""
    table = read_leaderboard(folder).dropna(subset="export")
    assert sorted(table["model"]) == sorted(folder.saved_models())
    for row in table.itertuples():
        test = folder.read_predictions(row.model, "test")
        assert auc(test["correct"].to_numpy(), test["probability"].to_numpy()) == pytest.approx(
            row.test_auc
        )
        assert len(SavedModel.read(folder.weights(row.model)).fits) == row.fits
    return {model: hash(folder.export(model).read_bytes()) for model in table["model"]}


@pytest.fixture(scope="module")
def unbroken(small_log, tmp_path_factory):
    """Each operation's results folder, and its number of writes."""
    exports = {}
    build_export = evaluation.build_export

    def remembered(model, samples, notes):  # Compiling the same weights again would take the time.
        weights = [
            w.numpy().tobytes() for fit in model.fits for _, w in sorted(fit.weights.items())
        ]
        key = (*weights, *model.shares, notes["model"])
        return exports.get(key) or exports.setdefault(key, build_export(model, samples, notes))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "build_export", remembered)
        patch.setattr(driver, "finish_run", lambda run, _: run.report.write_bytes(b"page") or [])
        done = {}
        for operation in OPERATIONS:
            scene = Scene(small_log, tmp_path_factory.mktemp(operation))
            if done:
                shutil.copytree(done["search"][0].results, scene.results, dirs_exist_ok=True)
            with fault_at(np.inf, "kill") as writes:
                scene.perform(operation)
            done[operation] = scene, len(writes)
        yield done


def cut_off(unbroken, results, operation, fault, number):
    whole, _ = unbroken[operation]
    first, _ = unbroken["search"]
    scene = Scene(whole.log, results)
    if operation != "search":
        shutil.copytree(first.results, results, dirs_exist_ok=True)
    earlier = in_service(first.folder("search")) if operation == "resume" else {}
    folder = scene.folder(operation)
    new = in_service(whole.folder(operation))

    with fault_at(number, fault), suppress(Killed, KtrayError):
        scene.perform(operation)
    if beat := folder.heartbeat.read_if_exists():  # Its process would have ended.
        folder.heartbeat.write_bytes(json.dumps(json.loads(beat) | {"started": 0}).encode())

    if folder.exists():
        serving = in_service(folder)
        if fault == "stop" and operation != "refit":  # It publishes the trials that it has.
            assert serving.keys() >= earlier.keys() | {"mean"}
            assert folder.read_record().state in ("interrupted", "complete")
        else:
            assert serving in (earlier, new)
        assert not serving or folder.read_record().state != "failed"
    else:
        assert not earlier

    scene.perform(operation)
    assert in_service(folder) == new
    assert folder.read_record().state == "complete"
    pd.testing.assert_frame_equal(
        *(read_leaderboard(run)[SCORES] for run in (folder, whole.folder(operation)))
    )


@settings(derandomize=True, max_examples=6, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(OPERATIONS), st.sampled_from(FAULTS), st.data())
def test_published_models_serve_and_the_work_can_be_finished(
    unbroken, tmp_path_factory, operation, fault, data
):
    number = data.draw(st.sampled_from(range(unbroken[operation][1])))
    cut_off(unbroken, tmp_path_factory.mktemp("cut"), operation, fault, number)


@pytest.mark.parametrize("turn", turns(len(FAULTS)))
@pytest.mark.parametrize("operation", OPERATIONS)
def test_at_every_write(unbroken, tmp_path, operation, turn):
    assert unbroken[operation][1] > 15
    for number in range(unbroken[operation][1]):
        fault = FAULTS[(number + turn) % len(FAULTS)]
        cut_off(unbroken, tmp_path / str(number), operation, fault, number)
