"""A new log is read with a model's training flags, as far as they fit that log."""

from unittest.mock import Mock

import pandas as pd
import pytest

from ktray.data import sources
from ktray.data.interactions import NO_SKILL
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.serving.loading import load_export
from ktray.serving.rereading import read_for_prediction
from ktray.tuning.refit import refit_run
from tests.served_models import log_of
from tests.small_runs import make_run

SPELLING = "%d/%m/%Y %H.%M.%S"
NO_FLAGS = ReadOptions()


@pytest.fixture(scope="module")
def plain(simulation):
    log = log_of(simulation.interactions)[["student", "skill", "correct", "item", "time"]]
    return log.assign(student="é" + log["student"])


@pytest.fixture(scope="module")
def odd(plain):
    """The same responses, in a layout that needs nearly every flag."""
    return pd.DataFrame(
        {
            "wer": plain["student"],
            "question": plain["item"],
            "points": 40 + 30 * plain["correct"],
            "début": plain["time"].dt.strftime(SPELLING),
        }
    )[::-1]


@pytest.fixture(scope="module")
def run(tmp_path_factory, plain, odd):
    folder = tmp_path_factory.mktemp("odd")
    odd.to_csv(folder / "log.txt", sep="\t", index=False, encoding="cp1252")
    plain[["item", "skill"]].drop_duplicates().to_csv(folder / "items.csv", index=False)
    reading = ReadOptions(
        student_column="wer",
        correct_column="points",
        time_column="début",
        time_format=SPELLING,
        pass_mark=60,
        items=str(folder / "items.csv"),
        encoding="cp1252",
        format="tsv",
    )
    training_log = folder / "log.txt"
    return make_run(folder / "run", training_log, ["bkt"], trials=1, max_epochs=1, reading=reading)


@pytest.fixture
def read(run):
    export = load_export(run.export("bkt").path)

    def read(path, flags=NO_FLAGS):
        table = read_for_prediction(export, str(path), flags).table
        return table[["student", "skill", "correct", "item", "time"]].to_numpy().tolist()

    return read


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_log_of_the_same_layout_needs_no_flags(read, odd, plain, tmp_path, encoding):
    odd.to_csv(tmp_path / "new.txt", sep="\t", index=False, encoding=encoding)
    assert read(tmp_path / "new.txt") == plain.to_numpy().tolist()


def test_a_log_of_another_layout_needs_none_either(read, plain, tmp_path):
    plain.to_csv(tmp_path / "new.csv", index=False)
    plain.to_parquet(tmp_path / "new.parquet")
    assert read(tmp_path / "new.csv") == read(tmp_path / "new.parquet") == plain.to_numpy().tolist()


def test_a_flag_overrides_and_is_never_left_out(read, odd, tmp_path):
    odd.to_csv(tmp_path / "new.csv", index=False)
    assert {row[2] for row in read(tmp_path / "new.csv", ReadOptions(pass_mark=30))} == {1}
    with pytest.raises(InputError, match="no column 'who'"):
        read(tmp_path / "new.csv", ReadOptions(student_column="who", format="csv"))


def test_a_faulty_cell_is_reported_and_not_read_around(read, odd, tmp_path):
    odd.assign(début=odd["début"].mask(odd.index == 5, "soon")).to_csv(
        tmp_path / "new.txt", sep="\t", index=False, encoding="cp1252"
    )
    with pytest.raises(InputError, match="'soon' is not a time"):
        read(tmp_path / "new.txt")


def test_without_the_item_table_items_get_their_trained_skills(run, read, odd, plain, tmp_path):
    table = run.root.parent / "items.csv"
    content = table.read_bytes()
    data = tmp_path / "new.csv"
    odd.assign(question=odd["question"].mask(odd.index == 0, "k01")).to_csv(data, index=False)
    table.delete()
    try:
        first, *others = read(data)
        with pytest.raises(InputError, match="no skills"):
            refit_run(run.root.path, str(data), NO_FLAGS, results=str(tmp_path))
    finally:
        table.write_bytes(content)
    assert first[1] == NO_SKILL and others == plain[1:].to_numpy().tolist()


def test_a_recognised_column_is_preferred_to_a_better_named_newcomer(plain, tmp_path):
    by_topic = plain.rename(columns={"skill": "topic"})
    run = make_run(tmp_path / "run", by_topic, ["bkt"], trials=1, max_epochs=1)
    log = read_for_prediction(load_export(run.root.path), by_topic.assign(skill="other"), NO_FLAGS)
    assert log.table["skill"].tolist() == plain["skill"].tolist()


def test_the_pass_mark_holds_for_a_student_who_never_reaches_it(run, odd):
    log = read_for_prediction(load_export(run.root.path), odd[:2].assign(points=[40, 0]), NO_FLAGS)
    assert log.table["correct"].tolist() == [0, 0]


