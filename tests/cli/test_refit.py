from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from ktray import Model, Predictor
from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.weights import SavedModel
from ktray.serving.loading import load_export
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
