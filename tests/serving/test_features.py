"""A run with the time and the user's own columns, from its search to each way of using it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ktray import Predictor
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.models.registry import BASELINE, ENSEMBLE, NAMED_SPACES
from ktray.report.page import build_page
from ktray.training.metrics import auc, log_loss
from tests.served_models import copy_run, ktray, log_of, write_log
from tests.small_runs import SMALL, WINDOW, make_run, small_simulation

FEATURED = [*NAMED_SPACES, "trees"]
READING = ReadOptions(known_before="level,kind", known_after="duration,hints")
COLUMNS = ["time", "level", "kind", "duration", "hints"]

# One student's rows in, and each export's predictions for them out: in a batch, and live.
WITHOUT_KTRAY = """
import json, math, sys
sys.modules.update(dict.fromkeys(["ktray", "lightgbm", "numba", "pandas"]))
import torch

rows = json.load(sys.stdin)
results = []
for path in sys.argv[1:]:
    extra = {"vocabulary.json": ""}
    model = torch.jit.load(path, _extra_files=extra)
    ids = json.loads(extra["vocabulary.json"])

    def cell(column, value):
        if value is None:
            return math.nan
        return column["categories"].index(value) + 1 if column["categories"] else value

    sets = [([ids["skills"][s] for s in row["skill"].split("~~")] + [-1])[:2] for row in rows]
    cells = [[cell(c, row[c["name"]]) for c in ids["columns"]] for row in rows]
    inputs = [sets, [row["correct"] for row in rows], [ids["items"][row["item"]] for row in rows]]
    inputs = [*map(torch.tensor, inputs), torch.tensor(cells, dtype=torch.float64)]
    state = model.start()
    live = []
    for skills, correct, item, columns in zip(*inputs):
        live.append(model.predict(state, skills[None], item, columns).item())
        state = model.update(state, skills, correct, item, columns)
    results.append([model(*(part[None] for part in inputs))[0].tolist(), live])
