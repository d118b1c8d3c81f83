"""The driver's watch over a search: how many jobs may run, and when it must end early."""

import math
import time
from collections.abc import Callable

from ktray.errors import KtrayError
from ktray.tuning.agenda import Agenda
from ktray.tuning.nodes import survey
from ktray.tuning.resources import Plan

_SURVEY_SECONDS = 2
_SHOW_SECONDS = 0.2
_START_SECONDS = 120  # Workers that take longer than this to start are held up by something.


class Watch:
    def __init__(self, agenda: Agenda, plan: Plan, check: Callable[[], None]) -> None:
        """`check` raises when the search is to stop."""
        self.agenda, self.plan, self.check = agenda, plan, check
        self._busy = time.monotonic()
        self._shown = -math.inf
        self._waiting_since: float | None = None
        self._has_room = True
        self._survey()

    def tick(self) -> None:
        self.check()
        now = time.monotonic()
        if now - self._surveyed > _SURVEY_SECONDS:  # Nodes come and go.
            self._survey()
        if now - self._shown > _SHOW_SECONDS:
            self.agenda.progress.show(self.agenda.status())
            self._shown = now
        if self.agenda.latest or not self.agenda.running:
            self._busy, self._waiting_since = now, None
        elif not self._has_room or now - self._busy > _START_SECONDS:
            self._wait(now)

    def _survey(self) -> None:
        capacity, agenda = survey(), self.agenda
        self.limit = self.plan.concurrency(capacity, agenda.settings, len(agenda.contests))
        self._surveyed = time.monotonic()
        has_room = self.plan.slots(capacity.present) > 0
        if has_room and not self._has_room:
            self._busy = self._surveyed  # The new nodes get their time to start workers.
        self._has_room = has_room

    def _wait(self, now: float) -> None:
        needed, limit = self.plan.describe(), self.agenda.settings.max_wait
        if self._waiting_since is None:
            self._waiting_since = now
            self.agenda.progress.say(
                f"Waiting up to {limit:g} s (--max-wait) for the cluster to make room for {needed}."
            )
        if now - self._waiting_since >= limit:
            raise KtrayError(
                f"The cluster had no room for {needed} within {limit:g} s. See `ray status`, "
                "or raise --max-wait."
            )
