"""Wait out an object store's outages, and fail at once on the errors that waiting cannot mend.

pyarrow can retry by itself, but it does so in C++, where Ctrl-C cannot reach it, and it waits as
long for a mistyped endpoint as for an outage.
"""

import logging
import math
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

from ktray.errors import without_secrets

OUTAGE_SECONDS = 90  # the longest outage that is waited out
_HURRIED_SECONDS = 3  # the same, after a request to stop, or for a store that has never answered
_PAUSE_SECONDS = 1.0  # the least between two attempts

# pyarrow gives the cause of an error only as text. In each pattern, S3's wording comes first,
# and then that of Google Cloud Storage.
_PASSING_FAULT = re.compile(
    r"AWS Error (SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|NETWORK_CONNECTION|NO_SUCH_UPLOAD|UNKNOWN \(HTTP status (408|429|500|502|503|504)\))"
    r"|Status\((UNAVAILABLE|RESOURCE_EXHAUSTED|INTERNAL|DEADLINE_EXCEEDED)"
)
_NO_ANSWER = re.compile(r"AWS Error NETWORK_CONNECTION|CURL error")

_Result = TypeVar("_Result")
_stop_requests: list[threading.Event] = []

logger = logging.getLogger(__name__)


@contextmanager
def stop_retrying_on(stop_requested: threading.Event) -> Iterator[None]:
    """Within the block, keep every thread from waiting out an outage once the event is set."""
    _stop_requests.append(stop_requested)
    try:
        yield
    finally:
        _stop_requests.remove(stop_requested)


class Retries:
    """Repeats the requests that one process makes of one store. Any thread may use it."""

    def __init__(self, store_name: str) -> None:
        self.has_answered = False  # Until it has, silence more likely means a wrong address.
        self._store_name = store_name
        self._warned_at = -math.inf
        self._gave_up_at = -math.inf

    def run(self, request: Callable[[], _Result]) -> _Result:
        """Call `request` until it succeeds. Raise an `OSError` if the fault is or seems lasting."""
        started = time.monotonic()
        while True:
            try:
                result = request()
            except (OSError, pa.ArrowException) as error:
                self._raise_unless_worth_retrying(error, time.monotonic() - started)
                self._warn_once(error)
                self._pause()
            else:
                self.has_answered = True
                self._gave_up_at = -math.inf  # Any outage is over, so the next one is waited out.
                return result

    def _raise_unless_worth_retrying(self, error: Exception, seconds_tried: float) -> None:
        """Raise an `OSError` for a permanent error, and for an outage that has lasted too long."""
        if not _NO_ANSWER.search(str(error)):
            self.has_answered = True
        if not _PASSING_FAULT.search(str(error)):
            if isinstance(error, OSError):
                raise error
            raise OSError(str(error)) from error

        if not self.has_answered:
            if seconds_tried >= _HURRIED_SECONDS:
                raise OSError(f"The store does not answer. Check its address. {error}") from error
            return
        # A search that is ending makes several more requests, which must not each wait again.
        # So after giving up, fail at once until one succeeds or none has failed for a while.
        if time.monotonic() - self._gave_up_at < OUTAGE_SECONDS:
            self._gave_up_at = time.monotonic()
            raise OSError(f"The store is still unavailable. {error}") from error
        is_stopping = any(event.is_set() for event in _stop_requests)
        if seconds_tried >= (_HURRIED_SECONDS if is_stopping else OUTAGE_SECONDS):
            self._gave_up_at = time.monotonic()
            raise OSError(
                f"The store has been unavailable for {seconds_tried:.0f} s. {error}"
            ) from error

    def _pause(self) -> None:
        """Sleep until the next attempt. After a Ctrl-C here, tidying up does not wait again."""
        try:
            # At random, so that a cluster's workers do not all come back in the same instant.
            time.sleep(_PAUSE_SECONDS * random.SystemRandom().uniform(1, 1.5))
        except KeyboardInterrupt:
            self._gave_up_at = time.monotonic()
            raise

    def _warn_once(self, error: Exception) -> None:
        """Log an outage once, however many requests it holds up."""
        if self.has_answered and time.monotonic() - self._warned_at > OUTAGE_SECONDS:
            self._warned_at = time.monotonic()
            text = f"Waiting up to {OUTAGE_SECONDS} s for {self._store_name}. {error}"
            logger.warning("%s", without_secrets(text))
