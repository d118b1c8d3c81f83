"""Optuna's journal, kept in memory and saved whole, so that it can live on any storage."""

import dataclasses
import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from ktray.errors import InputError, KtrayError
from ktray.models.registry import ENSEMBLE
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.trials import State, Trial
from ktray.storage import Location
from ktray.training.curves import Epoch

STATES: dict[State, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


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
    """The saved file is in the format of `JournalFileBackend`, so optuna-dashboard opens it."""

    def __init__(self, location: Location) -> None:
        self.location, self._saving = location, threading.Lock()
        self.lines = (location.read_if_there() or b"").splitlines()
        self._whole = self._saved = len(self.lines)

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.lines[log_number_from:]]
        except ValueError as error:
            raise self.lost(f"is damaged ({error})") from error

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(log, separators=(",", ":")).encode() for log in logs]

    def mark(self) -> None:
        """A change of several lines is complete, and may be saved."""
        self._whole = len(self.lines)

    def save(self) -> None:
        """Write what has been marked, if it is new. Any thread may call this."""
        with self._saving:
            if (whole := self._whole) > self._saved:
                self.location.write_bytes(b"\n".join([*self.lines[:whole], b""]))
                self._saved = whole

    def finished_trials(self) -> list[Trial]:
        storage = optuna.storages.JournalStorage(self)
        return [
            as_trial(model, stored)
            for model in optuna.get_all_study_names(storage)
            for stored in optuna.load_study(study_name=model, storage=storage).get_trials(False)
            if stored.state.is_finished()
        ]

    def lost(self, how: str) -> InputError:
        return InputError(
            f"{self.location}, the record of the search, {how}. Put it back from a copy, or start "
            "a new run under another --name. Models that the run has exported still work."
        )


def open_journal(folder: RunFolder) -> Journal:
    """The tables are written after the journal, so it must hold every trial that they list."""
    listed = 0
    with suppress(KtrayError, KeyError):  # A resume writes them again.
        listed = len(folder.read_table("trials"))
    with suppress(KtrayError):
        table = read_leaderboard(folder)
        listed = max(listed, table.loc[table["model"] != ENSEMBLE, "trials"].sum())
    journal = Journal(folder.study)
    if (held := len(journal.finished_trials())) < listed:
        raise journal.lost(
            f"holds {held} of the run's {listed} trials" if held else "is missing or empty"
        )
    return journal


def as_attributes(trial: Trial) -> dict[str, Any]:
    return {
        "config": dict(trial.config),
        "curve": [dataclasses.astuple(epoch) for epoch in trial.curve],
        "seconds": trial.seconds,
        "finished_at": trial.finished_at,
        "error": trial.error,
    }


def as_trial(model: str, stored: FrozenTrial) -> Trial:
    attributes = dict(stored.user_attrs["ktray"])
    names = [field.name for field in dataclasses.fields(Epoch)]
    curve = [Epoch(**dict(zip(names, row, strict=True))) for row in attributes.pop("curve")]
    state = next(own for own, theirs in STATES.items() if theirs == stored.state)
    return Trial(model=model, number=stored.number, state=state, curve=curve, **attributes)
