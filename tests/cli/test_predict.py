"""`ktray predict`, with and without --next."""

import numpy as np
import pandas as pd
import pytest

from ktray import Predictor
from ktray.data.options import ReadOptions
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.models.registry import ENSEMBLE, MODELS
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run


@pytest.fixture(scope="module")
def log(simulation, prepared):
    """The test students' responses, as they came in."""
    table = log_of(simulation.interactions)
    tested = table["student"].isin(simulation.interactions.students[prepared.students(TEST)])
    return table[tested].sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture
def predict(finished_run, tmp_path):
    def predict(log, *flags, out="out.parquet"):
        data = write_log(log, tmp_path / "log.csv")
        ktray("predict", finished_run.root, "--data", data, "--out", tmp_path / out, *flags)
        read = pd.read_csv if out.endswith("csv") else pd.read_parquet
        return read(tmp_path / out)

    return predict


@pytest.mark.parametrize("model", [*MODELS, ENSEMBLE])
def test_the_test_students_get_their_stored_predictions(finished_run, predict, log, model):
    predicted = predict(log, "--model", model, out="out.csv")
    stored = finished_run.read_predictions(model, "test")
    for column in ("student", "position", "skill", "correct"):
        assert predicted[column].tolist() == stored[column].tolist()
    np.testing.assert_allclose(predicted["probability"], stored["probability"], atol=1e-5, rtol=0)


def test_rows_join_back_past_dropped_ones(predict, log, capsys):
    gappy = log.assign(skill=log["skill"].mask(log.index % 7 == 0))
    predicted = predict(gappy)
    assert list(predicted) == [
        "student",
        "skill",
        "item",
        "position",
        "correct",
        "probability",
        "row",
    ]
    assert len(predicted) == gappy["skill"].notna().sum()
    columns = ["student", "skill", "item", "correct"]
    assert (
        gappy.iloc[predicted["row"]][columns].to_numpy().tolist()
        == predicted[columns].to_numpy().tolist()
    )
    assert "(no skill)" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["dkvmn", "sakt"])
def test_next_is_what_a_further_response_would_be_given(finished_run, predict, log, model):
    few = log[log["student"].isin(log["student"].unique()[:5])]
    predicted = predict(few, "--next", "--model", model)
    assert list(predicted) == ["student", "skill", "probability"]
    assert len(predicted) == 5 * len(Predictor.load(finished_run.root.path).skills)
    further = few.drop_duplicates("student", keep="last").assign(skill="k03", item=None)
    batch = predict(pd.concat([few, further]), "--model", model)
    expected = batch.drop_duplicates("student", keep="last")["probability"]
    np.testing.assert_allclose(
        predicted.query("skill == 'k03'")["probability"], expected, atol=1e-5
    )


@pytest.mark.parametrize("model", ["irt", "trees"])
@pytest.mark.parametrize("at", [None, "2026-01-01T12:00", "2025-02-15"])
def test_next_is_as_of_the_logs_last_time_or_of_at(predict, log, model, at):
    few = log[log["student"].isin(log["student"].unique()[:5])]
    moment = pd.Timestamp(at) if at else few["time"].max()
    predicted = predict(few, "--next", "--model", model, *(["--at", at] if at else []))
    so_far = few[few["time"] <= moment]
    further = so_far.drop_duplicates("student").assign(skill="k03", item=None, time=moment)
    batch = predict(pd.concat([so_far, further]), "--model", model, "--no-merge-repeats")
    expected = batch.drop_duplicates("student", keep="last")["probability"]
    np.testing.assert_allclose(
        predicted.query("skill == 'k03'")["probability"], expected, atol=1e-5
    )


def test_at_is_refused_without_next(predict, log):
    with pytest.raises(InputError, match="--at needs --next"):
        predict(log, "--at", "2026-01-01")


def test_a_model_that_reads_no_times_can_look_back_but_not_ahead(predict, log, capsys):
    with pytest.raises(InputError, match="bkt does not read times"):
        predict(log, "--next", "--model", "bkt", "--at", "2026-01-01")
    earlier = predict(log, "--next", "--model", "bkt", "--at", "2025-02-01")
    assert "each student's last response" in capsys.readouterr().out
    expected = predict(log[log["time"] <= "2025-02-01"], "--next", "--model", "bkt")
    pd.testing.assert_frame_equal(earlier, expected)


def test_a_model_that_may_not_see_breaks_cannot_look_ahead(log, tmp_path, monkeypatch):
    monkeypatch.setattr("ktray.sequences.breaks._break_predicts_outcome", lambda *_: True)
    run = make_run(tmp_path / "run", models=["irt"], trials=1, max_epochs=1)
    files = ["--data", write_log(log, tmp_path / "log.csv"), "--out", tmp_path / "out.csv"]
    with pytest.raises(InputError, match="without seeing the time"):
        ktray("predict", run.root, *files, "--model", "irt", "--next", "--at", "2026-01-01")
    ktray("mastery", run.root, *files)
    today = pd.read_csv(tmp_path / "out.csv")["mastery"]
    ktray("mastery", run.root, *files, "--at", "2026-01-01")
    assert pd.read_csv(tmp_path / "out.csv")["mastery"].mean() < today.mean()


def test_next_refuses_more_rows_than_its_limit(predict, log, monkeypatch):
    monkeypatch.setattr("ktray.serving.predict.MAX_NEXT_ROWS", 100)
    with pytest.raises(InputError, match="limit is 100 rows"):
        predict(log, "--next")


