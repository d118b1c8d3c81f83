"""The driver's decisions, with real fits and real files but without Ray."""

import errno
import itertools
import json
import signal
from pathlib import Path

import optuna
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ktray import storage
from ktray.errors import InputError, Interrupted, StorageError
from ktray.report import finish_run
from ktray.results.publish import Publisher
from ktray.runs.folder import RunFolder
from ktray.tuning import driver, model_search
from ktray.tuning.scheduler import SearchScheduler
from tests.tuning.fragile import ONE_STEP_AN_EPOCH, REFERENCE, read_notes


def interrupt_after(monkeypatch, results):
    """Send this process a real SIGTERM once the driver has heard so many results."""
    on_result = SearchScheduler.on_result
    count = itertools.count(1)

    def counting(self, plan, result):
        if next(count) == results:
            signal.raise_signal(signal.SIGTERM)
        return on_result(self, plan, result)

    monkeypatch.setattr(SearchScheduler, "on_result", counting)


def outcomes(run):
    return run.read_table("trials").drop(columns=["seconds", "finished_at"])


def test_a_search_leaves_the_whole_run_folder(search, heard, monkeypatch):
    monkeypatch.setattr(driver, "finish_run", finish_run)
    run = search(model="logistic,bkt", trials=5)
    root = Path(run.root.path)
    files = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    tables = {f"{t}.csv" for t in ("leaderboard", "comparisons", "trials", "curves", "importance")}
    models = {"logistic", "bkt", "ensemble", "mean"}
    assert {name for name in files if "/" not in name} == tables | {
        "run.json", "study.journal", "report.html", "slices.csv",
    }  # fmt: skip
    for pattern in ("models/{}.pt", "models/{}.safetensors", "predictions/{}.parquet"):
        assert set(map(pattern.format, models)) <= files
    assert len(run.fit_keys()) == 8  # each model's three best trials, and a final fit
    assert run.read_record().state == "complete"
    assert set(pd.read_csv(root.parent / "leaderboard.csv")["model"]) == models
    assert run.read_table("importance").empty  # Five trials are too few to tell.

    trials = run.read_table("trials")
    board = run.read_table("leaderboard").set_index("model")
    best = trials.groupby("model")["valid_auc"].max()
    assert board["valid_auc"][best.index].tolist() == pytest.approx(best.tolist(), abs=1e-6)
    assert trials.groupby("model")["trial"].agg(list).tolist() == [[0, 1, 2, 3, 4]] * 2
    assert {plan.config.name for plan, _ in heard[:2]} == {"logistic", "bkt"}  # side by side
    first = trials.set_index(["model", "trial"]).loc[("bkt", 0)]
    assert first["learning_rate"] == run.read_record().spaces["bkt"]["learning_rate"]["default"]


def test_optuna_and_tensorboard_read_what_is_written(search):
    run = search()
    backend = optuna.storages.journal.JournalFileBackend(run.study.path)
    study = optuna.load_study(
        study_name="logistic", storage=optuna.storages.JournalStorage(backend)
    )
    assert study.best_value == pytest.approx(run.read_table("trials")["valid_auc"].max())
    events = EventAccumulator(f"{run.tensorboard}/logistic/trial-000").Reload()
    written = [event.value for event in events.Scalars("auc/valid")]
    curve = run.read_table("curves").query("trial == 0")["valid_auc"]
    assert written == pytest.approx(curve.tolist(), abs=1e-5)
    assert b"learning_rate" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_no_choice_depends_on_the_test_students_answers(search, small_log):
    first = search()
    table = pd.read_csv(small_log, dtype={"student": str})
    tested = table["student"].isin(first.read_predictions("mean", "test")["student"])
    second = search("flipped", table.assign(correct=table["correct"] ^ tested))
    pd.testing.assert_frame_equal(outcomes(first), outcomes(second))
    assert first.read_table("leaderboard")["test_auc"][0] > 0.5
    assert second.read_table("leaderboard").set_index("model")["test_auc"]["mean"] < 0.5


@pytest.mark.parametrize("results", [1, 12, pytest.param(40, marks=pytest.mark.slow)])
def test_an_interrupted_search_resumes_to_what_an_unbroken_one_gives(results, search, monkeypatch):
    flags = {"trials": 10, "max_epochs": 8, "max_concurrent": 1}
    unbroken = search("unbroken", **flags)
    assert "pruned" in set(outcomes(unbroken)["state"])
    interrupt_after(monkeypatch, results)
    with pytest.raises(Interrupted, match=r"ktray search --resume .*--name run --max-concurrent 1"):
        search(**flags)
    run = RunFolder(unbroken.root.parent / "run")
    before = run.read_table("trials")
    assert run.read_record().state == "interrupted"
    assert ("logistic" in set(run.read_table("leaderboard")["model"])) == (len(before) > 0)

    search(data=None, resume=True, max_concurrent=1)
    pd.testing.assert_frame_equal(outcomes(run), outcomes(unbroken))
    kept = run.read_table("trials")["finished_at"][: len(before)]
    assert kept.tolist() == before["finished_at"].tolist()


