"""How a search tells of its progress. This form prints plain lines, as a job's log wants."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

_QUIET_SECONDS = 60  # the longest that a log goes without a line


@dataclass(frozen=True, kw_only=True)
class Standing:
    model: str
    done: int
    budget: int
    running: int
    best_auc: float  # of any epoch so far; −inf before the first


@dataclass(frozen=True)
class Status:
    standings: Sequence[Standing]
    seconds_left: float  # NaN until a trial has ended

    @property
    def time_left(self) -> str:
        if math.isnan(self.seconds_left):
            return "time left unknown"
        seconds = max(round(self.seconds_left), 1)
        if seconds < 100:
            return f"about {seconds} s left"
        minutes = round(seconds / 60)
        return f"about {minutes} min left" if minutes < 100 else f"about {minutes / 60:.1f} h left"


class Progress:
    def __init__(self) -> None:
        self._spoke = time.monotonic()

    def say(self, text: str) -> None:
        print(text, flush=True)
        self._spoke = time.monotonic()

    def ended(self, text: str, status: Status) -> None:
        """A fit has ended without a fault."""
        self.say(f"{text}; {status.time_left}")

    def show(self, status: Status) -> None:
        """Called a few times a second."""
        if time.monotonic() - self._spoke > _QUIET_SECONDS:
            parts = [
                f"{s.model} {s.done}/{s.budget} done, {s.running} running, best {score(s.best_auc)}"
                for s in status.standings
            ]
            self.say("; ".join([*parts, status.time_left]))

    def close(self) -> None:
        """The trials are over."""


def score(auc: float) -> str:
    return f"{auc:.4f}" if math.isfinite(auc) else "–"
