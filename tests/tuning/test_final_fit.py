"""The final fit in whole searches: what ships, what ranks, and when there is none."""

import dataclasses
import signal

import numpy as np
import pandas as pd
import pytest

from ktray import Predictor
from ktray.data.options import ReadOptions
from ktray.errors import Interrupted
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.weights import SavedModel
from ktray.training.curves import Epoch
from ktray.training.final_fit import FINAL_FIT_FAILED_WARNING, is_far_behind_trial, plan_final_fit
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.optimizer import AdamW
from ktray.training.settings import ModelConfig
from ktray.tuning.refit import refit_run
from ktray.tuning.scheduler import SearchScheduler
from tests.small_runs import small_simulation


def board(run):
    return read_leaderboard(run).set_index("model")


def fits_of(run, model):
    return SavedModel.read(run.weights(model)).fits


def test_the_final_fit_is_exported_and_tested_but_changes_nothing_on_validation(search, small_log):
    flags = {"model": "logistic,trees", "max_epochs": 6, "max_concurrent": 1}
    with_final = search(**flags)
    without = search("without", final_fit=False, **flags)
    assert board(with_final)["final_fit"].all()
    assert not board(without)["final_fit"].any()
    chosen = ["rank", "valid_auc", "valid_loss", "config", "default", "recommended"]
    pd.testing.assert_frame_equal(board(with_final)[chosen], board(without)[chosen])

    log = pd.read_csv(small_log, dtype=str)
    for model in ("logistic", "trees", "ensemble", "mean"):
        valid, same = (run.read_predictions(model, "valid") for run in (with_final, without))
        pd.testing.assert_frame_equal(valid, same)
        test = with_final.read_predictions(model, "test")
        assert not np.allclose(
            test["probability"], without.read_predictions(model, "test")["probability"]
        )
        student = test[test["student"] == test["student"][0]]
        history = list(zip(student["skill"], student["correct"], strict=True))
        predicted = Predictor.load(with_final.root.path, model).predict(
            history[:-1], [history[-1][0]]
        )
        assert predicted[0] == pytest.approx(student["probability"].iloc[-1], abs=1e-5)
        for final, trial in zip(fits_of(with_final, model), fits_of(without, model), strict=True):
            assert final.epochs == trial.epochs
            assert final.shape.responses == len(log) - len(test)


def test_with_a_test_by_time_it_trains_on_all_that_came_before_and_on_nothing_later(search):
    log = small_simulation().interactions.table[["student", "skill", "correct", "time"]]
    cut = log["time"].quantile(0.8)
    run = search(data=log, test_after=str(cut), trials=1)
    (fit,) = fits_of(run, "logistic")
    assert fit.is_final
    assert fit.shape.responses == (log["time"] <= cut).sum()


@pytest.mark.parametrize("asked", [None, True])
@pytest.mark.parametrize("split", ["folds", "file", "column"])
def test_it_is_off_with_folds_or_a_given_validation_set_unless_asked(
    search, small_log, split, asked
):
    log = pd.read_csv(small_log)
    fold = log["student"].factorize()[0] % 6 - 1
    flags = {
        "folds": {"folds": 2},
        "file": {"data": log[fold != 0], "valid": log[fold == 0]},
        "column": {"data": log.assign(fold=fold)},
    }
    row = board(search(trials=1, final_fit=asked, **flags[split])).loc["logistic"]
    assert row["final_fit"] == bool(asked)
    assert row["fits"] == (2 if split == "folds" and not asked else 1)
    assert row["valid_folds"] == (2 if split == "folds" else 1)


def test_each_seed_has_a_final_fit_and_folds_added_later_take_their_place(search):
    run = search(trials=1, seeds=2)
    assert [(fit.is_final, fit.seed) for fit in fits_of(run, "logistic")] == [(True, 0), (True, 1)]
    assert list(run.read_single_fits("logistic")) == ["final-seed0", "final-seed1"]
    search(resume=True, folds=2)
    assert [fit.fold for fit in fits_of(run, "logistic")] == [0, 0, 1, 1]


