"""run.json: what a run is, and how far it has got."""

import json
import platform
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

import ktray
from ktray.data.dataset import Dataset, summary
from ktray.data.interactions import InferredOptions, SkillSource
from ktray.errors import InputError, without_secrets
from ktray.models.digest.source import matches_digest, source_digest
from ktray.models.registry import MODELS, NAMED_SPACES
from ktray.runs.migrate import migrate_record
from ktray.runs.settings import SearchSettings
from ktray.storage import Location

FORMAT_VERSION = 3  # of run folders, and of the exports in them


def _versions() -> dict[str, str]:
    libraries = ("torch", "ray", "optuna", "numba", "numpy", "pandas", "pyarrow")
    return {"ktray": ktray.__version__, "python": platform.python_version()} | {
        name: found.version for name in libraries for found in metadata.distributions(name=name)
    }


class FeatureWorth(BaseModel):
    """One model on validation, with all of its inputs and with each of them withheld."""

    model: str
    responses: int
    auc: float
    lost: dict[str, float]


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
    precedent: InferredOptions = InferredOptions()
    spaces: dict[str, dict[str, Any]] = {}  # by model, as they were searched
    named: dict[str, str] = {}  # the model that each named space searches
    sources: dict[str, str] = {}  # a digest of the code of each model that is the user's own
    launcher: str | None = None
    launcher_reason: str | None = None
    refit_of: str | None = None  # the run whose settings were trained again, with no search
    refit_from: str | None = None  # its folder, as it was typed
    ran_with: dict[str, str | int] = {}  # the resource flags that can change a result
    unscored: bool = False  # refitted on all students, so it has no validation and no test
    notes: tuple[str, ...] = ()  # what reading the data decided, one sentence each
    warnings: tuple[str, ...] = ()
    worker_warnings: tuple[str, ...] = ()  # such as a kernel that had to be replaced
    feature_worth: FeatureWorth | None = None  # to the best model that reads features
    table_lines: dict[str, int] = {}  # as published, which shows a table cut between two rows
    staged: bool = False  # the results in service are those in staging/
    versions: dict[str, str] = Field(default_factory=_versions)

    @classmethod
    def of(cls, settings: SearchSettings, dataset: Dataset, models: Iterable[str] = ()) -> Self:
        columns = dict(dataset.interactions.columns)
        if dataset.interactions.skill_source == SkillSource.ITEM_TABLE:
            del columns["skill"]
        if items := settings.reading.items:  # It is read again later, from whatever folder.
            reading = replace(settings.reading, items=Location.parse(items).uri)
            settings = settings.model_copy(update={"reading": reading})
        return cls(
            precedent=dataset.interactions.precedent,
            columns=columns,
            settings=SearchSettings.model_validate_json(
                without_secrets(settings.model_dump_json())
            ),
            sources={model: source_digest(model) for model in models if ":" in model},
            ran_with={
                name: value
                for name in ("launcher", "max_concurrent", "workers_per_trial", "kernel")
                if (value := getattr(settings, name)) != SearchSettings.model_fields[name].default
            },
            data_name=dataset.name,
            data_summary=summary(dataset),
            data_credit=dataset.credit,
            data_hash=dataset.data_hash,
            split_hash=dataset.split_hash,
            notes=dataset.interactions.notes,
            warnings=dataset.warnings,
        )

    @classmethod
    def from_json(cls, content: bytes, source: str) -> Self:
        try:
            stored = json.loads(content)
            check_format(stored["format_version"], source)
            return cls.model_validate(migrate_record(stored))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{source} is damaged, or is not ktray's: {error}") from error

    def models_named(self) -> list[str]:
        """Those of --model. `all` stands for the models that there were when the run began."""
        built_in = [name for name in self.spaces if name in (*MODELS, *NAMED_SPACES)]
        return [
            own
            for model in self.settings.model
            for own in (built_in if model == "all" else [model])
        ]

    def to_json(self) -> bytes:
        return without_secrets(self.model_dump_json(indent=2)).encode()

    def check_sources(self, models: Iterable[str]) -> None:
        """Weights mean nothing under other code. A run of format 1 has no digest to go by."""
        for model in models:
            if model in self.sources and not matches_digest(model, self.sources[model]):
                raise changed_code(model)

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def changed_code(model: str) -> InputError:
    return InputError(
        f"The code of {model} has changed since the run trained it. Put it back as it was, or "
        "start a new run under another --name. The run's exports still work, and so does "
        "ktray refit."
    )


def check_format(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, from a newer ktray; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade ktray."
        )
