"""However a log of coin flips is stored, no model may beat chance on it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.data.dataset import load_dataset, load_interactions, summary
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.data.simulator import simulate
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.sequences.encoded import EncodedDataset
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.training.neural_learner import Trainer
from ktray.training.settings import ModelConfig
from tests import leaky_logs
from tests.leaky_logs import coin_flips, dates_only, held_out_auc, sorted_by, without_times

CHANCE = 0.55  # over three standard errors above 0.5, for about 2,000 validation responses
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
STORING = {
    "with times": lambda log: log,
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "newest first": lambda log: dates_only(log).sort_values("time", kind="stable")[::-1],
    "dates": dates_only,
    "dates, shuffled": lambda log: dates_only(log).sample(frac=1, random_state=0),
    "dates, by outcome": lambda log: sorted_by(dates_only(log)),
    "dates, by skill and outcome": lambda log: sorted_by(dates_only(log), "skill", ascending=False),
    "no times": without_times,
    "no items": lambda log: log.drop(columns="item"),
    "dates, no items": lambda log: dates_only(log).drop(columns="item"),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def history(log):
    return log.table[["student", "item", "correct"]].astype(str).to_numpy().tolist()


def is_in_file_order(log):
    return log.table.groupby("student", observed=True)["row"].is_monotonic_increasing.all()


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    copy=st.sampled_from([leaky_logs.as_it_is, *COPYING]),
    stored=st.sampled_from(list(STORING)),
    seed=st.integers(0, 1000),
)
def test_copying_and_reordering_rows_never_raises_a_score(copy, stored, seed):
    rng = np.random.default_rng(seed)
    log = STORING[stored](copy(coin_flips(rng, students=400), rng))
    assert held_out_auc(log.reset_index(drop=True)) < CHANCE


@pytest.mark.parametrize("copy", [leaky_logs.row_a_skill, leaky_logs.twins])
def test_the_same_logs_fool_a_model_if_their_copies_are_kept(copy, rng):
    log = copy(coin_flips(rng, items=2000), rng)
    assert held_out_auc(log, merge_repeats=False) > CHANCE


@pytest.mark.parametrize(
    "stamp",
    [leaky_logs.slow_when_wrong, leaky_logs.a_day_when_wrong, leaky_logs.no_time_when_wrong],
)
def test_a_responses_own_time_does_not_give_it_away(stamp, rng):
    assert held_out_auc(stamp(coin_flips(rng), rng)) < CHANCE


@pytest.mark.parametrize("copy", COPYING, ids=lambda copy: copy.__name__)
def test_a_log_with_times_reads_as_if_it_had_no_copies(copy, rng):
    log = coin_flips(rng, students=60)
    merged = load_interactions(copy(log, rng))
    assert history(merged) == history(load_interactions(log))
    assert merged.scored.all()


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
    assert held_out_auc(copied) < CHANCE


def test_an_answer_id_marks_a_copy_whose_time_was_written_differently(rng):
    log = coin_flips(rng, students=60).assign(event_id=lambda rows: rows.index)
    later = log["time"] + pd.to_timedelta(rng.integers(1, 9000, size=len(log)), "s")
    merged = load_interactions(pd.concat([log, log.assign(time=later)]))
    assert history(merged) == history(load_interactions(log))


def test_rows_that_stand_once_to_three_times_are_not_scored_twice_in_a_bare_log(rng):
    log = coin_flips(rng, students=400)[["student", "skill", "correct"]]
    log = log.loc[log.index.repeat(rng.integers(1, 4, size=len(log)))]
    assert held_out_auc(log.reset_index(drop=True)) < CHANCE


@pytest.mark.parametrize("hidden", ["two files", "the date"])
def test_ties_that_were_sorted_within_something_unseen_are_shuffled(hidden, rng):
    log = dates_only(coin_flips(rng, students=400))
    if hidden == "two files":
        log = pd.concat([sorted_by(log[::2]), sorted_by(log[1::2])])
    else:
        log = without_times(sorted_by(log))
    assert held_out_auc(log) < CHANCE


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


def test_one_students_order_does_not_turn_anothers_ties_round(rng):
    log = dates_only(coin_flips(rng, students=30))
    reading = Reading(follows=load_interactions(log).precedent)
    first = log[log["student"] == 0]
    others_newest_first = log[log["student"] > 0][::-1]
    together = load_interactions(pd.concat([first, others_newest_first]), reading)
    assert history(together) == history(load_interactions(log))


@pytest.mark.parametrize("stored", ["with times", "dates", "no times", "dates, no items"])
def test_real_answers_keep_their_order_and_are_all_scored(stored):
    log = simulate(students=200).interactions.table.drop(columns="row")
    read = load_interactions(STORING[stored](log))
    assert read.table["row"].tolist() == list(range(len(log)))
    assert read.scored.all() and not read.notes


def test_trying_until_it_is_right_is_neither_sorted_nor_copied(rng):
    log = dates_only(coin_flips(rng))
    log = leaky_logs.with_copies(log, log[log["correct"] == 0].assign(correct=1))
    read = load_interactions(log)
    assert (np.diff(read.table["row"])[np.diff(read.table["student"].cat.codes) == 0] == 1).all()
    assert read.scored.sum() == len(log)


def test_only_the_sorted_part_of_a_log_is_shuffled(rng):
    log = dates_only(coin_flips(rng))
    log = pd.concat([sorted_by(log[log["student"] < 150]), log[log["student"] >= 150]])
    table = load_interactions(log).table
    is_in_order = table.groupby("student", observed=True)["row"].is_monotonic_increasing
    was_sorted = is_in_order.index.astype(int) < 150
    assert not is_in_order[was_sorted].any() and is_in_order[~was_sorted].mean() > 0.8
    assert held_out_auc(log) < CHANCE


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
    scored = load_interactions(twins, Reading(follows=trained.precedent))
    assert scored.table["skill"].tolist() == trained.table["skill"].tolist()[:40] * 2
    assert scored.scored.tolist() == [True] * 40 + [False] * 40


@pytest.mark.parametrize(
    ("bundle", "stored"),
    [
        (leaky_logs.bundles, "with times"),
        (leaky_logs.bundles, "no items"),
        (leaky_logs.bundles_stamped_one_by_one, "with times"),
        (leaky_logs.bundles_to_the_minute, "with times"),
        (leaky_logs.named_bundles, "no times"),
        (leaky_logs.named_bundles, "dates, by outcome"),
    ],
)
def test_one_response_of_each_bundle_is_scored(bundle, stored, rng):
    log = STORING[stored](bundle(coin_flips(rng, students=1200, items=2000), rng))
    dataset = load_dataset(log)
    assert dataset.interactions.scored.sum() == pytest.approx(len(log) / 5, rel=0.03)
    assert f"{dataset.interactions.scored.sum():,} of" in summary(dataset)
    assert held_out_auc(log) < CHANCE


def test_without_its_bundles_the_same_log_fools_a_model(rng):
    log = leaky_logs.named_bundles(coin_flips(rng), rng)
    assert held_out_auc(log, bundle_column="none") > 0.7


def test_a_network_learns_nothing_from_the_other_members_of_a_bundle(rng):
    log = leaky_logs.named_bundles(coin_flips(rng), rng)
    everything = EncodedDataset.of(load_dataset(log, reading=ReadOptions(bundle_column="none")))
    config = ModelConfig.of("dkt", {"batch_size": 16, "learning_rate": 0.02})

    def auc_on_all_members(data):
        fit = Trainer(FitPlan(config=config, max_epochs=4, kernel="reference"), data.training)
        export = Exported([fit.run()], [1]).eval()
        predictions = score_histories(export, everything.fold(TEST))[
            everything.scored(TEST).scored()
        ]
        return auc(everything.answers(TEST), predictions)

    assert auc_on_all_members(EncodedDataset.of(load_dataset(log))) < 0.65
    assert auc_on_all_members(everything) > 0.7


def test_a_column_that_puts_whole_histories_into_one_bundle_must_be_named(rng):
    log = coin_flips(rng, students=10, length=300).assign(bundle_id=1)
    with pytest.raises(InputError, match="--bundle-column none"):
        load_interactions(log)
    assert load_interactions(log, ReadOptions(bundle_column="none")).scored.all()


def test_a_student_of_a_sorted_log_is_scored_in_one_order_alone_and_among_others(rng):
    log = sorted_by(dates_only(coin_flips(rng, length=12)))
    trained = load_interactions(log)
    alone = load_interactions(log[log["student"] == 0], Reading(follows=trained.precedent))
    assert history(alone) == history(trained)[:12]
    assert alone.table["row"].tolist() != list(range(12))


def test_hiding_the_breaks_is_said_and_happens_only_where_they_tell_the_answer(rng):
    telling = EncodedDataset.of(load_dataset(leaky_logs.a_day_when_wrong(coin_flips(rng), rng)))
    assert "--time-is asked" in summary(telling.dataset)
    assert "--time-is asked" not in summary(EncodedDataset.of(load_dataset("demo")).dataset)


def test_a_bundle_that_is_taken_again_is_scored_again(read):
    sitting = "a,p,1,7,{}\na,q,0,7,{}\n"
    rows = sitting.format(10, 10) + sitting.format(50, 50) + sitting.format(90, 95)
    log = read("student,item,correct,bundle_id,timestamp\n" + rows, merge_repeats=False)
    assert log.scored.tolist() == [True, False] * 3


@pytest.mark.parametrize(("column", "flag"), [("bundle_id", None), ("passage", "passage")])
def test_the_item_table_may_give_the_bundles(column, flag, read, write):
    items = write(f"item,skill,{column}\np,s,1\nq,s,1\nr,t,2\n", "items.csv")
    rows = "student,item,correct\na,p,1\na,q,0\na,r,1\n"
    assert read(rows, items=str(items), bundle_column=flag).scored.tolist() == [True, False, True]
    with pytest.raises(InputError, match="no column 'sheet'"):
        read(rows, items=str(items), bundle_column="sheet")


def test_validation_is_small_if_few_of_its_responses_are_scored(rng):
    log = leaky_logs.named_bundles(coin_flips(rng, students=400), rng)
    assert "too small" in load_dataset(log).warnings[0]
    assert not load_dataset(log, reading=ReadOptions(bundle_column="none")).warnings
