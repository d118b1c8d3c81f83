"""The monthly routine of docs/serving.md, over three months: refit, and then gate the candidate."""

import json

import pandas as pd
import pytest

from ktray.cli.app import app
from ktray.serving.gate import MARGIN
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run, small_simulation

pytestmark = pytest.mark.slow

FIRST_DAYS = {"feb": "2025-02-01", "mar": "2025-03-01", "apr": "2025-04-01", "may": "2025-05-01"}
HELD_BACK = pd.Timedelta(days=14)


def training_end(month):
    return pd.Timestamp(FIRST_DAYS[month]) - HELD_BACK


def refit_each_month(log, months):
    """Make results/MONTH from the previous month's run, and MONTH.parquet, the log on its 1st."""
    first_data = log[log["time"] <= training_end("feb")]
    previous_run = make_run("results/first", first_data, ["logistic"], trials=1).root
    for month in months:
        write_log(log[log["time"] <= training_end(month)], "earlier.parquet")
        write_log(log[log["time"] <= FIRST_DAYS[month]], f"{month}.parquet")
        ktray("refit", previous_run, "--data", "earlier.parquet", "--all-students", "--name", month)
        previous_run = f"results/{month}"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gate(capsys):
    def gate(live, candidate, require="not-worse", today=None, after=None):
        """Gate one month's run against another's, by default on the candidate's held-back weeks."""
        today = today or candidate
        after = after or training_end(today).date()
        command = f"evaluate results/{live} results/{candidate} --data {today}.parquet --json"
        capsys.readouterr()
        exit_code = app(
            [*command.split(), "--after", str(after), "--require", require], standalone_mode=False
        )
        result = json.loads(capsys.readouterr().out)
        (verdict,) = result["gate"]
        assert (exit_code or 0) == (0 if verdict["passed"] else 3)
        live_scores, candidate_scores = result["models"]
        return verdict | {"gain": candidate_scores["test_auc"] - live_scores["test_auc"]}

    return gate


def test_without_a_drift_each_months_candidate_ships_with_little_gain(gate):
    log = log_of(small_simulation(students=2500).interactions)
    refit_each_month(log, ["feb", "mar", "apr"])
    assert gate("feb", "mar")["passed"]
    april = gate("mar", "apr")
    assert april["passed"], april
    assert april["gain"] <= MARGIN  # By April the logs are long, so one more month gains little.


def test_after_a_drift_each_months_candidate_ships_and_a_stale_one_does_not(gate):
    log = log_of(small_simulation(students=2500, shift_at="2025-03-01").interactions)
    refit_each_month(log, ["feb", "mar", "apr", "may"])
    assert gate("feb", "mar")["passed"]
    april = gate("mar", "apr")
    assert april["passed"], april
    assert april["gain"] > MARGIN
    may = gate("apr", "may")
    assert may["passed"], may

    assert gate("mar", "may", require="better")["passed"]
    stale = gate("may", "feb", today="may")
    assert not stale["passed"]
    assert "AUC is worse" in stale["reason"]
    # Responses that the candidate trained on are not scored, however early --after is.
    assert gate("apr", "may", after=FIRST_DAYS["apr"]) == may
