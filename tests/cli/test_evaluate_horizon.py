"""`ktray evaluate` several steps ahead, on a run's own test set, and as a table for a paper."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.serving.horizon import predict
from tests.served_models import copy_run, ktray, write_log
from tests.small_runs import SMALL, make_run, simulated_log


@pytest.fixture
def output(capsys):
    def output(*arguments):
        capsys.readouterr()
        ktray(*arguments)
        return capsys.readouterr().out

    return output


@pytest.fixture
def evaluate(output):
    return lambda *arguments: json.loads(output("evaluate", *arguments, "--json"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on a file, with two fits of each model."""
    folder = tmp_path_factory.mktemp("horizon")
    log = simulated_log(students=150)
    log["school"] = log["student"].astype(str).str[-1] < "5"
    file = write_log(log, folder / "algebra.csv")
    return make_run(folder / "run", file, ["logistic", "bkt"], trials=1, folds=2)


def aucs(result):
    """Map each horizon to the first model's AUC."""
    return {entry["horizon"]: entry["models"][0]["test_auc"] for entry in result["horizons"]}


def cells(markdown):
    """Map each row's label to its cells."""
    rows = [line.strip("| ").split(" | ") for line in markdown.splitlines() if line[:1] == "|"]
    return {label: row_cells for label, *row_cells in rows[2:]}


