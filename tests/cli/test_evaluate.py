"""`ktray evaluate`: which responses it scores, its verdicts, and its warnings."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ktray.data.options import ReadOptions
from ktray.data.split import TEST
from ktray.errors import InputError
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run, small_simulation


@pytest.fixture(scope="module")
def log(simulation):
    return log_of(simulation.interactions)


@pytest.fixture(scope="module")
def tested(log, simulation, prepared):
    """The responses of the test students of `finished_run`."""
    return log[log["student"].isin(simulation.interactions.students[prepared.students(TEST)])]


@pytest.fixture
def evaluate(tmp_path, capsys):
    def evaluate(log, *arguments):
        capsys.readouterr()
        ktray("evaluate", *arguments, "--data", write_log(log, tmp_path / "log.csv"), "--json")
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return evaluate


def test_the_test_students_get_the_leaderboards_scores(finished_run, evaluate, tested):
    result = evaluate(tested, finished_run.root)
    (evaluated,) = result["models"]
    board = finished_run.read_table("leaderboard")
    stored = board[board["default"]].iloc[0]
    scores = [name for name in stored.index if name.startswith("test_")]
    assert [evaluated[name] for name in scores] == pytest.approx(stored[scores].tolist(), abs=1e-5)
    assert evaluated["model"] == stored["model"] and result["responses"] == len(tested)


def test_a_model_against_itself_is_unresolved(finished_run, evaluate, tested):
    result = evaluate(tested, finished_run.root, finished_run.root)
    assert [model["verdict"] for model in result["models"]] == ["reference", "unresolved"]
    assert result["comparisons"][0]["difference"] == 0


def test_the_reference_is_the_first_named_whatever_it_scores(finished_run, evaluate, tested):
    pair = [finished_run.export("mean"), finished_run.export("ensemble")]
    for order, verdict in ((pair, "better"), (pair[::-1], "worse")):
        assert [m["verdict"] for m in evaluate(tested, *order)["models"]] == ["reference", verdict]


@pytest.mark.slow
def test_after_items_change_the_refitted_model_is_better(evaluate, tmp_path):
    log = log_of(small_simulation(students=500, shift_at="2025-02-15").interactions)
    before = log[log["time"] < "2025-02-15"]
    old = make_run(tmp_path / "old", before, ["dkvmn"], trials=1, max_epochs=8)
    since = write_log(log[log["time"] < "2025-04-15"], tmp_path / "since.csv")
    flags = "--model", "dkvmn", "--results", tmp_path, "--name", "new"
    ktray("refit", old.root, "--data", since, *flags)
    pair = old.export("dkvmn"), tmp_path / "new/models/dkvmn.pt"
    result = evaluate(log, *pair, "--after", "2025-04-15")
    assert result["models"][1]["verdict"] == "better"
    assert result["responses"] == (log["time"] > "2025-04-15").sum()
    earlier = evaluate(log, *pair, "--after", "2025-03-01")
    assert result["responses"] < earlier["responses"] < (log["time"] > "2025-03-01").sum() / 1.5


@pytest.mark.parametrize(
    ("unit", "after"),
    [
        (None, "2025-03-01"),
        (None, "2025-03-01T02:00+02:00"),
        ("s", "1740787200"),
        ("ms", "2025-03-01"),
    ],
)
def test_after_keeps_earlier_responses_as_history(finished_run, evaluate, tested, unit, after):
    later = (tested["time"] > "2025-03-01").to_numpy()
    stored = finished_run.read_predictions("dkt", "test")[later]
    times = tested["time"].dt.as_unit(unit).astype("int64") if unit else tested["time"]
    result = evaluate(tested.assign(time=times), finished_run.export("dkt"), "--after", after)
    assert 0 < result["responses"] == later.sum() < len(tested)
    expected = roc_auc_score(stored["correct"], stored["probability"])
    assert result["models"][0]["test_auc"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "after", "message"),
    [
        (lambda log: log, "last week", "Give a date"),
        (lambda log: log, "20250301", "must be a date"),
        (lambda log: log, "2030-01-01", "no response is later"),
        (lambda log: log.drop(columns="time"), "2025-03-01", "needs times"),
        (lambda log: log.assign(time=np.arange(len(log))), "2025-03-01", "must be a number"),
    ],
)
def test_an_after_that_cannot_be_used_is_explained(
    finished_run, evaluate, tested, change, after, message
):
    with pytest.raises(InputError, match=message):
        evaluate(change(tested), finished_run.export("mean"), "--after", after)


def test_the_training_log_gives_the_test_score_and_says_what_was_left_out(
    finished_run, log, tested, tmp_path, capsys
):
    export = tmp_path / "shipped.pt"
    export.write_bytes(finished_run.export("bkt").read_bytes())
    ktray("evaluate", export, "--data", write_log(log, tmp_path / "log.csv"))
    printed = capsys.readouterr().out
    test_auc = finished_run.read_table("leaderboard").set_index("model")["test_auc"]["bkt"]
    assert f" {len(log) - len(tested):,} of the {len(log):,} " in printed
    assert f"Scored {len(tested):,} responses" in printed
    assert f"AUC {test_auc:.4f}" in printed


def test_a_log_of_training_students_alone_is_refused(finished_run, evaluate, log, tested):
    with pytest.raises(InputError, match="No responses are left"):
        evaluate(log.drop(tested.index), finished_run.export("bkt"))


def test_retries_that_flatter_the_score_get_the_auc_on_first_attempts(
    finished_run, tested, tmp_path, capsys
):
    run = finished_run.export("logistic")
    retries = tested.assign(time=tested["time"] + pd.Timedelta(seconds=5))
    easy = retries[retries.groupby("item")["correct"].transform("mean") > 0.8].assign(correct=1)
    ktray("evaluate", run, "--data", write_log(pd.concat([tested, easy]), tmp_path / "log.csv"))
    assert "first attempts" in capsys.readouterr().out


def test_scores_on_an_inflated_named_set_are_marked(finished_run, tested, monkeypatch, capsys):
    files = {"train": tested}
    monkeypatch.setattr("ktray.data.dataset.fetch", lambda _: dict(files))
    ktray("evaluate", finished_run.export("bkt"), "--data", "assist2009")
    out, err = capsys.readouterr()
    assert "inflated" in out and "assist2009-clean" in err


def test_too_little_data_gives_nulls_and_says_why(finished_run, evaluate, tested):
    pair = finished_run.export("mean"), finished_run.export("bkt")
    few = evaluate(tested[:60], *pair)
    assert few["models"][1]["verdict"] == "unresolved" and "too few" in few["warnings"][-1]
    alike = evaluate(tested.assign(correct=1), *pair)
    assert alike["models"][0]["test_auc"] is None and "no AUC" in alike["warnings"][-1]


def test_models_that_disagree_on_what_is_correct_are_not_compared(
    finished_run, evaluate, log, tested, tmp_path
):
    full_or_half_credit = np.where(log.index % 2 == 0, 1.0, 0.5)
    partial = log.assign(correct=log["correct"] * full_or_half_credit)
    reading = ReadOptions(pass_mark=0.5)
    lenient = make_run(tmp_path / "run", partial, ["bkt"], trials=1, max_epochs=1, reading=reading)
    pair = finished_run.export("bkt"), lenient.export("bkt")
    with pytest.raises(InputError, match="different responses"):
        evaluate(partial, *pair)
    assert evaluate(partial, *pair, "--pass-mark", 0.5)["responses"] == len(tested)


def test_unknown_items_are_counted_among_the_scored_responses(finished_run, evaluate, tested):
    later = tested["time"] > "2025-04-01"
    log = tested.assign(
        item=np.where(later, "new", tested["item"].mask(tested.index % 2 > 0, "old"))
    )
    warnings = evaluate(log, finished_run.export("mean"), "--after", "2025-04-01")["warnings"]
    assert any(
        f"{later.sum():,} responses (100.0%) have an unknown item: 1 " in w for w in warnings
    )


@pytest.mark.parametrize(
    ("arguments", "message"), [("a --require better", "two models"), ("a b --require good", "good")]
)
def test_a_gate_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ktray("evaluate", *arguments.split(), "--data", "log.csv")
