"""pyarrow's real client for Google Cloud Storage, against a stand-in that serves reads."""

import json
import math
import re
import sys

import pytest
from werkzeug import Request, Response
from werkzeug.exceptions import NotFound

from ktray.errors import StorageError
from ktray.storage import retries
from tests.storage.faulty_server import DROP, serving, speed_up
from tests.tuning.processes import run

pytestmark = pytest.mark.slow

OBJECTS = {"results/run/run.json": b"{}", "results/run/fits/a": b"weights"}


def describe(name):
    return {"name": name, "generation": "1", "size": str(len(OBJECTS[name]))}


@Request.application
def json_api(request):
    """Answer the three requests that read: for a listing, an object's metadata and its bytes."""
    bucket, name = re.fullmatch(r"/storage/v1/b/([^/]+)/o/?(.*)", request.path).groups()
    if name and name not in OBJECTS:
        return NotFound()
    if request.args.get("alt") == "media":
        return Response(OBJECTS[name])
    response = Response(mimetype="application/json")
    if name:
        response.data = json.dumps(describe(name) | {"bucket": bucket})
        return response
    names = [name for name in OBJECTS if name.startswith(request.args["prefix"])]
    if "delimiter" in request.args:  # Subfolders are not among a listing's items.
        names = [name for name in names if "/" not in name.removeprefix(request.args["prefix"])]
    items = [describe(name) | {"bucket": bucket} for name in names]
    response.data = json.dumps({"items": items})
    return response


@pytest.fixture
def gcs(monkeypatch):
    speed_up(monkeypatch, 10)
    uri = "gs://anonymous@{bucket}/{key}?scheme=http&endpoint_override=127.0.0.1:{port}"
    with serving(json_api, uri) as server:
        yield server


@pytest.mark.parametrize("fault", [429, 500, 503, DROP])
def test_a_read_outlasts_the_clients_own_retries(gcs, fault):
    file = gcs.location("results/run/fits/a")
    assert file.exists()
    gcs.fail_for(1.5, fault)
    assert file.read_bytes() == b"weights"


def test_an_open_file_outlasts_an_outage(gcs):
    # In another process, as pyarrow holds the GIL in this request, and the server needs it.
    read = "import sys, ktray.storage as s; print(s.Location.parse(sys.argv[1]).open().read())"
    gcs.fail_for(2, starts_with=lambda request: request.args.get("alt") == "media")
    assert "weights" in run([sys.executable, "-c", read, gcs.uri("results/run/fits/a")])
    assert gcs.refused


def test_a_lasting_outage_is_not_left_to_the_clients_quarter_of_an_hour(gcs, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_SECONDS", 0.5)
    gcs.fail_for(math.inf)
    with pytest.raises(StorageError, match="unavailable for"):
        gcs.location("results/run/run.json").read_bytes()


def test_a_server_that_has_never_answered_is_taken_for_a_wrong_address(gcs):
    gcs.fail_for(math.inf, DROP)
    with pytest.raises(StorageError, match="Check its address"):
        gcs.location("results").exists()


def test_a_refusal_is_not_repeated(gcs):
    gcs.fail_for(math.inf, 403)
    with pytest.raises(StorageError, match="PERMISSION_DENIED"):
        gcs.location("results/run/run.json").read_bytes()
    assert gcs.refused == 1


def test_a_folder_is_not_missing_because_its_listing_failed(gcs):
    gcs.fail_for(1.5, starts_with=lambda request: "prefix" in request.args)
    assert gcs.location("results/run").is_folder()


def test_subfolders_are_listed_and_a_missing_file_is_none(gcs):
    folder = gcs.location("results/run")
    assert folder.children() == [folder / "fits", folder / "run.json"]
    assert (folder / "driver.json").read_if_exists() is None
