"""The copies of the study that people watch: TensorBoard's events and the tables of trials."""

import math
import time
from collections.abc import Iterable, Sequence

import pandas as pd

from ktray.runs.folder import RunFolder
from ktray.runs.tensorboard import write_events
from ktray.runs.trials import Trial, curves_table, trials_table
from ktray.training.curves import Epoch
from ktray.tuning.jobs import Job
from ktray.tuning.study import Study

_EVENTS_SECONDS = 20
_TABLES_SHARE = 0.01  # of the driver's time, at most


class Logbook:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._events: dict[str, tuple[int, float]] = {}  # a job's epochs written, and when
        self._tables_due = -math.inf

    def note_epochs(self, job: Job, curve: Sequence[Epoch], ended: bool) -> None:
        written, when = self._events.setdefault(job.key, (0, time.monotonic()))
        if len(curve) > written and (ended or time.monotonic() - when > _EVENTS_SECONDS):
            repeat = f"-fold{job.fold}-seed{job.seed}" if job.is_repeat else ""
            run = self.folder.tensorboard / job.model / f"trial-{job.trial:03}{repeat}"
            if written == 0:
                run.delete()  # An interrupted attempt may have left events.
            write_events(run, {"model": job.model, **job.config}, curve, written)
            self._events[job.key] = len(curve), time.monotonic()
        if ended:
            del self._events[job.key]

    def note_trials(self, trials: Sequence[Trial]) -> None:
        """Rewrite the tables, unless that would keep the workers waiting too often."""
        if (started := time.monotonic()) >= self._tables_due:
            self.write_trials(trials)
            self._tables_due = started + (time.monotonic() - started) / _TABLES_SHARE

    def write_trials(self, trials: Sequence[Trial]) -> None:
        self.folder.write_table("trials", trials_table(trials))
        self.folder.write_table("curves", curves_table(trials))

    def write_importance(self, studies: Iterable[Study]) -> None:
        rows = [(s.space.model, *entry) for s in studies for entry in s.importance().items()]
        table = pd.DataFrame(rows, columns=["model", "setting", "importance"])
        self.folder.write_table("importance", table.round(4))
