"""The server's access log and its Prometheus metrics."""

import logging
import pickle
import re

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from ktray import Predictor
from ktray.serving import http
from ktray.serving.monitoring import Metrics

SECRET = "ann"  # stands for anything that a client chose
HISTORY = [{"skill": "k01", "item": "q01", "correct": 1}, {"skill": SECRET, "correct": 0}]


@pytest.fixture(scope="module")
def predictor(finished_run):
    return Predictor.load(finished_run.root.path, "bkt")


@pytest.fixture
def client(predictor, caplog):
    caplog.set_level(logging.INFO, "ktray.serve")
    return TestClient(predictor.app())


def samples(client, name):
    """Map the values of each sample's labels to its value."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name
    }


def server_lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("ktray")]


def test_each_request_is_logged_and_counted_without_what_the_client_chose(client, caplog):
    client.post(f"/predict?student={SECRET}", json={"history": HISTORY})
    client.post("/mastery", json={"history": HISTORY})
    client.post("/mastery", json={SECRET: 1})
    client.post("/predict", content=b" " * (http.MAX_BODY_BYTES + 1))
    client.get(f"/students/{SECRET}")
    client.request(SECRET, "/health")
    expected = [
        ("POST", "/predict", "200"),
        ("POST", "/mastery", "200"),
        ("POST", "/mastery", "422"),
        ("POST", "/predict", "413"),
        ("GET", "other", "404"),
        ("other", "/health", "405"),
    ]
    lines = [re.fullmatch(r"(\S+) (\S+) (\d+) \d+\.\d ms", line) for line in server_lines(caplog)]
    assert [line.groups() for line in lines] == expected
    assert samples(client, "ktray_requests_total") == {line[1:]: 1 for line in expected}
    assert samples(client, "ktray_request_duration_seconds_bucket")["+Inf", "/mastery"] == 2
    assert samples(client, "ktray_request_duration_seconds_sum")["/mastery",] > 0


def test_ids_are_counted_by_kind_in_their_own_app_and_not_in_the_warm_up(predictor, client):
    other_client = TestClient(predictor.app())
    candidates = [{"skill": ["k02", SECRET], "item": "new"}]
    client.post("/predict", json={"history": HISTORY, "candidates": candidates})
    client.post("/mastery", json={"history": HISTORY})
    assert samples(client, "ktray_ids_total") == {("skill",): 6, ("item",): 3}
    assert samples(client, "ktray_unknown_ids_total") == {("skill",): 3, ("item",): 1}
    assert samples(other_client, "ktray_requests_total") == {}
    assert samples(other_client, "ktray_ids_total") == {("skill",): 0, ("item",): 0}


def test_a_crash_is_logged_with_its_place_and_without_its_message(client, caplog, monkeypatch):
    def look_up_badly(_vocabulary, ids):
        return {}[ids.skills[-1][0]]

    monkeypatch.setattr(http, "look_up_ids", look_up_badly)
    answer = client.post("/predict", json={"history": [{"skill": "ann's", "correct": 1}]})
    assert answer.status_code == 500
    crash, access = server_lines(caplog)
    assert "KeyError" in crash and "look_up_badly" in crash
    assert "ann's" not in caplog.text + answer.text
    assert access.startswith("POST /predict 500")
    assert samples(client, "ktray_requests_total") == {("/predict", "500"): 1}


def test_unknown_skills_cause_no_warning_in_the_server(client, recwarn):
    request = {"history": HISTORY[1:], "candidates": [{"skill": SECRET}]}
    assert client.post("/predict", json=request).json()["unknown"] == [SECRET]
    assert client.post("/mastery", json={"history": HISTORY[1:]}).json()["unknown"] == [SECRET]
    assert [str(warning.message) for warning in recwarn] == []


def test_a_pickled_copy_of_the_metrics_counts_on_its_own():
    metrics = Metrics()
    metrics.count_request("/health", 200, 0.001)
    copy = pickle.loads(pickle.dumps(metrics))
    copy.count_request("/health", 200, 0.001)
    labels = {"route": "/health", "status": "200"}
    assert copy.registry.get_sample_value("ktray_requests_total", labels) == 1
