import json

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load

from ktray import run_search
from ktray.data.dataset import load_dataset
from ktray.data.simulator import simulate
from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import small_simulation

DATE = "2025-04-20"
SHORT = {"trials": 1, "max_epochs": 2, "launcher": "local"}
MODELS = {"model": "trees,sakt-history", "set": {"dim": 16, "seq_len": 8}}

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def log():
    simulation = small_simulation(students=200, shift_at=DATE)
    return log_of(simulation.interactions).join(simulation.user_column_table)


def search(data, results, **flags):
    return RunFolder.open(run_search(data, results=results, **SHORT | flags).path)


def safetensors_header(content):
    """Parse the JSON that follows the file's 8-byte length. It has the vocabulary and settings."""
    length = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + length])


def test_later_responses_are_scored_with_the_earlier_ones_as_history(log, tmp_path, capsys):
    data = write_log(log, tmp_path / "log.csv")
    run = search(data, tmp_path / "results", test_after=DATE, **MODELS)
    ktray("data", "convert", data, tmp_path / "split.csv", "--test-after", DATE)
    parts = dict(list(pd.read_csv(tmp_path / "split.csv", parse_dates=["time"]).groupby("split")))
    assert parts["train"]["time"].max() < parts["valid"]["time"].min()
    assert parts["valid"]["time"].max() <= pd.Timestamp(DATE) < parts["test"]["time"].min()
    assert len(parts["train"]) / len(parts["valid"]) == pytest.approx(4, abs=0.01)
    for split in ("valid", "test"):
        columns = ["student", "position", "correct"]
        stored = run.read_predictions("sakt-history", split)[columns]
        assert stored.values.tolist() == parts[split][columns].values.tolist()

    board = run.read_table("leaderboard").set_index("model")
    assert board["status"].eq("ok").all()
    capsys.readouterr()
    ktray("evaluate", run.export("sakt-history"), "--data", data, "--after", DATE, "--json")
    evaluation = json.loads(capsys.readouterr().out)
    assert evaluation["models"][0]["test_auc"] == pytest.approx(
        board.loc["sakt-history", "test_auc"], abs=1e-6
    )
    assert not any("trained on" in warning for warning in evaluation["warnings"])
    with pytest.raises(InputError, match=f"--test-after was {DATE}"):
        search(data, tmp_path / "results", name=run.name, resume=True, test_after="2025-04-01")


@pytest.mark.slow
def test_nothing_from_after_the_date_reaches_a_model(log, tmp_path):
    later = log["time"] > DATE
    other = log.astype({"kind": "str"})
    other.loc[later, ["skill", "item", "kind", "duration"]] = "a~~k01~~k02", "a", "a", 1e6
    other.loc[later, "correct"] = 1 - log["correct"]
    other = pd.concat([other, other[later].assign(student="a", time=pd.Timestamp("2030-01-01"))])
    flags = MODELS | {"known_before": "kind", "known_after": "duration", "test_after": DATE}
    runs = [search(log, tmp_path / "a", **flags), search(other, tmp_path / "b", **flags)]
    for model in runs[0].saved_models():
        first, second = (run.weights(model).read_bytes() for run in runs)
        assert safetensors_header(first) == safetensors_header(second)
        assert all(load(second)[name].equal(weights) for name, weights in load(first).items())


@pytest.mark.slow
def test_items_that_change_difficulty_show_in_a_split_by_time_and_not_in_one_by_student(tmp_path):
    def auc_drops(shift_at, test_after):
        """Tell whether test AUC is below validation AUC by more than its interval's width."""
        log = log_of(simulate(students=2000, shift_at=shift_at).interactions)
        run = search(log, tmp_path, model="logistic", max_epochs=10, test_after=test_after)
        row = run.read_table("leaderboard").set_index("model").loc["logistic"]
        return row["valid_auc"] - row["test_auc"] > row["test_auc_high"] - row["test_auc_low"]

    assert auc_drops(DATE, test_after=DATE)
    assert not auc_drops(DATE, test_after=None)
    assert not auc_drops(None, test_after=DATE)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"test_after": "2031-01-01"}, "times run from 2025-01.* no response is later"),
        ({"test_after": "2001-01-01"}, "times run from 2025-01.* nothing to train"),
        ({"test_after": "April"}, "--test-after is 'April'. Give a date"),
        ({"test_after": 7}, "must be a date"),
        ({"test_after": DATE, "time_column": "none"}, "--test-after needs times"),
        ({"test_after": DATE, "folds": 2}, "Use --seeds"),
        ({"test_after": DATE, "test": "other.csv"}, "Leave out --valid and --test"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(log, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        search(log, tmp_path, **flags)


def test_a_log_of_day_numbers_keeps_each_day_in_one_part(log):
    day_numbers = np.minimum(log["time"].dt.day_of_year // 30, 3)
    day_numbers[log["time"] > "2025-06"] += 1
    dataset = load_dataset(log.assign(time=day_numbers), test_after="3")
    parts = dataset.by_time.parts(dataset.interactions)
    assert dataset.interactions.table["time"].groupby(parts).max().tolist() == [2, 3, 4]


def test_a_test_period_with_only_right_answers_is_refused(log):
    outcomes = log["correct"].mask(log["time"] > DATE, 1)
    with pytest.raises(InputError, match=r"All test answers .* are correct.*--test-after"):
        load_dataset(log.assign(correct=outcomes), test_after=DATE)
