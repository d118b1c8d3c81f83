"""The driver's writes during a search. They run beside it, so that no worker waits for storage."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

import pandas as pd

from ktray.runs.folder import RunFolder
from ktray.runs.tensorboard import write_events
from ktray.runs.trials import Trial
from ktray.storage import Location
from ktray.training.curves import Epoch
from ktray.training.learner import FitPlan
from ktray.training.metrics import Metric
from ktray.tuning.journal import Journal
from ktray.tuning.study import Study

_EVENTS_SECONDS = 20
_TABLES_SHARE = 0.01  # of the driver's time, at most


class TrialLogger:
    """Nothing is written, deleted or announced before the journal holds what led to it."""

    def __init__(self, folder: RunFolder, journal: Journal) -> None:
        self.folder, self.journal = folder, journal
        self._urgent, self._leisurely = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()
        self._events: dict[str, tuple[int, float]] = {}  # a fit's epochs written, and when
        self._tables_due = -math.inf

    def save(self, then: Callable[[], None] = lambda: None) -> None:
        self._submit(self._urgent, then)

    def delete(self, location: Location) -> None:
        self._submit(self._leisurely, location.delete)

    def log_epochs(self, plan: FitPlan, curve: Sequence[Epoch], ended: bool) -> None:
        written, when = self._events.setdefault(plan.key, (0, time.monotonic()))
        if len(curve) > written and (ended or time.monotonic() - when > _EVENTS_SECONDS):
            repeat = f"-fold{plan.fold}-seed{plan.seed}" if plan.is_repeat else ""
            run = self.folder.tensorboard / plan.config.name / f"trial-{plan.trial:03}{repeat}"
            if written == 0:
                self.delete(run)  # An interrupted attempt may have left events.
            config = {"model": plan.config.name, **plan.config.values}
            self._submit(self._leisurely, partial(write_events, run, config, curve, written))
            self._events[plan.key] = len(curve), time.monotonic()
        if ended:
            del self._events[plan.key]

    def log_trials(self, trials: Sequence[Trial], objective: Metric) -> None:
        """Rewrite the tables, unless that would take the driver's time too often."""

        def write() -> None:
            started = time.monotonic()
            self.folder.write_trials(trials, objective)
            self._tables_due = started + (time.monotonic() - started) / _TABLES_SHARE

        if time.monotonic() >= self._tables_due:
            self._tables_due = math.inf
            self._submit(self._leisurely, write)

    def write_importance(self, studies: Iterable[Study]) -> None:
        rows = [(s.space.name, *entry) for s in studies for entry in s.importance().items()]
        table = pd.DataFrame(rows, columns=["model", "setting", "importance"])
        self.folder.write_table("importance", table.round(4))

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def flush(self) -> None:
        wait(self._pending)
        self.check()

    def close(self) -> None:
        """Drop the writes that have not begun."""
        for executor in (self._urgent, self._leisurely):
            executor.shutdown(cancel_futures=True)

    def _submit(self, executor: ThreadPoolExecutor, action: Callable[[], None]) -> None:
        def after_journal() -> None:
            self.journal.save()
            action()

        self._pending.append(executor.submit(after_journal))
