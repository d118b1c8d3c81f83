"""`Session.mastery` and `POST /mastery`."""

import base64
import hashlib
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient

from ktray import Predictor
from ktray.data.dataset import load_dataset
from ktray.errors import InputError
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.serving import student
from ktray.serving.live_models import load_live_models
from ktray.serving.mastery_model import NoMasteryModel, load_mastery_model
from ktray.training.fitted import from_safetensors, to_safetensors
from tests.served_models import copy_run, log_of
from tests.small_runs import make_run

LATER = "2026-01-01T00:00:00Z"
HISTORY = [
    {"skill": "k01", "correct": 1, "item": "q01", "time": "2025-03-01T10:00Z"},
    {"skill": ["k01", "k04"], "correct": 0, "time": "2025-03-02T10:00Z"},
    {"skill": "k02", "correct": 1},
]


@pytest.fixture(scope="module")
def predictor(finished_run):
    return Predictor.load(finished_run.root.path, "bkt")


@pytest.fixture(scope="module")
def client(predictor):
    return TestClient(predictor.app())


@pytest.fixture(scope="module")
def log(simulation):
    return log_of(simulation.interactions)


@pytest.fixture(scope="module")
def two_seeds(tmp_path_factory, small_log):
    """A run on a log without times or items, whose exports average two fits."""
    place = tmp_path_factory.mktemp("mastery") / "run"
    return make_run(place, small_log, ["logistic", "irt"], trials=1, max_epochs=2, seeds=2)


def mastery_of_whole_histories(run, log, seconds=math.nan):
    """Return the table of the student with the longest history, as `ktray mastery` computes it."""
    irt = load_mastery_model(run.root.path)
    interactions = load_dataset(log).interactions
    index = list(interactions.students).index(str(log["student"].mode()[0]))
    histories = irt.vocabulary.encode(interactions).take(np.array([index]))
    members = list(irt.module.members.children())
    estimates = mastery_in_histories(members, histories, Queries.at_end(histories, seconds))
    return pd.DataFrame(estimates._asdict()).assign(skill=irt.vocabulary.skill_ids[estimates.skill])


def longest_history(log):
    history = log[log["student"] == log["student"].mode()[0]]
    if "time" in history:
        history = history.assign(time=history["time"].map(pd.Timestamp.isoformat))
    return history.filter(["skill", "item", "correct", "time"]).to_dict("records")


def assert_same_table(rows, expected):
    pd.testing.assert_frame_equal(
        pd.DataFrame(rows), expected, check_dtype=False, atol=1e-5, rtol=0
    )


def as_state(saved):
    return base64.b64encode(saved).decode()


@pytest.mark.parametrize("model", ["irt", "trees", "ensemble"])
def test_sessions_and_requests_give_the_mastery_of_whole_histories(finished_run, log, model):
    predictor = Predictor.load(finished_run.root.path, model)
    client = TestClient(predictor.app())
    rows = longest_history(log)
    assert any("~~" in row["skill"] for row in rows)
    now = mastery_of_whole_histories(finished_run, log)
    later = mastery_of_whole_histories(finished_run, log, pd.Timestamp(LATER).timestamp())
    assert (later["mastery"] < now["mastery"] - 1e-4).any()

    session = predictor.restore(predictor.session(rows[:5]).save())
    for row in rows[5:]:
        session.update(row["skill"], row["correct"], row["item"], {"time": row["time"]})
    assert_same_table(session.mastery(at=LATER), later)
    assert_same_table(session.mastery(), now)

    state = None
    for route, part in (("/predict", rows[:5]), ("/mastery", rows[5:9]), ("/predict", rows[9:])):
        state = client.post(route, json={"state": state, "history": part}).json()["state"]
    assert_same_table(client.post("/mastery", json={"state": state}).json()["skills"], now)
    answer = client.post("/mastery", json={"state": state, "at": LATER}).json()
    assert_same_table(answer["skills"], later)


