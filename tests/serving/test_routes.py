"""A batch, a session, HTTP and ONNX give one probability for one history."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose

from ktray import Predictor
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.sequences.breaks import Breaks
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import SMALL, make_run, small_simulation

ROOT = Path(__file__).parents[2]
MODEL = "dkt-history"
START = 1_746_000_000
# How a log spells a number of seconds since 1970.
CLOCKS = {
    "dates": lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "seconds": lambda seconds: seconds,
    "milliseconds": lambda seconds: seconds * 1e3,
    "microseconds": lambda seconds: seconds * 1e6,
    "nanoseconds": lambda seconds: seconds * 1e9,
    "relative milliseconds": lambda seconds: (seconds - 1_735_000_000) * 1e3,
}
# The training log's clock, the breaks between responses that the model sees, and --time-is.
CASES = [
    ("milliseconds", Breaks.DAYS, "answered"),
    ("relative milliseconds", Breaks.DAYS, "asked"),
    pytest.param(("nanoseconds", Breaks.HIDDEN, "answered"), marks=pytest.mark.slow),
    pytest.param(("dates", Breaks.HALF_HOURS, "answered"), marks=pytest.mark.slow),
]
# A conversion is slow, and other tests convert the last case: tests/export/test_onnx.py has breaks
# in half hours, and tests/test_deploy_page.py has dates.
ONNX_CASES = CASES[:-1]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def trained(request, tmp_path_factory):
    """A run's folder, and the clocks in which it can be given times."""
    clock, breaks, time_is = request.param
    log = log_of(small_simulation(students=100).interactions)
    seconds = (log["time"] - pd.Timestamp(0)).dt.total_seconds().round()
    log["time"] = CLOCKS[clock](seconds.mask(log.index % 50 == 7))
    reading = ReadOptions(time_is=time_is)
    place = tmp_path_factory.mktemp("results") / "run"
    configs = {MODEL: SMALL["dkt"] | {"history": True}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ktray.sequences.feature_columns.visible_breaks", lambda *_: breaks)
        make_run(place, log, [MODEL], configs, reading, trials=1, max_epochs=2)
    is_relative = clock.startswith("relative")
    return place, [name for name in CLOCKS if name.startswith("relative") == is_relative]


def random_history(rng, length=16):
    """Make one student's log in seconds, with short gaps, long breaks and missing times."""
    gaps = rng.choice([7, 40, 1799, 1800, 43_200, 260_000], length)
    return pd.DataFrame(
        {
            "student": "ada",
            "skill": rng.choice(["k01", "k02", "k01~~k04", "new"], length, p=[0.4, 0.3, 0.2, 0.1]),
            "item": rng.choice(["q01", "q02", "q03", "fresh"], length),
            "correct": rng.integers(2, size=length),
            "time": np.where(rng.random(length) < 0.25, np.nan, START + gaps.cumsum()),
        }
    )


def records(history):
    cells = history.drop(columns="student").astype(object)
    return cells.where(cells.notna(), None).to_dict("records")


def by_batch(run, log, folder, model=MODEL):
    data = write_log(log, folder / "log.csv")
    ktray("predict", run, "--model", model, "--data", data, "--out", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet").query("student == 'ada'")["probability"]


def by_session(predictor, history):
    session = predictor.session()
    probabilities = []
    for row in records(history):
        probabilities += session.predict([row["skill"]], [row["item"]], {"time": row["time"]})
        session.update(row["skill"], row["correct"], row["item"], {"time": row["time"]})
        session = predictor.restore(session.save())
    return probabilities


def by_http(client, history):
    body = {"history": []}
    probabilities = []
    for row in records(history):
        candidate = {name: row[name] for name in ("skill", "item", "time")}
        answer = client.post("/predict", json=body | {"candidates": [candidate]}).json()
        probabilities += answer["probabilities"]
        body = {"state": answer["state"], "history": [row]}
    return probabilities


def by_onnx(history):
    """Run the Python client of docs/deploy.md on the folder onnx/."""
    rows = [row | {"skills": row["skill"].split("~~")} for row in records(history)]
    Path("student.json").write_text(json.dumps(rows))
    page = (ROOT / "docs" / "deploy.md").read_text("utf-8")
    probabilities = []
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"print": probabilities.append})
    return probabilities


@pytest.mark.filterwarnings("ignore:Most of these skills")
def test_a_batch_a_session_and_http_agree_in_every_unit(trained, tmp_path):
    run, clocks = trained
    predictor = Predictor.load(run, MODEL)
    client = TestClient(predictor.app())
    for seed in range(2):
        history = random_history(np.random.default_rng(seed))
        spellings = [history.assign(time=CLOCKS[clock](history["time"])) for clock in clocks]
        expected = by_batch(run, spellings[0], tmp_path)
        for spelled in spellings[1:]:
            assert_allclose(by_batch(run, spelled, tmp_path), expected, atol=1e-5, rtol=0)
        for spelled in spellings:
            assert_allclose(by_session(predictor, spelled), expected, atol=1e-5, rtol=0)
        assert_allclose(by_http(client, spellings[-1]), expected, atol=1e-5, rtol=0)
        last = records(spellings[-1])[-1]
        at_once = predictor.predict(
            spellings[-1][:-1], [last["skill"]], [last["item"]], {"time": last["time"]}
        )
        assert at_once == pytest.approx([expected.iloc[-1]], abs=1e-5)
        untimed = by_session(predictor, history.assign(time=None))
        assert np.abs(untimed - expected).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("trained", ONNX_CASES, ids="-".join, indirect=True)
