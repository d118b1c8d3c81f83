"""`ktray explain`, from its flags to its files."""

import codecs
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.explain import exhibits, held_out
from ktray.explain.drawing import Rendered
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.report import finish_run, write_report
from ktray.serving.mastery_model import load_mastery_model
from tests.explain.awkward import NAMES, STUDENT, make_awkward_run, texts_of
from tests.report.test_page import pictures_of
from tests.served_models import copy_run, ktray, log_of, write_log
from tests.small_runs import SEARCHED, make_run


@pytest.fixture
def run(finished_run, tmp_path):
    return copy_run(finished_run, tmp_path / "run")


@pytest.fixture
def undrawn(monkeypatch):
    """Skip drawing the pictures, which would take most of the time."""
    monkeypatch.setattr(exhibits, "render", lambda picture: Rendered(b"svg", b"png", b"pdf"))


def student_in(prepared, fold):
    return prepared.dataset.interactions.students[prepared.students(fold)[0]]


def read(run, name):
    return pd.read_csv((run.explain / name).path)


def test_each_searched_model_shows_what_it_can(run, prepared, undrawn):
    student = student_in(prepared, TEST)
    (run.explain / "bkt-skills.csv").delete()  # as in a run of an older ktray
    ktray("explain", run.root, "--student", student)
    skills = [f"{model}-student-{student}-skills" for model in SEARCHED]
    mastery = f"dkvmn-student-{student}-mastery"
    slots = f"dkvmn-student-{student}-slots"
    attention = f"sakt-student-{student}-attention"
    about_models = ["dkvmn-concepts", "sakt-concepts", "sakt-relevance", "sakt-attention"]
    of_irt = ["irt-class-mastery", f"irt-student-{student}-mastery"]
    names = [*skills, mastery, slots, attention, *about_models, *of_irt]
    expected = {f"{name}.{suffix}" for name in names for suffix in ("csv", "svg", "png", "pdf")}
    expected |= {"irt-items.csv", "irt-skills.csv", "bkt-skills.csv"}
    assert {file.name for file in run.explain.children()} == expected
    columns = {
        "dkvmn-concepts": "skill concept skill_name",
        "sakt-relevance": "source target influence attention pairs source_name target_name",
        skills[0]: "position skill probability skill_name",
        mastery: "position concept mastery",
        slots: "position slot mastery",
        attention: "position attended_position attention",
        of_irt[0]: "student skill mastery low high responses right skill_name",
        of_irt[1]: "skill position moment time correct mastery low high skill_name",
    }
    assert {name: " ".join(read(run, f"{name}.csv")) for name in columns} == columns


def test_the_concepts_flag_sets_their_number_and_a_typical_student_is_traced(run, undrawn, capsys):
    ktray("explain", run.root, "--model", "DKVMN", "--concepts", 4)
    table = read(run, "dkvmn-concepts.csv")
    assert table["concept"].unique().tolist() == [1, 2, 3, 4]
    assert sorted(table["skill"]) == [f"k{number:02}" for number in range(1, 13)]
    assert "Traced the student" in capsys.readouterr().out


def test_a_trace_without_the_times_that_its_model_reads_says_so(
    run, prepared, tmp_path, undrawn, capsys
):
    student = student_in(prepared, 0)
    log = write_log(log_of(prepared.dataset.interactions), tmp_path / "log.csv")
    ktray("explain", run.root, "--model", "trees", "--student", student)
    assert "stores no times" in capsys.readouterr().err
    ktray("explain", run.root, "--model", "trees", "--student", student, "--data", log)
    ktray("explain", run.root, "--model", "sakt", "--student", student)
    assert "stores no times" not in capsys.readouterr().err


def test_a_stored_history_and_the_log_give_the_same_trace(run, prepared, tmp_path, undrawn):
    student = student_in(prepared, 0)
    log = log_of(prepared.dataset.interactions).rename(columns={"student": "who"})
    data = "--data", write_log(log, tmp_path / "log.csv"), "--student-column", "who"
    command = "explain", run.root, "--model", "sakt", "--student"
    ktray(*command, student)
    stored = read(run, f"sakt-student-{student}-skills.csv")
    ktray(*command, student, *data)
    pd.testing.assert_frame_equal(read(run, f"sakt-student-{student}-skills.csv"), stored)

    trained = student_in(prepared, 1)
    with pytest.raises(InputError, match=r"held-out students.*--data FILE"):
        ktray(*command, trained)
    ktray(*command, trained, *data)
    last = read(run, f"sakt-student-{trained}-skills.csv")["position"].max()
    assert last == (log["who"] == trained).sum()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--student", "nobody"], "history of the student 'nobody'"),
        (["--student", "nobody", "--data", "demo"], "The data has no student 'nobody'"),
        (["--model", "lstm"], "has no model 'lstm'. It has .*dkvmn"),
        (["--model", "dkt", "--concepts", 3], "dkt has no concepts"),
        (["--encoding", "cp1252"], "Give --data"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, flags, message):
    files_before = {file.name for file in run.explain.children()}
    with pytest.raises(InputError, match=message):
        ktray("explain", run.root, *flags)
    assert {file.name for file in run.explain.children()} == files_before


def test_damaged_or_absent_weights_are_named(run):
    run.weights("sakt").write_bytes(b"half a file")
    with pytest.raises(InputError, match=r"sakt\.safetensors is damaged"):
        ktray("explain", run.root)
    (run.root / "models").delete()
    with pytest.raises(InputError, match=r"\.safetensors is missing"):
        ktray("explain", run.root)


