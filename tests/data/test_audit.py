import numpy as np
import pandas as pd
import pytest

from ktray.data.audit import audit_responses
from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.options import ReadOptions
from ktray.errors import InputError


@pytest.fixture
def coin_flips():
    """1,200 answers, each stored once for each of its two skills."""
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({"order_id": range(1200), "correct": rng.integers(2, size=1200)})
    answers["student"], answers["item"] = answers.index // 30, answers.index % 6
    answers["timestamp"] = 1_700_000_000 + answers.index
    copies = [answers.assign(skill=side + answers["item"].astype(str)) for side in "ab"]
    return pd.concat(copies).sort_values("order_id", kind="stable")


def is_called_inflated(interactions):
    return any("inflated" in warning for warning in audit_responses(interactions))


def test_copies_under_one_answer_id_are_one_response(coin_flips):
    found = load_interactions(coin_flips.drop(columns="timestamp").sample(frac=1, random_state=0))
    table = found.table.sort_values(["student"], key=lambda ids: ids.astype(int), kind="stable")
    assert table["correct"].tolist() == coin_flips["correct"].tolist()[::2]
    assert list(table["skill"].cat.categories) == [f"a{item}~~b{item}" for item in range(6)]
    assert found.merged == {"copy of an answer for another skill": 1200}


@pytest.mark.parametrize("signs", [[], ["item"], ["timestamp"]])
def test_copies_without_an_id_are_merged_unless_a_flag_keeps_them(signs, coin_flips):
    log = coin_flips[["student", "skill", "correct", *signs]]
    merged = load_interactions(log)
    kept = load_interactions(log, ReadOptions(merge_repeats=False))
    assert (len(merged.table), is_called_inflated(merged)) == (1200, False)
    assert (kept.scored.sum(), is_called_inflated(kept)) == (2400, True)


def test_retries_are_never_merged(read, responses):
    log = "student,item,skill,correct\n" + "a,q,x,0\na,q,y,0\n" * 2 + "a,r,x,1\n" * 2
    assert responses(read(log)) == ["a x~~y 0"] * 2 + ["a x 1"] * 2


def test_different_answers_under_one_id_stay_apart(read, responses):
    found = read("order_id,student,skill,correct\n1,a,x,1\n1,a,y,0\n1,a,z,1\n1,b,x,1\n")
    assert responses(found) == ["a x~~z 1", "a y 0", "b x 1"]
    assert "order_id" in found.notes[0]


def test_rows_without_an_id_are_not_copies_of_each_other(read, responses):
    log = "log_id,student,skill,correct\n{0},a,x,1\n,a,y,1\n,a,z,1\n{0},a,w,1\n"
    for answer_id in ("5", "f3a"):
        assert responses(read(log.format(answer_id))) == ["a w~~x 1", "a y 1", "a z 1"]


@pytest.mark.parametrize("digits", [3, 19, 25])
def test_long_answer_ids_stay_distinct_and_in_order(digits, read, responses):
    first = 10 ** (digits - 1) - 1
    rows = f"{first + 2},a,z,1\n,a,w,1\n{first + 1},a,y,1\n{first},a,x,1\n"
    found = read("event_id,student,skill,correct\n" + rows)
    assert responses(found) == ["a x 1", "a y 1", "a z 1", "a w 1"]


def test_answer_ids_that_a_spreadsheet_rounded_merge_nothing(read, responses):
    found = read("log_id,student,skill,correct\n1.70001E+12,a,x,1\n1.70001E+12,a,y,1\n")
    assert responses(found) == ["a x 1", "a y 1"]
    assert "rounded" in found.notes[0]


def test_a_stray_pair_among_thousands_is_no_leak(coin_flips):
    log = coin_flips.drop(columns=["order_id", "timestamp"])
    kept = load_interactions(pd.concat([log[:2], log[2::2]]), ReadOptions(merge_repeats=False))
    assert not is_called_inflated(kept)


def test_ordinary_names_raise_no_doubt(read):
    log = "student,skill,correct,time_taken\na,Area of squares,1,3\na,Area,1,3\nb,1.10,0,2\n"
    assert audit_responses(read(log)) == ()


def test_a_column_that_is_no_answer_id_merges_nothing(coin_flips):
    log = coin_flips.assign(order_id=coin_flips["order_id"] % 2)
    found = load_interactions(log, ReadOptions(merge_repeats=False))
    assert len(found.table) == 2400
    assert "'order_id' merges no rows" in found.notes[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("student,skill,correct\na,Area,1\na,area,1\n", "'Area' and 'area'"),
        ("student,skill,correct\nO'Neil Bo,x,1\nO’Neil\xa0Bo.,x,1\n", "different students"),
        ("student,skill,correct\na,x,1\na,,1\n", "50% of the answers were dropped"),
    ],
)
def test_what_inflates_no_score_is_a_warning(content, words, read):
    (warning,) = audit_responses(read(content))
    assert words in warning


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("student,skill,correct\n1.23457E+11,x,1\n", "rounded"),
        ("student,skill,correct\na,x;y,1\na,x,1\n", "--skill-separator ';'"),
        ("student,skill,correct\na,51 131,1\n", "--skill-separator ' '"),
    ],
)
def test_what_would_make_a_score_wrong_stops_a_search(content, words, write):
    with pytest.raises(InputError, match=words):
        load_dataset(write(content))


@pytest.mark.parametrize("placeholder", ["NULL", "null", "\\N", "#N/A", "nan", "None"])
def test_a_placeholder_is_an_empty_cell(placeholder, read, responses):
    log = read(f"student,skill,correct\n{placeholder},x,1\na,{placeholder},0\nNull,x,1\n")
    assert responses(log) == ["Null x 1"]
    assert log.dropped == {"no student": 1, "no skill": 1}


def test_na_is_empty_only_among_numbers(read):
    rows = "student,skill,correct\n{},x,1\n{},x,1\n{},x,1\nNA,x,1\n"
    assert "NA" not in read(rows.format(1, 2, 3)).students
    assert "NA" in read(rows.format("AB", "CD", "EF")).students


def test_a_whole_number_is_one_id_however_it_is_written(read, write, responses):
    log = read("student,skill,correct\n12.0,1.0~~2.0~~3.0,1\n12,1.10,0\n012,1,1\n")
    assert responses(log) == ["012 1 1", "12 1~~2~~3 1", "12 1.10 0"]
    items = write("item,skill\n7,x\n8.0,y\n", "items.csv")
    joined = read("student,item,correct\na,7.0,1\na,8,0\n", items=items)
    assert responses(joined) == ["a x 1", "a y 0"]


def test_a_small_validation_set_is_pointed_out_and_the_demo_is_clean(coin_flips):
    assert "too small to tell trials apart" in load_dataset(coin_flips).warnings[0]
    assert load_dataset("demo").warnings == ()
