"""Random histories, written in each format and read back."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.data.cleaning.stable_sort import stable_order
from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.tables import csv_bytes, write_table
from ktray.errors import InputError
from ktray.storage import Location

quick = settings(max_examples=20, derandomize=True, database=None, deadline=None)
numbers = st.integers(0, 30).map(str)
texts = st.text("aZé0 ,;\t\n\"'=-+@.", min_size=1, max_size=4).map(str.strip).filter(bool)


def histories(ids, most_skills):
    """student → [(item, skills, correct)]"""
    skills = st.lists(ids, min_size=1, max_size=most_skills, unique=True)
    response = st.tuples(ids, skills, st.integers(0, 1))
    return st.dictionaries(ids, st.lists(response, min_size=1, max_size=4), min_size=1, max_size=4)


def expected(log):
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


def lists(history):
    items, skills, answers = zip(*history, strict=True)
    return ",".join(items), ",".join(map("_".join, skills)), ",".join(map(str, answers))


def three_line(log):
    return [line for i, s in enumerate(log) for line in (f"{i},{s}", *lists(log[s])[1:])]


def four_line(log):
    return [line for i, s in enumerate(log) for line in (f"{i},{s}", *lists(log[s]))]


def six_line(log):
    return [line for s in log for line in (f"{s},{len(log[s])}", *lists(log[s]), "NA", "NA")]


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
            cells = (",".join(map(str, one)) for one in zip(*steps[start : start + 3], strict=True))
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
    (folder / "log.txt").write_text("\n".join(writer(log)))
    try:
        found = load_interactions(folder / "log.txt", ReadOptions(merge_repeats=False))
    except InputError as error:
        assert "reads both as" in str(error)
        form = writer.__name__.replace("_", "-")
        found = load_interactions(folder / "log.txt", ReadOptions(format=form, merge_repeats=False))
    assert responses(found) == expected(log)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@quick
@given(log=histories(texts, 3))
def test_any_ids_come_back_from_a_converted_file(name, log, folder, responses):
    original = load_interactions(as_frame(log))
    write_table(canonical_table(original), Location.parse(folder / name))
    found = load_interactions(folder / name)
    assert responses(found) == expected(log)
    pd.testing.assert_frame_equal(canonical_table(found), canonical_table(original))


def test_a_spreadsheet_runs_no_cell_of_a_written_csv():
    frame = pd.DataFrame({"id": ["=SUM(A1)", "@x", "-2+3", "-5", "a=b"], "number": -1.5})
    rows = list(csv.reader(io.StringIO(csv_bytes(frame).decode())))[1:]
    assert rows == [[cell, "-1.5"] for cell in ["'=SUM(A1)", "'@x", "'-2+3", "-5", "a=b"]]


def test_a_long_table_is_written_in_pieces_under_one_header(monkeypatch):
    monkeypatch.setattr("ktray.data.tables._ROWS_AT_ONCE", 2)
    assert csv_bytes(pd.DataFrame({"id": ["a", "b", "=c"]})) == b"id\na\nb\n'=c\n"
    assert csv_bytes(pd.DataFrame({"id": []})) == b"id\n"


def test_a_table_needs_a_known_suffix(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(pd.DataFrame(), Location.parse(tmp_path / "out.json"))


@pytest.mark.parametrize("kind", ["int64", "float64", "datetime64[us]"])
@settings(quick, max_examples=50)
@given(
    st.lists(
        st.tuples(st.integers(0, 2) | st.just(127), st.integers(-(2**63) + 1, 2**63 - 1)),
        min_size=1,
    )
)
def test_rows_are_ordered_as_lexsort_orders_them(kind, rows):
    first, second = np.array(rows * 2).T
    students, keys = first.astype(np.int8), [second % 3, second.astype(kind)]
    for used in ([], keys[1:], keys):
        wanted = np.lexsort([*used[::-1], students])
        assert stable_order(students, used).tolist() == wanted.tolist()
