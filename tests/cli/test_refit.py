from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from ktray import Model, Predictor
from ktray.errors import InputError
from ktray.report.sentences import repeat_command
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.weights import SavedModel
from ktray.serving.loading import load_export
from ktray.serving.mastery_model import load_mastery_model
from tests.served_models import copy_run, ktray, log_of, write_log
from tests.small_runs import make_run


@dataclass(frozen=True)
class RateSettings:
    start: float = 0.0


class Rate(Model):
    name = "rate"
    Settings = RateSettings

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.logits = nn.Parameter(torch.full((shape.skills,), settings.start))

    def forward(self, skills, correct, items):
        return torch.sigmoid(self.logits[skills[..., 0]])


@pytest.fixture(scope="module")
def data(simulation, tmp_path_factory):
    return write_log(log_of(simulation.interactions), tmp_path_factory.mktemp("log") / "log.csv")


@pytest.fixture(scope="module")
def cross_validated(tmp_path_factory):
    """A run whose ensemble has two members of two folds each."""
    place = tmp_path_factory.mktemp("results") / "cross_validated"
    run = make_run(place, models=["dkt", "logistic"], trials=1, max_epochs=2, folds=2)
    assert len(SavedModel.read(run.weights("ensemble")).fits) == 4
    return run


@pytest.fixture(scope="module")
def with_irt(tmp_path_factory):
    """A run whose irt ranks above its other model, and is a member of its ensemble."""
    place = tmp_path_factory.mktemp("results") / "with_irt"
    run = make_run(place, models=["bkt", "irt"], trials=1, max_epochs=2, final_fit=False)
    assert "irt" in SavedModel.read(run.weights("ensemble")).members
    return run


def with_default(run, model, place):
    copy = copy_run(run, place)
    table = copy.read_table("leaderboard")
    copy.write_table("leaderboard", table.assign(default=table["model"] == model))
    return copy


@pytest.fixture
def refit(data, tmp_path):
    def refit(run, *flags, name="new", data=data):
        ktray("refit", run.root, "--data", data, "--results", tmp_path, "--name", name, *flags)
        return RunFolder.open(tmp_path / name)

    return refit


@pytest.mark.parametrize("model", ["dkt", "ensemble", "mean"])
def test_on_the_same_data_a_refit_is_the_same_model(cross_validated, refit, model):
    new = refit(cross_validated, "--model", model)
    refitted, stored = (
        run.read_predictions(model, "test")["probability"] for run in (new, cross_validated)
    )
    np.testing.assert_allclose(refitted, stored, atol=1e-5, rtol=0)
    assert set(new.read_table("leaderboard")["model"]) == {model, "mean"}
    record = new.read_record()
    assert (record.state, record.refit_of, record.unscored) == (
        "complete",
        "cross_validated",
        False,
    )


