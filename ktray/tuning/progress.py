"""How a search tells of its progress. This form prints plain lines, as a job's log wants."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ktray.errors import without_secrets
from ktray.runs.settings import SearchSettings

_QUIET_SECONDS = 60  # the longest that a log goes without a line


@dataclass(frozen=True, kw_only=True)
class Standing:
    model: str
    done: int
    budget: int | None
    running: int
    best: float  # the score of any epoch so far; NaN before the first


@dataclass(frozen=True)
class Status:
    standings: Sequence[Standing]
    seconds_left: float | None  # None until each model has had a fit
    objective: str  # its name


class Progress:
    def __init__(self) -> None:
        self._spoke = time.monotonic()
        self._seconds_left: float | None = None

    def seconds_left(self) -> float | None:
        return None if self._seconds_left is None else round(self._seconds_left)

    def say(self, text: str) -> None:
        print(without_secrets(text), flush=True)
        self._spoke = time.monotonic()

    def ended(self, text: str, status: Status) -> None:
        """A fit has ended without a fault."""
        self.say(with_time_left(text, status.seconds_left))

    def show(self, status: Status) -> None:
        """Called a few times a second."""
        self._seconds_left = status.seconds_left
        self.draw(status)

    def draw(self, status: Status) -> None:
        if time.monotonic() - self._spoke > _QUIET_SECONDS:
            parts = [
                f"{s.model} {tally(s.done, s.budget)} done, {s.running} running, "
                f"best {score(s.best)}"
                for s in status.standings
            ]
            self.say(with_time_left("; ".join(parts), status.seconds_left))

    def close(self) -> None:
        """The trials are over."""


def describe_budget(settings: SearchSettings) -> str:
    each = "1 trial each" if settings.trials == 1 else f"{settings.trials} trials each"
    if settings.ends_by_itself:
        return "defaults first, and then more trials while a gain is likely"
    if settings.time_limit is None:
        return each
    in_all = f"{settings.time_limit:g} s in all"
    return in_all if settings.trials is None else f"{in_all}, and at most {each}"


def tally(done: int, budget: int | None) -> str:
    return f"{done}/{budget}" if budget else str(done)


def score(value: float | None) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:.4f}"


def with_time_left(text: str, seconds: float | None) -> str:
    return text if seconds is None else f"{text}; {time_left(seconds)}"


def time_left(seconds: float) -> str:
    if seconds < 99.5:
        return f"about {max(round(seconds), 1)} s left"
    minutes = round(seconds / 60)
    return f"about {minutes} min left" if minutes < 100 else f"about {minutes / 60:.1f} h left"