def test_a_log_is_the_class_and_its_mastery_is_that_of_the_export_with_all_its_fits(
    prepared, tmp_path, undrawn, capsys
):
    run = make_run(tmp_path / "run", models=["irt"], trials=1, max_epochs=1, seeds=2)
    interactions = prepared.dataset.interactions
    log = log_of(interactions).replace(
        {"student": {name: f"new {name}" for name in interactions.students}}
    )
    ktray("explain", run.root, "--data", write_log(log, tmp_path / "log.csv"))

    export = load_mastery_model(run.root.path)
    members = list(export.module.members.children())
    histories = export.vocabulary.encode(interactions)
    queries = Queries.at_end(histories, histories.columns[:, 0].max())
    expected = mastery_in_histories(members, histories, queries)
    of_class = read(run, "irt-class-mastery.csv")
    assert len(members) == 2
    assert (
        of_class["student"].tolist() == ("new " + interactions.students[queries.student]).tolist()
    )
    for column in ("mastery", "low", "high", "responses", "right"):
        np.testing.assert_allclose(of_class[column], getattr(expected, column), atol=1e-5)

    printed = capsys.readouterr()
    assert "stores no times" not in printed.err
    student = printed.out.split("'")[1]
    [table] = Path(run.explain.path).glob("irt-student-new*-mastery.csv")
    ends = pd.read_csv(table).query("moment == 'end'")
    own_row = of_class[of_class["student"] == student]
    np.testing.assert_allclose(ends["mastery"], own_row["mastery"], atol=2e-5)
    assert f"open {run.explain / 'irt-class-mastery.svg'}" in printed.out
    assert f"open {run.explain / table.with_suffix('.svg').name}" in printed.out

    # Without a log, the class is the validation students. Each is stored twice, and counts once.
    ktray("explain", run.root)
    stored = read(run, "irt-class-mastery.csv").set_index(["student", "skill"])["responses"]
    logged = of_class.assign(student=of_class["student"].str.removeprefix("new "))
    logged = logged[logged["student"].isin(interactions.students[prepared.students(0)])]
    assert stored.to_dict() == logged.set_index(["student", "skill"])["responses"].to_dict()


def test_a_stored_history_that_was_read_only_in_part_is_not_in_the_class(run, monkeypatch):
    whole = held_out.validation_log(run, "irt")
    monkeypatch.setattr(held_out, "_MAX_VALIDATION_RESPONSES", int(whole.offsets[3]) + 2)
    assert held_out.validation_log(run, "irt").offsets.tolist() == whole.offsets[:4].tolist()


@pytest.mark.parametrize("skills", [["k01", "new"], ["newer", "new"]])
def test_skills_that_irt_has_not_trained_on_are_left_out_and_named(
    run, tmp_path, undrawn, capsys, skills
):
    log = pd.DataFrame({"student": ["a", "b"], "skill": skills, "correct": [0, 1]})
    ktray("explain", run.root, "--model", "irt", "--data", write_log(log, tmp_path / "log.csv"))
    tables = Path(run.explain.path).glob("irt-*-mastery.csv")
    assert {skill for table in tables for skill in pd.read_csv(table)["skill"]} == {"k01"} & {
        *skills
    }
    assert "such as 'new'" in capsys.readouterr().err


def test_a_run_without_predictions_still_shows_concepts(run, undrawn, capsys):
    (run.root / "predictions").delete()
    ktray("explain", run.root, "--model", "sakt")
    assert len(read(run, "sakt-concepts.csv")) == 12
    assert "stores no history" in capsys.readouterr().err


def test_awkward_names_stay_text_in_every_table_and_picture(tmp_path):
    run = make_awkward_run(tmp_path / "run")
    ktray("explain", run.root)
    files = list(Path(run.explain.path).iterdir())
    assert sorted(Path(tmp_path).rglob("*student*")) == sorted(
        f for f in files if "student" in f.name
    )
    labels = [*NAMES, *(f"{name}2" for name in NAMES)]
    for file in files:
        if file.suffix == ".svg":
            texts = texts_of(file.read_bytes())
            assert ("student" in file.name) == any(STUDENT in text for text in texts)
            if "student" not in file.name or file.stem.endswith("skills"):
                assert set(labels) <= set(texts), file.name
        if file.suffix == ".csv" and (text := pd.read_csv(file).select_dtypes("str")).size:
            cells = set(text.stack().dropna())
            assert {f"'{name}" if name[0] == "=" else name for name in labels} <= cells
            assert not any(cell.startswith("=") for cell in cells)
            assert file.read_bytes().startswith(codecs.BOM_UTF8)


@pytest.mark.slow
def test_only_explain_writes_the_class_and_the_report_never_has_it(tmp_path):
    run = make_awkward_run(tmp_path / "run", models=["irt"])
    finish_run(run)
    assert not list(Path(run.explain.path).glob("*mastery*"))

    ktray("explain", run.root)
    svg = (run.explain / "irt-class-mastery.svg").read_bytes()
    assert any(text.startswith(STUDENT) for text in texts_of(svg))
    assert "'=SUM(A1)" in read(run, "irt-class-mastery.csv")["skill_name"].tolist()
    write_report(run)
    page = Path(run.root.path, "report.html").read_text(encoding="utf-8")
    assert "학생" not in page + "".join(text for svg in pictures_of(run) for text in texts_of(svg))


def test_a_very_long_history_is_traced_in_part_and_says_so(run, tmp_path, undrawn, capsys):
    log = pd.DataFrame({"student": "a", "skill": "k01", "correct": [0, 1] * 25_000})
    data = write_log(log, tmp_path / "log.csv")
    ktray("explain", run.root, "--model", "bkt", "--student", "a", "--data", data)
    assert read(run, "bkt-student-a-skills.csv")["position"].max() == 5_000
    assert "50,000 responses, of which the first 5,000" in capsys.readouterr().err
