"""However a log of coin flips is stored, no model may beat chance on it. Clean logs stay as is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.data.dataset import load_interactions
from ktray.data.simulator import simulate
from tests import leaky_logs
from tests.leaky_logs import (
    CHANCE_AUC,
    EXPORTS,
    coin_flips,
    dates_only,
    held_out_auc,
    responses_in_order,
)

COPYING = [
    leaky_logs.row_a_skill,
    leaky_logs.row_a_shared_skill,
    leaky_logs.row_a_skill_by_skill,
    leaky_logs.row_a_skill_stamped_later,
    leaky_logs.overlapping_exports,
    leaky_logs.exported_twice,
    leaky_logs.some_rows_twice,
    leaky_logs.some_rows_again_at_the_end,
    leaky_logs.twins,
    leaky_logs.twins_of_the_first_days,
    leaky_logs.twins_a_year_later,
]


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    copy=st.sampled_from([leaky_logs.as_it_is, *COPYING]),
    stored=st.sampled_from(list(EXPORTS)),
    seed=st.integers(0, 1000),
)
def test_copying_and_reordering_rows_never_raises_a_score(copy, stored, seed):
    rng = np.random.default_rng(seed)
    log = EXPORTS[stored](copy(coin_flips(rng, students=400), rng))
    assert held_out_auc(log.reset_index(drop=True)) < CHANCE_AUC


@pytest.mark.parametrize("copy", [leaky_logs.row_a_skill, leaky_logs.twins])
def test_the_same_logs_fool_a_model_if_their_copies_are_kept(copy, rng):
    log = copy(coin_flips(rng, items=2000), rng)
    assert held_out_auc(log, merge_repeats=False) > CHANCE_AUC


@pytest.mark.parametrize("copy", COPYING, ids=lambda copy: copy.__name__)
def test_a_log_with_times_reads_as_if_it_had_no_copies(copy, rng):
    log = coin_flips(rng, students=60)
    merged = load_interactions(copy(log, rng))
    assert responses_in_order(merged) == responses_in_order(load_interactions(log))
    assert merged.scored.all()


@pytest.mark.parametrize("stored", ["with times", "dates", "no times", "dates, no items"])
def test_real_answers_keep_their_order_and_are_all_scored(stored):
    log = simulate(students=200).interactions.table.drop(columns="row")
    read = load_interactions(EXPORTS[stored](log))
    assert read.table["row"].tolist() == list(range(len(log)))
    assert read.scored.all() and not read.notes


def test_trying_until_it_is_right_is_neither_sorted_nor_copied(rng):
    log = dates_only(coin_flips(rng))
    log = leaky_logs.with_copies(log, log[log["correct"] == 0].assign(correct=1))
    read = load_interactions(log)
    has_same_student = np.diff(read.table["student"].cat.codes) == 0
    assert (np.diff(read.table["row"])[has_same_student] == 1).all()
    assert read.scored.sum() == len(log)
