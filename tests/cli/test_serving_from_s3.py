"""Trained models, logs and outputs behind s3:// URIs."""

import json

import pandas as pd
import pytest
from moto.server import ThreadedMotoServer

from ktray import Predictor
from ktray.storage import Location
from tests.served_models import ktray, log_of, write_log

pytestmark = pytest.mark.slow


@pytest.fixture
def s3(monkeypatch):
    """Start a local mock of S3, and yield a function that gives the URI of a key in its bucket."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = (
        f"?endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"
        "&scheme=http&region=us-east-1&allow_bucket_creation=true"
    )
    filesystem, bucket = Location.parse(f"s3://bucket{options}").resolve()
    filesystem.create_dir(bucket)
    yield lambda key: f"s3://bucket/{key}{options}"
    server.stop()


def test_runs_exports_logs_and_outputs_may_be_in_a_bucket(s3, finished_run, simulation, capsys):
    data = write_log(log_of(simulation.interactions), s3("log.csv"))
    common = "--data", data, "--results", s3("results"), "--model", "bkt"
    ktray("refit", finished_run.root, *common, "--name", "first")
    ktray("refit", s3("results/first"), *common, "--name", "second", "--all-students")
    ktray("predict", s3("results/second"), "--data", data, "--out", s3("out.parquet"))
    with Location.parse(s3("out.parquet")).open() as file:
        assert len(pd.read_parquet(file)) == len(simulation.interactions.table)
    capsys.readouterr()
    export = s3("results/first/models/bkt.pt")
    ktray("evaluate", export, finished_run.export("bkt"), "--data", data, "--json")
    assert json.loads(capsys.readouterr().out)["models"][0]["name"] == export
    assert Predictor.load(s3("results/second")).model == "bkt"
