"""`ktray mastery`, with and without --at."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray.data.options import ReadOptions
from ktray.data.split import VALID
from ktray.errors import InputError
from ktray.serving.loading import load_export
from tests.served_models import follow_advice_for_mastery, ktray, log_of, write_log
from tests.small_runs import SMALL, make_run

FIGURES = ["mastery", "low", "high"]
LATER = "2025-09-01"  # than every response


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def whole_log(simulation):
    return log_of(simulation.interactions).drop(columns="skill_name")


@pytest.fixture(scope="module")
def log(whole_log):
    return whole_log[whole_log["student"].isin(whole_log["student"].unique()[:30])]


@pytest.fixture
def mastery(finished_run):
    def mastery(log, *flags, out="out.csv", run=finished_run):
        ktray("mastery", run.root, "--data", write_log(log, "log.csv"), "--out", out, *flags)
        if out.endswith("csv"):
            return pd.read_csv(out, dtype={"student": str, "skill": str})
        return pd.read_parquet(out).astype({"student": str, "skill": str})

    return mastery


def irt_run(log, **flags):
    return make_run("results/run", log, ["irt"], trials=1, max_epochs=1, **flags)


def assert_counts_are_those_of(log, table):
    by_skill = log.assign(skill=log["skill"].str.split("~~")).explode("skill")
    counts = by_skill.groupby(["student", "skill"])["correct"].agg(responses="size", right="sum")
    pd.testing.assert_frame_equal(
        table.drop(columns=FIGURES), counts.reset_index(), check_dtype=False
    )


def test_each_skill_that_a_student_has_met_has_a_row_with_its_counts(mastery, log, capsys):
    table = mastery(log)
    assert list(table) == ["student", "skill", *FIGURES, "responses", "right"]
    assert log["skill"].str.contains("~~").any()
    assert_counts_are_those_of(log, table)
    assert table.eval("0 < low < mastery < high < 1").all()
    assert table.equals(table.round(3))
    assert f"{len(table)} rows" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_neither_the_format_nor_the_parts_change_the_table(mastery, log, monkeypatch, out):
    whole = mastery(log)
    monkeypatch.setattr("ktray.serving.mastery_table._SKILLS_PER_PART", 500)
    pd.testing.assert_frame_equal(mastery(log, out=out), whole)


@pytest.mark.parametrize("skill", ["k03", "k01~~k04"])
@pytest.mark.parametrize(("correct", "direction"), [(0, -1), (1, 1)])
def test_an_answer_moves_its_skills_only_its_own_way(mastery, log, skill, correct, direction):
    answers = log.drop_duplicates("student").assign(
        skill=skill, correct=correct, time=pd.Timestamp(LATER)
    )
    before = mastery(log, "--at", LATER).set_index(["student", "skill"])
    after = mastery(pd.concat([log, answers])).set_index(["student", "skill"])
    change = (after - before).dropna().query("responses == 1")["mastery"]
    assert len(change) > 10
    assert (direction * change).min() >= 0
    assert (direction * change).mean() > 0.01


def test_time_never_raises_mastery(mastery, log):
    moments = [[], ["--at", LATER], ["--at", "2025-09-02"], ["--at", "2030-01-01"]]
    changes = np.diff([mastery(log, *flags)["mastery"] for flags in moments], axis=0)
    assert changes.max() <= 0
    assert (changes.min(axis=1) < 0).all()


def test_the_default_moment_is_the_last_time_of_the_whole_log(mastery, log, capsys):
    table = mastery(log)
    last_time = log["time"].max().isoformat()
    assert last_time in capsys.readouterr().out
    assert table.equals(mastery(log, "--at", last_time))


@pytest.mark.parametrize("at", ["2025-02-01", "2025-02-01 00:00", "2025-02-01T02:00+02:00"])
def test_an_earlier_moment_gives_the_log_as_it_stood_then(mastery, log, capsys, at):
    so_far = log[log["time"] <= "2025-02-01"]
    assert 0 < so_far["student"].nunique() < log["student"].nunique()
    table = mastery(log, "--at", at)
    assert f"{len(log) - len(so_far):,} responses are later" in capsys.readouterr().out
    assert_counts_are_those_of(so_far, table)
    assert table.equals(mastery(so_far, "--at", "2025-02-01"))


def test_unix_times_take_a_date_or_a_number(mastery, log):
    milliseconds = log.assign(time=log["time"].astype("datetime64[ms]").astype("int64"))
    expected = mastery(log, "--at", "2025-02-01")
    assert mastery(milliseconds, "--at", "2025-02-01").equals(expected)
    assert mastery(milliseconds, "--at", "1738368000000").equals(expected)


@pytest.mark.parametrize(
    ("at", "cause"),
    [
        ("01/02/2025", "a date such as"),
        ("", "a date such as"),
        ("20250201", "must be a date"),
        ("2020-01-01", "no response is as early"),
        ("2205-01-01", "too far"),
    ],
)
def test_a_moment_that_cannot_be_meant_is_refused(mastery, log, at, cause):
    with pytest.raises(InputError, match=cause):
        mastery(log, "--at", at)
    assert not Path("out.csv").exists()


def test_a_log_may_lack_the_times_and_items_that_the_model_had(mastery, log):
    bare = log.drop(columns=["time", "item"])
    assert_counts_are_those_of(bare, mastery(bare))
    with pytest.raises(InputError, match="the log has none"):
        mastery(bare, "--at", LATER)


def test_a_model_may_have_trained_without_times_and_items(mastery, whole_log, log):
    bare = whole_log.drop(columns=["time", "item"])
    run = irt_run(bare)
    assert_counts_are_those_of(bare, mastery(bare, run=run))
    with pytest.raises(InputError, match="trained on a log without any"):
        mastery(log, "--at", LATER, run=run)


def test_plain_numbers_are_on_one_clock_unless_students_begin_alike(mastery, whole_log, capsys):
    seconds = (whole_log["time"] - whole_log["time"].min()).dt.total_seconds().astype(int)
    one_clock = whole_log.assign(time=seconds)
    run = irt_run(one_clock)
    assert mastery(one_clock, run=run).equals(mastery(one_clock, "--at", seconds.max(), run=run))
    with pytest.raises(InputError, match="must be a number"):
        mastery(one_clock, "--at", LATER, run=run)

    starts = seconds.groupby(whole_log["student"]).transform("min")
    own_clocks = whole_log.assign(time=seconds - starts)
    table = mastery(own_clocks, run=run)
    assert "each student's last response" in capsys.readouterr().out
    alone = mastery(one_clock[one_clock["student"] == table["student"][0]], run=run)
    assert table[: len(alone)].equals(alone)


def test_ids_are_sorted_as_people_sort_them_and_stay_text(mastery, whole_log):
    renamed = whole_log.assign(skill=whole_log["skill"].str.replace(r"k0?", "", regex=True))
    run = irt_run(renamed)
    students = ["=SUM(A1)", "ann 9", "Ann 10", 'Bo "B", jr']
    rows = [(student, skill, 1) for student in students[::-1] for skill in ("10", "9")]
    log = pd.DataFrame(rows, columns=["student", "skill", "correct"])
    table = mastery(log, out="out.parquet", run=run)
    assert table["student"][::2].tolist() == students
    assert table["skill"].tolist() == ["9", "10"] * 4
    assert mastery(log, run=run)["student"][::2].tolist() == ["'=SUM(A1)", *students[1:]]


def test_skills_that_the_model_has_not_trained_on_are_left_out_and_named(
    mastery, whole_log, simulation, prepared, log, capsys
):
    student = simulation.interactions.students[prepared.students(VALID)[0]]
    skills = whole_log["skill"].mask(whole_log["student"] == student, "held out")
    run = irt_run(whole_log.assign(skill=skills), final_fit=False)
    assert "held out" in load_export(run.root.path, "irt").vocabulary.skills

    more = log.assign(skill=log["skill"].mask(log.index < 2, log["skill"] + "~~held out~~new"))
    assert_counts_are_those_of(log, mastery(more, run=run))
    out = capsys.readouterr().out
    assert "2 responses" in out and "2 in all, such as 'held out'" in out
    with pytest.raises(InputError, match="none of the log's skills"):
        mastery(log.assign(skill="x" + log["item"]), run=run)


def test_the_reading_flags_apply_and_the_log_is_never_overwritten(mastery, log):
    renamed = log.rename(columns={"student": "who"})
    assert mastery(renamed, "--student-column", "who").equals(mastery(log))
    with pytest.raises(InputError, match="among the data"):
        mastery(log, out="log.csv")


def test_the_export_of_irt_serves_and_another_does_not(mastery, finished_run, log):
    expected = mastery(log)
    files = ["--data", "log.csv", "--out", "again.csv"]
    ktray("mastery", finished_run.export("irt"), *files)
    assert pd.read_csv("again.csv").equals(expected)
    with pytest.raises(InputError, match="is an export of bkt"):
        ktray("mastery", finished_run.export("bkt"), *files)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["search", "refit", "time limit", "failed"])
def test_a_run_without_irt_gives_a_command_that_leads_to_mastery(
    whole_log, kind, no_report, monkeypatch
):
    write_log(whole_log.rename(columns={"student": "who it is"}), "my log.csv")
    reading = ReadOptions(student_column="who it is")
    models = ["bkt", "irt"] if kind == "failed" else ["bkt"]
    flags = {"time_limit": 1} if kind == "time limit" else {}
    with monkeypatch.context() as patch:
        patch.setattr("ktray.models.irt.IRT.fit_statistics", lambda *_: 1 / 0)
        make_run("runs/run", "my log.csv", models, SMALL, reading, trials=1, max_epochs=1, **flags)
    name = "run"
    if kind == "refit":
        name = "may"
        ktray("refit", "runs/run", "--data", "my log.csv", "--results", "runs", "--name", name)

    files = ["--data", "my log.csv", "--out", "out.csv"]
    short = ["--trials", 1, "--max-epochs", 1]
    advice = follow_advice_for_mastery("mastery", f"runs/{name}", *files, flags=short)
    advised_run = advice[advice.index("--name") + 1]
    assert (advised_run == name) == (kind == "search")
    ktray("mastery", f"runs/{advised_run}", *files)
    assert_counts_are_those_of(whole_log, pd.read_csv("out.csv"))
