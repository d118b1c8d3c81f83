import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, t
from sklearn.metrics import roc_auc_score

from benchmarks.statistics import error_rates, simulate
from ktray.results import statistics
from ktray.results.scores import bootstrap_scores, score_by
from ktray.results.statistics import Comparison, bootstrap_aucs, compare, interval, verdict
from ktray.training.metrics import METRICS, auc


def rng(seed=0):
    return np.random.default_rng(seed)


def compare_predictions(correct, probabilities, students, draws=200):
    drawn = bootstrap_aucs(correct, probabilities, students, rng(), draws)
    names = list("abcdefgh"[: len(probabilities)])
    return compare(names, [auc(correct, p) for p in probabilities], drawn)


@pytest.mark.parametrize("decimals", [0, 1, 7])
def test_a_draw_is_the_exact_auc_of_the_students_drawn(monkeypatch, decimals):
    correct, (probability,), students = simulate(np.arange(1, 31), 1, rng())
    probability = probability.round(decimals)
    counts = rng(1).poisson(1, (30, 7)).astype(np.uint8)
    monkeypatch.setattr(statistics, "_Draws", lambda *_: [counts])
    expected = [roc_auc_score(correct, probability, sample_weight=c[students]) for c in counts.T]
    (drawn,) = bootstrap_aucs(correct, [probability], students, rng(), draws=7)
    np.testing.assert_allclose(drawn, expected, rtol=0, atol=1e-12)


def test_draws_depend_on_the_seed_but_not_on_other_models_row_order_or_gaps_in_the_codes():
    correct, (a, b), students = simulate(np.full(40, 9), 2, rng())
    together = bootstrap_aucs(correct, [a, b], students, rng(), 100)
    order = rng().permutation(len(correct))
    alone = bootstrap_aucs(correct[order], [b[order]], students[order] * 1000 - 7, rng(), 100)
    np.testing.assert_array_equal(together[1:], alone)
    assert not np.array_equal(together, bootstrap_aucs(correct, [a, b], students, rng(1), 100))


@pytest.mark.parametrize("students", [20, 150])
@pytest.mark.slow
def test_intervals_cover_the_truth_and_equal_models_are_seldom_called_different(students):
    repeats = 800
    rates = error_rates(students, skew=0.7, models=2, repeats=repeats, draws=192, rng=rng())
    assert 0.93 <= rates.covered <= 0.97
    assert 0.02 <= rates.any_differs <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / repeats)


def test_one_long_history_among_short_ones_widens_the_draws_beyond_students_t():
    even = np.full(100, 10)
    uneven = np.array([300] + [10] * 99)
    assert statistics._resample_size(even) == round(99 * (1.96 / t.ppf(0.975, 99)) ** 2)
    # The variance that residuals keep when each student's error grows with their share.
    shares = uneven / uneven.sum()
    residuals = (np.eye(100) - shares[:, None]) * shares
    kept = np.square(residuals).sum() / (shares @ shares)
    effective = 1 / (shares @ shares)
    expected = 100 * kept * (1.96 / t.ppf(0.975, effective - 1)) ** 2
    assert statistics._resample_size(uneven) == round(expected) < 60


def test_a_clear_loser_among_eight_models_is_found_with_few_draws():
    correct, probabilities, students = simulate(np.full(200, 20), 8, rng())
    probabilities[3] = rng(1).random(len(correct))
    pairs = compare_predictions(correct, probabilities, students, draws=100)
    assert len(pairs) == 28
    assert verdict("d", "a", pairs) == verdict("d", "h", pairs) == "worse"
    assert verdict("a", "d", pairs) == verdict("h", "d", pairs) == "better"
    assert verdict("b", "a", pairs) == "unresolved"
    assert verdict("a", "a", pairs) == "best"


def test_predictions_in_the_same_order_do_not_differ():
    correct, (p,), students = simulate(np.full(30, 10), 1, rng())
    assert compare_predictions(correct, [p, p / 2], students) == [
        Comparison("a", "b", 0, 0, 0, 1, 1)
    ]


