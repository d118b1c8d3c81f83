import numpy as np
import pandas as pd
import pytest

from ktray.data.audit import audit_responses
from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions


@pytest.fixture
def coin_flips():
    """1,200 answers, each stored once for each of its two skills."""
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({"order_id": range(1200), "correct": rng.integers(2, size=1200)})
    answers["student"] = answers.index // 30
    answers["item"] = answers.index % 6
    answers["timestamp"] = 1_700_000_000 + answers.index
    copies = [answers.assign(skill=prefix + answers["item"].astype(str)) for prefix in "ab"]
    return pd.concat(copies).sort_values("order_id", kind="stable")


def is_called_inflated(interactions):
    return any("inflated" in warning for warning in audit_responses(interactions))


def test_copies_under_one_answer_id_are_one_response(coin_flips):
    interactions = load_interactions(
        coin_flips.drop(columns="timestamp").sample(frac=1, random_state=0)
    )
    table = interactions.table.sort_values(
        ["student"], key=lambda ids: ids.astype(int), kind="stable"
    )
    assert table["correct"].tolist() == coin_flips["correct"].tolist()[::2]
    assert list(table["skill"].cat.categories) == [f"a{item}~~b{item}" for item in range(6)]
    assert interactions.merged == {"copy of an answer for another skill": 1200}


@pytest.mark.parametrize("other_columns", [[], ["item"], ["timestamp"]])
def test_copies_without_an_id_are_merged_unless_a_flag_keeps_them(other_columns, coin_flips):
    log = coin_flips[["student", "skill", "correct", *other_columns]]
    merged = load_interactions(log)
    kept = load_interactions(log, ReadOptions(merge_repeats=False))
    assert (len(merged.table), is_called_inflated(merged)) == (1200, False)
    assert (kept.scored.sum(), is_called_inflated(kept)) == (2400, True)


def test_retries_are_never_merged(read, responses):
    rows = ["a,q,x,0", "a,q,y,0", "a,q,x,0", "a,q,y,0", "a,r,x,1", "a,r,x,1"]
    log = "student,item,skill,correct\n" + "\n".join(rows) + "\n"
    assert responses(read(log)) == ["a x~~y 0"] * 2 + ["a x 1"] * 2


def test_different_answers_under_one_id_stay_apart(read, responses):
    interactions = read("order_id,student,skill,correct\n1,a,x,1\n1,a,y,0\n1,a,z,1\n1,b,x,1\n")
    assert responses(interactions) == ["a x~~z 1", "a y 0", "b x 1"]
    assert "order_id" in interactions.notes[0]


def test_rows_without_an_id_are_not_copies_of_each_other(read, responses):
    log = "log_id,student,skill,correct\n{0},a,x,1\n,a,y,1\n,a,z,1\n{0},a,w,1\n"
    for answer_id in ("5", "f3a"):
        assert responses(read(log.format(answer_id))) == ["a w~~x 1", "a y 1", "a z 1"]


@pytest.mark.parametrize("digits", [3, 19, 25])
def test_long_answer_ids_stay_distinct_and_in_order(digits, read, responses):
    first = 10 ** (digits - 1) - 1
    rows = f"{first + 2},a,z,1\n,a,w,1\n{first + 1},a,y,1\n{first},a,x,1\n"
    interactions = read("event_id,student,skill,correct\n" + rows)
    assert responses(interactions) == ["a x 1", "a y 1", "a z 1", "a w 1"]


def test_answer_ids_that_a_spreadsheet_rounded_merge_nothing(read, responses):
    interactions = read("log_id,student,skill,correct\n1.70001E+12,a,x,1\n1.70001E+12,a,y,1\n")
    assert responses(interactions) == ["a x 1", "a y 1"]
    assert "rounded" in interactions.notes[0]


def test_a_stray_pair_among_thousands_is_no_leak(coin_flips):
    log = coin_flips.drop(columns=["order_id", "timestamp"])
    kept = load_interactions(pd.concat([log[:2], log[2::2]]), ReadOptions(merge_repeats=False))
    assert not is_called_inflated(kept)


def test_a_column_that_is_no_answer_id_merges_nothing(coin_flips):
    log = coin_flips.assign(order_id=coin_flips["order_id"] % 2)
    interactions = load_interactions(log, ReadOptions(merge_repeats=False))
    assert len(interactions.table) == 2400
    assert "'order_id' merges no rows" in interactions.notes[0]
