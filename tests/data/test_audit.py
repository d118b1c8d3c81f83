import numpy as np
import pandas as pd
import pytest

from ktray.data.audit import audit_responses
from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.options import ReadOptions


@pytest.fixture
def coin_flips():
    """1,200 answers, each stored once for each of its two skills."""
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({"order_id": range(1200), "correct": rng.integers(2, size=1200)})
    answers["student"], answers["item"] = answers.index // 30, answers.index % 6
    answers["timestamp"] = 1_700_000_000 + answers.index
    copies = [answers.assign(skill=side + answers["item"].astype(str)) for side in "ab"]
    return pd.concat(copies).sort_values("order_id", kind="stable")


def warns_of_repeats(interactions):
    return any("repeated answers" in warning for warning in audit_responses(interactions))


def test_copies_under_one_answer_id_are_one_response(coin_flips):
    found = load_interactions(coin_flips.drop(columns="timestamp").sample(frac=1, random_state=0))
    table = found.table.sort_values(["student"], key=lambda ids: ids.astype(int), kind="stable")
    assert table["correct"].tolist() == coin_flips["correct"].tolist()[::2]
    assert list(table["skill"].cat.categories) == [f"a{item}~~b{item}" for item in range(6)]
    assert found.merged == {"copy of an answer for another skill": 1200}
    assert not warns_of_repeats(found)


@pytest.mark.parametrize("signs", [[], ["item"], ["timestamp"]])
def test_copies_without_an_id_are_suspected_and_merged_on_request(signs, coin_flips):
    log = coin_flips[["student", "skill", "correct", *signs]]
    kept, merged = load_interactions(log), load_interactions(log, ReadOptions(merge_repeats=True))
    assert (len(kept.table), warns_of_repeats(kept)) == (2400, True)
    assert (len(merged.table), warns_of_repeats(merged)) == (1200, False)


def test_a_log_exported_twice_is_suspected(coin_flips):
    log = coin_flips.drop(columns="order_id").assign(skill="x")
    assert warns_of_repeats(load_interactions(log))


def test_retries_are_never_merged(read, responses):
    log = "student,item,skill,correct\n" + "a,q,x,0\na,q,y,0\n" * 2 + "a,r,x,1\n" * 2
    assert responses(read(log, merge_repeats=True)) == ["a x~~y 0"] * 2 + ["a x 1"] * 2


def test_different_answers_under_one_id_stay_apart(read, responses):
    found = read("order_id,student,skill,correct\n1,a,x,1\n1,a,y,0\n1,a,z,1\n1,b,x,1\n")
    assert responses(found) == ["a x~~z 1", "a y 0", "b x 1"]
    assert "order_id" in found.warnings[0]


def test_rows_without_an_id_are_not_copies_of_each_other(read, responses):
    log = "log_id,student,skill,correct\n{0},a,x,1\n,a,y,1\n,a,z,1\n{0},a,w,1\n"
    for answer_id in ("5", "f3a"):
        assert responses(read(log.format(answer_id))) == ["a w~~x 1", "a y 1", "a z 1"]


def test_a_column_that_is_no_answer_id_is_set_aside(coin_flips):
    found = load_interactions(coin_flips.assign(order_id=coin_flips["order_id"] % 2))
    assert len(found.table) == 2400
    assert "'order_id' is not used" in found.warnings[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "user_id,content_id,task_container_id,answered_correctly\n"
            "1,5,0,1\n1,6,0,1\n1,7,1,0\n2,7,1,0\n",
            "1 responses (25.0%) follow another in the same bundle",
        ),
        ("student,skill,correct\n1.23457E+11,x,1\n", "rounded"),
        ("student,skill,correct\na,NULL,1\n", "'NULL' is taken as a skill"),
        ("student,skill,correct\na,Area,1\na,area,1\n", "'Area' and 'area'"),
        ("student,skill,correct\na,x,1\na,,1\n", "50% of the answers were dropped"),
        ("student,skill,correct\na,x,0.5\n", "--pass-mark"),
        ("student,skill,correct,Done on\na,x,1,2025-01-01\n", "--time-column"),
        ("student,skill,correct,time\na,x,1,40\na,x,1,12\n", "--time-column none"),
    ],
)
def test_what_is_doubtful_is_said(content, words, read):
    (warning,) = audit_responses(read(content))
    assert words in warning


def test_a_small_validation_set_is_pointed_out_and_the_demo_is_clean(coin_flips):
    assert "too small to tell trials apart" in load_dataset(coin_flips).warnings[0]
    assert load_dataset("demo").warnings == ()
