"""Report the progress of a search or a refit, on stdout and through the `ktray` logger.

Each message is printed and also logged: progress as INFO, warnings as WARNING, and a failed fit
(training run) as ERROR with its traceback. ktray sets no level and installs no handler that writes
anything, so a program that wants the records attaches its own:

    logger = logging.getLogger("ktray")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.FileHandler("search.log"))

A message that such a handler shows on the console is not printed a second time.
"""

import logging
import sys
import time

from ktray.errors import without_secrets
from ktray.tuning.status import RunStatus, format_score, with_time_left

_MOST_SILENT_SECONDS = 60  # the longest that a job's log goes without a line

logger = logging.getLogger(__name__)
# Without any handler, Python would repeat each warning on stderr.
logging.getLogger("ktray").addHandler(logging.NullHandler())


class Progress:
    """Prints plain lines, as a job's log wants. The command line has a subclass for terminals."""

    def __init__(self) -> None:
        self._last_message_at = time.monotonic()
        self._seconds_left: float | None = None

    def seconds_left(self) -> float | None:
        """Return the latest estimate of the time left, which the driver's heartbeat passes on."""
        return None if self._seconds_left is None else round(self._seconds_left)

    def say(self, text: str) -> None:
        """Report a step of the search."""
        self._report(logging.INFO, logged=text, printed=text)

    def warn(self, text: str) -> None:
        self._report(logging.WARNING, logged=text, printed=f"Warning: {text}")

    def fit_failed(self, text: str, traceback: str) -> None:
        """Report a failed fit. The traceback is logged, but not printed."""
        self._report(logging.ERROR, logged=f"{text}\n{traceback}".rstrip(), printed=text)

    def fit_ended(self, text: str, status: RunStatus) -> None:
        """Report a fit that has completed or been pruned."""
        self.say(with_time_left(text, status.seconds_left))

    def show(self, status: RunStatus) -> None:
        """Take in the current status. The driver calls this a few times a second."""
        self._seconds_left = status.seconds_left
        self.draw(status)

    def draw(self, status: RunStatus) -> None:
        """Print a summary of all models, if nothing else has been printed for a minute."""
        if time.monotonic() - self._last_message_at <= _MOST_SILENT_SECONDS:
            return
        summaries = [
            f"{model.model} {model.describe_trials()} done, {model.fits_running} running, "
            f"best {format_score(model.best)}"
            for model in status.models
        ]
        self.say(with_time_left("; ".join(summaries), status.seconds_left))

    def print_line(self, text: str) -> None:
        # A pipe on Windows has a narrow encoding, and a name that it lacks must not end a search.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def close(self) -> None:
        """Take down any live display, as the trials are over."""

    def _report(self, level: int, *, logged: str, printed: str) -> None:
        """Log a message, and print it too unless the log already goes to the terminal."""
        logger.log(level, "%s", without_secrets(logged))
        if not _is_logged_to_console(level):
            self.print_line(without_secrets(printed))
        self._last_message_at = time.monotonic()


def _is_logged_to_console(level: int) -> bool:
    """Tell whether a handler of the calling program writes such a record to stdout or stderr."""
    if not logger.isEnabledFor(level):
        return False
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for handler in _handlers_reached():
        is_console = isinstance(handler, logging.StreamHandler) and handler.stream in consoles
        if is_console and level >= handler.level:
            return True
    return False


def _handlers_reached() -> list[logging.Handler]:
    """List the handlers of this module's logger and of the ancestors that it propagates to."""
    handlers: list[logging.Handler] = []
    ancestor: logging.Logger | None = logger
    while ancestor is not None:
        handlers += ancestor.handlers
        ancestor = ancestor.parent if ancestor.propagate else None
    return handlers
