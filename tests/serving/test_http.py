"""The app of `ktray serve`, called in this process through a test client."""

import base64
import json
import math

import pytest
import torch
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray import Predictor
from ktray.serving import http
from ktray.serving.loading import load_export
from ktray.serving.saved_state import pack_student
from ktray.serving.student import Student

HISTORY = [
    response
    for day in range(10)
    for response in (
        {"skill": "k01", "correct": 1, "item": "q01", "time": f"2025-03-{1 + day:02}T10:00Z"},
        {"skill": ["k02", "k05"], "correct": False, "time": 1740823260 + 86_400 * day},
        {"item": "q03", "correct": 1},
        {"skill": "new", "correct": 0, "item": 7},
    )
]
ASKED = [{"skill": "k02", "item": "q02"}, {"skill": ["k01", "k04"], "item": None}]


def client_of(run, model):
    return TestClient(Predictor.load(run.root.path, model).app())


@pytest.fixture(scope="module")
def client(finished_run):
    return client_of(finished_run, "trees")


def post(client, **body):
    return client.post("/predict", json=body)


@pytest.mark.parametrize("model", ["ensemble", "sakt", "mean"])
def test_copies_that_take_turns_give_what_one_predictor_gives(finished_run, model):
    copies = [client_of(finished_run, model) for _ in range(2)]
    state = None
    for turn, first in enumerate(range(0, len(HISTORY), 7)):
        responses = HISTORY[first : first + 7]
        answer = post(copies[turn % 2], state=state, history=responses, candidates=ASKED).json()
        state = answer["state"]
    predictor = Predictor.load(finished_run.root.path, model)
    expected = predictor.predict(HISTORY, ["k02", ["k01", "k04"]], ["q02", None])
    assert answer["probabilities"] == pytest.approx(expected, abs=1e-6)
    assert copies[0].get("/health").json()["model"] == model


def test_the_openapi_page_lists_the_models_own_columns(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert list(schemas["Response"]["properties"]) == ["skill", "item", "time", "correct"]
    assert client.get("/docs").is_success


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"history": [{"skill": "k01"}]}, "history.0.correct: Field required"),
        ({"history": [{"skill": "k01", "correct": 2}]}, "history.0.correct"),
        ({"history": [{"correct": 1}]}, "needs a skill or an item"),
        ({"candidates": [{"skill": "k01", "tiem": 1}]}, "candidates.0.tiem"),
        ({"candidates": [{"skill": "k01", "time": "soon"}]}, "time must be"),
        ({"candidates": [{"skill": "k01"}] * 1001}, "at most 1000"),
        ({"candidates": [{"skill": "~~".join(map(str, range(101)))}]}, "100 skills"),
        ({"history": HISTORY * 51}, "at most 2000"),
        ({"state": "é"}, "not Base64"),
        ({"state": "AAAA"}, "damaged"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, body, cause):
    answer = post(client, **body)
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize("model", ["trees", "bkt"])
def test_time_may_not_run_backwards_within_a_request_or_between_two(finished_run, model):
    client = client_of(finished_run, model)
    state = post(client, history=HISTORY).json()["state"]
    earlier = {"skill": "k01", "time": HISTORY[0]["time"]}
    for body, cause in [
        ({"history": HISTORY[::-1]}, "backwards"),
        ({"history": HISTORY[1:4] + HISTORY[:1]}, "response 4 of 4 is 60 seconds before"),
        ({"state": state, "history": HISTORY[:1]}, "backwards"),
        ({"state": state, "candidates": [earlier]}, "before the student's last"),
    ]:
        answer = post(client, **body)
        assert answer.status_code == 422
        assert cause in answer.json()["detail"]
    assert post(client, state=state, history=HISTORY[-3:]).is_success  # a tie


@pytest.mark.parametrize("part", ["history", "candidates"])
@pytest.mark.parametrize(
    "time",
    [
        True,
        False,
        "true",
        1e308,
        "inf",
        math.nan,
        -1740823260,
        12,
        5e10,
        "9999-01-01",
        "0001-01-01",
    ],
)
def test_a_time_that_makes_no_sense_is_refused(client, part, time):
    row = {"skill": "k01", "time": time} | ({"correct": 1} if part == "history" else {})
    content = json.dumps({part: [row]})
    answer = client.post("/predict", content=content, headers={"content-type": "application/json"})
    assert answer.status_code == 422
    assert "time" in answer.json()["detail"]


