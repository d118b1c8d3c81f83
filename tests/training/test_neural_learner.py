import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from ktray.data.dataset import load_dataset
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.layers import embeddings
from ktray.sequences.encoded import EncodedDataset, TrainingData
from ktray.training.curves import Epoch, best_auc
from ktray.training.divergence import Diverged
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.metrics import AUC, auc, log_loss
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests.small_runs import SMALL
from tests.untrained import as_validated


@pytest.fixture(scope="module")
def data(prepared):
    return TrainingData(prepared.histories.take(np.arange(60)), np.arange(60) % 3)


def fit_of(data, model="dkt", *, config=None, **plan):
    hyperparameters = SMALL.get(model, {}) | (config or {})
    return NeuralLearner(FitPlan(config=ModelConfig.of(model, hyperparameters), **plan), data)


def validating(data):
    return data.histories.take(np.flatnonzero(data.folds == 0))


@pytest.mark.parametrize(
    ("aucs", "stalled"),
    [
        ([0.7, 0.6], False),
        ([0.7, 0.6, 0.6], True),
        ([0.7, 0.6, 0.71], False),
        ([0.7, 0.6, 0.71, 0.6], False),
        ([0.7, 0.70001, 0.70002], True),
        ([math.nan] * 5, False),
    ],
)
def test_patience_runs_out_after_that_many_epochs_without_a_real_gain(aucs, stalled):
    rest = dict.fromkeys(("epoch", "train_loss", "train_auc", "valid_loss", "seconds"), 0)
    assert AUC.has_stalled([Epoch(valid_auc=score, **rest) for score in aucs], 2) == stalled


def test_an_overfitting_model_stops_early_and_keeps_its_best_epoch(data):
    fit = fit_of(data, config={"learning_rate": 0.05, "patience": 3})
    fitted = fit.run()
    students = validating(data)
    best = max(fit.curve, key=lambda epoch: epoch.valid_auc)
    assert len(fit.curve) == best.epoch + 3 < 30
    assert fitted.epochs == best.epoch
    assert fit.curve[-1].train_loss < best.train_loss
    predictions = as_validated(fitted, students)
    assert_allclose(predictions, fit.best_predictions, atol=1e-6)
    assert auc(students.correct, predictions) == pytest.approx(best.valid_auc, abs=1e-5)
    assert log_loss(students.correct, predictions) == pytest.approx(best.valid_loss)


def test_a_fit_that_rests_at_the_baselines_score_gets_four_times_the_patience(data):
    fit = fit_of(data, config={"learning_rate": 1e-20, "patience": 2})
    fit.run()
    assert len(fit.curve) == 1 + 4 * 2
    baseline = fit_of(data, "mean").run_epoch().valid_auc  # Its trip through logits breaks ties.
    assert fit.plateau.valid_auc == pytest.approx(baseline, abs=1e-4)


def test_a_fit_that_has_stalled_is_still_finished_when_it_is_restored(data):
    fit, restored = (fit_of(data, config={"learning_rate": 0.05, "patience": 1}) for _ in range(2))
    fit.run()
    restored.restore(fit.checkpoint())
    assert restored.finished
    assert restored.fitted().epochs == fit.best_epoch < len(fit.curve)
    torch.testing.assert_close(restored.fitted().weights, fit.best_weights, atol=0, rtol=0)


def test_a_larger_budget_carries_on_as_if_it_had_been_given_from_the_start(data):
    short, carried, long = (fit_of(data, max_epochs=epochs) for epochs in (2, 4, 4))
    short.run()
    carried.restore(short.checkpoint())
    carried.run()
    long.run()
    assert [e.valid_loss for e in carried.curve] == [e.valid_loss for e in long.curve]


def test_the_answers_of_validating_students_never_reach_the_weights(data):
    held_out = np.repeat(data.folds == 0, data.histories.lengths)
    flipped = replace(data.histories, correct=data.histories.correct ^ held_out)
    for model in ("dkvmn", "mean"):
        first, second = (
            fit_of(d, model, max_epochs=1).run() for d in (data, replace(data, histories=flipped))
        )
        torch.testing.assert_close(first.weights, second.weights, atol=0, rtol=0)


def test_the_training_figures_cover_every_training_response_once(data):
    frozen = {"learning_rate": 1e-12, "batch_size": 7}
    fit = fit_of(data, "bkt", config=frozen, max_epochs=1)
    students = data.histories.take(np.flatnonzero(data.folds != 0))
    rows, _ = fit._train()
    assert_array_equal(np.sort(rows), np.arange(students.responses))
    expected = log_loss(students.correct, as_validated(fit.run(), students))
    assert fit.curve[0].train_loss == pytest.approx(expected, abs=2e-3)  # A few ids are hidden.


