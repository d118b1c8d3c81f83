"""A model is recommended only if it beats the baseline beyond noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import false_discovery_control

from ktray import Predictor
from ktray.report.decision import conclusion
from ktray.report.page import build_page
from ktray.results.recommendation import beats_baseline
from ktray.results.statistics import ALPHA, simes
from ktray.runs.leaderboard import read_leaderboard
from ktray.training.metrics import auc
from tests.small_runs import make_run

NO_LUCK = np.ones(1)  # as a trial's last AUC, which takes nothing off the winner's lead


def coin_flips(rng, students=40, length=10):
    rows = np.arange(students * length)
    responses = {"student": rows // length, "position": rows % length}
    return pd.DataFrame(responses).assign(fold=0, seed=0, correct=rng.integers(2, size=len(rows)))


def search_of(responses, signals, rng):
    """Return the winner's and the baseline's predictions, and the AUC of each trial."""
    correct = responses["correct"].to_numpy()
    trials = [expit(signal * correct + rng.normal(size=len(correct))) for signal in signals]
    aucs = np.array([auc(correct, trial) for trial in trials])
    winner = responses.assign(probability=trials[aucs.argmax()])
    return winner, responses.assign(probability=rng.random(len(correct))), aucs


def test_the_best_of_many_trials_on_coin_flips_passes_no_more_often_than_the_error_rate():
    rng = np.random.default_rng(0)
    searches = [search_of(coin_flips(rng), np.zeros(100), rng) for _ in range(100)]
    assert np.mean([beats_baseline(*search) for search in searches]) <= ALPHA
    plain = [beats_baseline(winner, baseline, NO_LUCK) for winner, baseline, _ in searches[:30]]
    assert np.mean(plain) > 4 * ALPHA


def test_a_modest_lead_that_many_trials_share_passes_though_others_have_failed():
    rng = np.random.default_rng(0)
    signals = [0.5] * 100 + [0] * 100
    assert beats_baseline(*search_of(coin_flips(rng), signals, rng))


def test_a_lead_over_a_baseline_that_is_worse_than_a_coin_does_not_pass():
    rng = np.random.default_rng(0)
    winner, baseline, aucs = search_of(coin_flips(rng), [0], rng)
    baseline["probability"] = expit(rng.normal(size=len(baseline)) - baseline["correct"])
    assert not beats_baseline(winner, baseline, aucs)


def test_a_good_model_does_not_pass_beside_an_equally_good_baseline():
    rng = np.random.default_rng(0)
    responses = coin_flips(rng)
    winner, _, aucs = search_of(responses, [1], rng)
    assert not beats_baseline(winner, search_of(responses, [1], rng)[0], aucs)


def test_further_folds_add_students_to_the_test():
    rng = np.random.default_rng(0)
    responses = coin_flips(rng, students=30, length=20)
    responses["fold"] = responses["student"] // 6
    winner, baseline, _ = search_of(responses, [1], rng)
    assert not beats_baseline(winner.query("fold == 0"), baseline, NO_LUCK)
    assert beats_baseline(winner, baseline, NO_LUCK)


def test_simes_is_the_smallest_p_value_after_benjamini_and_hochberg():
    p_values = np.random.default_rng(0).random(20) ** 2
    assert simes(p_values) == pytest.approx(false_discovery_control(p_values).min())


@pytest.mark.parametrize("metric", ["auc", "log-loss"])
def test_a_search_of_coin_flips_recommends_nothing_and_still_has_a_default(
    metric, tmp_path, monkeypatch
):
    rng = np.random.default_rng(1)
    log = coin_flips(rng, students=200)[["student", "correct"]]
    log["item"] = rng.integers(100, size=len(log))
    run = make_run(tmp_path / "run", log, ["logistic"], trials=1, metric=metric)
    table = read_leaderboard(run)
    assert table["model"][0] == Predictor.load(run.root.path).model == "logistic"
    assert not table["recommended"].any()
    assert "beyond noise" in conclusion(run.read_record(), table)

    monkeypatch.setattr("ktray.report.page._OptionalParts.draw_charts", lambda *_: [])
    page = build_page(run)[0]
    assert "Ship " not in page
    assert "<mark>default</mark>" in page


def test_real_learning_gets_the_default_recommended(finished_run):
    table = read_leaderboard(finished_run)
    assert table["recommended"].equals(table["default"])


def test_a_model_that_is_too_slow_is_not_recommended(tmp_path, prepared):
    run = make_run(tmp_path / "run", models=["trees"], trials=1, max_latency=1e-6)
    table = read_leaderboard(run)
    assert not table["recommended"].any()
    assert "--max-latency" in conclusion(run.read_record(), table)
