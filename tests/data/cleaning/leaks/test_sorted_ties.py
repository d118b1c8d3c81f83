"""Ties that were sorted by outcome are shuffled, and honest orders are kept."""

import numpy as np
import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from tests.leaky_logs import (
    CHANCE_AUC,
    coin_flips,
    dates_only,
    held_out_auc,
    responses_in_order,
    sorted_by,
    without_times,
)


def is_in_file_order(log):
    return log.table.groupby("student", observed=True)["row"].is_monotonic_increasing.all()


@pytest.mark.parametrize("hidden", ["two files", "the date"])
def test_ties_that_were_sorted_within_something_unseen_are_shuffled(hidden, rng):
    log = dates_only(coin_flips(rng, students=400))
    if hidden == "two files":
        log = pd.concat([sorted_by(log[::2]), sorted_by(log[1::2])])
    else:
        log = without_times(sorted_by(log))
    assert held_out_auc(log) < CHANCE_AUC


def test_sorted_ties_stay_on_request_and_are_called_inflated(rng):
    log = sorted_by(dates_only(coin_flips(rng, items=2000)))
    kept = load_interactions(log, ReadOptions(merge_repeats=False))
    assert is_in_file_order(kept)
    assert "inflated" in kept.warnings[0]


def test_a_quiz_from_easy_to_hard_keeps_its_order(rng):
    quiz = pd.DataFrame({"student": np.arange(3000) // 10, "item": np.arange(3000) % 10})
    level = rng.integers(1, 10, size=300)[quiz["student"]]
    quiz["correct"] = (quiz["item"] < level).astype(int)
    assert is_in_file_order(load_interactions(quiz))


def test_playing_until_the_first_mistake_keeps_its_order(rng):
    log = dates_only(coin_flips(rng, items=2000))
    log["correct"] = (rng.random(len(log)) < 0.8).astype(int)
    mistakes = (1 - log["correct"]).groupby([log["student"], log["time"]]).cumsum()
    log = log[mistakes <= 1 - log["correct"]]
    assert is_in_file_order(load_interactions(log))


def test_students_stored_newest_first_do_not_reverse_another_students_ties(rng):
    log = dates_only(coin_flips(rng, students=30))
    reading = Reading(inferred_in_training=load_interactions(log).inferred_options)
    first = log[log["student"] == 0]
    others_newest_first = log[log["student"] > 0][::-1]
    together = load_interactions(pd.concat([first, others_newest_first]), reading)
    assert responses_in_order(together) == responses_in_order(load_interactions(log))


def test_only_the_sorted_part_of_a_log_is_shuffled(rng):
    log = dates_only(coin_flips(rng))
    log = pd.concat([sorted_by(log[log["student"] < 150]), log[log["student"] >= 150]])
    table = load_interactions(log).table
    is_in_order = table.groupby("student", observed=True)["row"].is_monotonic_increasing
    was_sorted = is_in_order.index.astype(int) < 150
    assert not is_in_order[was_sorted].any() and is_in_order[~was_sorted].mean() > 0.8
    assert held_out_auc(log) < CHANCE_AUC


def test_a_student_of_a_sorted_log_is_scored_in_one_order_alone_and_among_others(rng):
    log = sorted_by(dates_only(coin_flips(rng, length=12)))
    trained = load_interactions(log)
    alone = load_interactions(
        log[log["student"] == 0], Reading(inferred_in_training=trained.inferred_options)
    )
    assert responses_in_order(alone) == responses_in_order(trained)[:12]
    assert alone.table["row"].tolist() != list(range(12))
