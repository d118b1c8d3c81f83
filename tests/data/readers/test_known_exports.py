"""The counts, warnings and variants of well-known exports, which `cases.json` cannot express."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray.data.audit import audit_responses, obstacles
from ktray.data.dataset import examine, load_interactions, summary
from ktray.data.interactions import InferredOptions
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.errors import InputError

CASES = Path(__file__).parents[1] / "cases"
EEDI = CASES / "eedi-with-metadata"


def test_retries_and_study_trials_are_counted_as_dropped():
    assert load_interactions(CASES / "tx-retries.txt").dropped == {"later attempt": 3}
    assert load_interactions(CASES / "tx-study.txt").dropped == {"study trial": 2}


def test_transactions_without_their_attempts_are_pointed_out():
    log = pd.read_csv(CASES / "tx-retries.txt", sep="\t")
    for changed in (log.drop(columns="Attempt At Step"), log.assign(**{"Attempt At Step": ""})):
        interactions = load_interactions(changed)
        assert "'Attempt At Step'" in " ".join([*interactions.notes, *interactions.warnings])


def test_a_named_skill_model_brings_all_its_columns(read):
    log = (CASES / "tx-kc-columns.txt").read_text(encoding="utf-8").replace("(Default)", "(Words)")
    for flags in ({}, {"skill_column": "KC (Words)"}):
        assert read(log, **flags).table["skill"][0] == "gender~~nouns"


def test_eedi_answers_or_metadata_alone_ask_for_the_other_file():
    with pytest.raises(InputError, match=r"'DateAnswered'.*--time-column none"):
        load_interactions(EEDI / "train_task.csv")
    with pytest.raises(InputError, match="folder with the answers"):
        load_interactions(EEDI / "answer_metadata.csv")


def test_eedi_metadata_may_have_gaps_and_columns_to_name(tmp_path):
    shutil.copytree(EEDI, tmp_path / "eedi")
    metadata = tmp_path / "eedi" / "answer_metadata.csv"
    metadata.write_text(metadata.read_text(encoding="utf-8").replace("7731,", ","))
    interactions = load_interactions(tmp_path / "eedi", ReadOptions(known_after="Confidence"))
    assert interactions.table["item"].tolist()[3:] == ["41", "23", "17"]
    assert interactions.table["after:Confidence"].tolist()[4:] == [50, 75]
    assert "1 rows have no time" in interactions.notes[0]


def test_ednet_needs_its_answer_key_and_drops_rows_it_cannot_grade(write, responses):
    rows = "1,1,q11,c,5\n2,2,q12,,5\n3,3,q99,a,5\n4,4,q14,b,5\n"
    log = write(f"timestamp,solving_id,question_id,user_answer,elapsed_time\n{rows}", "u7.csv")
    with pytest.raises(InputError, match="--items"):
        load_interactions(log)
    interactions = load_interactions(log, ReadOptions(items=CASES / "ednet-questions.csv"))
    assert (responses(interactions), interactions.time_is) == (["u7 31~~8 1"], "asked")
    assert interactions.dropped == {"no outcome": 2, "no skill": 1}


def test_slepemapy_reads_the_same_after_pandas_has_saved_it(read, responses):
    saved = pd.read_csv(CASES / "slepemapy.csv", sep=";").to_csv()
    assert responses(read(saved)) == responses(load_interactions(CASES / "slepemapy.csv"))


def test_junyi_exercises_of_one_quarter_hour_are_not_interleaved(read):
    rows = "".join(f"1,u,{c},{c}{n},{n},True\n" for n in (2, 1, 10) for c in "ab")
    interactions = read(f"timestamp_TW,uuid,ucid,upid,problem_number,is_correct\n{rows}")
    assert interactions.table["item"].tolist() == ["a1", "a2", "a10", "b1", "b2", "b10"]


def test_pyedmine_padding_is_cut_and_its_matrix_gives_the_skills(read, write, responses):
    matrix = io.BytesIO()
    np.save(matrix, [[1, 0, 1], [0, 1, 0]])
    log = "user_id,seq_len;question_seq,correctness_seq,use_time_seq\n5\n2\n1,0,0\n1,0,0\n8,9,0\n"
    interactions = read(
        log, items=write(matrix.getvalue(), "Q_table.npy"), known_after="use_time_seq"
    )
    assert responses(interactions) == ["5 1 1", "5 0~~2 0"]
    assert interactions.table["after:use_time_seq"].tolist() == [8, 9]
    with pytest.raises(InputError, match="line 4: 3 values of question_seq, not 4"):
        read(log.replace("\n2\n", "\n4\n"))


def test_one_answer_in_gikt_format_is_read_as_the_training_data_was(write, responses):
    follows = load_interactions(CASES / "gikt-four-line.csv").inferred_options
    for precedent, skill in [(follows, "0"), (InferredOptions(), "12")]:
        interactions = load_interactions(
            write("1\n0\n12\n1\n"), Reading(inferred_in_training=precedent)
        )
        assert responses(interactions) == [f"1 {skill} 1"]


def test_gikt_items_can_be_left_out():
    interactions = load_interactions(CASES / "gikt-four-line.csv", ReadOptions(item_column="none"))
    assert interactions.skills == ["0", "1"] and "item" not in interactions.table


def test_an_id_that_answers_share_still_orders_them():
    log = pd.read_csv(CASES / "tied-log-id.csv")
    plain = load_interactions(log.rename(columns={"sequence_id": "skill"}))
    assert plain.order == "by log_id" and "merges no rows" in plain.notes[0]
    assert plain.table["row"].equals(load_interactions(log).table["row"])


@pytest.mark.parametrize(
    ("columns", "cells", "named"),
    [
        ("event_id,logged_at", "f3,5", "'logged_at'"),
        ("Zeitpunkt,position", "01.02.2025,1", "'Zeitpunkt'"),
        ("timestamp,step", ",1", "'step'"),
    ],
)
def test_a_log_without_times_is_refused_if_an_unused_column_may_give_the_order(
    columns, cells, named, read
):
    log = f"student,skill,correct,{columns}\na,x,1,{cells}\n"
    with pytest.raises(InputError, match=f"{named}.*--time-column none"):
        read(log)
    assert not read(log, time_column="none").warnings


def test_the_summary_says_when_answers_are_taken_in_file_order(write):
    assert "file order" in summary(examine(write("student,skill,correct\na,x,1\n")))
    assert "file order" not in summary(examine(write("student,skill,correct,time\na,x,1,5\n")))


def test_duplicated_runs_are_found_and_a_streak_of_right_answers_is_none():
    log = pd.DataFrame({"student": np.arange(2000) // 100, "skill": "x"})
    log["correct"] = np.random.default_rng(0).integers(2, size=2000)
    copied = log.loc[log.index.repeat(np.where(log.index % 100, 1, 40))]
    (obstacle,) = obstacles(load_interactions(copied))
    assert "runs of 20 or more" in obstacle and "--no-merge-repeats" in obstacle
    as_published = load_interactions(copied, ReadOptions(merge_repeats=False))
    assert not obstacles(as_published) and "inflated" in audit_responses(as_published)[-1]
    at_other_times = copied.assign(timestamp=range(len(copied)))
    streaks = log.assign(correct=log["correct"] | (log["student"] > 5))
    assert not obstacles(load_interactions(at_other_times))
    assert not obstacles(load_interactions(streaks))


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["{10,11}", "{10}"], ","), (['{"10","11"}', "10"], ","), (["10_11", "10"], "_")],
)
def test_a_list_of_skills_stops_a_search_until_a_flag_settles_it(cells, separator):
    log = pd.DataFrame({"student": "a", "skill": cells, "correct": 1})
    (obstacle,) = obstacles(load_interactions(log))
    assert f'--skill-separator "{separator}"' in obstacle
    split = load_interactions(log, ReadOptions(skill_separator=separator))
    assert split.table["skill"].tolist() == ["10~~11", "10"] and not obstacles(split)
    whole = load_interactions(log, ReadOptions(skill_separator="~~"))
    assert len(whole.skills) == 2 and not obstacles(whole)


@pytest.mark.parametrize("skills", [["add", "add_fractions"], ["1_1", "1_2", "2_1"]])
def test_an_underscore_in_a_name_is_no_list(skills):
    log = pd.DataFrame({"student": "a", "skill": skills, "correct": 1})
    assert not obstacles(load_interactions(log))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n  {\n    "student": "a"\n  }\n]\n', "is JSON"),
        ("student,1,2,3\na,1,0,1\n", "a column for each question"),
        ("student,score,Q1,Q2,Q3\na,2,1,0,1\n", "a column for each question"),
        (",who,what,ok\n0,a,x,1\n1,a,y,0\n", "columns are '', 'who', 'what', 'ok'"),
        ("who,kind,ok\na,question,correct\nb,question,correct\n", "columns are 'who'"),
        ("student,skill,ok,2024\na,x,1,5\n", "columns are 'student'"),
        ("ann,ratio,1\nbo,area,0\n", "no header"),
    ],
)
def test_a_message_names_the_real_cause(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_data_name_can_be_given(write):
    log = write("student,skill,correct\na,x,1\n")
    assert examine(log, reading=ReadOptions(data_name="Spring term")).name == "Spring term"
    with pytest.raises(InputError, match="--data-name"):
        ReadOptions(data_name="=1+1\n")
