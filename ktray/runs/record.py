"""Define run.json, which records what a run searched, on which data, and how far it has got."""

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
from ktray.models.registry import MODELS, NAMED_SPACES, is_pykt
from ktray.runs.migrate import migrate_record
from ktray.runs.settings import SearchSettings
from ktray.storage import Location

FORMAT_VERSION = 3  # of run folders, and of the exports in them

_RECORDED_LIBRARIES = ("torch", "ray", "optuna", "numba", "numpy", "pandas", "pyarrow")
# Flags that say where and how a run executes are not stored, but these can change a result.
_RESULT_CHANGING_FLAGS = ("launcher", "max_concurrent", "workers_per_trial", "kernel")


def _installed_versions() -> dict[str, str]:
    """Look up the versions of ktray, Python and those main libraries that are installed."""
    versions = {"ktray": ktray.__version__, "python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        for distribution in metadata.distributions(name=library):
            versions[library] = distribution.version
    return versions


def _utc_now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class FeatureWorth(BaseModel):
    """How much one model relies on each input, measured on a sample of validation responses."""

    model: str
    responses: int
    auc: float  # with all inputs
    lost: dict[str, float]  # by input: the AUC that is lost when it is withheld


class RunRecord(BaseModel):
    """The content of run.json. Its field names are part of the stored format."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    state: Literal["running", "interrupted", "failed", "complete"] = "running"
    error: str | None = None
    created: str = Field(default_factory=_utc_now)
    settings: SearchSettings
    data_name: str
    data_summary: str
    data_credit: str
    data_hash: str
    split_hash: str
    has_items: bool | None = None  # whether the log names items. Older runs do not say.
    columns: dict[str, str] = {}  # for each role, such as "student", the log's column
    # what reading inferred, to read later logs alike
    precedent: InferredOptions = InferredOptions()
    spaces: dict[str, dict[str, Any]] = {}  # by model, as they were searched
    named: dict[str, str] = {}  # for each named space, the model that it searches
    sources: dict[str, str] = {}  # a digest of the code of each model that is not built in
    launcher: str | None = None
    launcher_reason: str | None = None
    refit_of: str | None = None  # the run whose settings were trained again, with no search
    refit_from: str | None = None  # that run's folder, as the user typed it
    refit_keeps_irt: bool = False  # whether irt was trained beside the refitted model, for mastery
    ran_with: dict[str, str | int] = {}  # those of `_RESULT_CHANGING_FLAGS` that were given
    unscored: bool = False  # refitted on all students, so it has no validation and no test
    notes: tuple[str, ...] = ()  # what reading the data decided, one sentence each
    warnings: tuple[str, ...] = ()
    worker_warnings: tuple[str, ...] = ()  # such as a kernel that had to be replaced
    feature_worth: FeatureWorth | None = None  # for the best model that reads history features
    table_lines: dict[str, int] = {}  # each table's line count, to detect a file cut between rows
    staged: bool = False  # whether readers take the results from staging/: see staging.py
    versions: dict[str, str] = Field(default_factory=_installed_versions)

    @classmethod
    def of(cls, settings: SearchSettings, dataset: Dataset, models: Iterable[str] = ()) -> Self:
        """Start the record of a new run.

        Each of the `models` that is pyKT's or the user's own, and so has a colon, gets a hash of
        its code, so that a later edit to the code is noticed.
        """
        columns = dict(dataset.interactions.columns)
        if dataset.interactions.skill_source == SkillSource.ITEM_TABLE:
            # The skills come from the table of --items, so a later log will lack this column.
            del columns["skill"]
        return cls(
            precedent=dataset.interactions.inferred_options,
            columns=columns,
            settings=_storable_settings(settings),
            sources={model: source_digest(model) for model in models if ":" in model},
            ran_with=_result_changing_flags(settings),
            data_name=dataset.name,
            data_summary=summary(dataset),
            data_credit=dataset.credit,
            data_hash=dataset.data_hash,
            split_hash=dataset.split_hash,
            has_items="item" in dataset.interactions.table,
            notes=dataset.interactions.notes,
            warnings=dataset.warnings,
        )

    @classmethod
    def from_json(cls, content: bytes, source: str) -> Self:
        """Parse a run.json of any released format. `source` names the file in errors."""
        try:
            stored = json.loads(content)
            check_format(stored["format_version"], source)
            return cls.model_validate(migrate_record(stored))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{source} is damaged, or is not ktray's: {error}") from error

    def requested_models(self) -> list[str]:
        """List the models of --model, with `all` expanded to the built-in ones that the run has.

        They come from the stored search spaces, so `all` keeps its meaning if ktray gains a model.
        """
        built_in = [name for name in self.spaces if name in MODELS or name in NAMED_SPACES]
        models = []
        for model in self.settings.model:
            if model == "all":
                models.extend(built_in)
            else:
                models.append(model)
        return models

    def to_json(self) -> bytes:
        """Serialise the record, without any credentials that its URIs hold."""
        return without_secrets(self.model_dump_json(indent=2)).encode()

    def check_sources(self, models: Iterable[str]) -> None:
        """Raise an InputError if the code of a user's model has changed since the run trained it.

        Its weights would mean nothing under other code. A model without a stored digest passes.
        """
        for model in models:
            if model in self.sources and not matches_digest(model, self.sources[model]):
                raise changed_code_error(model)

    def changed(self, **changes: Any) -> Self:
        """Return a copy with the given fields replaced."""
        return self.model_copy(update=changes)


def changed_code_error(model: str) -> InputError:
    """Build the error for a user's model whose code differs from the code that was trained."""
    if is_pykt(model):
        return InputError(
            f"The code of {model} has changed since the run trained it. Install the version of "
            "pyKT that the run had, or start a new run under another --name."
        )
    return InputError(
        f"The code of {model} has changed since the run trained it. Put it back as it was, or "
        "start a new run under another --name. The run's exports still work, and so does "
        "ktray refit."
    )


def check_format(version: int, source: str) -> None:
    """Raise an InputError if the file named `source` was written by a newer ktray."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, from a newer ktray; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade ktray."
        )


def _storable_settings(settings: SearchSettings) -> SearchSettings:
    """Return the settings as run.json holds them.

    The round trip through JSON removes credentials from URIs, and resets the fields that say only
    where and how the search runs, such as `launcher`, because those are never serialised.
    """
    if item_table := settings.reading.items:
        # An absolute path, because the table is read again later, from any working directory.
        reading = replace(settings.reading, items=Location.parse(item_table).uri)
        settings = settings.model_copy(update={"reading": reading})
    return SearchSettings.model_validate_json(without_secrets(settings.model_dump_json()))


def _result_changing_flags(settings: SearchSettings) -> dict[str, str | int]:
    """Return the non-default flags of execution that can change a result, such as --kernel.

    The stored settings leave these out, so the record keeps them separately.
    """
    flags = {}
    for name in _RESULT_CHANGING_FLAGS:
        value = getattr(settings, name)
        if value != SearchSettings.model_fields[name].default:
            flags[name] = value
    return flags
