"""What every registered model does when it is trained, and when its export has left ktray."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from ktray.data.split import TEST
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.registry import BASELINE, ENSEMBLE, MODELS
from ktray.sequences.encoded import TrainingData
from ktray.training.fitted import from_safetensors, to_safetensors
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.training.settings import ModelConfig
from tests.small_runs import SEARCHED, SMALL, WINDOW
from tests.untrained import random_histories

GIVEN = ["skill", "correct", "item", "time"]

# It sees what a service would: the files of the exports, and ids as text.
WITHOUT_KTRAY = """
import json, sys
sys.modules.update(dict.fromkeys(["ktray", "numba", "pandas", "ray"]))
import torch
from torch.nn.utils.rnn import pad_sequence

students, results = json.load(sys.stdin), {}
for path in sys.argv[1:]:
    extra = {"vocabulary.json": ""}
    model = torch.jit.load(path, _extra_files=extra)
    ids = json.loads(extra["vocabulary.json"])
    columns = [[], [], [], []]
    for rows in students:
        sets = [([ids["skills"].get(s, 0) for s in row[0].split("~~")] + [-1])[:2] for row in rows]
        items = [ids["items"].get(row[2], 0) for row in rows]
        for column, values in zip(columns, (sets, [row[1] for row in rows], items)):
            column.append(torch.tensor(values))
        columns[3].append(torch.tensor([row[3:] for row in rows], dtype=torch.float64))
    batch = model(*(pad_sequence(column, batch_first=True) for column in columns))
    state, live = model.start(), []
    for skills, correct, item, time in zip(*(column[0] for column in columns)):
        live.append(model.predict(state, skills[None], item[None], time).item())
        state = model.update(state, skills, correct, item, time)
    together = [p for row, rows in zip(batch.tolist(), students) for p in row[: len(rows)]]
    results[path] = {"together": together, "live": live}
json.dump(results, sys.stdout)
"""


def fit_of(model, data, seed=0, max_epochs=3, **changes):
    config = ModelConfig.of(model, SMALL[model] | changes)
    return start_learner(FitPlan(config=config, seed=seed, max_epochs=max_epochs), data)


@pytest.fixture(scope="module")
def few_students(prepared):
    return TrainingData(prepared.histories.take(np.arange(40)), np.arange(40) % 5)


@pytest.fixture(scope="module")
def without_ktray(finished_run, prepared):
    """The test rows with the longest history first, and each export's predictions for them."""
    rows = finished_run.read_predictions(BASELINE, "test")
    rows = rows.assign(time=prepared.fold_histories(TEST).columns[:, 0])[["student", *GIVEN]]
    students = sorted((history for _, history in rows.groupby("student")), key=len, reverse=True)
    assert len(students[-1]) < WINDOW < 3 * WINDOW < len(students[0])
    paths = {model: finished_run.export(model).path for model in (*MODELS, ENSEMBLE)}
    output = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", WITHOUT_KTRAY, *paths.values()],
        input=json.dumps([history[GIVEN].values.tolist() for history in students]),
        text=True,
    )
    results = json.loads(output)
    order = np.concatenate([history.index for history in students])
    return order, {model: results[path] for model, path in paths.items()}


@pytest.mark.parametrize("model", MODELS)
def test_coin_flips_are_predicted_at_chance(prepared, model):
    histories = prepared.histories
    flips = np.random.default_rng(0).integers(0, 2, histories.responses, np.int8)
    halves = np.arange(histories.students) % 2
    fit = fit_of(model, TrainingData(replace(histories, correct=flips), halves), max_epochs=4)
    fit.run()
    error = (3 * len(fit.best_predictions)) ** -0.5  # of the AUC of noise, with equal classes
    assert [epoch.valid_auc for epoch in fit.curve] == pytest.approx(
        [0.5] * len(fit.curve), abs=3 * error
    )


@pytest.mark.parametrize("model", [*SEARCHED, ENSEMBLE])
def test_simulated_students_are_predicted_better_than_by_the_mean_and_worse_than_by_the_truth(
    finished_run, simulation, prepared, model
):
    scores = finished_run.read_table("leaderboard").set_index("model")["test_auc"]
    rows = prepared.histories.rows_of(prepared.students(TEST))
    truth = auc(prepared.histories.correct[rows], simulation.probability[rows])
    assert 0.55 < scores[BASELINE] < scores[model] - 0.03
    assert scores[model] < truth


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_gives_one_result_with_or_without_stops_on_the_way(few_students, model):
    unbroken = fit_of(model, few_students)
    unbroken.run()
    resumed = fit_of(model, few_students)
    while not resumed.finished:
        resumed.run_epoch()
        checkpoint = resumed.checkpoint()
        resumed = fit_of(model, few_students)
        torch.rand(3)  # Another process would have drawn other numbers by now.
        resumed.restore(checkpoint)
    assert [replace(e, seconds=0) for e in resumed.curve] == [
        replace(e, seconds=0) for e in unbroken.curve
    ]
    assert resumed.best_epoch == unbroken.best_epoch
    assert_array_equal(resumed.best_predictions, unbroken.best_predictions)
    torch.testing.assert_close(resumed.best_weights, unbroken.best_weights, atol=0, rtol=0)


def test_a_checkpoint_with_other_features_is_ignored(few_students):
    interrupted = fit_of("trees", few_students)
    interrupted.run_epoch()
    tensors, notes = from_safetensors(interrupted.checkpoint())
    resumed = fit_of("trees", few_students)
    resumed.restore(to_safetensors(tensors, notes | {"features": notes["features"][:-1]}))
    assert resumed.curve == []


@pytest.mark.parametrize("model", SEARCHED)
def test_another_seed_gives_another_result(few_students, model):
    first, second = (fit_of(model, few_students, seed).run_epoch() for seed in (0, 1))
    assert first.valid_loss != second.valid_loss


@pytest.mark.parametrize("model", [*MODELS, ENSEMBLE])
def test_the_export_reproduces_the_stored_predictions_without_ktray(
    finished_run, without_ktray, model
):
    order, results = without_ktray
    stored = finished_run.read_predictions(model, "test")["probability"].to_numpy()[order]
    together = results[model]["together"]
    live = results[model]["live"]
    assert_allclose(together, stored, atol=1e-5, rtol=0)
    assert_allclose(live, stored[: len(live)], atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_a_student_with_50000_responses_trains_and_is_scored(model):
    histories = random_histories([50_000, 3, 50_000, 5])
    histories.correct[60_000:80_000] = 1  # A streak, on which a product of chances underflows.
    changes = {"seq_len": 100} if "seq_len" in SMALL[model] else {}
    fit = fit_of(model, TrainingData(histories, np.array([1, 1, 0, 0])), max_epochs=1, **changes)
    exported = score_histories(Exported([fit.run()], [1.0]), histories.take(np.array([2, 3])))
    assert len(exported) == 50_005
    assert np.isfinite([fit.curve[0].train_loss, fit.curve[0].valid_loss]).all()
    assert_allclose(exported, fit.best_predictions, atol=1e-5, rtol=0)
