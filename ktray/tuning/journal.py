"""Store the Optuna studies of a run in one file, study.journal, on any storage.

Optuna's own journal appends to a local file, which an object store does not allow. This one is kept
in memory and saved whole.
"""

import dataclasses
import io
import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import optuna
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from ktray.errors import InputError, KtrayError
from ktray.models.registry import ENSEMBLE
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.trials import FitOutcome, Trial
from ktray.storage import Location
from ktray.training.curves import Epoch

TRIAL_ATTRIBUTE = "ktray"  # the user attribute of an Optuna trial that holds its `Trial`
OPTUNA_STATES: dict[FitOutcome, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_OUTCOMES = {state: outcome for outcome, state in OPTUNA_STATES.items()}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's line for each study and trial, and then give the caller's level back."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Journal(BaseJournalBackend):
    """Optuna's log of operations, a line of JSON each.

    One change to a study takes several lines. `save` writes only up to the last `commit`, so the
    file never holds half a change. It has the format of Optuna's `JournalFileBackend`, so
    optuna-dashboard opens it.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._lines = (location.read_if_exists(only_grows=True) or b"").splitlines()
        self.committed_lines = len(self._lines)
        self._saved_lines = len(self._lines)
        self._save_lock = threading.Lock()

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        """Return the journal's entries from this number on. Optuna calls this method."""
        try:
            return [json.loads(line) for line in self._lines[log_number_from:]]
        except ValueError as error:
            raise _unusable_journal(self._location, f"is damaged ({error})") from error

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += [json.dumps(log, separators=(",", ":")).encode() for log in logs]

    def commit(self) -> None:
        """Declare that the lines so far form whole changes, and so may be saved."""
        self.committed_lines = len(self._lines)

    def save(self, least_lines: int | None = None) -> None:
        """Write the committed lines, unless the file has `least_lines`, which defaults to all.

        Any thread may call this. On an object store the write waits for its turn, and then holds
        all that was committed meanwhile, so one write serves many calls.
        """
        if least_lines is None:
            least_lines = self.committed_lines
        if self._saved_lines >= least_lines:  # There is no need to wait for another thread's write.
            return
        written_lines = 0

        def write(file: IO[bytes]) -> None:
            nonlocal written_lines
            written_lines = self.committed_lines  # The driver's thread may commit more meanwhile.
            file.write(b"\n".join(self._lines[:written_lines]) + b"\n")

        with self._save_lock:
            if self._saved_lines < least_lines:
                self._location.write_with(write, io.BytesIO)
                self._saved_lines = written_lines

    def finished_trials(self) -> list[Trial]:
        """List the complete, pruned and failed trials of all models."""
        storage = optuna.storages.JournalStorage(self)
        trials = []
        for model in optuna.get_all_study_names(storage):
            study = optuna.load_study(study_name=model, storage=storage)
            trials += finished_trials_of(study)
        return trials


def open_journal(folder: RunFolder) -> Journal:
    """Open a run's journal, and refuse one that has lost trials.

    trials.csv and the leaderboard are written after the journal. So a journal with fewer trials
    than they list has been damaged or replaced.
    """
    listed = _count_trials_in_tables(folder)
    journal = Journal(folder.study)
    stored = len(journal.finished_trials())
    if stored >= listed:
        return journal
    if stored == 0:
        raise _unusable_journal(folder.study, "is missing or empty")
    raise _unusable_journal(folder.study, f"holds {stored} of the run's {listed} trials")


def finished_trials_of(study: optuna.Study) -> list[Trial]:
    """List the complete, pruned and failed trials of one model's study."""
    return [
        _trial_from_optuna(study.study_name, stored)
        for stored in study.get_trials(deepcopy=False)
        if stored.state.is_finished()
    ]


def trial_to_attribute(trial: Trial) -> dict[str, Any]:
    """Return, for `TRIAL_ATTRIBUTE`, the fields of a trial that Optuna has no place for."""
    return {
        "config": dict(trial.config),
        "curve": [dataclasses.astuple(epoch) for epoch in trial.curve],
        "seconds": trial.seconds,
        "finished_at": trial.finished_at,
        "error": trial.error,
    }


def _trial_from_optuna(model: str, stored: FrozenTrial) -> Trial:
    """Rebuild ktray's record of a trial from what `trial_to_attribute` stored with Optuna's."""
    attributes = dict(stored.user_attrs[TRIAL_ATTRIBUTE])
    epoch_fields = [field.name for field in dataclasses.fields(Epoch)]
    curve = []
    for row in attributes.pop("curve"):
        curve.append(Epoch(**dict(zip(epoch_fields, row, strict=True))))
    state = _OUTCOMES[stored.state]
    return Trial(model=model, number=stored.number, state=state, curve=curve, **attributes)


def _count_trials_in_tables(folder: RunFolder) -> int:
    """Count the trials that trials.csv or the leaderboard lists, whichever has more.

    A table that is missing or damaged counts none, since a resume writes it again.
    """
    count = 0
    with suppress(KtrayError, KeyError):
        count = len(folder.read_table("trials"))
    with suppress(KtrayError):
        leaderboard = read_leaderboard(folder)
        # The ensemble's row is made from the other rows' models, so it adds no trials.
        single_models = leaderboard[leaderboard["model"] != ENSEMBLE]
        count = max(count, single_models["trials"].sum())
    return count


def _unusable_journal(location: Location, problem: str) -> InputError:
    return InputError(
        f"{location}, the record of the search, {problem}. Put it back from a copy, or start "
        "a new run under another --name. Models that the run has exported still work."
    )
