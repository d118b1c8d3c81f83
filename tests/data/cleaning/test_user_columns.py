import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.errors import InputError

LOG = (
    "student,item,skill,correct,time,Time Taken,school,class_id\n"
    "b,q1,x,1,2,NA,North,07\na,q2,x,0,9,1.5,,7\na,q1,x,1,3,,none,7\n"
)


def cells(interactions, column):
    return [None if pd.isna(cell) else cell for cell in interactions.table[column]]


def test_named_columns_follow_their_rows_as_numbers_or_categories(read):
    interactions = read(LOG, known_before="school,class_id", known_after=["time_taken"])
    assert interactions.user_columns == ["before:school", "before:class_id", "after:time_taken"]
    assert cells(interactions, "before:school") == ["none", None, "North"]
    assert cells(interactions, "before:class_id") == ["7", "7", "07"]
    assert cells(interactions, "after:time_taken") == [None, 1.5, None]


@pytest.mark.parametrize("name", ["first_action", "mastery_level", "error_type", "Schwierigkeit"])
def test_a_name_that_is_not_known_is_suggested_as_known_after(name, read):
    assert read(f"student,skill,correct,{name}\na,x,1,1\n").unused == {name: "--known-after"}


def test_no_column_is_used_unless_named_and_each_gets_a_suggestion(read):
    interactions = read(LOG, known_before="school")
    assert interactions.user_columns == ["before:school"]
    assert interactions.unused == {"Time Taken": "--known-after", "class_id": "--known-before"}


@pytest.mark.parametrize(
    ("table", "skill"), [("item,level\nq1,\nq1,3\n", "x"), ("item,level,kc\nq1,3,y\nq2,,y\n", "y")]
)
def test_the_item_table_gives_attributes_with_skills_or_without(table, skill, read, write):
    interactions = read(LOG, items=write(table, "items.csv"), known_before="level")
    assert cells(interactions, "before:level") == [3, None, 3]
    assert interactions.skills == [skill]


def test_typed_cells_read_as_their_text_does(read):
    frame = pd.DataFrame({"student": "a", "skill": "x", "correct": [1, 0], "timed": [True, False]})
    frame["took"] = pd.to_timedelta([1500, None], "ms")
    typed = load_interactions(frame, ReadOptions(known_after="timed,took"))
    text = "student;skill;correct;timed;took\na;x;1;True;1,5\na;x;0;False;\n"
    assert typed.table.equals(read(text, known_after="timed,took").table)


@pytest.mark.parametrize(
    "texts",
    [("1,200.5", "1,300"), ("1.200,5", "1.300"), ("1\xa0200,5", "1 300"), ("1200.5", "１３００")],
)
def test_thousands_separators_are_inferred_from_the_whole_column(texts, read):
    rows = "".join(f"a;x;1;{text}\n" for text in texts)
    interactions = read(f"student;skill;correct;took\n{rows}", known_after="took")
    assert cells(interactions, "after:took") == [1200.5, 1300]


def test_the_durations_of_the_six_line_format_can_be_named(read):
    interactions = read("u1,2\n7,8\nNA\n1,0\n20,10\n5,6\n", known_after="duration")
    assert cells(interactions, "after:duration") == [6, 5]


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        (["1"], {"known_after": "hints"}, "no column 'hints', which --known-after.*'extra'"),
        (["1"], {"known_before": "extra", "known_after": "Extra"}, "'extra' twice"),
        (["1"], {"known_before": "correct"}, "names the outcome"),
        (["1"], {"time_is": "now"}, "--time-is is 'now'"),
        (["", "NA"], {"known_before": "extra"}, "is empty"),
        (["7", '"1,200"'], {"known_after": "extra"}, "line 3: 'extra'.*'1,200'"),
        ([*range(30), "12s"], {"known_after": "extra"}, "line 32: 'extra'.*'12s'"),
        ([f"c{n}" for n in range(10_001)], {"known_before": "extra"}, "10,001 categories"),
    ],
)
def test_a_column_that_cannot_be_used_is_refused(values, flags, message, read):
    rows = "".join(f"a,x,1,{value}\n" for value in values)
    with pytest.raises(InputError, match=message):
        read(f"student,skill,correct,extra\n{rows}", **flags)


def test_the_layout_says_what_its_time_stamps_unless_the_flag_does(read):
    log = "studentId,skill,problemId,startTime,endTime,correct\n8,area,1,200,300,0\n"
    assert read(log).time_is == read(LOG, time_is="asked").time_is == "asked"
    assert read(log, time_column="endTime").time_is == read(LOG).time_is == "answered"
    assert read(log, time_is="answered").time_is == "answered"
