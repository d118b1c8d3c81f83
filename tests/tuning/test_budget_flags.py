"""The flags of the budget, in whole searches with real fits."""

import optuna
import pytest

from ktray.errors import KtrayError
from ktray.models.registry import DEFAULT_MODELS
from ktray.report.sentences import repeat_command
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.weights import SavedModel
from tests.tuning.fragile import REFERENCE

# What is left to search of logistic and bkt is a few batch sizes.
PINS = {"learning_rate": 0.05, "skill_penalty": 1, "forgetting": False}


def test_the_bare_command_ends_by_itself_and_a_resume_adds_nothing(search, heard):
    run = search(model=None, trials=None, max_epochs=1, folds=2, final_fit=True)
    table = read_leaderboard(run)
    assert set(table["model"]) == {*DEFAULT_MODELS, "ensemble", "mean"}
    assert run.read_table("trials")["model"].value_counts().max() < 40
    assert "--model" not in repeat_command(run.read_record(), table)
    heard.clear()
    search(resume=True)
    assert not heard


def test_runners_up_join_the_ensemble_with_their_final_fits(search, monkeypatch):
    monkeypatch.setattr("ktray.tuning.prospects._CONTENDER_GAP", 1.0)
    monkeypatch.setattr("ktray.tuning.budget.LARGER_LOG", 0)
    monkeypatch.setattr(
        "ktray.results.ensemble.choose_members",
        lambda _, candidates, *__: dict.fromkeys(candidates, 1 / len(candidates)),
    )
    run = search(model="logistic,bkt", trials=None, time_limit="1h", folds=1, set=PINS)
    ensemble = SavedModel.read(run.weights("ensemble"))
    assert len(ensemble.members) == 6
    assert all(fit.is_final for fit in ensemble.fits)
    row = read_leaderboard(run).set_index("model").loc["ensemble"]
    valid = run.read_predictions("ensemble", "valid")
    assert (set(valid["fold"]), row["fits"]) == ({0}, 6)


def test_a_limit_too_short_for_one_fit_gives_an_export_and_says_so(search):
    run = search(model="dkvmn,logistic", time_limit="0.01s", trials=None, max_concurrent=1)
    board = run.read_table("leaderboard").set_index("model")
    assert run.read_table("trials")[["model", "epochs"]].values.tolist() == [["logistic", 1]]
    assert run.export("logistic").exists()
    for words in ("too short for one whole fit", "no time for dkvmn", "Budgets were unequal"):
        assert words in board["warnings"]["logistic"]


def test_after_a_time_limit_a_resume_keeps_the_model_and_takes_a_number_of_trials(search, heard):
    run = search(time_limit="0.01s", trials=None)
    heard.clear()
    search(resume=True)
    assert not heard
    search(resume=True, trials=3)
    assert len(run.read_table("trials")) == 3
    assert run.read_record().settings.time_limit is None


def test_trials_still_caps_a_search_that_has_time_to_spare(search):
    run = search(model="logistic,bkt", time_limit="1h", trials=2)
    assert run.read_table("trials")["model"].value_counts().tolist() == [2, 2]
    assert not run.read_table("leaderboard")["warnings"].str.contains("unequal|too short").any()
    assert len(search(resume=True, trials=3).read_table("trials")) == 6


def test_a_model_that_only_fails_does_not_use_up_the_limit(search):
    with pytest.raises(KtrayError, match="Every trial of fragile failed"):
        search(model=REFERENCE, set={"fault": "raise"}, time_limit="1h", trials=None)


def test_a_search_leaves_the_caller_s_optuna_logging_as_it_was(search):
    optuna.logging.set_verbosity(optuna.logging.INFO)
    search(trials=1)
    assert optuna.logging.get_verbosity() == optuna.logging.INFO
