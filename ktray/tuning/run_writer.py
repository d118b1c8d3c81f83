"""Write to the run folder on background threads, so that no worker waits for storage.

The journal is the file of the Optuna studies, from which a search resumes. A fit is one training
run, and its curve is its scores for each epoch so far.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from ktray.runs.folder import RunFolder
from ktray.runs.tensorboard import write_events
from ktray.runs.trials import Trial
from ktray.storage import Location
from ktray.training.curves import Epoch
from ktray.training.learner import FitPlan
from ktray.training.metrics import Metric
from ktray.tuning.fit_plans import fit_id
from ktray.tuning.hparams import describe_fit, tensorboard_folder
from ktray.tuning.journal import Journal

_TENSORBOARD_INTERVAL_SECONDS = 20  # between two writes of one fit's curve
_MOST_TABLE_TIME_SHARE = 0.01  # of the driver's time, for rewriting trials.csv and curves.csv
_MOST_DELETION_DELAY_SECONDS = 5  # after which a checkpoint on an object store is left for the end


class _CurveProgress(NamedTuple):
    """How much of a running fit's curve TensorBoard has."""

    epochs_written: int
    written_at: float


class RunWriter:
    """Queues writes and deletions, and saves the journal before each of them.

    So nothing is written, deleted or announced before the journal holds what led to it, and a
    driver that is killed at any moment can be resumed. The journal has a thread of its own, where
    it does not wait behind slower writes. So have deletions, which on an object store take a
    second each.
    """

    def __init__(self, folder: RunFolder, journal: Journal) -> None:
        self.folder = folder
        self.journal = journal
        self._journal_thread = ThreadPoolExecutor(1)
        self._files_thread = ThreadPoolExecutor(1)
        self._deletions_thread = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()
        self._curves: dict[str, _CurveProgress] = {}  # by the fit's key
        self._tables_due_at = -math.inf

    def save_journal(self, afterwards: Callable[[], None] = lambda: None) -> None:
        self._submit(self._journal_thread, afterwards)

    def delete(self, location: Location) -> None:
        """Queue a deletion. That of a checkpoint is dropped if an object store cannot keep up.

        A large cluster ends more than a fit a second, so the queue would grow for as long as the
        search runs. A checkpoint that is left does no harm, and a complete run deletes them all.
        """
        may_be_left = not location.is_local and location.parent == self.folder.checkpoints
        queued_at = time.monotonic()

        def delete_unless_late() -> None:
            is_late = time.monotonic() - queued_at > _MOST_DELETION_DELAY_SECONDS
            if not (may_be_left and is_late):
                location.delete()

        self._submit(self._deletions_thread, delete_unless_late)

    def write_curve(self, plan: FitPlan, curve: Sequence[Epoch], has_ended: bool) -> None:
        """Send a fit's new epochs to TensorBoard, at intervals and when the fit has ended."""
        now = time.monotonic()
        epochs_written, written_at = self._curves.setdefault(plan.key, _CurveProgress(0, now))
        is_due = has_ended or now - written_at > _TENSORBOARD_INTERVAL_SECONDS
        if is_due and len(curve) > epochs_written:
            events = tensorboard_folder(self.folder, plan.config, fit_id(plan), plan.is_repeat)
            if epochs_written == 0:  # An interrupted attempt may have left some.
                self._submit(self._files_thread, events.delete)
            hyperparameters = describe_fit(plan.config, fit_id(plan))
            write = partial(write_events, events, hyperparameters, curve, epochs_written)
            self._submit(self._files_thread, write)
            self._curves[plan.key] = _CurveProgress(len(curve), now)
        if has_ended:
            del self._curves[plan.key]

    def write_trials_if_due(self, trials: Sequence[Trial], objective: Metric) -> None:
        """Rewrite trials.csv and curves.csv. The longer that takes, the less often it is done."""
        if time.monotonic() < self._tables_due_at:
            return

        def write() -> None:
            started = time.thread_time()  # Waiting for storage takes no time from the driver.
            self.folder.write_trials(trials, objective)
            seconds = time.thread_time() - started
            self._tables_due_at = time.monotonic() + seconds / _MOST_TABLE_TIME_SHARE

        self._tables_due_at = math.inf  # until this write has ended
        self._submit(self._files_thread, write)

    def raise_if_failed(self) -> None:
        """Raise the error of a queued write that has failed. Do not wait for the others."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def flush(self) -> None:
        """Wait for all queued writes. If one fails, drop those not yet begun, and raise."""
        wait(self._pending, return_when=FIRST_EXCEPTION)
        # In a lasting outage, each of the others would take its own time to fail.
        self._pending = deque(write for write in self._pending if not write.cancel())
        wait(self._pending)
        self.raise_if_failed()

    def close(self) -> None:
        """End the threads, dropping the writes that have not begun."""
        for write in self._pending:
            write.cancel()
        for thread in (self._journal_thread, self._files_thread, self._deletions_thread):
            thread.shutdown()

    def _submit(self, thread: ThreadPoolExecutor, action: Callable[[], None]) -> None:
        """Queue a background write, after a save of the journal, which must never lag behind."""
        lines_so_far = self.journal.committed_lines

        def save_journal_and_act() -> None:
            self.journal.save(least_lines=lines_so_far)
            action()

        self._pending.append(thread.submit(save_journal_and_act))
