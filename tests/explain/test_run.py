"""`ktray explain`, from its flags to its files."""

import codecs
from pathlib import Path

import pandas as pd
import pytest

from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.explain import exhibits
from ktray.explain.drawing import Rendered
from tests.explain.awkward import NAMES, STUDENT, make_awkward_run, texts_of
from tests.served_models import copy_run, ktray, log_of, write_log
from tests.small_runs import SEARCHED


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
    ktray("explain", run.root, "--student", student)
    skills = [f"{model}-student-{student}-skills" for model in SEARCHED]
    mastery = f"dkvmn-student-{student}-mastery"
    slots = f"dkvmn-student-{student}-slots"
    attention = f"sakt-student-{student}-attention"
    about_models = ["dkvmn-concepts", "sakt-concepts", "sakt-relevance", "sakt-attention"]
    names = [*skills, mastery, slots, attention, *about_models]
    expected = {f"{name}.{suffix}" for name in names for suffix in ("csv", "svg", "png", "pdf")}
    assert {file.name for file in run.explain.children()} == expected
    columns = {
        "dkvmn-concepts": "skill concept skill_name",
        "sakt-relevance": "source target influence attention pairs source_name target_name",
        skills[0]: "position skill probability skill_name",
        mastery: "position concept mastery",
        slots: "position slot mastery",
        attention: "position attended_position attention",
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
        (["--data", "demo"], "--student ID"),
        (["--encoding", "cp1252"], "Give --data"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, flags, message):
    with pytest.raises(InputError, match=message):
        ktray("explain", run.root, *flags)
    assert not run.explain.exists()


def test_damaged_or_absent_weights_are_named(run):
    run.weights("sakt").write_bytes(b"half a file")
    with pytest.raises(InputError, match=r"sakt\.safetensors is damaged"):
        ktray("explain", run.root)
    (run.root / "models").delete()
    with pytest.raises(InputError, match=r"\.safetensors is missing"):
        ktray("explain", run.root)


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


def test_a_very_long_history_is_traced_in_part_and_says_so(run, tmp_path, undrawn, capsys):
    log = pd.DataFrame({"student": "a", "skill": "k01", "correct": [0, 1] * 25_000})
    data = write_log(log, tmp_path / "log.csv")
    ktray("explain", run.root, "--model", "bkt", "--student", "a", "--data", data)
    assert read(run, "bkt-student-a-skills.csv")["position"].max() == 5_000
    assert "50,000 responses, of which the first 5,000" in capsys.readouterr().err