def test_a_few_unknown_ids_are_counted_and_most_are_a_warning(predict, log, capsys):
    few = log.assign(skill=log["skill"].mask(log.index < 3, "k01~~new"))
    few = few.assign(item=log["item"].mask(log.index < 5, "fresh"))
    assert predict(few)["probability"].between(0.001, 0.999).all()
    out, err = capsys.readouterr()
    assert "3 responses" in out and "'new'" in out and "5 responses" in out and not err
    assert predict(log.assign(skill="x" + log["item"]))["probability"].between(0.001, 0.999).all()
    assert "MOST SKILLS ARE UNKNOWN" in capsys.readouterr().err


def test_one_response_is_enough_and_none_is_explained(predict, log):
    assert predict(log[:1])["position"].tolist() == [0]
    with pytest.raises(InputError, match="has no responses"):
        predict(log[:0])


@pytest.mark.parametrize("flags", [(), ("--next",)])
def test_a_formula_stays_text_in_csv_and_is_exact_in_parquet(predict, log, flags):
    formula = log[:3].assign(student="=SUM(A1)")
    assert set(predict(formula, *flags, out="out.csv")["student"]) == {"'=SUM(A1)"}
    assert set(predict(formula, *flags)["student"]) == {"=SUM(A1)"}


def test_the_log_is_never_overwritten(finished_run, log, tmp_path):
    file = write_log(log, tmp_path / "log.csv")
    for data in (file, tmp_path):
        with pytest.raises(InputError, match="among the data"):
            ktray("predict", finished_run.root, "--data", data, "--out", file)
    assert len(pd.read_csv(tmp_path / "log.csv").columns) == len(log.columns)


def test_copied_answers_are_merged_or_else_called_inflated(
    finished_run, predict, log, tmp_path, capsys
):
    copied = pd.concat([log, log.assign(skill="k01")])
    assert len(predict(copied)) == len(log)
    assert "inflated" not in capsys.readouterr().err
    assert len(predict(copied, "--no-merge-repeats")) == len(copied)
    assert "inflated" in capsys.readouterr().err
    ktray(
        "evaluate",
        finished_run.root,
        "--data",
        tmp_path / "log.csv",
        "--no-merge-repeats",
        "--json",
    )
    assert "inflated" in capsys.readouterr().out


def test_an_item_that_serves_as_a_skill_keeps_its_difficulty(simulation, tmp_path):
    log = log_of(simulation.interactions).drop(columns=["skill", "skill_name"])
    run = make_run(tmp_path / "run", log, ["logistic"], trials=1, max_epochs=2)

    def predict(rows, *flags):
        data = write_log(rows, tmp_path / "log.csv")
        out = tmp_path / "out.csv"
        ktray("predict", run.root, "--model", "logistic", "--data", data, "--out", out, *flags)
        return pd.read_csv(out)

    item = log["item"][9]
    expected = pytest.approx(predict(log[:10])["probability"][9], abs=1e-5)
    assert predict(log[:9], "--next").set_index("skill")["probability"][item] == expected
    assert predict(log[:10].rename(columns={"item": "skill"}))["probability"][9] == expected
    history = list(zip(log["item"][:9], log["correct"][:9], strict=True))
    assert Predictor.load(run.root.path, "logistic").predict(history, [item])[0] == expected


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("flags", [[], ["--next"]])
def test_written_in_parts_the_table_is_the_same(predict, log, monkeypatch, out, flags):
    whole = predict(log, "--model", "dkvmn", *flags, out=out)
    monkeypatch.setattr("ktray.serving.predict._ROWS_PER_PART", 100)
    parted = predict(log, "--model", "dkvmn", *flags, out=out)
    pd.testing.assert_frame_equal(parted, whole, check_categorical=False, atol=1e-6)


def test_a_fault_after_the_first_part_leaves_the_earlier_file(predict, log, monkeypatch, tmp_path):
    earlier = predict(log, "--model", "mean", out="out.csv")
    scores = iter([np.zeros(len(log[log["student"] == log["student"].min()]))])
    monkeypatch.setattr("ktray.serving.predict._ROWS_PER_PART", 1)
    monkeypatch.setattr("ktray.serving.predict.score_histories", lambda *_: next(scores))
    with pytest.raises(RuntimeError, match="StopIteration"):
        predict(log, "--model", "mean", out="out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), earlier)
    assert {file.name for file in tmp_path.iterdir()} == {"log.csv", "out.csv"}


def test_a_dataframe_may_have_the_names_and_spellings_of_the_runs_own_log(simulation, tmp_path):
    log = log_of(simulation.interactions)
    renamed = log.rename(
        columns={"skill": "topic", "item": "question", "time": "when", "correct": "points"}
    )
    renamed["topic"] = renamed["topic"].str.replace("~~", ";")
    renamed["points"] = 1 + 8 * renamed["points"]
    reading = ReadOptions(
        skill_column="topic",
        item_column="question",
        correct_column="points",
        time_column="when",
        pass_mark=5,
        skill_separator=";",
    )
    run = make_run(tmp_path / "run", renamed, ["trees"], reading=reading, trials=1)
    predictor = Predictor.load(run.root.path, "trees")
    rows = log["student"] == log["student"][0]
    expected = predictor.predict(log[rows])
    assert expected != predictor.predict(log[rows].drop(columns=["item", "time"]))
    assert predictor.predict(renamed[rows]) == expected
    assert predictor.predict(renamed[rows].assign(skill="the topic's name")) == expected