@pytest.mark.parametrize("model", ["irt", "logistic", "ensemble"])
def test_several_fits_without_times_give_mastery_but_refuse_a_moment(two_seeds, small_log, model):
    log = pd.read_csv(small_log)
    session = Predictor.load(two_seeds.root.path, model).session(longest_history(log))
    assert_same_table(session.mastery(), mastery_of_whole_histories(two_seeds, log))
    with pytest.raises(InputError, match="trained without times"):
        session.mastery(at=LATER)


@pytest.mark.parametrize("model", ["irt", "ensemble"])
def test_a_model_that_holds_irt_keeps_no_second_state(two_seeds, model):
    assert load_live_models(two_seeds.root.path, model).separate_irt is None
    with_run = Predictor.load(two_seeds.root.path, model)
    alone = Predictor.load(two_seeds.export(model).path)
    saved = alone.session(HISTORY).save()
    assert len(saved) == len(with_run.session(HISTORY).save())
    assert with_run.restore(saved).mastery() == with_run.session(HISTORY).mastery()


def test_numbered_skills_come_back_as_text_in_their_natural_order(small_log, tmp_path):
    log = pd.read_csv(small_log)
    log["skill"] = log["skill"].str[1:3].astype(int)
    run = make_run(tmp_path / "run", log, ["irt"], trials=1, max_epochs=1)
    rows = Predictor.load(run.root.path).session([(10, 1), (9, 0)]).mastery()
    assert [(row["skill"], row["right"]) for row in rows] == [("9", 0), ("10", 1)]


def test_irt_waits_until_it_is_asked_or_too_much_is_held_back(predictor, monkeypatch):
    expected = predictor.session(HISTORY + HISTORY[2:] * 4).mastery()
    taken_in = []
    state_after = student.state_after

    def count_responses(export, responses, state):
        taken_in.append(len(responses.correct))
        return state_after(export, responses, state)

    monkeypatch.setattr(student, "state_after", count_responses)
    monkeypatch.setattr(student, "MAX_HELD_BACK", 5)
    predictor.predict(HISTORY[2:] * 9)
    session = predictor.session(HISTORY)
    for _ in range(4):
        session.update("k02", 1)
        session.predict()
    assert taken_in == [1, 1]
    assert session.mastery() == expected
    session.save()
    assert taken_in == [1, 1, 5]


def test_a_student_without_known_skills_has_no_rows_and_the_user_is_told(predictor, client):
    assert predictor.session().mastery(at=LATER) == []
    history = [*HISTORY, {"skill": "new", "item": "fresh", "correct": 1}]
    with pytest.warns(UserWarning, match="never trained on") as caught:
        rows = predictor.session(history).mastery()
    assert caught[0].filename == __file__
    assert [(row["skill"], row["responses"], row["right"]) for row in rows] == [
        ("k01", 2, 1),
        ("k02", 1, 1),
        ("k04", 1, 0),
    ]
    answer = client.post("/mastery", json={"history": history}).json()
    assert answer["skills"] == rows
    assert answer["unknown"] == ["new", "fresh"]


@pytest.mark.parametrize(
    ("history", "at", "cause"),
    [
        (HISTORY, "2025-03-02T09:59Z", "60 seconds before"),
        (HISTORY, "soon", "'soon'"),
        (HISTORY, True, "True"),
        (HISTORY, "9999-01-01", "9999"),
        (HISTORY[2:], LATER, "None of the student's responses has a time"),
    ],
)
def test_a_moment_that_makes_no_sense_is_refused(predictor, client, history, at, cause):
    with pytest.raises(InputError, match=cause):
        predictor.session(history).mastery(at)
    answer = client.post("/mastery", json={"history": history, "at": at})
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


def test_a_state_that_irt_has_not_followed_throughout_only_predicts(
    finished_run, predictor, client
):
    alone = Predictor.load(finished_run.export("bkt").path)
    passed_through = alone.restore(predictor.session(HISTORY[:1]).save())
    passed_through.update("k02", 1)
    of_another_irt = rewritten(predictor.session(HISTORY).save(), irt="0" * 16)
    for saved in (alone.session(HISTORY).save(), passed_through.save(), of_another_irt):
        session = predictor.restore(saved)
        assert session.predict() == alone.restore(saved).predict()
        session.update("k03", 1)
        with pytest.raises(InputError, match="saved without this irt"):
            predictor.restore(session.save()).mastery()

        request = {"state": as_state(saved), "history": HISTORY[2:]}
        state = client.post("/predict", json=request).json()["state"]
        answer = client.post("/mastery", json={"state": state})
        assert answer.status_code == 422
        assert "saved without this irt" in answer.json()["detail"]