def test_onnx_agrees_with_a_batch_in_every_unit(trained, tmp_path, monkeypatch):
    run, clocks = trained
    monkeypatch.chdir(tmp_path)
    ktray("export", run, "--model", MODEL, "--out", "onnx")
    for seed, clock in enumerate(clock for clock in clocks if clock != "dates"):
        history = random_history(np.random.default_rng(seed))
        history["time"] = CLOCKS[clock](history["time"])
        if "relative" not in clock:
            history.loc[5, "time"] = 0
        assert_allclose(by_onnx(history), by_batch(run, history, tmp_path), atol=1e-5, rtol=0)

    if "dates" in clocks:  # An impossible date is a missing one by both routes.
        history = random_history(np.random.default_rng(0))
        history.loc[0, "time"] = pd.Timestamp("1985-01-01").timestamp()
        expected = by_batch(run, history.assign(time=CLOCKS["dates"](history["time"])), tmp_path)
        assert_allclose(by_onnx(history), expected, atol=1e-5, rtol=0)


def test_another_students_time_changes_nothing(trained, tmp_path):
    run, clocks = trained
    history = random_history(np.random.default_rng(0))
    clock = "milliseconds" if "milliseconds" in clocks else "relative milliseconds"
    history["time"] = CLOCKS[clock](history["time"])
    alone = by_batch(run, history, tmp_path)
    for time in (0, None, START, START * 10**6):
        other = history[:3].assign(student="bob", time=time)
        together = by_batch(run, pd.concat([other, history]), tmp_path)
        assert_allclose(together, alone, atol=1e-6, rtol=0, err_msg=f"beside the time {time}")


@pytest.mark.filterwarnings("ignore:Most of these skills")
def test_a_session_takes_times_as_the_models_own_log_spelled_them(tmp_path):
    spelling = "%d.%m.%Y %H.%M.%S"
    log = log_of(small_simulation(students=60).interactions)
    reading = ReadOptions(time_format=spelling)
    training_log = log.assign(time=log["time"].dt.strftime(spelling))
    configs = {MODEL: SMALL["dkt"] | {"history": True}}
    run = make_run(
        tmp_path / "run", training_log, [MODEL], configs, reading, trials=1, max_epochs=1
    )
    history = random_history(np.random.default_rng(0))
    as_text = pd.to_datetime(history["time"], unit="s").dt.strftime(spelling)
    as_a_spreadsheets_days = history["time"] / 86_400 + 25_569
    for times in (as_text, as_a_spreadsheets_days):
        spelled = history.assign(time=times)
        live = by_session(Predictor.load(run.root.path, MODEL), spelled)
        assert_allclose(live, by_batch(run.root, spelled, tmp_path), atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:Most of these skills")
def test_a_spreadsheets_date_is_read_whatever_unit_the_dates_of_training_had(trained):
    run, clocks = trained
    if "dates" not in clocks:
        pytest.skip("This model's times are not dates.")
    predictor = Predictor.load(run, MODEL)
    history = random_history(np.random.default_rng(0))
    in_days = history.assign(time=history["time"] / 86_400 + 25_569)
    assert_allclose(by_session(predictor, in_days), by_session(predictor, history), atol=1e-6)


def test_a_refused_response_leaves_the_session_as_it_was(trained):
    session = Predictor.load(trained[0], MODEL).session(
        [{"skill": "k01", "correct": 1, "time": START}]
    )
    saved = session.predict()
    for time, cause in [(START - 86_400, "backwards"), (1e308, "1e.308"), (True, "True")]:
        with pytest.raises(InputError, match=cause):
            session.update("k01", 1, features={"time": time})
    assert session.predict() == saved


@pytest.fixture
def format_2_run(tmp_path, monkeypatch):
    archive = ROOT / "tests/runs/released/untidy-format-2.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results" / "as-is"


def format_2_history():
    """Make a history in that run's ids and milliseconds, whose first response has a time."""
    history = random_history(np.random.default_rng(0), 40).assign(skill="1", item="1")
    history.loc[0, "time"] = START
    return history.assign(time=history["time"] * 1000)


def test_a_model_of_format_2_fills_a_missing_time_by_every_route(format_2_run, tmp_path):
    history = format_2_history()
    other = history[:1].assign(student="bob", time=0)
    expected = by_batch(format_2_run, pd.concat([history, other]), tmp_path, "trees")
    predictor = Predictor.load(format_2_run, "trees")
    assert_allclose(by_session(predictor, history), expected, atol=1e-5, rtol=0)
    assert_allclose(by_http(TestClient(predictor.app()), history), expected, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_a_model_of_format_2_takes_milliseconds_in_onnx(format_2_run, tmp_path):
    history = format_2_history().ffill()
    ktray("export", format_2_run, "--model", "trees", "--out", "onnx")
    expected = by_batch(format_2_run, history, tmp_path, "trees")
    assert_allclose(by_onnx(history), expected, atol=1e-5, rtol=0)
