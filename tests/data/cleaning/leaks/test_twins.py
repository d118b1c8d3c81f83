"""One history under two ids is kept once, and students who are alike by chance all stay."""

import numpy as np
import pandas as pd

from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.reading import Reading
from ktray.data.split import TEST
from tests import leaky_logs
from tests.leaky_logs import (
    coin_flips,
    without_times,
)


def test_students_who_are_alike_by_chance_all_stay(rng):
    quiz = pd.DataFrame({"student": np.arange(6000) // 6, "item": np.arange(6000) % 6})
    quiz["correct"] = rng.integers(2, size=6000)
    perfect = pd.DataFrame({"student": 1000 + np.arange(500) // 50, "item": np.arange(500) % 50})
    log = pd.concat([quiz, perfect.assign(correct=1)])
    assert len(load_interactions(log).table) == len(log)


def test_twins_are_found_where_only_one_of_them_has_copied_rows(rng):
    log = coin_flips(rng, students=60)
    twins = leaky_logs.some_rows_twice(log, rng).assign(student=lambda rows: rows["student"] + 100)
    assert len(load_interactions(pd.concat([log, twins])).table) == len(log)


def test_of_two_twins_the_held_out_one_stays(rng):
    log = coin_flips(rng, students=60)
    test = log[log["student"] < 20].assign(student=lambda rows: rows["student"] + 1000)
    dataset = load_dataset(log, test=test)
    students = dataset.interactions.students.astype(int)
    assert sorted(students[dataset.folds == TEST]) == list(range(1000, 1020))
    assert sorted(students[dataset.folds != TEST]) == list(range(20, 60))


def test_a_log_to_be_scored_keeps_its_twins_and_is_merged_as_the_training_log_was(rng):
    log = without_times(leaky_logs.row_a_skill(coin_flips(rng), rng)).drop(columns="item")
    trained = load_interactions(log)
    one = log[log["student"] == 0]
    twins = pd.concat([one, one.assign(student=1)])
    scored = load_interactions(twins, Reading(inferred_in_training=trained.inferred_options))
    assert scored.table["skill"].tolist() == trained.table["skill"].tolist()[:40] * 2
    assert scored.scored.tolist() == [True] * 40 + [False] * 40