json.dump(results, sys.stdout)
"""


@pytest.fixture(scope="module")
def log():
    # Only 3% of the histories train without columns. A handful leaves the calibration to chance.
    simulation = small_simulation(students=600)
    log = log_of(simulation.interactions).join(simulation.user_column_table.astype({"kind": "str"}))
    log.loc[::7, ["kind", "duration"]] = None
    return log.assign(position=log.groupby("student").cumcount())


@pytest.fixture(scope="module")
def run(tmp_path_factory, log):
    forms = {name: SMALL[plain] | {"history": True} for name, plain in NAMED_SPACES.items()}
    forms["dkt-history"] |= {"item_vectors": True}
    place = tmp_path_factory.mktemp("results") / "run"
    models = ["dkvmn", *FEATURED]
    return make_run(place, log, models, SMALL | forms, READING, trials=1, max_epochs=5)


def scored_rows(run, log, model):
    """Return the log's test responses, each with the model's stored `probability`."""
    stored = run.read_predictions(model, "test")[["student", "position", "probability"]]
    return log.merge(stored.astype({"student": "str"}))


def longest_history(rows):
    rows = rows[rows["student"] == rows["student"].value_counts().idxmax()]
    assert len(rows) > 3 * WINDOW
    return rows


def test_the_history_form_beats_its_plain_model_and_every_row_is_sound(run):
    table = run.read_table("leaderboard").set_index("model")
    assert set(table["status"]) == {"ok"}
    assert table["valid_auc"]["dkvmn-history"] > table["valid_auc"]["dkvmn"]


def test_the_bare_export_gives_the_stored_predictions_in_a_batch_and_live(run, log):
    rows = longest_history(scored_rows(run, log, "trees"))
    rows = rows.assign(time=(rows["time"] - pd.Timestamp(0)).dt.total_seconds())
    paths = [run.export(model).path for model in FEATURED]
    command = [sys.executable, "-W", "ignore", "-c", WITHOUT_KTRAY, *paths]
    output = subprocess.check_output(command, input=rows.to_json(orient="records"), text=True)
    for model, probabilities in zip(FEATURED, json.loads(output), strict=True):
        stored = longest_history(scored_rows(run, log, model))["probability"]
        assert_allclose(probabilities, [stored, stored], atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", [*FEATURED, ENSEMBLE])
def test_a_session_with_features_gives_the_stored_predictions(run, log, model):
    predictor = Predictor.load(run.root.path, model)
    rows = longest_history(scored_rows(run, log, model))
    session = predictor.session(rows[:-20])
    live = []
    for row in rows[-20:].to_dict("records"):
        session = predictor.restore(session.save())
        features = {name: row[name] for name in COLUMNS}
        known = {"time": row["time"].isoformat(), "level": [row["level"]], "kind": row["kind"]}
        live += session.predict([row["skill"]], [row["item"]], known)
        session.update(row["skill"], row["correct"], row["item"], features)
    assert_allclose(live, rows["probability"][-20:], atol=1e-5, rtol=0)


def predict_log(run, model, rows, folder):
    data = write_log(rows, folder / "log.csv")
    ktray("predict", run.export(model), "--data", data, "--out", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")["probability"].to_numpy()


@pytest.fixture(scope="module")
def baseline_probabilities(run, log, tmp_path_factory):
    rows = scored_rows(run, log, BASELINE)[["student", "skill", "correct"]]
    return predict_log(run, BASELINE, rows, tmp_path_factory.mktemp("baseline"))


@pytest.mark.parametrize("model", FEATURED)
def test_a_log_is_predicted_with_its_columns_and_sensibly_with_skills_and_answers_alone(
    run, log, baseline_probabilities, model, tmp_path
):
    rows = scored_rows(run, log, model)
    with_columns = predict_log(run, model, rows[log.columns], tmp_path)
    assert_allclose(with_columns, rows["probability"], atol=1e-5, rtol=0)

    correct = rows["correct"].to_numpy()
    without_columns = predict_log(run, model, rows[["student", "skill", "correct"]], tmp_path)
    assert auc(correct, without_columns) > auc(correct, baseline_probabilities) + 0.1
    assert log_loss(correct, without_columns) < log_loss(correct, baseline_probabilities) - 0.03


@pytest.mark.parametrize("model", FEATURED)
def test_a_new_question_is_predicted_better_with_its_attributes(run, log, model, tmp_path):
    def loss(rows):
        return log_loss(rows["correct"].to_numpy(), predict_log(run, model, rows, tmp_path))

    new = scored_rows(run, log, model).assign(item=lambda rows: "new " + rows["item"])
    assert loss(new) < loss(new.drop(columns=["level", "kind"])) - 0.003


def test_the_report_says_what_each_group_of_features_was_worth(run):
    worth = run.read_record().feature_worth
    page = build_page(run)[0]
    groups = ["the items", "the time", *(f"the column {name}" for name in COLUMNS[1:])]
    assert list(worth.lost) == [*groups, "all of these"]
    assert max(worth.lost, key=worth.lost.get) == "all of these"
    assert all(
        f"{name}</bdi>" in page and f"{lost:+.4f}" in page for name, lost in worth.lost.items()
    )
    assert "dkvmn-history against dkvmn" in page


def test_a_run_with_features_is_refitted_evaluated_and_explained(run, log, tmp_path, capsys):
    data = write_log(log, tmp_path / "log.csv")
    run = copy_run(run, tmp_path / "run")
    again = "--results", tmp_path, "--name", "again", "--all-students"
    ktray("refit", run.root, "--data", data, "--model", "trees", *again)
    columns = Predictor.load(tmp_path / "again")._export.vocabulary.columns
    assert [column.name for column in columns] == COLUMNS

    rows = scored_rows(run, log, "trees")
    capsys.readouterr()
    held_out = write_log(rows, tmp_path / "test.csv")
    with pytest.raises(InputError, match="No responses are left"):  # It trained on everyone.
        ktray("evaluate", run.export("trees"), tmp_path / "again", "--data", held_out)
    ktray("evaluate", run.export("trees"), "--data", data, "--json")
    (first,) = json.loads(capsys.readouterr().out)["models"]
    expected = auc(rows["correct"].to_numpy(), rows["probability"].to_numpy())
    assert first["test_auc"] == pytest.approx(expected, abs=1e-5)

    traces = []
    for data_flags in ([], ["--data", data]):
        ktray("explain", run.root, "--model", "trees", "--student", rows["student"][0], *data_flags)
        (table,) = (tmp_path / "run/explain").glob("trees-student-*-skills.csv")
        traces.append(pd.read_csv(table)["probability"])
    assert 0 < (traces[0] - traces[1]).abs().mean() < 0.1


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"levle": 3}, "no column 'levle'. It takes time, level, kind"),
        ({"level": "hard"}, "level must be a number or None, not 'hard'"),
        ({"level": [1, 2, 3]}, "2 exercises but 3 values of 'level'"),
        ({"time": "04/03/2025"}, "time must be a datetime"),
        ([3, 4], "features must map"),
    ],
)
def test_a_mistaken_feature_is_explained(run, features, message):
    with pytest.raises(InputError, match=message):
        Predictor.load(run.root.path, "trees").predict([], ["k01", "k02"], None, features)


def test_each_spelling_of_a_time_gives_the_same(run):
    start = pd.Timestamp("2025-03-01 10:00")
    history = [{"skill": "k01", "correct": 1, "time": start, "teacher": "ignored"}, ("k02", 0)]
    session = Predictor.load(run.root.path, "dkvmn-history").session(history[::-1])
    later = start + pd.Timedelta(days=3)
    times = [
        later,
        np.datetime64(later),
        later.to_pydatetime(),
        later.timestamp(),
        int(later.timestamp()) * 1000,
        "2025-03-04T12:00+02:00",
    ]
    *same, soon = session.predict(["k01"] * 7, features={"time": [*times, start]})
    assert same == pytest.approx(same[:1] * 6, abs=1e-6)
    assert abs(soon - same[0]) > 1e-4
