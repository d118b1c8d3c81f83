"""The monthly routine of docs/serving.md, over three months."""

import json

import numpy as np
import pandas as pd
import pytest

from ktray.cli.app import app
from ktray.data.dataset import load_dataset
from ktray.errors import InputError
from ktray.serving.gate import MARGIN, apply_gate
from tests.runs_without_ray import make_run, small_simulation
from tests.served_models import ktray, log_of, write_log

MONTHS = pd.date_range("2025-02-01", periods=4, freq="MS")
HELD_BACK = pd.Timedelta(days=14)


@pytest.fixture
def gate(capsys):
    def gate(*arguments):
        capsys.readouterr()
        code = app(["evaluate", *map(str, arguments), "--json"], standalone_mode=False)
        result = json.loads(capsys.readouterr().out)
        (outcome,), (live, candidate) = result["gate"], result["models"]
        assert (code or 0) == (0 if outcome["passed"] else 3)
        return outcome | {"gain": candidate["test_auc"] - live["test_auc"]}

    return gate


@pytest.mark.parametrize("shift_at", [None, "2025-03-01"])
@pytest.mark.slow
def test_each_months_candidate_ships_and_after_a_drift_it_is_better(
    shift_at, gate, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    log = log_of(small_simulation(students=2500, shift_at=shift_at).interactions)
    first = load_dataset(log[log["time"] <= MONTHS[0] - HELD_BACK])
    live, gains = make_run("results/first", first, ["logistic"], trials=1).root, []
    for today in MONTHS:
        cut, name = today - HELD_BACK, today.strftime("%b").lower()
        write_log(log[log["time"] <= cut], "earlier.parquet")
        write_log(log[log["time"] <= today], "today.parquet")
        ktray("refit", live, "--data", "earlier.parquet", "--all-students", "--name", name)
        test = [live, live := f"results/{name}", "--data", "today.parquet", "--after", cut.date()]
        if today > MONTHS[0]:
            outcome = gate(*test, "--require", "not-worse")
            assert outcome["passed"], outcome
            gains.append(outcome["gain"])
    # By April the logs are long, so one more month gains little unless the items have changed.
    assert (gains[1] > MARGIN) == bool(shift_at)
    if shift_at:
        assert gate("results/mar", *test[1:], "--require", "better")["passed"]
        stale = gate(live, "results/feb", *test[2:], "--require", "not-worse")
        assert not stale["passed"] and "AUC is worse" in stale["reason"]
    too_early = gate(*test[:-1], MONTHS[-2].date(), "--require", "not-worse")
    assert too_early == gate(*test, "--require", "not-worse")


def outcome(requirement, students, change):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.1, 0.9, 20 * students)
    responses = pd.DataFrame({"student": np.arange(len(truth)) // 20, "position": 0})
    responses["correct"] = (rng.random(len(truth)) < truth).astype(np.int8)
    predicted = {"live": truth, "candidate": change(truth, rng).clip(0.01, 0.99)}
    return apply_gate(requirement, responses, predicted).iloc[0]


def test_a_candidate_with_the_same_auc_and_worse_probabilities_fails():
    found = outcome("not-worse", 500, lambda p, _: p**2)
    assert not found["passed"]
    assert "AUC +0.0000" in found["reason"] and "log loss is worse" in found["reason"]


def test_an_equal_candidate_is_not_worse_and_not_better():
    assert outcome("not-worse", 500, lambda p, _: p)["passed"]
    assert not outcome("better", 500, lambda p, _: p)["passed"]


@pytest.mark.parametrize("students", [5, 12])
def test_a_lack_of_evidence_does_not_pass(students):
    found = outcome("not-worse", students, lambda p, rng: p + rng.normal(0, 0.05, len(p)))
    assert not found["passed"] and "too few responses" in found["reason"]


@pytest.mark.parametrize(
    ("arguments", "said"), [("a --require better", "two models"), ("a b --require good", "good")]
)
def test_a_gate_that_makes_no_sense_is_refused(arguments, said):
    with pytest.raises(InputError, match=said):
        ktray("evaluate", *arguments.split(), "--data", "log.csv")