def test_the_answer_names_each_unknown_id_once(client):
    candidates = [{"skill": "k01~~algebra"}, {"item": "fresh"}, *ASKED]
    answer = post(client, history=HISTORY, candidates=candidates).json()
    assert answer["unknown"] == ["new", "7", "algebra", "fresh"]
    assert post(client, candidates=ASKED).json()["unknown"] == []


def test_a_body_past_the_limit_is_refused_though_it_declares_no_length(client):
    answer = client.post("/predict", content=iter([b" " * http.MAX_BODY_BYTES, b"{}"]))
    assert answer.status_code == 413
    assert "16 MB" in answer.text


def test_another_models_state_is_refused(finished_run, client):
    state = post(client_of(finished_run, "bkt"), history=HISTORY).json()["state"]
    assert "different model" in post(client, state=state).json()["detail"]


@pytest.mark.parametrize(
    ("model", "spoil"),
    [
        ("dkvmn", lambda state: []),
        ("dkvmn", lambda state: [state[0][:-1]]),
        ("dkvmn", lambda state: [state[0] * torch.nan]),
        ("akt", lambda state: [part.new_zeros(9999, *part.shape[1:]) for part in state]),
        ("sakt", lambda state: [part.new_full([3, *part.shape[1:]], 10**6) for part in state]),
    ],
)
def test_a_state_with_a_right_checksum_and_wrong_tensors_is_refused(finished_run, model, spoil):
    export = load_export(finished_run.root.path, model)
    forged = Student(spoil(export.module.start()))
    state = base64.b64encode(pack_student(export, forged)).decode()
    assert post(client_of(finished_run, model), state=state, candidates=ASKED).status_code == 422


ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**400), 10**400),
    st.floats(),
    st.text(st.characters(), max_size=5),
    st.sampled_from(["k01", "k01~~k02", "q01", "~~", "", "1e308", "-1e308", "nan", "\ud800"]),
    st.datetimes(timezones=st.none() | st.timezones()).map(lambda moment: moment.isoformat()),
    st.sampled_from(["0001-01-01T00:00+23:00", "9999-12-31T23:59-23:00", 1e308, -1e308]),
)
ANY = st.recursive(ATOMS, lambda s: st.lists(s, max_size=3) | st.dictionaries(st.text(), s))
SKILL = st.just("k01") | ATOMS | st.lists(ATOMS, max_size=2)
REQUIRED_FIELDS = {"skill": st.just("k01") | SKILL}
OPTIONAL_FIELDS = {"item": st.just("q01") | ATOMS, "time": ATOMS}
CANDIDATE = st.fixed_dictionaries(REQUIRED_FIELDS, optional=OPTIONAL_FIELDS)
RESPONSE = st.fixed_dictionaries(
    REQUIRED_FIELDS | {"correct": st.integers(0, 1)}, optional=OPTIONAL_FIELDS
)
ROWS = {"history": st.lists(RESPONSE, max_size=3), "candidates": st.lists(CANDIDATE, max_size=3)}
DEEPLY_NESTED = "[" * 100_000
BODIES = st.one_of(
    st.fixed_dictionaries(ROWS),
    st.fixed_dictionaries({}, optional=ROWS | {"state": ANY}),
    st.fixed_dictionaries({}, optional=dict.fromkeys(ROWS, ANY)),
    ANY,
)
MOSTLY_JSON = [BODIES.map(json.dumps)] * 5  # The copies make it five times as likely.


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(content=st.one_of(*MOSTLY_JSON, st.binary(), st.just(DEEPLY_NESTED)))
def test_no_request_is_an_error_of_the_server(client, content):
    answer = client.post("/predict", content=content, headers={"content-type": "application/json"})
    assert answer.status_code in (200, 400, 422)
    assert json.loads(answer.text, parse_constant=pytest.fail).keys() & {"detail", "probabilities"}
