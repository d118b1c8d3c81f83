"""Which responses of a later log an export recognises as those that it trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.split import TEST
from ktray.export.notes import Seen
from ktray.runs.folder import RunFolder
from tests.served_models import ktray, write_log

STUDENTS = 300
TRAINED_LENGTH = 30
CLOCKS = {
    "dates": lambda log: log.assign(time=pd.to_datetime(log["time"], unit="s")),
    "milliseconds": lambda log: log.assign(time=log["time"] * 1000),
    "relative": lambda log: log.assign(time=log["time"] - 1_700_000_000),
    "none": lambda log: log.drop(columns="time"),
}
each_clock = pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)


def coin_flips(seed, fixed_order=False):
    """Make 40 responses a student, one a day."""
    rng = np.random.default_rng(seed)
    student, step = np.indices((STUDENTS, 40)).reshape(2, -1)
    return pd.DataFrame(
        {
            "student": student,
            "skill": step if fixed_order else rng.integers(10, size=len(step)),
            "correct": rng.integers(2, size=len(step)),
            "time": 1_700_000_000 + 86_400 * step + rng.integers(80_000, size=len(step)),
            "step": step,
        }
    )


def train_on_the_beginning(log):
    """Give what the model has seen, and the log with a column that says so."""
    dataset = load_dataset(log[log["step"] < TRAINED_LENGTH].drop(columns="step"))
    students = dataset.interactions.students[dataset.folds != TEST].astype(int)
    is_seen = log["student"].isin(students) & (log["step"] < TRAINED_LENGTH)
    return Seen.model_validate(Seen.of(dataset).model_dump()), log.assign(seen=is_seen)


def recognised(seen, log):
    interactions = load_interactions(log.drop(columns="step"))
    return seen.recognise(interactions)[np.argsort(interactions.table["row"].to_numpy())]


@each_clock
@pytest.mark.parametrize("steps", [(0, 40), (0, 30), (0, 20), (15, 40), (30, 40)])
def test_exactly_the_seen_responses_are_recognised_in_any_stretch_of_the_log(clock, steps):
    seen, log = train_on_the_beginning(clock(coin_flips(0)))
    log = log[log["step"].between(*steps, inclusive="left")]
    assert (recognised(seen, log) == log["seen"]).all()


@each_clock
def test_a_twin_is_recognised_under_another_id(clock):
    seen, log = train_on_the_beginning(clock(coin_flips(0)))
    assert (recognised(seen, log.assign(student=log["student"] + 1000)) == log["seen"]).all()


def test_a_log_that_has_lost_its_times_or_changed_their_unit_is_recognised():
    seen, log = train_on_the_beginning(coin_flips(0))
    with_gaps = log.assign(time=log["time"].mask(log["step"] % 7 == 1))
    for changed in (CLOCKS["none"](log), CLOCKS["dates"](log), with_gaps):
        assert (recognised(seen, changed) == log["seen"]).all()


@pytest.mark.parametrize("fixed_order", [False, True])
def test_other_students_of_the_same_days_or_with_the_same_numbers_are_new(fixed_order):
    seen, _ = train_on_the_beginning(coin_flips(0, fixed_order))
    others = coin_flips(1, fixed_order)
    assert not recognised(seen, others.assign(student=others["student"] + 1000)).any()
    assert not recognised(seen, others.drop(columns="time")).any()


def test_short_histories_that_are_alike_by_chance_are_no_twins():
    def short_test(seed):
        return coin_flips(seed, fixed_order=True).query("step < 8").drop(columns="time")

    seen, _ = train_on_the_beginning(short_test(0))
    assert not recognised(seen, short_test(1).eval("student = student + 1000")).any()


@pytest.mark.parametrize("columns", [["time"], []], ids=["dated", "undated"])
def test_an_export_of_format_2_scores_its_test_students_alone(columns, tmp_path, capsys):
    archive = Path(__file__).parents[1] / "runs/released/format-2.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    run = RunFolder.open(tmp_path / "results/run")
    log = pd.read_csv(tmp_path / "log.csv", dtype=str)[["student", "skill", "correct", *columns]]
    data = write_log(log, tmp_path / "again.csv")
    ktray("evaluate", run.export("bkt"), "--data", data, "--json")
    result = json.loads(capsys.readouterr().out)
    assert result["responses"] == len(run.read_predictions("bkt", "test"))