def test_a_difference_without_spread_claims_only_what_the_draws_can_count():
    correct, _, students = simulate(np.full(30, 10), 1, rng())
    (pair,) = compare_predictions(correct, [correct * 1.0, correct * 0.0], students, draws=99)
    assert (pair.difference, pair.p_value) == (0.5, 0.01)


def test_holm_steps_down_and_never_reorders_the_p_values():
    # Every pair's draws have a standard deviation of 1, so a difference is its own z-score.
    draws = np.eye(3)
    pairs = compare(list("abc"), [4.1, 2.0, 0.0], draws)
    p = 2 * norm.sf([2.1, 4.1, 2.0])
    assert [pair.p_value for pair in pairs] == pytest.approx(p)
    assert [pair.p_holm for pair in pairs] == pytest.approx([2 * p[0], 3 * p[1], 2 * p[0]])
    assert (pairs[2].low, pairs[2].high) == pytest.approx(norm.interval(0.95, loc=2))
    assert pairs[0].p_value < 0.05
    assert verdict("b", "a", pairs) == "unresolved"


@pytest.mark.parametrize("lengths", [[], [500], [50] * 9, [5000] + [10] * 40])
def test_too_few_students_give_no_interval_and_no_verdict(lengths):
    correct, (p,), students = simulate(np.array(lengths, int), 1, rng())
    assert np.isnan(interval(bootstrap_aucs(correct, [p], students, rng())[0])).all()
    pairs = compare_predictions(correct, [p, 1 - p], students)
    assert math.isnan(pairs[0].p_holm)
    assert verdict("b", "a", pairs) == "unresolved"


def test_wrong_answers_from_one_student_give_no_interval():
    _, (p,), students = simulate(np.full(30, 10), 1, rng())
    (drawn,) = bootstrap_aucs(students != 4, [p], students, rng())
    assert 0 < np.isnan(drawn).mean() < 1
    assert np.isnan(interval(drawn)).all()


def test_a_rare_undefined_draw_is_left_out():
    assert interval(np.append(np.arange(1, 200) / 200, np.nan)) == pytest.approx((0.025, 0.975))


def test_a_diverged_model_leaves_the_other_comparisons_as_they_were():
    correct, (a, b), students = simulate(np.full(30, 10), 2, rng())
    kept, *lost = compare_predictions(correct, [a, b, np.append(b[1:], np.nan)], students)
    assert [kept] == compare_predictions(correct, [a, b], students)
    assert np.isnan([pair.p_holm for pair in lost]).all()


def test_one_model_has_nothing_to_be_compared_with():
    assert compare(["a"], [0.7], np.full((1, 10), 0.7)) == []


def test_arguments_that_do_not_line_up_are_refused():
    with pytest.raises(ValueError, match="all 3 responses"):
        bootstrap_aucs(np.ones(3), [np.ones(2)], np.arange(3), rng())
    with pytest.raises(ValueError, match="distinct names"):
        compare(["a", "a"], [0.7, 0.8], np.ones((2, 10)))


@pytest.mark.parametrize("name", METRICS)
def test_a_metrics_draws_are_its_scores_on_the_resampled_students(name):
    correct, (probability,), students = simulate(np.arange(5, 45), 1, np.random.default_rng(1))
    responses = pd.DataFrame(
        {"student": students, "correct": correct.astype(np.int8), "position": 1}
    )
    size = statistics._resample_size(np.bincount(students))
    seed = np.random.default_rng(0).integers(2**63)
    counts = next(iter(statistics._Draws(40, size, 2000, seed)))
    metric = METRICS[name]
    rows = np.arange(len(students))
    drawn = [rows.repeat(counts[students, draw]) for draw in range(3)]
    expected = [score_by(metric, responses.iloc[sample], probability[sample]) for sample in drawn]
    assert bootstrap_scores(metric, responses, [probability])[0, :3] == pytest.approx(
        expected, abs=1e-6
    )
