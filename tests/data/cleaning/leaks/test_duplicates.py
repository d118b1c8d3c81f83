"""Copies of an answer are found even where their times or columns hardly show them."""

import numpy as np
import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from tests import leaky_logs
from tests.leaky_logs import CHANCE_AUC, coin_flips, held_out_auc, responses_in_order


@pytest.mark.parametrize(
    "copy",
    [
        leaky_logs.again_in_another_zone,
        leaky_logs.again_to_the_minute,
        leaky_logs.again_with_dates_only,
        leaky_logs.twins_of_the_middle_days,
    ],
)
def test_copies_are_found_by_times_that_only_resemble_each_other(copy, rng):
    log = coin_flips(rng)
    copied = copy(log, rng)
    assert load_interactions(copied).scored.sum() == pytest.approx(len(log), rel=0.005)
    assert held_out_auc(copied) < CHANCE_AUC


def test_an_answer_id_marks_a_copy_whose_time_was_written_differently(rng):
    log = coin_flips(rng, students=60).assign(event_id=lambda rows: rows.index)
    later = log["time"] + pd.to_timedelta(rng.integers(1, 9000, size=len(log)), "s")
    merged = load_interactions(pd.concat([log, log.assign(time=later)]))
    assert responses_in_order(merged) == responses_in_order(load_interactions(log))


def test_rows_stored_up_to_three_times_do_not_leak_in_a_log_without_items_or_times(rng):
    log = coin_flips(rng, students=400)[["student", "skill", "correct"]]
    log = log.loc[log.index.repeat(rng.integers(1, 4, size=len(log)))]
    assert held_out_auc(log.reset_index(drop=True)) < CHANCE_AUC


def test_a_repetitive_course_is_recognised_when_the_first_sample_has_no_wrong_answer(rng):
    row = np.arange(2000 * 90)
    student = row // 90
    # Each skill is asked three times running, and the answers to it correlate.
    first_answer = np.repeat(rng.integers(2, size=len(row) // 3), 3)
    is_like_first = (row % 3 == 0) | (rng.random(len(row)) < 0.55)
    correct = np.where(is_like_first, first_answer, rng.integers(2, size=len(row)))
    correct[student % 3 == 0] = 1  # The first sample takes every third student.
    log = pd.DataFrame({"student": 10_000 + student, "skill": row // 3 % 30, "correct": correct})
    assert load_interactions(log).scored.all()
