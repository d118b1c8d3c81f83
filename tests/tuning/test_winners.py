"""What is published of a search's winners and runners-up."""

import json

import numpy as np
import pandas as pd

from ktray import Predictor
from ktray.export import scoring
from ktray.results import publish
from ktray.runs.folder import RunFolder
from tests.served_models import ktray


def test_a_test_that_is_scored_in_parts_gets_the_same_predictions(search, monkeypatch):
    whole = search("whole", trials=1)
    loads = []
    from_file = scoring._from_file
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
        lambda _, candidates, *__: dict.fromkeys(candidates, 1 / len(candidates)),
    )
    run = search(final_fit=False)
    row = run.read_table("leaderboard").set_index("model").loc["ensemble"]
    others = run.read_table("trials").nsmallest(2, "valid_auc")["trial"]
    members = {"logistic", *(f"logistic#{trial}" for trial in others)}
    assert json.loads(row["config"])["members"].keys() == members

    stored = run.read_predictions("ensemble", "test")
    out = tmp_path / "out.parquet"
    ktray("predict", run.export("ensemble"), "--data", small_log, "--out", out)
    predicted = stored[["student", "position"]].merge(pd.read_parquet(out))
    np.testing.assert_allclose(predicted["probability"], stored["probability"], atol=1e-5, rtol=0)
    assert not np.allclose(
        predicted["probability"], run.read_predictions("logistic", "test").probability
    )

    place = ["--results", tmp_path / "results", "--name", "again"]
    ktray("refit", run.root, "--data", small_log, "--model", "ensemble", *place)
    again = RunFolder.open(tmp_path / "results/again")
    assert json.loads(again.read_table("leaderboard")["config"][0])["members"].keys() == members
    assert Predictor.load(again.root.path).model == "ensemble"
    assert "ensemble" not in set(
        search("quick", max_latency=1000).read_table("leaderboard")["model"]
    )