def coin_flips(students=400, length=20):
    """Make a log of pairs of answers: a coin flip, and then an answer that mostly repeats it.

    With the previous answer hidden, every answer is a coin flip. But a wrong answer takes long, so
    the next question's time gives it away. So do the `points` that are shown with that question.
    """
    rng = np.random.default_rng(0)
    coins = rng.integers(2, size=(students, length // 2))
    correct = coins.repeat(2, axis=1)
    correct[:, 1::2] ^= rng.random(coins.shape) < 0.1
    duration = np.where(correct == 1, 20, 900) + rng.integers(10, size=correct.shape)
    asked = 1.7e9 + rng.integers(10**6, size=(students, 1)) + duration.cumsum(1) - duration
    columns = {
        "student": np.arange(students).repeat(length),
        "skill": np.tile(["flip", "again"], students * length // 2),
        "correct": correct,
        "time": asked,
        "duration": duration,
        "points": np.pad(correct, ((0, 0), (1, 0)))[:, :-1],
    }
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})


@pytest.mark.slow
def test_hidden_coin_flips_are_not_given_away(tmp_path, evaluate, monkeypatch):
    log = coin_flips()
    reading = ReadOptions(time_is="asked", known_before=("points",), known_after=("duration",))
    configs = {"trees": SMALL["trees"] | {"feature_share": 0.2}}  # so that it uses every input
    file = write_log(log, tmp_path / "log.csv")
    run = make_run(tmp_path / "run", file, ["trees"], configs, reading, trials=1)
    arguments = run.root, "--model", "trees", "--horizon", 2

    honest = evaluate(*arguments)
    ordinary, ahead = (entry["models"][0] for entry in honest["horizons"])
    assert ordinary["test_auc_low"] > 0.7
    assert ahead["test_auc_low"] < 0.5 < ahead["test_auc_high"]

    # Each of these holds the hidden answer, and the model finds it if the column is left in.
    previous = log.groupby("student")[["correct", "duration"]].shift().dropna()
    assert roc_auc_score(previous["correct"], -previous["duration"]) == 1
    for name in ("time", "points"):
        monkeypatch.setattr(predict, "is_known_ahead", lambda column, _, n=name: column.name == n)
        assert evaluate(*arguments)["horizons"][1]["models"][0]["test_auc_low"] > 0.5, name


def test_the_horizon_1_is_the_leaderboards_score_on_the_runs_own_test_set(run, evaluate):
    result = evaluate(run.root, "--model", "all", "--horizon", "10,3")
    board = run.read_table("leaderboard").set_index("model")
    assert [entry["horizon"] for entry in result["horizons"]] == [1, 3, 10]
    assert result["horizons"][0]["models"] == result["models"]
    assert result["models"][0]["model"] == board["default"].idxmax()
    scores = {model["model"]: model["test_auc"] for model in result["models"]}
    assert scores == pytest.approx(board["test_auc"].to_dict(), abs=1e-5)
    for entry in result["horizons"]:
        assert {model["test_responses"] for model in entry["models"]} == {*board["test_responses"]}
        assert all(pair["low"] < pair["high"] for pair in entry["comparisons"])
    assert aucs(result)[1] > aucs(result)[10]

    log = run.read_record().settings.data
    from_log = evaluate(run.root, "--model", "all", "--horizon", "10,3", "--data", log)
    assert aucs(from_log) == pytest.approx(aucs(result))


@pytest.mark.parametrize(
    "metric", ["auc-after-first", pytest.param("log-loss", marks=pytest.mark.slow)]
)
def test_the_tables_first_column_is_that_of_the_leaderboards_table(run, output, metric):
    flags = "--table", "md", "--against", "bkt", "--metric", metric
    expected = cells(output("leaderboard", run.root, *flags))
    table = output("evaluate", run.root, "--model", "all", "--horizon", 5, *flags)
    assert table.startswith("| model | K = 1 | K = 5 |") and "worse than bkt" in table
    assert [(label, row[:1]) for label, row in cells(table).items()] == list(expected.items())
    assert " ± " in cells(table)["bkt"][1]


def test_rows_come_in_the_order_of_model_in_latex_and_in_text(run, output):
    arguments = "evaluate", run.root, "--model", "logistic,mean", "--against", "mean"
    latex = output(*arguments, "--horizon", 2, "--table", "latex")
    assert latex.startswith(r"\begin{table}") and latex.index("logistic &") < latex.index("mean &")
    text = output(*arguments, "--horizon", 2)
    logistic, mean = (line for line in text.splitlines() if line.startswith(("logistic", "mean")))
    assert logistic.count("] *") == 2 and mean.startswith("mean") and "better. AUC +" in text


def test_horizons_go_with_after_by_and_require(run, evaluate, output):
    pair = run.export("mean"), run.export("logistic")
    flags = "--horizon", 3, "--after", "2025-02-01", "--by", "school", "--require", "not-worse"
    result = evaluate(*pair, *flags)
    assert 0 < result["responses"] < evaluate(*pair)["responses"]
    ordinary, ahead = result["horizons"]
    assert ahead["gate"][0]["reason"] != ordinary["gate"][0]["reason"]
    assert len(ahead["slices"]) == 4 and ahead["slices"] != ordinary["slices"]
    assert "fails --require better at horizon 3" in output(
        "evaluate", *pair[::-1], "--horizon", 3, "--require", "better"
    )


@pytest.mark.slow
def test_the_own_test_set_follows_the_runs_split_and_no_other(run, evaluate, output, tmp_path):
    data = run.read_record().settings.data
    quick = {"models": ["bkt"], "trials": 1, "max_epochs": 1}
    by_time = make_run(tmp_path / "by-time", data, test_after="2025-03-01", **quick)
    stored = by_time.read_table("leaderboard").set_index("model")["test_auc"]["bkt"]
    assert aucs(evaluate(by_time.export("bkt"), "--horizon", 2))[1] == pytest.approx(stored)
    with pytest.raises(InputError, match="different test sets"):
        evaluate(run.root, by_time.root)

    # The students whom a share leaves out are unseen, but are no test students.
    share = make_run(tmp_path / "share", data, train_share=0.5, **quick)
    both = evaluate(run.root, share.root, "--model", "bkt")
    assert both["responses"] == evaluate(run.root)["responses"]
    table = output("evaluate", share.root, "--horizon", 2, "--after", "2025-02-01", "--table", "md")
    assert "after 2025-02-01" in table and "on 50% of the training students" in table


def test_a_test_set_that_cannot_be_found_again_is_refused(run, evaluate, tmp_path):
    copy = copy_run(run, tmp_path / "copy")
    (tmp_path / "copy" / "shipped").mkdir()
    for shipped in (tmp_path / "shipped.pt", tmp_path / "copy" / "shipped" / "bkt.pt"):
        shipped.write_bytes(run.export("bkt").read_bytes())
        with pytest.raises(InputError, match="not a run's own export"):
            evaluate(shipped)

    record = copy.read_record()
    edited = write_log(pd.read_csv(record.settings.data)[1:], tmp_path / "edited.csv")
    causes = {str(edited): "has changed", str(tmp_path / "gone.csv"): "gone.csv", None: "DataFrame"}
    for data, cause in causes.items():
        settings = record.settings.model_copy(update={"data": data})
        copy.write_record(record.changed(settings=settings))
        with pytest.raises(InputError, match=f"(?s){cause}.*--data"):
            evaluate(copy.root)
    copy.write_record(record.changed(unscored=True))
    with pytest.raises(InputError, match="all students"):
        evaluate(copy.root)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 0", "--horizon"),
        ("--horizon 2,x", "2,x"),
        ("--model bkt,akt", "akt"),
        ("--against mean", "--against mean"),
        ("--model bkt --require better", "two models"),
        ("--metric rmse", "--table"),
        ("--table md --json", "--json"),
        ("--pass-mark 1", "needs --data"),
    ],
)
def test_flags_that_make_no_sense_are_refused(run, flags, message):
    with pytest.raises(InputError, match=message):
        ktray("evaluate", run.root, *flags.split())