def test_all_students_trains_on_everyone_and_is_marked(
    cross_validated, refit, data, tmp_path, capsys
):
    new = refit(cross_validated, "--model", "ensemble", "--all-students")
    saved = SavedModel.read(new.weights("ensemble"))
    (row,) = new.read_table("leaderboard").iloc
    assert {fit.shape.responses for fit in saved.fits} == {len(pd.read_csv(data))}
    assert len({(fit.config.model, fit.seed) for fit in saved.fits}) == 4
    assert saved.shares == pytest.approx(
        SavedModel.read(cross_validated.weights("ensemble")).shares
    )
    assert row[["valid_auc", "test_auc"]].isna().all() and "Unscored" in row["warnings"]
    assert new.read_record().unscored and load_export(new.root.path).notes.unscored

    ktray("predict", new.root, "--data", data, "--out", tmp_path / "out.csv")
    ktray("leaderboard", tmp_path)
    out = capsys.readouterr().out
    assert "ensemble (unscored)" in out and "new/ensemble" in out
    with pytest.raises(InputError, match="No responses are left"):
        ktray("evaluate", new.root, "--data", data)
    again = refit(new, name="again").read_predictions("ensemble", "test")["probability"]
    stored = cross_validated.read_predictions("ensemble", "test")["probability"]
    np.testing.assert_allclose(again, stored, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("default", "flags"), [("bkt", []), ("ensemble", ["--all-students"]), ("irt", [])]
)
def test_a_refit_keeps_mastery_and_its_default_and_trains_irt_once(
    with_irt, refit, data, tmp_path, capsys, default, flags
):
    new = refit(with_default(with_irt, default, tmp_path / "source"), *flags)
    out = capsys.readouterr().out
    assert out.count("irt, fold 0") == 1
    assert (f"{default} was trained on all" in out) == bool(flags)
    leaderboard = read_leaderboard(new)
    assert set(leaderboard["model"]) - {"mean"} == {default, "irt"}
    assert Predictor.load(new.root.path).model == default
    assert ("--model" in repeat_command(new.read_record(), leaderboard)) == (default == "irt")

    ktray("mastery", new.root, "--data", data, "--out", tmp_path / "mastery.csv")
    assert pd.read_csv(tmp_path / "mastery.csv")["mastery"].between(0, 1).all()


@pytest.mark.slow
def test_mastery_lasts_through_a_refit_of_a_refit_on_all_students(with_irt, refit, tmp_path):
    april = refit(with_default(with_irt, "bkt", tmp_path / "source"), "--all-students")
    may = refit(april, "--all-students", name="may")
    assert Predictor.load(may.root.path).model == "bkt"
    assert load_mastery_model(may.root.path).notes.unscored


def test_a_refit_of_a_named_model_trains_no_irt(with_irt, refit):
    assert set(read_leaderboard(refit(with_irt, "--model", "bkt"))["model"]) == {"bkt", "mean"}


def test_all_students_trains_as_long_as_was_best_on_the_new_log(refit, tmp_path, capsys):
    configs = {"bkt": {"learning_rate": 0.3, "batch_size": 16, "patience": 1}}
    old = make_run(tmp_path / "old", models=["bkt"], configs=configs, trials=1, max_epochs=1)
    record = old.read_record()
    old.write_record(record.changed(settings=record.settings.model_copy(update={"max_epochs": 50})))
    (fit,) = SavedModel.read(refit(old, "--model", "bkt", "--all-students").weights("bkt")).fits
    assert 1 < fit.epochs < 50 and f"at epoch {fit.epochs} " in capsys.readouterr().out


def test_a_users_own_model_is_refitted_with_its_settings(refit, tmp_path):
    reference = f"{__name__}:Rate"
    old = make_run(
        tmp_path / "old", models=[reference], configs={reference: {"start": 2.0}}, trials=1
    )
    new = refit(old, "--model", "rate", "--all-students")
    assert Predictor.load(new.root.path).predict([], ["k01"])[0] > 0.8


def test_nothing_is_overwritten(cross_validated, refit, tmp_path):
    taken = copy_run(cross_validated, tmp_path / "taken")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/plan.txt").write_text("mine")
    for name in ("taken", "notes"):
        with pytest.raises(InputError, match="is taken"):
            refit(cross_validated, name=name)
    assert taken.read_record() == cross_validated.read_record()
    assert [file.name for file in (tmp_path / "notes").iterdir()] == ["plan.txt"]


def test_a_refit_that_cannot_start_leaves_nothing(cross_validated, refit, data, tmp_path):
    with pytest.raises(InputError, match="no model 'sakt'"):
        refit(cross_validated, "--model", "sakt")
    with pytest.raises(InputError, match="too few students"):
        refit(cross_validated, data=write_log(pd.read_csv(data)[:100], tmp_path / "few.csv"))
    damaged = copy_run(cross_validated, tmp_path / "damaged")
    damaged.weights("dkt").write_bytes(damaged.weights("dkt").read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        refit(damaged, "--model", "dkt")
    assert not (tmp_path / "new").exists()
