"""Random histories, written in each format and read back."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.tables import write_table
from ktray.errors import InputError
from ktray.storage import Location

quick = settings(max_examples=20, derandomize=True, database=None, deadline=None)
numbers = st.integers(0, 30).map(str)
texts = st.text("aZé0 ,;\t\n\"'=-+@.", min_size=1, max_size=4).map(str.strip).filter(bool)


def histories(ids, most_skills):
    """Return a strategy for logs of the form student → [(item, skills, correct)]."""
    skills = st.lists(ids, min_size=1, max_size=most_skills, unique=True)
    response = st.tuples(ids, skills, st.integers(0, 1))
    return st.dictionaries(ids, st.lists(response, min_size=1, max_size=4), min_size=1, max_size=4)


def expected_responses(log):
    return [
        f"{student} {'~~'.join(sorted(skills))} {correct}"
        for student in sorted(log)
        for _, skills, correct in log[student]
    ]


def as_frame(log):
    rows = [
        (student, item, "~~".join(skills), correct, 1_700_000_000 + step)
        for student, history in log.items()
        for step, (item, skills, correct) in enumerate(history)
    ]
    return pd.DataFrame(rows[::-1], columns=["student", "item", "skill", "correct", "time"])


def list_lines(history):
    """Return one history as three comma-separated lines: items, skills and answers."""
    items, skill_lists, answers = zip(*history, strict=True)
    skills = ["_".join(skill_list) for skill_list in skill_lists]
    return [",".join(items), ",".join(skills), ",".join(str(answer) for answer in answers)]


def three_line(log):
    lines = []
    for index, (student, history) in enumerate(log.items()):
        _, skills, answers = list_lines(history)
        lines += [f"{index},{student}", skills, answers]
    return lines


def four_line(log):
    lines = []
    for index, (student, history) in enumerate(log.items()):
        lines += [f"{index},{student}", *list_lines(history)]
    return lines


def six_line(log):
    lines = []
    for student, history in log.items():
        lines += [f"{student},{len(history)}", *list_lines(history), "NA", "NA"]
    return lines


def pykt_sequences(log):
    lines = ["fold,uid,questions,concepts,responses,selectmasks,is_repeat"]
    for student, history in log.items():
        steps = [
            (item, skill, correct, 1, min(index, 1))
            for item, skills, correct in history
            for index, skill in enumerate(skills)
        ]
        steps += [(-1,) * 5] * (-len(steps) % 3)
        for start in range(0, len(steps), 3):
            columns = zip(*steps[start : start + 3], strict=True)
            cells = [",".join(map(str, column)) for column in columns]
            lines.append(f"0,{student}," + ",".join(f'"{cell}"' for cell in cells))
    return lines


def assistments(log):
    answers = [(student, *response) for student in log for response in log[student]]
    rows = [
        (skill, f"{order},{student},{item},1,{correct},{skill}")
        for order, (student, item, skills, correct) in enumerate(answers)
        for skill in skills
    ]
    return ["order_id,user_id,problem_id,original,correct,skill_id", *(r for _, r in sorted(rows))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trips")


@pytest.mark.parametrize(
    ("writer", "most_skills"),
    [(three_line, 1), (four_line, 1), (six_line, 3), (pykt_sequences, 3), (assistments, 3)],
)
@quick
@given(data=st.data())
def test_histories_come_back_from_each_layout(writer, most_skills, data, folder, responses):
    log = data.draw(histories(numbers, most_skills))
    (folder / "log.txt").write_text("\n".join(writer(log)), encoding="utf-8")
    try:
        interactions = load_interactions(folder / "log.txt", ReadOptions(merge_repeats=False))
    except InputError as error:
        assert "reads both as" in str(error)
        form = writer.__name__.replace("_", "-")
        interactions = load_interactions(
            folder / "log.txt", ReadOptions(format=form, merge_repeats=False)
        )
    assert responses(interactions) == expected_responses(log)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@quick
@given(log=histories(texts, 3))
def test_any_ids_come_back_from_a_converted_file(name, log, folder, responses):
    original = load_interactions(as_frame(log))
    write_table(canonical_table(original), Location.parse(folder / name))
    interactions = load_interactions(folder / name)
    assert responses(interactions) == expected_responses(log)
    pd.testing.assert_frame_equal(canonical_table(interactions), canonical_table(original))
