import numpy as np
import pandas as pd
import pytest

from ktray.data.dataset import examine, load_dataset, load_interactions, summary
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.sequences.vocabulary import Vocabulary


def log_of(students, **columns):
    """Make a log in which each student answers wrongly and then rightly."""
    frame = pd.DataFrame({"student": np.repeat(list(students), 2), "skill": "x"})
    return frame.assign(**{"correct": frame.index % 2, **columns})


def fold_of_student(dataset):
    return dict(zip(dataset.interactions.students, dataset.folds.tolist(), strict=True))


def test_a_fifth_tests_and_the_rest_fall_evenly_into_folds():
    folds = load_dataset(log_of(range(10_000))).folds
    assert np.bincount(folds - TEST) / 10_000 == pytest.approx([0.2, *[0.16] * 5], abs=0.015)


def test_a_growing_log_moves_nobody_and_another_seed_does():
    small = fold_of_student(load_dataset(log_of(range(100))))
    assert small.items() <= fold_of_student(load_dataset(log_of(range(300, -1, -1)))).items()
    assert small != fold_of_student(load_dataset(log_of(range(100)), split_seed=1))


def test_the_split_never_changes_between_versions():
    assert examine(log_of("abcdefghij")).folds.tolist() == [3, 2, 3, 1, 0, 3, 3, -1, 4, 0]


def test_ready_made_files_settle_the_split():
    folds = fold_of_student(load_dataset(log_of(range(100)), valid=log_of("v"), test=log_of("t")))
    assert folds.pop("v") == 0
    assert folds.pop("t") == TEST
    assert set(folds.values()) == {1, 2, 3, 4}


def test_a_part_without_a_file_is_drawn_from_the_training_file():
    with_test = fold_of_student(load_dataset(log_of(range(100)), test=log_of("t")))
    with_valid = fold_of_student(load_dataset(log_of(range(100)), valid=log_of("v")))
    assert with_test.pop("t") == TEST
    assert set(with_test.values()) == {0, 1, 2, 3, 4}
    assert with_valid.pop("v") == 0
    assert set(with_valid.values()) == {TEST, 1, 2, 3, 4}


def test_a_student_in_two_files_is_reported_and_only_held_out():
    dataset = load_dataset(log_of(range(100)), test=log_of([7, 500]))
    assert fold_of_student(dataset)["7"] == TEST
    assert dataset.interactions.dropped == {"student is held out": 2}
    assert "student '7' is shared" in dataset.interactions.notes[0]


def test_unnamed_students_of_several_files_stay_apart(write):
    train, test = (write("2\n4,4\n0,1\n", name) for name in ("a/log.csv", "b/log.csv"))
    assert list(fold_of_student(examine(train, test=write("1\n4\n0\n", "t.csv")))) == [
        "log:1",
        "t:1",
    ]
    assert examine(train, test=test).interactions.dropped == {}


def test_a_fold_column_is_honoured_and_survives_conversion():
    log = log_of(range(10, 70), fold=np.arange(120) // 2 % 6 - 1)
    dataset = load_dataset(log)
    assert dataset.folds.tolist() == log["fold"][::2].tolist()
    assert load_dataset(canonical_table(dataset.interactions)).split_hash == dataset.split_hash


def test_a_fold_column_that_cuts_through_students_is_reported():
    dataset = examine(log_of("a", fold=[3, -1]))
    assert dataset.folds.tolist() == [TEST]
    assert "does not split by student" in dataset.interactions.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": "missing.csv"}, "missing.csv"),
        ({"data": "assist2008"}, "assist2009"),
        ({"data": "demo", "test": "a.csv"}, "its own split"),
        ({"data": log_of(range(9))}, "too few students: 9"),
        ({"data": log_of(range(50), correct=1)}, "All answers in dataframe are correct"),
        ({"data": log_of(range(50)), "test": log_of("t", correct=0)}, "test set .* wrong"),
        ({"data": log_of(range(50), fold=TEST)}, "none falls in the training set"),
        ({"data": log_of(range(50), item="q"), "test": log_of("t")}, "same columns"),
    ],
)
def test_data_that_cannot_be_searched_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        load_dataset(**arguments)


@pytest.mark.parametrize(
    ("limit", "skills", "message"),
    [
        ("MAX_ROWS", "xxxx", "more than 3 rows"),
        ("MAX_SKILLS", "wxyz", "more than 3 distinct skills"),
        ("MAX_SKILLS_PER_RESPONSE", ["w~~x~~y~~z"], "with 4 skills"),
    ],
)
def test_limits_are_stated(limit, skills, message, read, monkeypatch):
    log = "student,skill,correct\n" + "".join(f"a,{skill},1\n" for skill in skills)
    monkeypatch.setattr(f"ktray.data.limits.{limit}", 4)
    read(log)
    monkeypatch.setattr(f"ktray.data.limits.{limit}", 3)
    with pytest.raises(InputError, match=message):
        read(log)


def test_a_file_far_over_the_limit_is_refused_by_its_size(read, monkeypatch):
    monkeypatch.setattr("ktray.data.limits.MAX_ROWS", 10)
    rows = ["a,x,1\n"] * 100
    with pytest.raises(InputError, match="by its size"):
        read("student,skill,correct\n" + "".join(rows))


def test_the_summary_says_what_was_dropped():
    text = summary(load_dataset(log_of(range(50), skill=["x"] * 99 + [None])))
    assert "50 students, 99 responses, 1 skills" in text
    assert "1 (no skill)" in text


def test_ids_that_the_vocabularys_students_never_met_are_unknown():
    rows = [
        ("a", "q", "y~~x"),
        ("a", "q", "w"),
        ("a", None, "x"),
        ("b", "r", "z"),
        ("b", "q", "x~~z"),
    ]
    frame = pd.DataFrame(rows, columns=["student", "item", "skill"]).assign(correct=1)
    interactions = load_interactions(frame, ReadOptions(merge_repeats=False))
    vocabulary = Vocabulary.of(interactions, np.array([0]))
    assert vocabulary.skills == {"w": 1, "x": 2, "y": 3}
    assert vocabulary.item_skills == {"q": ["w", "x", "y"]}

    histories = vocabulary.encode(interactions)
    assert histories.sets[histories.skill_set].tolist() == [
        [2, 3],
        [1, -1],
        [2, -1],
        [0, -1],
        [2, 0],
    ]
    assert histories.skill_set[3] == 0
    assert histories.item.tolist() == [1, 1, 0, 0, 1]
    assert histories.offsets.tolist() == [0, 3, 5]
    assert Vocabulary.from_json(vocabulary.to_json()[:-1] + ', "later": 1}') == vocabulary


def test_the_converted_table_keeps_a_ready_made_split():
    log = canonical_table(load_dataset("demo").interactions)
    number = log["student"].cat.codes
    from_files = load_dataset(
        log[number >= 200], valid=log[number < 50], test=log[number.between(50, 199)]
    )
    converted = load_dataset(canonical_table(from_files.interactions))
    assert converted.split_hash == from_files.split_hash


def test_the_demo_keeps_its_released_data_hash_until_a_column_is_named():
    assert examine("demo").data_hash == "88df85c7579f31af"
    assert examine("demo", reading=ReadOptions(known_after="hints")).data_hash != "88df85c7579f31af"
