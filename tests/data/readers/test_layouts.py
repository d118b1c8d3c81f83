"""Known layouts, line formats and item tables are recognised, and unreadable tables refused."""

import sqlite3
from contextlib import closing

import pytest

from ktray.data.dataset import load_interactions
from ktray.data.reading import Reading
from ktray.errors import InputError

DATASHOP = "Anon Student Id\tProblem Name\tStep Name\tCorrect First Attempt\t"
EXPORTS = {
    "ASSISTments 2012": (
        "problem_log_id,skill,problem_id,user_id,start_time,correct,skill_id,actions\n"
        '1,Area,5,9,2012-09-28 15:11:27.5,0.5,3,"a\nb"\n2,Mean,6,9,2012-09-01 10:00:00,1,4,\n',
        ["9 4 1", "9 3 0"],
    ),
    "ASSISTments 2017": (
        "studentId,skill,problemId,startTime,correct\n8,square_root,1,200,0\n8,area,2,100,1\n",
        ["8 area 1", "8 square_root 0"],
    ),
    "DataShop": (f'{DATASHOP}KC(SubSkills)\ns\tP\t"x\t1\t"b, c~~a"\n', ["s a~~b, c 1"]),
    "Junyi": (
        "user_id,exercise,time_done,time_taken,correct\n1,add,20,1,true\n1,sub,10,2,false\n",
        ["1 sub 0", "1 add 1"],
    ),
    "Eedi": (
        "QuestionId,UserId,AnswerId,IsCorrect,DateAnswered\n"
        "5,1,1,1,2020-01-02 10:00:00.000\n6,1,2,0,2020-01-01 10:00:00.000\n",
        ["1 6 0", "1 5 1"],
    ),
    "Gervet et al.": (
        "user_id\titem_id\ttimestamp\tcorrect\tskill_id\n1\t9\t0\t1\t4\n1\t2\t0\t0\t3\n",
        ["1 4 1", "1 3 0"],
    ),
    "six-line": ("Exported today\nu1,2\n7,8\nNA\n1,0\n20,10\nNA\n", ["u1 8 0", "u1 7 1"]),
    "three-line": ("0\n\n\n2;;\n4;5;\n1;0;\n", ["2 4 1", "2 5 0"]),
}


@pytest.mark.parametrize("layout", EXPORTS)
def test_an_export_is_recognised(layout, read, responses):
    content, expected = EXPORTS[layout]
    interactions = read(content)
    assert (interactions.layout, responses(interactions)) == (layout, expected)


def test_skill_names_are_kept(read):
    assert read(EXPORTS["ASSISTments 2012"][0]).skill_names == {"3": "Area", "4": "Mean"}


def test_several_skill_models_without_a_default_are_shown(read):
    with pytest.raises(InputError, match=r"'KC \(A\)', 'KC \(B\)'.*--skill-column"):
        read(f"{DATASHOP}KC (A)\tKC (B)\ns\tP\tx\t1\ta\tb\n")


@pytest.mark.parametrize(
    "table",
    [
        "question_id,bundle_id,tags\n1,1,51 131\n2,2,\n",
        'QuestionId,SubjectId\n1,"[51, 131]"\n',
        "name,topic\n1,51\n1,131\n",
    ],
)
def test_skills_come_from_an_item_table(table, read, write, responses):
    interactions = read(
        "student,item,correct\na,1,1\na,2,0\n", items=str(write(table, "items.csv"))
    )
    assert (responses(interactions), interactions.dropped) == (["a 131~~51 1"], {"no skill": 1})


def test_an_item_table_for_other_items_is_refused(read, write):
    with pytest.raises(InputError, match="No item"):
        read("student,item,correct\na,1,1\n", items=str(write("item,skill\n2,x\n", "items.csv")))


def test_dropped_rows_are_counted_by_reason(read):
    interactions = read("student,skill,correct\na,x,1\n,x,1\na,,1\na,x,\na,x,NA\n,,\n")
    assert interactions.dropped == {"blank": 1, "no student": 1, "no skill": 1, "no outcome": 2}


