"""pyKT's models go through a search, and every later command, as the other models do."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ktray
from ktray.cli.app import app
from ktray.errors import InputError
from ktray.models.pykt import library
from ktray.results.evaluation import Evaluator
from tests.pykt_models import needs, small_config
from tests.small_runs import SMALL, make_run, simulated_log
from tests.tuning.processes import run

pytestmark = needs("dkt+")

MODELS = ("logistic", "pykt:dkt+", "pykt:lpkt")
ROWS = ["pykt-dkt-plus", "pykt-lpkt"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    simulated_log(students=80, responses=14).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def searched(tmp_path_factory, log):
    configs = SMALL | {f"pykt:{name}": small_config(name).values for name in ("dkt+", "lpkt")}
    place = tmp_path_factory.mktemp("results") / "run"
    return make_run(place, log, MODELS, configs, trials=1, max_epochs=2, folds=2, final_fit=False)


def test_they_are_ranked_and_tested_without_an_export(searched):
    board = searched.read_table("leaderboard").set_index("model").loc[ROWS]
    assert board["status"].eq("no export").all()
    assert board[["test_auc", "test_auc_low", "fold_test_auc_sd", "verdict"]].notna().all(axis=None)
    assert not board["warnings"].fillna("").str.contains("TorchScript").any()


@pytest.mark.parametrize(("reference", "row"), list(zip(MODELS[1:], ROWS, strict=True)))
def test_a_session_predicts_what_the_search_stored(searched, log, reference, row):
    stored = searched.read_predictions(row, "test")
    student = stored["student"].value_counts().index[0]
    responses = pd.read_csv(log, dtype={"student": str})
    session = ktray.Predictor.load(str(searched.root), reference).session()
    predictions = []
    for response in responses[responses["student"] == student].itertuples():
        skills = response.skill.split("~~")
        features = {"time": response.time}
        predictions += session.predict([skills], [response.item], features)
        session.update(skills, response.correct, response.item, features)
    expected = stored.loc[stored["student"] == student, "probability"]
    np.testing.assert_allclose(predictions, expected, atol=1e-4)


def test_weights_are_refused_under_another_version_of_the_model(searched, tmp_path, monkeypatch):
    changed = tmp_path / "lpkt.py"
    source = library.source_file("lpkt").read_text(encoding="utf-8")
    changed.write_text(source.replace("+ 1) / 2", "+ 1) / 3"), encoding="utf-8")
    monkeypatch.setattr(library, "source_file", lambda _: changed)
    with pytest.raises(InputError, match="code of pykt:lpkt has changed"):
        ktray.Predictor.load(str(searched.root), "pykt-lpkt")


def test_a_driver_with_other_equations_than_the_workers_gives_no_test_score(log, tmp_path):
    lpkt = library.pykt_module("lpkt").LPKT
    forward = lpkt.forward
    evaluate_all = Evaluator.evaluate_all
    configs = {"pykt:lpkt": small_config("lpkt").values}
    with pytest.MonkeyPatch.context() as patch:

        def evaluate_with_another_pykt(*arguments):
            patch.setattr(lpkt, "forward", lambda *inputs: 0.8 * forward(*inputs))
            return evaluate_all(*arguments)

        patch.setattr(Evaluator, "evaluate_all", evaluate_with_another_pykt)
        folder = make_run(tmp_path / "run", log, ["pykt:lpkt"], configs, trials=1, max_epochs=1)
    row = folder.read_table("leaderboard").set_index("model").loc["pykt-lpkt"]
    assert row["status"] == "failed"
    assert "same version of pyKT" in row["warnings"]


@pytest.mark.slow
def test_a_search_of_pykt_alone_ends_at_its_best_model_and_shows_what_was_pinned(tmp_path):
    log = tmp_path / "log.csv"
    simulated_log().drop(columns="item").to_csv(log, index=False)
    pins = ["pykt:dkt+.emb_size=16", "learning_rate=0.03", "batch_size=8"]
    flags = [
        "--data",
        log,
        "--model",
        "pykt:dkt+",
        "--trials",
        1,
        "--max-epochs",
        8,
        "--set",
        "seq_len=20",
    ]
    flags += [word for pin in pins for word in ("--set", pin)]
    flags += ["--launcher", "local", "--results", tmp_path, "--name", "run"]
    printed = " ".join(ktray_command("search", *flags).split())
    assert "pykt-dkt-plus ranks first" in printed
    assert "pykt-dkt-plus.safetensors" in printed
    assert "pykt-dkt-plus ranks first" in (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "emb\\_size=16" in ktray_command("leaderboard", tmp_path, "--table", "md")
    by_default = ktray.Predictor.load(tmp_path / "run")
    by_name = ktray.Predictor.load(tmp_path / "run", "pykt:dkt+")
    assert by_default.predict([("k01", 1)]) == by_name.predict([("k01", 1)])


def ktray_command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["--launcher=actor", "--workers-per-trial=2"])
def test_they_train_on_rays_workers(launcher, log, tmp_path):
    flags = ["--data", log, "--model", "pykt:dkt+,pykt:gkt", "--trials", "2", "--max-epochs", "2"]
    flags += ["--set", "emb_size=8", "--set", "hidden_dim=8", "--set", "seq_len=16", launcher]
    run(["ktray", "search", *map(str, flags), "--name", "run"], cwd=tmp_path)
    trials = pd.read_csv(tmp_path / "results" / "run" / "trials.csv")
    assert trials["state"].tolist() == ["complete"] * 4
    board = pd.read_csv(tmp_path / "results" / "run" / "leaderboard.csv").set_index("model")
    assert board["test_auc"][["pykt-dkt-plus", "pykt-gkt"]].notna().all()
    assert json.loads(board["config"]["pykt-gkt"])["hidden_dim"] == 8