@pytest.mark.parametrize("results", [4, 11], ids=["trial", "final fit"])
def test_an_unfinished_fit_goes_on_from_its_checkpoint(search, monkeypatch, tmp_path, results):
    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path)}
    interrupt_after(monkeypatch, results)
    with pytest.raises(Interrupted):
        search(model=REFERENCE, set=pins, trials=1, max_epochs=6)
    run = search(resume=True)
    assert [note["step"] for note in read_notes(tmp_path)] == [1, 2, 3, 4, 5, 6] * 2
    assert not run.checkpoints.exists()


def test_confirmation_exports_the_setting_with_the_best_mean(search, heard, monkeypatch):
    monkeypatch.setattr(model_search, "is_hopeless", lambda *_: False)
    search(trials=5, final_fit=False)
    run = search(resume=True, folds=2, seeds=2)
    finalists = run.read_table("trials").nlargest(3, "valid_auc")["trial"]
    scores = pd.Series(
        {
            (plan.trial, plan.fold, plan.seed): max(epoch.valid_auc for epoch in result.curve)
            for plan, result in heard
            if result.state == "complete" and plan.trial in set(finalists)
        }
    ).groupby(level=0)
    assert scores.size().tolist() == [4, 4, 4]
    row = run.read_table("leaderboard").set_index("model").loc["logistic"]
    winner = run.read_table("trials").iloc[scores.mean().idxmax()]
    assert row["cv_auc_mean"] == pytest.approx(scores.mean().max())
    assert row["cv_auc_sd"] == pytest.approx(scores.std()[winner["trial"]])
    assert json.loads(row["config"])["learning_rate"] == pytest.approx(winner["learning_rate"])
    assert (row["fits"], row["trials"], len(run.fit_keys())) == (4, 5, 12)


def test_a_fit_that_has_been_deleted_is_made_again(search):
    run = search()
    before = run.read_table("leaderboard")["test_auc"].tolist()
    (run.root / "fits").delete()
    assert search(resume=True).read_table("leaderboard")["test_auc"].tolist() == before


def test_the_time_budget_ends_a_trial_and_the_search(search):
    pins = ONE_STEP_AN_EPOCH | {"pause": 0.05}
    run = search(model=REFERENCE, set=pins, trials=50, max_epochs=999, time_budget="0.5s")
    trials = run.read_table("trials")
    assert len(trials) < 50
    assert trials["epochs"].max() <= 11


def test_a_full_disk_stops_the_search_and_what_was_written_resumes(search, heard, monkeypatch):
    replace = storage._write_local_atomically

    def fill_up(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    def replace_until_full(path, write):
        replace(path, write if len(heard) < 9 else fill_up)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "_write_local_atomically", replace_until_full)
        with pytest.raises(StorageError, match=r"(?s)No space left on device.*--resume"):
            search(trials=4, max_concurrent=1)
    assert search(resume=True).read_table("trials")["state"].isin(["complete", "pruned"]).sum() == 4


def test_a_mistake_met_while_publishing_keeps_the_finished_trials(search, monkeypatch, tmp_path):
    def damaged(*_):
        raise InputError("A fit is damaged.")

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", damaged)
        with pytest.raises(InputError, match=r"damaged.\n3 finished trials are kept.*--resume"):
            search()
    assert RunFolder.open(tmp_path / "results" / "run").read_record().state == "failed"
    assert len(search(resume=True).read_table("trials")) == 3


def test_a_mistake_met_before_any_trial_leaves_the_name_free(search, monkeypatch, tmp_path):
    def unshared(*_):
        raise InputError("Not shared.")

    monkeypatch.setattr(driver, "run_locally", unshared)
    with pytest.raises(InputError, match=r"^Not shared.$"):
        search()
    assert not (tmp_path / "results" / "run").exists()


def warnings_of(run):
    return run.read_table("leaderboard").set_index("model")["warnings"].fillna("")["logistic"]


def test_a_winner_that_was_cut_short_is_pointed_out_until_one_has_stalled(search):
    assert "Raise --max-epochs;" in warnings_of(search(trials=1, max_epochs=2))
    assert "raise --trials too" in warnings_of(search(resume=True, max_epochs=99))
    assert "--max-epochs" not in warnings_of(search("long", trials=1, max_epochs=99))
    timed = search("timed", trials=1, max_epochs=99, time_budget=1e-6)
    assert "or --time-budget" in warnings_of(timed)
