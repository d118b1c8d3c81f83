"""Predictions several steps ahead equal a live session's, and depend on nothing that is hidden."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ktray import Predictor
from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.item_vectors import shape_with_vectors
from ktray.models.registry import MODELS, NAMED_SPACES
from ktray.sequences.responses import responses_at
from ktray.serving.horizon import any_model
from ktray.serving.horizon.hiding import changing_columns, find_cuts
from ktray.serving.horizon.predict import predict_ahead
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.rereading import read_for_prediction
from ktray.serving.state import predict_from, state_after
from tests.small_runs import SMALL, simulated_log
from tests.untrained import SHAPE, SINGLE_SKILLS, random_histories, untrained

LENGTHS = [1, 27, 3, 12]  # shorter and longer than the horizons and the windows
HORIZONS = [1, 2, 7]
TIME, LEVEL, KIND = range(3)  # the first columns of `random_histories`
SHAPE_WITH_IDS = replace(SHAPE, item_ids=tuple(f"q{item}" for item in range(SHAPE.items)))
OWN = "tests.models.own_models:"


def small(model, **changes):
    config = dict(SMALL[model], **changes)
    return model, (config | {"seq_len": 8} if "seq_len" in config else config)


FITS = {
    **{model: [small(model)] for model in MODELS},
    **{
        name: [small(model, history=True, item_vectors=True)]
        for name, model in NAMED_SPACES.items()
    },
    "deep-akt": [small("akt", blocks=2)],
    "deep-sakt": [small("sakt", blocks=2, distance_bias=False)],
    "deep-simplekt": [small("simplekt", blocks=2, distance_bias=False)],
    "forward-only": [(f"{OWN}Own", {})],
    "forward-with-window": [(f"{OWN}WithTransformer", {})],
    "forward-with-features": [(f"{OWN}ReadsIdsAndFeatures", {})],
    "streaming": [(f"{OWN}Fast", {})],
    "ensemble": [small("dkt"), small("dkt"), small("logistic"), small("logistic")],
}
# Another model here takes the same way as each of these, or covers it with more options.
SLOW = ("akt", "dkt", "dkvmn", "sakt", "simplekt", "trees", "forward-only")
each_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in FITS]
)


def export_of(name):
    """Return an untrained model as plain PyTorch, as one without an export file is loaded."""
    fits = [untrained(*fit, seed, SHAPE_WITH_IDS) for seed, fit in enumerate(FITS[name])]
    shares = np.arange(1, len(fits) + 1) / sum(range(len(fits) + 1))
    return LoadedExport(Exported(fits, shares).eval(), None, None)


def ahead(export, histories, horizons=HORIZONS):
    everything = np.ones(histories.responses, bool)
    predicted = predict_ahead(export, histories, everything, horizons, ["level"])
    return np.stack([predicted[horizon].probability for horizon in horizons])


def ahead_by_live_steps(export, histories):
    """Keep the state after each response, and ask each question of the state K responses back."""
    probabilities = np.empty((len(HORIZONS), histories.responses))
    for student in range(histories.students):
        states = [export.module.start()]
        for row in histories.rows_of(np.array([student])):
            for index, horizon in enumerate(HORIZONS):
                question = responses_at(histories, np.array([row]))
                if horizon > 1:
                    question.columns[:, [TIME, LEVEL]] = np.nan
                state = states[max(len(states) - horizon, 0)]
                probabilities[index, row] = predict_from(export, state, question).item()
            response = responses_at(histories, np.array([row]))
            states.append(state_after(export, response, states[-1]))
    return probabilities


@each_model
def test_they_equal_live_predictions_from_the_visible_history(name, monkeypatch):
    monkeypatch.setattr("ktray.serving.horizon.predict._FORECASTS_A_PART", 90)  # two parts
    export = export_of(name)
    histories = random_histories(LENGTHS)
    histories.item[::5] = 0
    predicted = ahead(export, histories)
    np.testing.assert_allclose(predicted, ahead_by_live_steps(export, histories), atol=1e-5, rtol=0)
    ordinary = score_histories(export.module, histories)
    np.testing.assert_allclose(predicted[0], ordinary, atol=1e-5, rtol=0)


def test_items_that_were_never_answered_are_told_apart_by_their_vectors():
    vectors = {item: [index, index % 3] for index, item in enumerate(SHAPE_WITH_IDS.item_ids[1:])}
    shape = shape_with_vectors(SHAPE_WITH_IDS, vectors, "described")
    fit = untrained("tests.models.vector_models:Described", {}, shape=shape)
    fit = replace(fit, known_items=torch.zeros_like(fit.known_items))
    export = LoadedExport(Exported([fit], [1.0]).eval(), None, None)
    histories = random_histories(LENGTHS, sets=SINGLE_SKILLS[:2])
    expected = ahead_by_live_steps(export, histories)
    np.testing.assert_allclose(ahead(export, histories), expected, atol=1e-5, rtol=0)


@each_model
def test_changing_what_is_hidden_changes_no_prediction(name):
    export = export_of(name)
    histories = random_histories([20])
    other = random_histories([20], seed=1)
    target = 14
    hidden = slice(target - 4, target)
    is_target = np.arange(20) == target
    changed = histories.take(np.array([0]))
    changed.skill_set[hidden] = other.skill_set[hidden]
    changed.item[hidden] = other.item[hidden]
    changed.correct[hidden.start :] = 1 - histories.correct[hidden.start :]
    changed.columns[hidden.start :] = other.columns[hidden.start :]
    changed.columns[hidden.start :, TIME] += 1e7
    changed.columns[target, KIND] = histories.columns[target, KIND]  # It describes the question.

    before = predict_ahead(export, histories, is_target, [4, 5], ["level"])
    after = predict_ahead(export, changed, is_target, [4, 5], ["level"])
    assert after[5].probability == before[5].probability
    if name != "mean":  # One step less ahead, the first changed response is visible.
        assert after[4].probability != before[4].probability


@pytest.mark.parametrize(
    "name",
    [
        "dkt-history",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("forward-with-window", "streaming", "dkvmn-history", "sakt-history")
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_compiled_model_predicts_as_the_plain_one(name, monkeypatch):
    # Both ways give the same numbers, but `by_forward` takes far longer.
    monkeypatch.delattr(any_model, "by_streaming" if "forward" in name else "by_forward")
    export = export_of(name)
    histories = random_histories(LENGTHS)
    expected = ahead(export, histories)
    for member in export.module.members:
        vars(member.model).pop("settings", None)  # TorchScript cannot store a dataclass.
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(export.module), file)
    compiled = replace(export, module=torch.jit.load(io.BytesIO(file.getvalue())))
    np.testing.assert_allclose(ahead(compiled, histories), expected, atol=1e-5, rtol=0)


def assert_equals_session(path, log, feature_names):
    """Compare the last responses of a log's longest history with a `Session`, 4 steps ahead."""
    rows = log[log["student"] == log["student"].mode()[0]].head(30)
    export = load_export(path)
    histories = export.vocabulary.encode(read_for_prediction(export, rows, ReadOptions()))
    predicted = ahead(export, histories, [4])[0]

    history = rows[["skill", "correct", "item", *feature_names]]
    session = Predictor.load(path).session(history[:-13])
    for back in range(10, 0, -1):
        target = history.iloc[-back]
        known = {name: target[name] for name in feature_names if name == "kind"}
        (live,) = session.predict([target.skill], [target["item"]], known)
        assert predicted[-back] == pytest.approx(live, abs=1e-5)
        row = history.iloc[-back - 3]
        session.update(row.skill, row.correct, row["item"], dict(row[feature_names]))