def test_without_validating_students_every_epoch_runs_and_the_last_is_kept(data):
    fit = fit_of(data, fold=4, max_epochs=4, config={"patience": 1})
    assert fit.run().epochs == len(fit.curve) == 4
    assert math.isnan(fit.curve[-1].valid_auc)


def test_a_skill_met_only_in_validation_is_unknown_and_the_unknown_skill_is_trained(prepared):
    data = prepared.training
    held_out = np.repeat(data.folds == 0, data.histories.lengths)
    has_it = (data.histories.sets == 3).any(1)[data.histories.skill_set]
    other = data.histories.skill_set[~has_it][0]
    skill_set = np.where(has_it & ~held_out, other, data.histories.skill_set)
    data = replace(data, histories=replace(data.histories, skill_set=skill_set))
    fit = fit_of(data, "logistic", max_epochs=2)
    fitted = fit.run()
    assert np.flatnonzero(~fitted.known_skills.numpy()).tolist() == [0, 3]
    assert not fitted.weights["by_skill"][3].any()
    assert fitted.weights["by_skill"][0].any()


def test_the_weights_that_are_kept_are_the_averaged_ones(data):
    def distance_from_the_last_step(averaging):
        fit = fit_of(data, fold=4, max_epochs=3, config={"averaging": averaging})
        kept = fit.run().weights
        last = fit.model.state_dict()
        return max((kept[name] - last[name]).abs().max() for name in kept)

    assert distance_from_the_last_step(0.0) == 0
    assert distance_from_the_last_step(1.0) > 0.01


@pytest.mark.parametrize(
    ("model", "config"),
    [
        ("sakt", {"learning_rate": 1e30}),
        ("dkvmn", {"learning_rate": 1e30}),
        ("tests.models.own_models:Explodes", {}),
    ],
)
def test_a_fit_that_diverges_says_so_and_leaves_denormals_on(data, model, config):
    with pytest.raises(Diverged, match=r"diverged in epoch 1.*learning_rate below"):
        fit_of(data, model, config=config).run()
    assert torch.tensor(1e-30) * 1e-10 > 0


def test_a_models_own_window_is_also_the_one_that_it_trains_on(data):
    fit = fit_of(data, "tests.models.own_models:WithTransformer")
    fit.model.training_window = 5
    assert max(group.lengths.max() for group in fit._shuffle()) == fit.model.window == 16


def test_the_reference_kernels_train_to_the_same_result(data):
    fused, plain = (
        fit_of(data, "dkvmn", config={"dropout": 0.0}, max_epochs=2, kernel=kernel)
        for kernel in ("auto", "reference")
    )
    fused.run()
    plain.run()
    assert (fused.ops.path, plain.ops.path) == ("cpu", "reference")
    assert_allclose(fused.best_predictions, plain.best_predictions, atol=1e-4)


@pytest.mark.parametrize("model", ["dkvmn", "sakt", "dkt", "akt"])
def test_tables_with_sparse_gradients_train_resume_and_export(data, model, monkeypatch):
    monkeypatch.setattr(embeddings, "_LARGEST_DENSE_TABLE", 0)
    unbroken, resumed = (fit_of(data, model, max_epochs=2) for _ in range(2))
    before = {name: w.clone() for name, w in unbroken.model.state_dict().items()}
    unbroken.run_epoch()
    resumed.restore(unbroken.checkpoint())
    fitted = unbroken.run()
    torch.testing.assert_close(resumed.run().weights, fitted.weights, atol=0, rtol=0)
    tables = [name for name, m in unbroken.model.named_modules() if getattr(m, "sparse", False)]
    assert tables
    assert not any(
        torch.equal(before[f"{t}.weight"], fitted.weights[f"{t}.weight"]) for t in tables
    )
    export = torch.jit.script(Exported([fitted], [1.0]))
    assert_allclose(score_histories(export, validating(data)), unbroken.best_predictions, atol=1e-5)


@pytest.mark.slow
def test_a_model_with_history_features_trains_past_what_the_features_alone_give():
    data = EncodedDataset.of(load_dataset("demo")).training
    values = {"item_difficulty": True, "learning_rate": 0.018, "batch_size": 32, "dropout": 0.2}

    def valid_auc(history):
        config = ModelConfig.of("dkvmn", values | {"history": history})
        return best_auc(train(FitPlan(config=config), data).curve)

    # If early stopping ended it on that plateau, it would be 0.02 behind.
    assert valid_auc(history=True) > valid_auc(history=False) - 0.005
