"""A run of format 2 keeps the reading that it was made with, where today's would differ.

Commit b5b3246 wrote released/untidy-format-2.tar.xz. Its simulated log has copied rows, twin
students, bundles, ties sorted by outcome, missing times in epoch milliseconds, and the ids `NULL`
and `3.0`. The run `as-is` had no reading flag, and `merged` had --merge-repeats. The pictures
were left out. Never write the archive again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray import Predictor, run_search
from ktray.data.options import ReadOptions
from ktray.runs.folder import RunFolder
from ktray.serving.evaluate import evaluate_models
from tests.served_models import ktray

# What that commit predicted from each saved session, an hour after its last answer.
AN_HOUR_LATER = {"logistic": 0.7114836, "trees": 0.6814000, "gru": 0.4931032}


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    archive = Path(__file__).with_name("released") / "untidy-format-2.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(
    ("name", "model", "responses"), [("as-is", "trees", 2402), ("merged", "logistic", 1858)]
)
def test_predict_gives_the_stored_predictions(name, model, responses):
    run = RunFolder.open(f"results/{name}")
    ktray("predict", run.export(model), "--data", "untidy.csv", "--out", "out.parquet")
    predicted = pd.read_parquet("out.parquet")
    assert len(predicted) == responses

    stored = run.read_predictions(model, "test")
    same_rows = stored[["student", "position"]].merge(predicted)
    np.testing.assert_allclose(same_rows["probability"], stored["probability"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", AN_HOUR_LATER)
def test_a_saved_session_predicts_as_it_did(model):
    session = Predictor.load("results/as-is", model).restore(Path("sessions", model).read_bytes())
    probability = session.predict(["1"], ["1"], {"time": 1736125260000})
    assert probability == pytest.approx([AN_HOUR_LATER[model]], abs=1e-6)


@pytest.mark.parametrize("name", [pytest.param("as-is", marks=pytest.mark.slow), "merged"])
def test_resuming_keeps_the_data_and_the_scores(name, no_report):
    run = RunFolder.open(f"results/{name}")
    data_hash = run.read_record().data_hash
    before = run.read_table("leaderboard").set_index("model")["test_auc"]

    for _ in range(2):  # The second time, the run has been stored in today's format.
        result = run_search(resume=True, name=name, model="bkt", launcher="local")

    after = result.leaderboard.set_index("model")["test_auc"]
    singles = before.index.drop("ensemble", errors="ignore")
    assert run.read_record().data_hash == data_hash
    assert after[singles].tolist() == pytest.approx(before[singles].tolist())


def test_a_refit_reads_by_todays_rules_and_can_be_compared_with_its_original(no_report):
    ktray("refit", "results/merged", "--model", "logistic", "--data", "untidy.csv", "--name", "new")
    assert "handed in together" in RunFolder.open("results/new").read_record().data_summary

    models = ["results/merged", "results/new"]
    evaluation = evaluate_models(models, "untidy.csv", ReadOptions())
    assert evaluation.scores[1].models["test_auc"].notna().all()
    assert "handed in together" in evaluation.reading
