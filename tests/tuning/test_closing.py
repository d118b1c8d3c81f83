"""Before the first trial and after the last."""

import json
import threading

import numpy as np
import pandas as pd
import pytest

from ktray import Predictor
from ktray.errors import InputError
from ktray.export import scoring
from ktray.results import publish
from ktray.runs.folder import RunFolder
from ktray.tuning import preparation
from tests.served_models import ktray


def test_ray_starts_during_a_long_reading_of_local_files_only(small_log, tmp_path, monkeypatch):
    given, started = (
        {"data": small_log, "results": tmp_path, "model": "logistic"},
        threading.Event(),
    )
    monkeypatch.setattr(preparation, "_QUICK_READING_SECONDS", 60)
    preparation.prepare(given, started.set)
    with pytest.raises(InputError, match="pupil"):
        preparation.prepare(given | {"student_column": "pupil"}, started.set)
    monkeypatch.setattr(preparation, "_QUICK_READING_SECONDS", 0)
    preparation.prepare(given | {"launcher": "local"}, started.set)
    preparation.prepare(given | {"data": "demo"}, started.set)
    assert not started.is_set()

    load = preparation.load_dataset
    monkeypatch.setattr(
        preparation, "load_dataset", lambda *a, **k: started.wait(30) and load(*a, **k)
    )
    assert preparation.prepare(given, started.set).data.histories.students == 120


def test_a_test_that_is_scored_in_parts_gets_the_same_predictions(search, monkeypatch):
    whole, loads, from_file = search("whole", trials=1), [], scoring._from_file
    monkeypatch.setattr(scoring, "RESPONSES_A_JOB", 100)
    monkeypatch.setattr(scoring, "_from_file", lambda *a: loads.append(1) or from_file(*a))
    parts = search("parts", trials=1)
    assert len(loads) > 8
    pd.testing.assert_frame_equal(
        *(run.read_predictions("logistic", "test") for run in (whole, parts)), atol=1e-6, rtol=0
    )


def test_an_ensemble_of_one_models_trials_is_served_and_refitted(
    search, small_log, tmp_path, monkeypatch
):
    monkeypatch.setattr(publish, "runners_up_help", lambda *_: True)
    monkeypatch.setattr(
        "ktray.results.ensemble.choose_members",
        lambda _, own, *__: dict.fromkeys(own, 1 / len(own)),
    )
    run = search(final_fit=False)
    row = run.read_table("leaderboard").set_index("model").loc["ensemble"]
    others = run.read_table("trials").nsmallest(2, "valid_auc")["trial"]
    members = {"logistic", *(f"logistic#{trial}" for trial in others)}
    assert json.loads(row["config"])["members"].keys() == members

    stored, out = run.read_predictions("ensemble", "test"), tmp_path / "out.parquet"
    ktray("predict", run.export("ensemble"), "--data", small_log, "--out", out)
    found = stored[["student", "position"]].merge(pd.read_parquet(out))
    np.testing.assert_allclose(found["probability"], stored["probability"], atol=1e-5, rtol=0)
    assert not np.allclose(
        found["probability"], run.read_predictions("logistic", "test").probability
    )

    place = ["--results", tmp_path / "results", "--name", "again"]
    ktray("refit", run.root, "--data", small_log, "--model", "ensemble", *place)
    again = RunFolder.open(tmp_path / "results/again")
    assert json.loads(again.read_table("leaderboard")["config"][0])["members"].keys() == members
    assert Predictor.load(again.root.path).model == "ensemble"
    assert "ensemble" not in {*search("quick", max_latency=1000).read_table("leaderboard")["model"]}
