"""The model that a run stands for, and the metric that it was chosen by."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from ktray import Predictor
from ktray.results import evaluation
from ktray.results.default_model import choose_default
from ktray.results.publish import fit_baseline
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from tests.small_runs import make_run

TABLE = pd.DataFrame(
    {
        "model": ["ensemble", "a", "broken", "b", "mean"],
        "export": ["yes", "yes", "", "yes", "yes"],
        "step_milliseconds": [7.0, 5.0, math.nan, 2.0, 0.1],
    }
)


@pytest.fixture(scope="module")
def models(prepared):
    """Make two models and their ensemble. `independence` is the unshared part of their errors."""
    (blank,) = fit_baseline(prepared, SearchSettings()).fits
    answers = prepared.answers(0)

    def make(independence, seed=0):
        shared, *noises = np.random.default_rng(seed).normal(size=(3, len(answers)))
        fits = {
            name: replace(
                blank,
                config=replace(blank.config, name=name),
                predictions=expit(
                    answers - 0.5 + (1 - independence) * shared + independence * noise
                ),
            )
            for name, noise in zip("ab", noises, strict=True)
        }
        single = {n: SavedModel([fit], [1], prepared.vocabulary) for n, fit in fits.items()}
        return single | {"ensemble": SavedModel([*fits.values()], [0.5, 0.5], prepared.vocabulary)}

    return make


@pytest.mark.parametrize("metric", ["auc", "log-loss"])
def test_the_ensemble_is_the_default_only_if_it_is_better_beyond_noise(models, prepared, metric):
    def default(*arguments):
        return choose_default(TABLE, models(*arguments), prepared, SearchSettings(metric=metric))[0]

    assert default(1.0) == "ensemble"
    assert [default(0.001, seed) for seed in range(20)].count("a") >= 18


@pytest.mark.parametrize(
    ("limit", "default", "warns"), [(7, "ensemble", 0), (6, "a", 0), (3, "b", 0), (1, "b", 1)]
)
def test_a_model_that_is_too_slow_is_passed_over(limit, default, warns, models, prepared):
    chosen, warning = choose_default(
        TABLE, models(1.0), prepared, SearchSettings(max_latency=limit)
    )
    assert (chosen, warning is not None) == (default, warns)


def test_every_export_has_a_step_time_and_one_is_the_default(finished_run):
    board = finished_run.read_table("leaderboard").set_index("model")
    assert (board["step_milliseconds"] > 0).all()
    assert Predictor.load(finished_run.root.path).model == board.index[board["default"]].item()


def test_log_loss_chooses_everything_and_the_ensemble_keeps_within_the_latency(
    tmp_path, prepared, monkeypatch
):
    def one_a_member(export, _):
        return float(len([*export.members.children()]))

    monkeypatch.setattr(evaluation, "step_milliseconds", one_a_member)
    flags = {"metric": "log-loss", "max_latency": 1.5, "trials": 2}
    run = make_run(tmp_path / "run", models=["logistic", "bkt"], **flags)
    board = run.read_table("leaderboard").set_index("model")
    assert board["valid_loss"].is_monotonic_increasing
    assert len(json.loads(board["config"]["ensemble"])["members"]) == 1
    for model, least in run.read_table("curves").groupby("model")["valid_loss"].min().items():
        valid = run.read_predictions(model, "valid")
        assert log_loss(valid["correct"], valid["probability"]) == pytest.approx(least, abs=1e-5)
        assert board["valid_loss"][model] == pytest.approx(least, abs=1e-5)
    assert run.read_table("trials")["valid_loss"].min() == pytest.approx(
        board["valid_loss"].min(), abs=1e-5
    )