def test_lines_that_fit_two_formats_need_the_flag(read, responses):
    content = "0,2\n4,5\n1,0\n1,1\n6,7\n0,1\n"
    with pytest.raises(InputError, match=r"three-line and six-line.*--format"):
        read(content)
    assert responses(read(content, format="three-line")) == ["1 6 0", "1 7 1", "2 4 1", "2 5 0"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n4\n1\n\n3\n4,5\n1,0\n", "line 6: 2 skills, not 3"),
        ("1\n4\n1\n2\n4,5\n", "line 4: the file ends"),
        ("1\n4\n1\n2\n4,5\n1,7\n", "line 6: the outcome '7'"),
        ('uid,concepts,responses\n1,4,1\n2,"4,5",1\n', "line 3: 1 responses, but 2 concepts"),
        ('uid,concepts,responses\n1,"4,5","1,0"\n2,4,7\n', "line 3: the outcome '7'"),
        ('uid,concepts,responses,selectmasks\n1,"4,5","1,0","-1,1"\n', r"test\.csv"),
    ],
)
def test_a_fault_in_a_list_is_named_with_its_line(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("table", "skills"),
    [
        ("id,skill\n1,x\n2,y\n", "xy"),
        ("id,question,skill\n1,2,x\n2,1,y\n3,1+1,z\n", "xy"),
        ("ID,problem,skill\n1,2,x\n2,7,y\n", "xy"),
        ("id,question,skill\n1,Why?,x\n2,How?,y\n", "xy"),
        ("id,item,skill\n1,2,x\n2,1,y\n", "yx"),
        ("id,question_id,skill\n1,2,x\n2,1,y\n", "yx"),
    ],
)
def test_the_item_table_is_joined_on_the_column_that_holds_the_items(table, skills, read, write):
    log = read("student,item,correct\na,1,1\na,2,0\n", items=write(table, "items.csv"))
    assert log.table["skill"].tolist() == list(skills)


@pytest.mark.parametrize("last_id", [3, 9])
def test_an_item_table_with_two_possible_keys_is_refused(last_id, read, write):
    items = write(f"id,question,skill\n1,2,x\n2,3,y\n{last_id},1,z\n", "items.csv")
    with pytest.raises(InputError, match=r"'id'.*'question'.*item_id"):
        read("student,item,correct\na,1,1\na,2,0\na,3,0\n", items=items)


def test_a_log_to_be_scored_keeps_the_key_of_training(read, write, responses):
    items = write("id,question,skill\n1,2,x\n2,7,y\n", "items.csv")
    follows = read("student,item,correct\na,1,1\na,2,0\n", items=items).inferred_options
    log = write("student,item,correct\na,2,0\n")
    assert responses(
        load_interactions(log, Reading(items=items, inferred_in_training=follows))
    ) == ["a y 0"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("w1,ratio,True\nw2,area,False\n", ("w1", "ratio", "True")),
        ("ann,ratio,correct\nann,area,wrong\nbo,area,correct\n", ("ann", "ratio", None)),
        ("ann,ratio,1\nbo,area,0\n", ("ann", "ratio", "1")),
        ("ann,ratio,1\nbo,area,0\n", ("1", "2", "3")),
        ("2\ts1\tstep1\tcarry\n1\ts2\tstep2\tborrow\n", (None, None, None)),
    ],
)
def test_a_table_without_a_header_is_refused_whatever_the_flags(content, flags, read):
    student, skill, correct = flags
    with pytest.raises(InputError, match="no header") as error:
        read(content, student_column=student, skill_column=skill, correct_column=correct)
    assert "-column" not in str(error.value)


@pytest.mark.parametrize(
    "content",
    [
        '"student" "skill" "correct"\n"1" "a" "x, y" TRUE\n"2" "a" "z" FALSE\n',
        'student,skill,correct,note\nr7,a,"x, y",1,\nr3,a,z,0,late\n',
        'student,skill,correct,\n1,a,"x, y",1,\n2,a,z,0,\n',
        'who;skill;correct\n11;a;"x, y";1\n12;a;z;0\n',
    ],
)
def test_row_names_written_by_r_are_ignored(content, read, responses):
    flags = {"student_column": "who"} if "who" in content else {}
    assert responses(read(content, **flags)) == ["a x, y 1", "a z 0"]


def test_the_unknown_names_above_row_names_are_shown(read):
    with pytest.raises(InputError, match="'who', 'what', 'ok'"):
        read("who\twhat\tok\n1\ta\tx\t1\n2\ta\ty\t0\n3\tb\ty\t0\n")


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("name,id,section,81: Why?,1.0,82: How?,1.0,n correct,score", {}),
        ("name,id,section,81: Why?,1.0,n correct,score", {"skill_column": "section"}),
        ("student,Q1 answer,Q1 score,Q2 answer,Q2 score", {}),
        ("Username,Why?,Why? [Score],How?,How? [Score]", {}),
    ],
)
def test_a_pair_of_columns_a_question_is_named_as_the_cause(header, flags, read):
    row = ",".join(["a"] + ["1"] * header.count(","))
    with pytest.raises(InputError, match=r"(a column|two columns) for each question"):
        read(f"{header}\n{row}\n", **flags)


def test_a_database_is_named_as_the_cause(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as database:
        database.execute("CREATE TABLE answers (student, skill, correct)")
    for source in (tmp_path / "log.db", tmp_path):
        with pytest.raises(InputError, match="SQLite"):
            load_interactions(source)
