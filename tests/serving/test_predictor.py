"""`Predictor` and `Session`: predictions, saved states and mistaken calls."""

import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ktray import Predictor, Session
from ktray.errors import InputError
from ktray.models.registry import ENSEMBLE, MODELS
from ktray.training.fitted import from_safetensors, to_safetensors
from tests.served_models import log_of
from tests.small_runs import WINDOW, make_run

HISTORY = [("k01", 1), ("k02", 0, "q02"), (["k01", "k04"], True)]


@pytest.fixture(scope="module")
def dkvmn(finished_run):
    return Predictor.load(finished_run.root.path, "dkvmn")


def longest_history(run, model):
    stored = run.read_predictions(model, "test")
    return stored[stored["student"] == stored["student"].value_counts().idxmax()]


@pytest.mark.parametrize("model", [*MODELS, ENSEMBLE])
def test_a_session_saved_at_every_step_gives_the_stored_predictions(
    finished_run, simulation, model
):
    predictor = Predictor.load(finished_run.root.path, model)
    rows = longest_history(finished_run, model)
    assert len(rows) > 3 * WINDOW and rows["skill"].str.contains("~~").any()
    times = simulation.interactions.table.query(f"student == '{rows['student'].iloc[0]}'")["time"]
    rows = rows.assign(time=times.to_numpy())
    session = predictor.session()
    live = []
    for row in rows.itertuples():
        session = predictor.restore(session.save())
        live += session.predict([row.skill], [row.item], {"time": row.time})
        session.update(row.skill, row.correct, row.item, {"time": row.time})
    np.testing.assert_allclose(live, rows["probability"], atol=1e-5, rtol=0)
    at_once = predictor.predict(rows.iloc[:-1], [row.skill], [row.item], {"time": row.time})
    assert at_once == pytest.approx(live[-1:], abs=1e-5)


def test_an_empty_history_gives_the_first_prediction(finished_run, dkvmn):
    first = longest_history(finished_run, "dkvmn").iloc[0]
    assert dkvmn.predict([], [first["skill"]], [first["item"]]) == pytest.approx(
        [first["probability"]], abs=1e-5
    )
    assert dkvmn.predict([], []) == []


@pytest.mark.slow
def test_a_state_is_restored_in_another_process(finished_run, dkvmn):
    session = dkvmn.session(HISTORY)
    program = (
        "import sys, ktray\n"
        "print(*ktray.Predictor.load(sys.argv[1]).restore(sys.stdin.buffer.read()).predict())\n"
        "assert 'ray' not in sys.modules"
    )
    command = [sys.executable, "-c", program, finished_run.export("dkvmn").path]
    done = subprocess.run(command, input=session.save(), capture_output=True, check=True)
    assert list(map(float, done.stdout.split())) == pytest.approx(session.predict(), abs=1e-6)


def test_a_model_of_the_same_shape_refuses_the_state(dkvmn, tmp_path):
    other = make_run(tmp_path / "other", models=["dkvmn"], trials=1, max_epochs=1)
    with pytest.raises(InputError, match="different model"):
        Predictor.load(other.root.path, "dkvmn").restore(dkvmn.session(HISTORY).save())


def test_damaged_and_newer_states_are_refused(dkvmn):
    saved = dkvmn.session(HISTORY).save()
    for damaged in (b"", saved[:-1], saved[:-1] + bytes([saved[-1] ^ 1])):
        with pytest.raises(InputError, match="damaged"):
            dkvmn.restore(damaged)
    tensors, notes = from_safetensors(saved[32:])
    newer = to_safetensors(tensors, notes | {"format_version": 99})
    with pytest.raises(InputError, match="newer ktray"):
        dkvmn.restore(hashlib.sha256(newer).digest() + newer)


def test_the_state_of_dkvmn_does_not_grow(finished_run):
    dkvmn = Predictor.load(finished_run.export("dkvmn").path)
    assert len(dkvmn.session(HISTORY * 100).save()) == len(dkvmn.session().save())


def test_each_spelling_of_an_exercise_gives_the_same(dkvmn, prepared):
    item, skills = next(p for p in prepared.vocabulary.item_skills.items() if len(p[1]) == 2)
    session = dkvmn.session(HISTORY)
    spellings = [skills, tuple(skills[::-1]), " ~~ ".join(skills), None]
    probabilities = session.predict(spellings, [item] * 4) + session.predict(items=item)
    assert probabilities == pytest.approx(probabilities[:1] * 5, abs=1e-6)
    assert abs(session.predict([skills[0]], [item])[0] - probabilities[0]) > 1e-4


def test_numbers_are_the_ids_that_they_spell(tmp_path, simulation):
    log = log_of(simulation.interactions)
    log["skill"] = log["skill"].str[1:3].astype(int)
    run = make_run(tmp_path / "run", log, models=["bkt"], trials=1, max_epochs=1)
    probabilities = Predictor.load(run.root.path, "bkt").predict(
        [(7, 1)], ["7", 7, 7.0, np.int8(7), "7.0", "NULL~~7", 8]
    )
    assert len(set(probabilities[:6])) == 1 and probabilities[6] != probabilities[0]


def test_unknown_skills_are_predicted_with_a_warning(dkvmn):
    with pytest.warns(UserWarning, match="unknown") as caught:
        first, second = dkvmn.session(HISTORY).predict(["algebra", "geometry"])
    assert caught[0].filename == __file__  # It points at the caller's line.
    assert 0 < first == second < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.session([("k01", 0.5)]), "correct must be"),
        (lambda p: p.session([("k01", "0")]), "correct must be"),
        (lambda p: p.session([("k01", None)]), "correct must be"),
        (lambda p: p.session(["k1"]), "A response is"),
        (lambda p: p.session([(None, 1)]), "needs a skill or an item"),
        (lambda p: p.predict([], ["k01", "k02"], ["q01"]), "2 skills but 1 items"),
    ],
)
def test_a_mistaken_call_is_explained(dkvmn, call, message):
    with pytest.raises(InputError, match=message):
        call(dkvmn)


@pytest.mark.parametrize(
    ("public_class", "names"),
    [
        (Predictor, {"load", "model", "skills", "predict", "session", "restore", "app"}),
        (Session, {"predict", "update", "mastery", "save"}),
    ],
)
def test_only_the_documented_methods_are_public(public_class, names):
    assert {name for name in vars(public_class) if not name.startswith("_")} == names


def test_threads_share_a_predictor(finished_run):
    predictor = Predictor.load(finished_run.root.path, ENSEMBLE)
    histories = [HISTORY * count for count in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predictor.predict, histories))
    np.testing.assert_allclose(together, list(map(predictor.predict, histories)), atol=1e-6)
