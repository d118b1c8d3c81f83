"""run.json: what a run is, and how far it has got."""

import json
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

import ktray
from ktray.data.dataset import Dataset, summary
from ktray.errors import InputError
from ktray.runs.settings import SearchSettings

FORMAT_VERSION = 1  # of run folders, and of the exports in them


def _versions() -> dict[str, str]:
    libraries = ("torch", "ray", "optuna", "numba", "numpy", "pandas", "pyarrow")
    return {"ktray": ktray.__version__, "python": platform.python_version()} | {
        name: found.version for name in libraries for found in metadata.distributions(name=name)
    }


class RunRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    state: Literal["running", "interrupted", "failed", "complete"] = "running"
    error: str | None = None
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    settings: SearchSettings
    data_name: str
    data_summary: str
    data_credit: str
    data_hash: str
    split_hash: str
    columns: dict[str, str] = {}  # role → the data's column that played it
    spaces: dict[str, dict[str, Any]] = {}  # by model, as they were searched
    launcher: str | None = None
    launcher_reason: str | None = None
    refit_of: str | None = None  # the run whose settings were trained again, with no search
    unscored: bool = False  # refitted on all students, so it has no validation and no test
    warnings: tuple[str, ...] = ()
    versions: dict[str, str] = Field(default_factory=_versions)

    @classmethod
    def of(cls, settings: SearchSettings, dataset: Dataset) -> Self:
        columns = dict(dataset.interactions.columns)
        if settings.reading.items:  # The skills were in no column of the data itself.
            columns.pop("skill", None)
        return cls(
            columns=columns,
            settings=settings,
            data_name=dataset.name,
            data_summary=summary(dataset),
            data_credit=dataset.credit,
            data_hash=dataset.data_hash,
            split_hash=dataset.split_hash,
            warnings=dataset.warnings,
        )

    @classmethod
    def from_json(cls, content: bytes, source: str) -> Self:
        try:
            stored = json.loads(content)
            check_format(stored["format_version"], source)
            return cls.model_validate(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{source} is damaged, or is not ktray's: {error}") from error

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def check_format(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, from a newer ktray; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade ktray."
        )