@pytest.fixture(params=[1e30, 0.0], ids=["diverges", "rests"])
def final_fits_go_wrong(request, monkeypatch):
    set_up = NeuralLearner.__init__

    def with_another_learning_rate(trainer, plan, *others):
        set_up(trainer, plan, *others)
        if plan.is_final:
            settings = dataclasses.replace(trainer.settings, learning_rate=request.param)
            trainer.optimizer = AdamW(trainer.model, settings, trainer.ops)

    monkeypatch.setattr(NeuralLearner, "__init__", with_another_learning_rate)


def test_a_final_fit_that_goes_wrong_never_ships(search, small_log, tmp_path, final_fits_go_wrong):
    flags = {"model": "dkt", "trials": 1, "max_epochs": 8, "set": {"batch_size": 8}}
    run = search(**flags)
    without = search("without", final_fit=False, **flags)
    refitted = refit_run(
        run.root.path, str(small_log), ReadOptions(), model="dkt", results=str(tmp_path / "refits")
    )
    (traceback,) = (run.root / "failures").children()
    assert b"Diverged" in traceback.read_bytes()
    assert f"failures/{traceback.name}" in board(run)["warnings"]["dkt"]
    for row in (board(run).loc["dkt"], board(refitted).loc["dkt"]):
        assert not row["final_fit"]
        assert FINAL_FIT_FAILED_WARNING in row["warnings"]
        assert row["test_auc"] == pytest.approx(board(without)["test_auc"]["dkt"])


def test_a_fit_on_its_plateau_is_caught_even_if_it_has_memorised_the_validation_responses():
    def curve(train_auc, valid_auc):
        scores = {"train_auc": train_auc, "valid_auc": valid_auc}
        return [Epoch(epoch=1, train_loss=0.5, valid_loss=0.5, seconds=1, **scores)]

    trial = FitPlan(config=ModelConfig.of("dkt", {}))
    plan = plan_final_fit(trial, curve(train_auc=0.85, valid_auc=0.79), [1], seed=0)
    assert is_far_behind_trial(plan, curve(0.76, 0.80), validation_responses=10_000)
    assert not is_far_behind_trial(plan, curve(0.83, 0.83), validation_responses=10_000)


def test_a_refit_on_the_same_log_repeats_the_search_s_final_fit(search, small_log, tmp_path):
    run = search(trials=1, max_epochs=6)
    refitted = refit_run(
        run.root.path,
        str(small_log),
        ReadOptions(),
        model="logistic",
        results=str(tmp_path / "new"),
    )
    columns = ["valid_auc", "test_auc", "final_fit"]
    pd.testing.assert_frame_equal(board(refitted)[columns], board(run)[columns])


@pytest.fixture
def interrupt_final_fit(monkeypatch):
    """Call it, and the next final fit gets a real SIGTERM once it is set up."""
    armed = []
    on_result = SearchScheduler.on_result

    def interrupting(scheduler, plan, result):
        if armed and plan.is_final:
            signal.raise_signal(armed.pop())
        return on_result(scheduler, plan, result)

    monkeypatch.setattr(SearchScheduler, "on_result", interrupting)
    return lambda: armed.append(signal.SIGTERM)


def test_a_search_that_is_stopped_in_its_final_fit_resumes_to_the_same(search, interrupt_final_fit):
    unbroken = search("unbroken", max_concurrent=1)
    interrupt_final_fit()
    with pytest.raises(Interrupted):
        search(max_concurrent=1)
    run = RunFolder(unbroken.root.parent / "run")
    assert "before its final fit" in board(run)["warnings"]["logistic"]
    search(resume=True)
    columns = ["valid_auc", "test_auc", "final_fit", "trials"]
    pd.testing.assert_frame_equal(board(run)[columns], board(unbroken)[columns])


def test_a_stopped_resume_does_not_replace_a_final_fit_by_a_trial_s(search, interrupt_final_fit):
    run = search(trials=1)
    before = run.export("logistic").read_bytes()
    interrupt_final_fit()
    with pytest.raises(Interrupted):
        search(resume=True, seeds=2)
    assert run.export("logistic").read_bytes() == before
