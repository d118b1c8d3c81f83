import math
import pickle

import numpy as np
import pytest
from sklearn import metrics as peer

from ktray.training import metrics
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

SCORES = [metrics.auc, metrics.log_loss, metrics.accuracy, metrics.rmse, metrics.calibration_error]


def predictions(size, share_correct=0.6):
    rng = np.random.default_rng(size)
    correct = (rng.random(size) < share_correct).astype(np.int8)
    correct[:2] = 0, 1
    return correct, (0.01 + 0.2 * correct + 0.78 * rng.random(size)).astype(np.float32)


@pytest.mark.parametrize("size", [2, 50, 200_000])
@pytest.mark.parametrize("share_correct", [0.2, 0.8])
@pytest.mark.parametrize("decimals", [0, 1, 7])
def test_auc_is_exact_with_ties(size, share_correct, decimals):
    correct, probability = predictions(size, share_correct)
    probability = probability.round(decimals)
    expected = peer.roc_auc_score(correct, probability)
    assert metrics.auc(correct, probability) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_scores_match_scikit_learn_and_leave_their_arguments_alone(dtype):
    correct, probability = predictions(1000)
    exact = probability.astype(np.float64)
    expected = {
        metrics.auc: peer.roc_auc_score(correct, exact),
        metrics.log_loss: peer.log_loss(correct, exact),
        metrics.accuracy: peer.accuracy_score(correct, exact >= 0.5),
        metrics.rmse: peer.root_mean_squared_error(correct, exact),
    }
    correct = correct.astype(dtype)
    correct.flags.writeable = probability.flags.writeable = False
    for score, value in expected.items():
        assert score(correct, probability) == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("answer", [0, 1])
def test_auc_of_one_class_is_undefined(answer):
    assert math.isnan(metrics.auc(np.full(3, answer), np.array([0.1, 0.5, 0.9])))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("probability", [[], [0.2, np.nan], [0.2, np.inf]])
def test_no_responses_or_a_diverged_model_get_no_score(score, probability):
    assert math.isnan(score(np.arange(len(probability)), np.array(probability)))


@pytest.mark.parametrize("score", SCORES)
def test_shapes_are_never_broadcast(score):
    with pytest.raises(ValueError, match="one probability a response"):
        score(np.array([0, 1]), np.array([[0.2], [0.7]]))


def test_a_certain_miss_costs_a_finite_loss():
    loss = metrics.log_loss(np.array([0, 1]), np.array([1, 0], np.float32))
    assert loss == pytest.approx(-math.log(metrics.LEAST_LIKELIHOOD))


def test_calibration_skips_empty_bins_and_weighs_the_rest_by_their_responses():
    correct = np.array([0, 1, 1, 0, 1])
    probability = np.array([0, 0.125, 1, 0.75, 0.875])
    assert metrics.calibration_bins(correct, probability, bins=4) == [
        metrics.CalibrationBin(0, 0.25, 2, 0.0625, 0.5),
        metrics.CalibrationBin(0.75, 1, 3, 0.875, 2 / 3),
    ]
    expected = (2 * (0.5 - 0.0625) + 3 * (0.875 - 2 / 3)) / 5
    assert metrics.calibration_error(correct, probability, bins=4) == pytest.approx(expected)


def test_a_plan_with_any_metric_can_be_pickled_for_a_ray_train_worker():
    for metric in metrics.METRICS.values():
        plan = FitPlan(config=ModelConfig.of("mean", {}), objective=metric)
        assert pickle.loads(pickle.dumps(plan)).objective.of_means is metric.of_means
