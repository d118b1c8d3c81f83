"""Local servers for a bucket, which fail on request and note when each object is written."""

import itertools
import logging
import socket
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager
from xml.etree import ElementTree

from werkzeug import Request, Response
from werkzeug.serving import make_server

from ktray.storage import Location, pacing, retries

DROP = "drop"  # a fault: the connection is closed without an answer
_S3_ERROR_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


class FaultyServer:
    """Wraps a store's WSGI app.

    `fault` is called with each request before the store sees it. It returns an HTTP status to
    refuse it with, `DROP`, or None to let it pass.
    """

    def __init__(self, store, uri_pattern):
        self.fault = lambda request: None
        self.refused = 0
        self.write_times = defaultdict(list)  # by key, for S3. A deletion counts as a write.
        self.bucket = f"bucket-{uuid.uuid4().hex}"
        self._store = store
        self._uri_pattern = uri_pattern
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)

    def uri(self, key):
        return self._uri_pattern.format(bucket=self.bucket, key=key, port=self.server.port)

    def location(self, key):
        return Location.parse(self.uri(key))

    def put(self, key, content):
        """Write an object to S3 at once, as another process might."""
        self.call_store("PUT", f"/{key}", content)

    def call_store(self, method, path, content=b""):
        headers = {"Authorization": "any"}  # moto lets no anonymous request replace an object.
        url = f"/{self.bucket}{path}"
        request = Request.from_values(url, method=method, data=content, headers=headers)
        assert Response.from_app(self._store, request.environ, buffered=True).status_code < 300

    def fail_for(self, seconds, fault=503, starts_with=lambda request: True):
        """Refuse all requests for a time, from the first one that `starts_with` accepts."""
        ends_at = None

        def during_outage(request):
            nonlocal ends_at
            if ends_at is None and starts_with(request):
                ends_at = time.monotonic() + seconds
            is_out = ends_at is not None and time.monotonic() < ends_at
            return fault if is_out else None

        self.fault = during_outage

    def shortest_gaps(self):
        """Return, for each key that was written again, the least time between two writes."""
        return {
            key: min(later - earlier for earlier, later in itertools.pairwise(times))
            for key, times in self.write_times.items()
            if len(times) > 1
        }

    def _answer(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        fault = self.fault(request)
        if fault is None:
            self._note_writes(request, body)
            environ["wsgi.input"] = Request.from_values(data=body).input_stream
            return self._store(environ, start_response)
        self.refused += 1
        if fault == DROP:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return Response()(environ, start_response)
        code = _S3_ERROR_CODES.get(fault)
        text = f"<Error><Code>{code}</Code><Message>Refused.</Message></Error>" if code else ""
        return Response(text, fault)(environ, start_response)

    def _note_writes(self, request, body):
        key = request.path.removeprefix(f"/{self.bucket}").removeprefix("/")
        is_upload = "uploadId" in request.args  # It changes the object only when it is completed.
        changing_methods = ("POST",) if is_upload else ("PUT", "DELETE")
        keys = []
        if "delete" in request.args:
            keys = [element.text for element in ElementTree.fromstring(body).iterfind(".//{*}Key")]
        elif request.method in changing_methods:
            keys = [key]
        for written_key in keys:
            self.write_times[written_key].append(time.monotonic())


@contextmanager
def serving(store, uri_pattern):
    """Yield a running `FaultyServer`. The pattern has fields for the bucket, key and port."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    faulty = FaultyServer(store, uri_pattern)
    threading.Thread(target=faulty.server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield faulty
    finally:
        faulty.server.shutdown()


@contextmanager
def faulty_s3():
    """Yield a `FaultyServer` around moto, with an empty bucket."""
    from moto.server import create_backend_app

    query = "scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
    with serving(create_backend_app("s3"), "s3://key:hush@{bucket}/{key}?" + query) as s3:
        s3.call_store("PUT", "")
        yield s3


def speed_up(monkeypatch, factor):
    """Divide all the times that storage waits by `factor`."""
    for name in ("OUTAGE_SECONDS", "_HURRIED_SECONDS", "_PAUSE_SECONDS"):
        monkeypatch.setattr(retries, name, getattr(retries, name) / factor)
    monkeypatch.setattr(pacing, "WRITE_INTERVAL_SECONDS", pacing.WRITE_INTERVAL_SECONDS / factor)
