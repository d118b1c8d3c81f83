"""This module writes the server's access log and keeps its Prometheus metrics.

Neither holds anything that a client chose. A route is one that the app declares, a method is a
standard one, and ids are only counted. That also bounds the number of values that a label has.
"""

import collections
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from http import HTTPMethod
from typing import Any

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram

from ktray.serving.inputs.ids import LookedUpId

server_log = logging.getLogger("ktray.serve")
access_log = logging.getLogger("ktray.serve.access")

AsgiMessage = MutableMapping[str, Any]

_OTHER = "other"  # stands for any route or method that the server does not know
_CLIENT_LEFT = 499  # nginx's status for a request that was given up before its answer
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    """The metrics of one app. They have a registry of their own, so apps can share a process."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "ktray_requests_total", "Requests.", ["route", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "ktray_request_duration_seconds",
            "The time taken to answer a request.",
            ["route"],
            buckets=_BUCKET_SECONDS,
            registry=self.registry,
        )
        self._ids = Counter(
            "ktray_ids_total",
            "Skill and item ids in the requests that succeeded.",
            ["kind"],
            registry=self.registry,
        )
        self._unknown_ids = Counter(
            "ktray_unknown_ids_total",
            "Those of ktray_ids_total that the model does not know.",
            ["kind"],
            registry=self.registry,
        )
        for kind in ("skill", "item"):  # They start at 0, so that a share of 0 can be computed.
            self._ids.labels(kind)
            self._unknown_ids.labels(kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a pickled copy, as for a replica, count from 0. Its locks could not be pickled."""
        return Metrics, ()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count one request, and record how long it took."""
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_ids(self, ids: Iterable[LookedUpId]) -> None:
        """Count the ids of one request, each as often as it occurs."""
        counts = collections.Counter((entry.kind, entry.is_known) for entry in ids)
        for (kind, is_known), count in counts.items():
            self._ids.labels(kind).inc(count)
            if not is_known:
                self._unknown_ids.labels(kind).inc(count)


class Monitor:
    """ASGI middleware that logs and counts each request, and answers a crash with status 500.

    It keeps an exception from the ASGI server, which would log its message, and with that any id
    that the message quotes.
    """

    def __init__(self, app: Any, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(
        self, scope: AsgiMessage, receive: Any, send: Callable[[AsgiMessage], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        started = time.perf_counter()
        status = None

        async def send_and_note_status(message: AsgiMessage) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            await self.app(scope, receive, send_and_note_status)
        except Exception as error:
            _log_without_message(error)
            if status is None:
                answer = JSONResponse({"detail": "The server failed. Its log says where."}, 500)
                await answer(scope, receive, send_and_note_status)
        finally:
            self._record(scope, status or _CLIENT_LEFT, time.perf_counter() - started)

    def _record(self, scope: AsgiMessage, status: int, seconds: float) -> None:
        """Count a finished request, and write its line of the access log."""
        route = getattr(scope.get("route"), "path", _OTHER)  # The router has noted it.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else _OTHER
        self.metrics.count_request(route, status, seconds)
        access_log.info("%s %s %d %.1f ms", method, route, status, 1000 * seconds)


def _log_without_message(error: Exception) -> None:
    """Log an exception's type and the lines of code that led to it."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    server_log.error(
        "A request failed with %s. The message is left out, as it may quote the request.\n%s",
        type(error).__name__,
        frames,
    )
