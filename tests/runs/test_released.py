"""Runs that released versions wrote still open.

Each archive in released/ holds a simulated log.csv and results/run, a search of it for all models
with two trials each. Never write one again: a new format gets an archive of its own.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray import Predictor, run_search
from ktray.runs.folder import RunFolder
from ktray.runs.record import FORMAT_VERSION
from tests.serving import ktray
from tests.tuning.inline import replace_ray

MODELS = {"dkvmn", "sakt", "dkt", "akt", "bkt", "logistic", "mean", "ensemble"}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def run(request, tmp_path, monkeypatch):
    archive = Path(__file__).with_name("released") / f"format-{request.param}.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return RunFolder.open("results/run")


@pytest.mark.parametrize("model", sorted(MODELS))
def test_an_export_gives_its_stored_predictions_in_a_batch_and_live(run, model):
    stored = run.read_predictions(model, "test")
    ktray("predict", run.export(model), "--data", "log.csv", "--out", "out.parquet")
    found = stored[["student", "position"]].merge(pd.read_parquet("out.parquet"))
    np.testing.assert_allclose(found["probability"], stored["probability"], atol=1e-5, rtol=0)

    own = found[found["student"] == found["student"].mode()[0]]
    last, history = own.iloc[-1], own[["skill", "correct", "item"]].iloc[:-1]
    live = Predictor.load("results/run", model).predict(history, [last.skill], [last["item"]])
    assert live == pytest.approx([last.probability], abs=1e-5)


def test_a_run_is_gathered_reported_explained_and_refitted(run):
    run.report.delete()
    ktray("report", run.root)
    assert b"Training against validation" in run.report.read_bytes()
    ktray("explain", run.root, "--model", "dkvmn")
    assert list(Path("results/run/explain").glob("dkvmn-student-*-mastery.csv"))
    ktray("refit", run.root, "--data", "log.csv", "--model", "sakt", "--name", "again")
    ktray("leaderboard", "results")
    board = pd.read_csv("results/leaderboard.csv")
    assert set(board["model"]) == MODELS
    assert set(board.query("model == 'sakt'")["run"]) == {"run", "again"}


def test_a_run_is_resumed_and_its_stored_weights_give_the_same_scores(run, monkeypatch):
    replace_ray(monkeypatch)
    trials, board = run.read_table("trials"), run.read_table("leaderboard").set_index("model")
    result = run_search(resume=True, name="run", trials=3)
    now = run.read_table("trials")
    pd.testing.assert_frame_equal(now[now["trial"] < 2].reset_index(drop=True), trials)
    assert len(now) == 18

    after = result.leaderboard.set_index("model").drop("ensemble")
    unbeaten = after.index[np.isclose(after["valid_auc"], board["valid_auc"][after.index])]
    assert len(unbeaten) > 2
    assert after["test_auc"][unbeaten].tolist() == pytest.approx(
        board["test_auc"][unbeaten].tolist()
    )