@pytest.mark.parametrize("model", [*MODELS, "ensemble"])
def test_a_trained_export_predicts_as_a_session(finished_run, model, monkeypatch):
    # No built-in model may need the ways that take a step or a history for each response.
    monkeypatch.delattr("ktray.serving.horizon.any_model.by_streaming")
    monkeypatch.delattr("ktray.serving.horizon.any_model.by_forward")
    assert_equals_session(finished_run.export(model).path, simulated_log(), ["time"])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "features"), [(1, []), (2, ["time", "duration", "kind"])])
def test_a_released_export_predicts_as_a_session(version, features, tmp_path):
    archive = Path(__file__).parents[1] / "runs" / "released" / f"format-{version}.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    log = pd.read_csv(tmp_path / "log.csv", dtype={"student": str, "skill": str, "item": str})
    model = "dkt-history" if features else "ensemble"
    assert_equals_session(tmp_path / "results" / "run" / "models" / f"{model}.pt", log, features)


def test_a_cut_never_splits_a_bundle():
    # The rows 1 to 3 were handed in together. The second student's first row is unscored.
    scored = np.array([1, 1, 0, 0, 1, 1, 0, 1], bool)
    histories = replace(random_histories([6, 2]), scored=scored)
    targets = np.flatnonzero(scored)
    assert find_cuts(histories, targets, 1).tolist() == [0, 1, 4, 5, 7]
    assert find_cuts(histories, targets, 2).tolist() == [0, 0, 1, 4, 6]
    assert find_cuts(histories, targets, 3).tolist() == [0, 0, 1, 1, 6]
    assert find_cuts(histories, targets, 10**30).tolist() == [0, 0, 0, 0, 6]


def test_only_columns_that_are_fixed_for_a_question_or_a_student_are_shown():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"student": np.arange(200) // 10, "item": rng.integers(8, size=200)})
    log = log.assign(
        skill="a",
        correct=rng.integers(2, size=200),
        length=log["item"] * 3,
        grade=log["student"] % 3,
        attempt=log.groupby(["student", "item"]).cumcount(),
    )
    reading = ReadOptions(known_before=("length", "grade", "attempt"))
    assert changing_columns(load_interactions(log, reading)) == ["attempt"]
    no_item_twice = log.assign(item=np.arange(200))
    assert changing_columns(load_interactions(no_item_twice, reading)) == ["length", "attempt"]
