import numpy as np
import pytest
from scipy.special import expit

from ktray.results.ensemble import Validation, choose_members, runners_up_help
from ktray.results.scores import mean_logit
from ktray.training.metrics import AUC, auc


@pytest.fixture(scope="module")
def halves():
    """Answers, and two independent terms whose sum is their true logit."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 20_000))
    return rng.random(20_000) < expit(first + second), first, second


def test_models_that_complement_each_other_share_the_ensemble_and_noise_is_left_out(halves):
    correct, first, second = halves
    noise = np.random.default_rng(1).normal(0, 2, len(correct))
    predictions = {"noise": expit(noise), "first": expit(first), "second": expit(second)}
    shares = choose_members(correct, predictions)
    assert shares == pytest.approx({"first": 0.5, "second": 0.5}, abs=0.1)
    assert sum(shares.values()) == pytest.approx(1)
    joined = mean_logit([predictions[model] for model in shares], [*shares.values()])
    assert auc(correct, joined) > auc(correct, expit(first)) + 0.05


def test_a_model_that_nothing_improves_is_the_only_member(halves):
    correct, first, second = halves
    predictions = {"backwards": expit(-first - second), "truth": expit(first + second)}
    assert choose_members(correct, predictions).keys() == {"truth"}


def test_probabilities_of_exactly_0_and_1_average_to_a_number():
    sure = np.array([0, 1, 1], np.float32)
    assert mean_logit([sure, sure[::-1]]) == pytest.approx([0.5, 1, 0.5], abs=0.03)
    assert mean_logit([np.array([0.9]), np.array([0.1])], [3, 1]) == pytest.approx([0.75])


def validation(correct, logits):
    predictions = {name: expit(logit) for name, logit in logits.items()}
    return Validation(correct, np.arange(len(correct)) % 20, predictions)


def test_runners_up_join_if_they_know_something_that_the_winner_does_not(halves):
    correct, first, second = halves
    assert runners_up_help(validation(correct, {"a": first, "a#1": second}), ["a"], AUC)
    assert not runners_up_help(validation(correct, {"a": first, "a#1": first}), ["a"], AUC)


def test_runners_up_that_only_fit_the_noise_of_a_small_validation_stay_out(halves):
    rng = np.random.default_rng(0)
    joined = 0
    tempted = 0
    for rows in np.arange(8000).reshape(20, -1):
        correct, first, second = (column[rows] for column in halves)
        truth = first + second
        noisy = {f"a#{n}": truth + rng.normal(0, 0.3, len(rows)) for n in range(10)}
        small = validation(correct, {"a": truth} | noisy)
        tempted += choose_members(correct, small.predictions).keys() != {"a"}
        joined += runners_up_help(small, ["a"], AUC)
    assert tempted > 15
    assert joined <= 1
