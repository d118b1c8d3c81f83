"""Runs that released versions wrote still open.

Each archive in released/ holds a simulated log.csv and results/run, a search of it for all models
with two trials each. Never write one again: a new format gets an archive of its own.
sessions/ has each model's, saved two responses before the end of the longest history. For format 1
those are in a further archive, with leaky/run, in which a model sees the answers.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray import KtrayError, Predictor, run_search
from ktray.runs.folder import RunFolder
from ktray.tuning.preparation import prepare
from tests.served_models import follow_advice_for_mastery, ktray

MODELS = {1: ["dkvmn", "sakt", "dkt", "akt", "bkt", "logistic", "mean", "ensemble"]}
MODELS[2] = [*MODELS[1], "simplekt", "trees", "dkvmn-history", "sakt-history", "dkt-history"]
FEATURES = {1: [], 2: ["time", "duration", "kind"]}
each_model = pytest.mark.parametrize(
    ("version", "model"), [(version, model) for version in MODELS for model in MODELS[version]]
)
each_version = pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.slow)])


@pytest.fixture
def run(version, tmp_path, monkeypatch):
    for archive in Path(__file__).with_name("released").glob(f"format-{version}[.-]*"):
        shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return RunFolder.open("results/run")


def history_of(version, student=None):
    log = pd.read_csv("log.csv", dtype={"student": str, "skill": str, "item": str})
    history = log[log["student"] == (student or log["student"].mode()[0])]
    return history[["skill", "correct", "item", *FEATURES[version]]]


@each_model
def test_an_export_gives_its_stored_predictions_in_a_batch_and_live(run, version, model):
    stored = run.read_predictions(model, "test")
    ktray("predict", run.export(model), "--data", "log.csv", "--out", "out.parquet")
    predicted = stored[["student", "position"]].merge(pd.read_parquet("out.parquet"))
    np.testing.assert_allclose(predicted["probability"], stored["probability"], atol=1e-5, rtol=0)

    student = predicted["student"].mode()[0]
    history = history_of(version, student)
    last = history.iloc[-1]
    live = Predictor.load("results/run", model).predict(
        history[:-1], [last.skill], [last["item"]], dict(last[FEATURES[version]])
    )
    assert live == pytest.approx(
        predicted[predicted["student"] == student]["probability"].tolist()[-1:], abs=1e-5
    )


@pytest.mark.parametrize("version", [2])
def test_an_export_that_reads_times_predicts_the_next_answer_as_of_at(run, version):
    history = history_of(version, "s01")
    command = "predict results/run --model trees --data log.csv --out out.csv --next"
    ktray(*command.split(), "--at", "2026-01-01")
    predicted = pd.read_csv("out.csv").query("student == 's01'")["probability"].tolist()
    session = Predictor.load("results/run", "trees").session(history)
    assert predicted == pytest.approx(session.predict(features={"time": "2026-01-01"}), abs=1e-6)
    assert predicted != pytest.approx(session.predict(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_the_advice_for_mastery_trains_irt_and_keeps_saved_sessions(run, version, no_report):
    command = ["mastery", "results/run", "--data", "log.csv", "--out", "out.csv"]
    advice = follow_advice_for_mastery(*command)
    assert ("--resume" in advice) == (version > 1)
    command[1] = f"results/{advice[advice.index('--name') + 1]}"
    ktray(*command)
    assert pd.read_csv("out.csv")["mastery"].between(0, 1).all()
    Predictor.load("results/run", "dkvmn").restore(Path("sessions", "dkvmn").read_bytes())


@each_model
def test_a_saved_session_is_restored_and_goes_on(run, version, model):
    history = history_of(version)
    predictor = Predictor.load("results/run", model)
    session = predictor.restore(Path("sessions", model).read_bytes())
    for _, row in history[-2:].iterrows():
        session.update(row.skill, row.correct, row["item"], dict(row[FEATURES[version]]))
    assert session.predict() == pytest.approx(predictor.predict(history), abs=1e-6)
    assert model == "mean" or session.predict() != predictor.predict([])


@pytest.mark.slow
@pytest.mark.parametrize("version", [2])
def test_irt_is_added_to_a_run_and_its_saved_sessions_only_predict(run, version, no_report):
    run_search(resume=True, name="run", model="irt", launcher="local")
    history = history_of(version)
    predictor = Predictor.load("results/run", "bkt")
    of_irt = Predictor.load(run.export("irt").path).session(history).mastery()
    assert predictor.session(history).mastery() == [pytest.approx(row, abs=1e-6) for row in of_irt]

    session = predictor.restore(Path("sessions/bkt").read_bytes())
    assert session.predict() == pytest.approx(predictor.predict(history[:-2]), abs=1e-6)
    with pytest.raises(KtrayError, match="saved without this irt"):
        session.mastery()


@pytest.mark.parametrize("version", [1])
def test_a_model_that_leaked_is_still_void(run, capsys):
    ktray("leaderboard", "leaky")
    board = pd.read_csv("leaky/leaderboard.csv").set_index("model")
    assert board["status"].to_dict() == {"logistic": "ok", "mean": "ok", "own": "leaks"}
    assert board["valid_auc"].idxmax() == board.index[-1] == "own"
    assert pd.isna(board["verdict"]["own"])
    assert Predictor.load("leaky/run").model != "own"
    capsys.readouterr()
    ktray("leaderboard", "leaky", "--table", "md")
    assert "| own" not in capsys.readouterr().out


@each_version
def test_a_run_is_gathered_reported_explained_and_refitted(run, version):
    run.report.delete()
    ktray("report", run.root)
    assert b"Training against validation" in run.report.read_bytes()
    ktray("explain", run.root, "--model", "dkvmn")
    assert list(Path("results/run/explain").glob("dkvmn-student-*-mastery.csv"))
    ktray("refit", run.root, "--data", "log.csv", "--model", "sakt", "--name", "again")
    ktray("leaderboard", "results")
    board = pd.read_csv("results/leaderboard.csv")
    assert set(board["model"]) == set(MODELS[version])
    assert set(board.query("model == 'sakt'")["run"]) == {"run", "again"}


@each_version
def test_a_run_is_resumed_and_its_stored_weights_give_the_same_scores(run, version, no_report):
    trials = run.read_table("trials")
    board = run.read_table("leaderboard").set_index("model")
    result = run_search(resume=True, name="run", trials=3, launcher="local")
    now = run.read_table("trials")
    earlier = now[now["trial"] < 2].reset_index(drop=True)
    pd.testing.assert_frame_equal(earlier[trials.columns], trials)
    assert earlier.drop(columns=trials.columns).isna().all(axis=None)  # hyperparameters added since
    assert len(now) == 3 * (len(MODELS[version]) - 2)

    after = result.leaderboard.set_index("model").drop("ensemble")
    unbeaten = after.index[np.isclose(after["valid_auc"], board["valid_auc"][after.index])]
    assert len(unbeaten) > 2
    assert after["test_auc"][unbeaten].tolist() == pytest.approx(
        board["test_auc"][unbeaten].tolist()
    )


@pytest.mark.parametrize("version", [2])
def test_a_run_that_a_time_limit_ended_keeps_its_models_and_takes_more_trials(run, no_report):
    stored = json.loads((run.root / "run.json").read_bytes())
    stored["settings"] |= {"time_limit": 20.0, "trials": 100_000}  # as that release wrote it
    (run.root / "run.json").write_bytes(json.dumps(stored).encode())
    before = run.read_table("leaderboard").set_index("model")["test_auc"].sort_index()

    after = run_search(resume=True, name="run", launcher="local").leaderboard.set_index("model")
    assert after["test_auc"].sort_index().tolist() == pytest.approx(before.tolist())
    assert not after["final_fit"].any()
    assert prepare({"resume": True, "name": "run", "trials": 80}).settings.trials == 80