def check_only_mastery_is_refused(source, cause, private_folder):
    predictor = Predictor.load(source, "bkt")
    session = predictor.restore(predictor.session(HISTORY).save())
    with pytest.raises(NoMasteryModel, match=cause):
        session.mastery()

    client = TestClient(predictor.app())
    request = {"history": HISTORY, "candidates": [{"skill": "k01"}]}
    probabilities = client.post("/predict", json=request).json()["probabilities"]
    assert probabilities == pytest.approx(session.predict(["k01"]), abs=1e-6)
    answer = client.post("/mastery", json={"history": HISTORY})
    assert answer.status_code == 422
    assert cause in answer.text
    assert private_folder.name not in answer.text


def test_a_run_or_a_file_without_irt_says_how_to_get_it(small_log, tmp_path):
    run = make_run(tmp_path / "run", small_log, ["bkt"], trials=1, max_epochs=1)
    check_only_mastery_is_refused(run.root.path, "ktray search", tmp_path)
    check_only_mastery_is_refused(run.export("bkt").path, "models/irt.pt", tmp_path)


@pytest.mark.parametrize("fault", ["missing", "damaged", "another model", "another run"])
def test_a_faulty_export_of_irt_does_not_stop_predictions(
    finished_run, two_seeds, tmp_path, caplog, fault
):
    run = copy_run(finished_run, tmp_path / "run")
    if fault == "missing":
        run.export("irt").delete()
    elif fault == "damaged":
        run.export("irt").write_bytes(b"no archive")
    else:
        wrong = run.export("mean") if fault == "another model" else two_seeds.export("irt")
        shutil.copy(wrong.path, run.export("irt").path)
    check_only_mastery_is_refused(run.root.path, "missing or damaged", tmp_path)
    assert "irt.pt" in caplog.text


def rewritten(saved, spoil=list, **changes):
    """Change irt's tensors or the notes of a saved session, and give it a right checksum."""
    tensors, notes = from_safetensors(saved[32:])
    irt_state = spoil([tensors[str(key)] for key in notes["irt_parts"]])
    tensors |= {f"irt {index}": tensor for index, tensor in enumerate(irt_state)}
    notes["irt_parts"] = [f"irt {index}" for index in range(len(irt_state))]
    body = to_safetensors(tensors, notes | changes)
    return hashlib.sha256(body).digest() + body


@pytest.mark.parametrize(
    "forgery",
    [
        {"irt_parts": 7},
        {"irt_parts": ["absent"]},
        {"spoil": lambda state: state[1:]},
        {"spoil": lambda state: [state[0][1:], *state[1:]]},
        {"spoil": lambda state: [*state[:-1], state[-1][1:]]},
        {"spoil": lambda state: [*state[:-1], state[-1].repeat(1, 2)]},
        {"spoil": lambda state: [*state[:-2], state[-2] + 1000, state[-1]]},
        {"spoil": lambda state: [*state[:-2], state[-2].repeat(9), state[-1].repeat(9, 1)]},
    ],
)
@pytest.mark.parametrize("route", ["/predict", "/mastery"])
def test_a_forged_state_of_irt_is_refused(predictor, client, route, forgery):
    saved = predictor.session(HISTORY).save()
    assert client.post(route, json={"state": as_state(rewritten(saved))}).is_success
    answer = client.post(route, json={"state": as_state(rewritten(saved, **forgery))})
    assert answer.status_code == 422


def test_a_state_that_gives_no_number_is_refused(predictor, client):
    saved = predictor.session(HISTORY).save()
    forged = rewritten(saved, lambda state: [state[0] * torch.nan, *state[1:]])
    assert client.post("/mastery", json={"state": as_state(forged)}).status_code == 422
