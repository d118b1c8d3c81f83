import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from ktray.data.interactions import CleaningRules
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.errors import InputError


def log_of(outcomes, column="result"):
    skills = [f"k{row}" for row in range(len(outcomes))]
    return pd.DataFrame({"student": "a", "skill": skills, column: outcomes})


def grades(log, reading):
    return load_interactions(log, reading).table["correct"].tolist()


def remembered(training_log, flags=None, **trained_flags):
    """Make the reading of a new log for a model that was trained with these flags."""
    trained = load_interactions(training_log, ReadOptions(**trained_flags))
    return Reading.with_remembered_options(
        flags or ReadOptions(), trained.options.non_default_options, trained.inferred_options
    )


@pytest.mark.parametrize(
    ("outcomes", "values", "expected"),
    [
        (["1.0", "2.0"], "1", [1, 0]),
        (["Good", "again", "EASY"], "good, easy", [1, 0, 1]),
        ([True, False], [False], [0, 1]),
        ([-1, 0, 1], [1], [0, 0, 1]),
    ],
)
def test_correct_values_name_the_right_outcomes(outcomes, values, expected):
    assert grades(log_of(outcomes), ReadOptions(correct_values=values)) == expected


def test_no_pass_mark_is_advised_for_two_codes():
    with pytest.raises(InputError, match="--correct-values") as error:
        load_interactions(log_of([1, 2]))
    assert "--pass-mark" not in str(error.value)


@pytest.mark.parametrize(
    ("outcomes", "flags"),
    [
        (["A", "B"], {}),
        ([0.2, 0.8], {}),
        ([-1, 0, 1], {}),
        ([-1, 0, 1], {"pass_mark": 1}),
        ([-1, 35, 80], {"pass_mark": 50}),
        ([1, 2], {"pass_mark": 50}),
        ([1, 2], {"correct_values": "3"}),
        ([1, 2], {"correct_values": "1", "pass_mark": 2}),
    ],
)
def test_outcomes_in_doubt_are_refused(outcomes, flags):
    with pytest.raises(InputError, match="--correct-values"):
        load_interactions(log_of(outcomes), ReadOptions(**flags))


def test_minus_one_is_a_score_on_a_scale_that_has_it():
    assert grades(log_of([-1, 1]), ReadOptions(pass_mark=1)) == [0, 1]
    assert grades(log_of([-1, 0]), remembered(log_of([-2, -1, 0, 1]), pass_mark=1)) == [0, 0]
    assert grades(log_of([-1, 0, 1]), Reading(pass_mark=1, rules=CleaningRules.FORMAT_2)) == [
        0,
        0,
        1,
    ]


def test_moodle_states_need_no_flag():
    states = ["todo", "complete", "gradedright", "gradedpartial", "mangrwrong", "gaveup"]
    log = load_interactions(log_of(states, "state"))
    assert log.table["correct"].tolist() == [1, 0, 0]
    assert log.dropped == {"not graded": 3}


def test_a_moodle_log_with_no_usable_grade_is_refused():
    log = log_of(["todo", "gradedright"], "state").assign(skill=["x", None])
    with pytest.raises(InputError, match=r"no responses.*not graded"):
        load_interactions(log)


def test_remembered_correct_values_hold_for_the_codes_of_training_alone():
    reading = remembered(log_of([1, 2], "correct"), correct_values="2")
    assert grades(log_of([1, 1], "correct"), reading) == [0, 0]
    assert grades(log_of([0, 1], "correct"), reading) == [0, 1]
    assert grades(log_of([1, 1], "outcome"), reading) == [1, 1]
    with pytest.raises(InputError, match="--correct-values"):
        grades(log_of([5, 6], "correct"), reading)


def test_a_pass_mark_replaces_remembered_correct_values():
    reading = remembered(log_of([1, 2]), ReadOptions(pass_mark=2), correct_values="1")
    assert grades(log_of([1, 2]), reading) == [0, 1]


def test_a_remembered_pass_mark_that_nobody_reaches_must_be_given_again():
    training_log = log_of([40, 70])
    with pytest.raises(InputError, match="--correct-values"):
        grades(log_of([4, 7]), remembered(training_log, pass_mark=60))
    confirmed = remembered(training_log, ReadOptions(pass_mark=60), pass_mark=60)
    assert grades(log_of([4, 7]), confirmed) == [0, 0]
