"""Optuna's journal, kept in memory and saved whole, so that it can live on any storage."""

import json
from collections.abc import Iterable
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from ktray.errors import InputError
from ktray.storage import Location


class Journal(BaseJournalBackend):
    """The saved file is in the format of `JournalFileBackend`, so optuna-dashboard opens it."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.lines = location.read_bytes().splitlines() if location.exists() else []

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.lines[log_number_from:]]
        except ValueError as error:
            raise InputError(f"{self.location} is damaged: {error}") from error

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(log, separators=(",", ":")).encode() for log in logs]

    def save(self) -> None:
        self.location.write_bytes(b"\n".join([*self.lines, b""]))