def test_scores_that_may_be_on_another_scale_need_the_pass_mark_again(run, odd):
    export = load_export(run.root.path)
    log = odd[:2].assign(points=[1, 0])
    with pytest.raises(InputError, match="--pass-mark 60"):
        read_for_prediction(export, log, NO_FLAGS)
    assert read_for_prediction(export, log, ReadOptions(pass_mark=60)).table[
        "correct"
    ].tolist() == [0, 0]


def test_a_new_item_is_kept_and_one_dropped_in_training_is_dropped_again(plain, tmp_path):
    skills = plain.groupby("item")["skill"].first()
    dropped, known = skills.index[:2]
    skills[1:].to_csv(tmp_path / "items.csv")
    reading = ReadOptions(items=str(tmp_path / "items.csv"))
    run = make_run(tmp_path / "run", plain, ["bkt"], trials=1, max_epochs=1, reading=reading)
    skills[2:].to_csv(tmp_path / "items.csv")
    new = pd.DataFrame({"student": "a", "item": [dropped, known, "new", skills.index[2]]})
    log = read_for_prediction(load_export(run.root.path), new.assign(correct=1), NO_FLAGS)
    assert log.table["skill"].tolist() == [skills[known], NO_SKILL, skills.iloc[2]]


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d/%m/%Y"])
def test_dates_have_the_day_where_the_models_data_had_it(plain, tmp_path, spelling):
    training_log = plain.assign(time=plain["time"].dt.strftime(spelling))
    run = make_run(tmp_path / "run", training_log, ["bkt"], trials=1, max_epochs=1)
    days = pd.to_datetime(["2025-03-10", "2025-04-02"])
    new = plain[:2].assign(time=days.strftime(spelling))
    log = read_for_prediction(load_export(run.root.path), new, NO_FLAGS)
    assert log.table["time"].tolist() == days.tolist() and not log.warnings


def test_named_columns_are_optional_and_keep_their_kind(plain, tmp_path):
    log = plain.assign(room=plain["item"].str[-1].replace("0", "hall"), hints=plain.index % 3)
    reading = ReadOptions(known_before="room", known_after="hints", time_is="asked")
    run = make_run(tmp_path / "run", log, ["bkt"], trials=1, max_epochs=1, reading=reading)
    export = load_export(run.root.path)
    new = read_for_prediction(export, plain[:1].assign(room=7), NO_FLAGS)
    assert (new.user_columns, new.time_is) == (["before:room"], "asked")
    assert new.table["before:room"].tolist() == ["7"] and "without 'hints'" in new.notes[0]
    with pytest.raises(InputError, match=r"'hints'.*'many'"):
        read_for_prediction(export, plain[:1].assign(hints="many"), NO_FLAGS)


def test_a_model_of_items_alone_takes_no_skills_from_a_later_log(plain, tmp_path):
    training_log = plain.drop(columns="skill")
    export = load_export(
        make_run(tmp_path / "run", training_log, ["bkt"], trials=1, max_epochs=1).root.path
    )
    assert read_for_prediction(export, plain[:1], NO_FLAGS).skills == [plain["item"][0]]
    assert (
        read_for_prediction(export, plain[:1].drop(columns="item"), NO_FLAGS)
        .skills[0]
        .startswith("k")
    )


def test_the_item_table_is_found_from_any_folder(plain, tmp_path, monkeypatch):
    skills = plain.groupby("item")["skill"].first()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "items.csv").write_text(skills.to_csv() + "new,k01\n")
    (tmp_path / "elsewhere" / "items.csv").write_text("item,skill\nnew,another course's\n")
    monkeypatch.chdir(tmp_path)
    reading = ReadOptions(items="items.csv")
    run = make_run(tmp_path / "run", plain, ["bkt"], trials=1, max_epochs=1, reading=reading)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert read_for_prediction(
        load_export(run.root.path), plain[:1].assign(item="new"), NO_FLAGS
    ).skills == ["k01"]


@pytest.mark.parametrize(
    "content",
    [
        "1\nk01\n1\n",
        "student,skill,correct\na,k01,1\n",
        "student,item,skill,correct\na,unlisted,k01,1\n",
    ],
)
def test_a_log_that_the_item_table_does_not_cover_keeps_its_own_skills(run, tmp_path, content):
    (tmp_path / "new.txt").write_text(content)
    log = read_for_prediction(load_export(run.root.path), str(tmp_path / "new.txt"), NO_FLAGS)
    assert log.skills == ["k01"] and not {"items", "format", "encoding"} & set(
        log.options.non_default_options
    )


def test_a_log_is_read_once_however_few_options_fit(read, plain, tmp_path, monkeypatch):
    reader = Mock(wraps=sources.read_responses)
    monkeypatch.setattr(sources, "read_responses", reader)
    plain.to_csv(tmp_path / "new.csv", index=False)
    read(tmp_path / "new.csv")
    assert reader.call_count == 1
