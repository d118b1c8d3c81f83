"""Reading a new log as a model's own data was read, as far as that fits the log."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from ktray.data.dataset import load_interactions
from ktray.data.interactions import NO_SKILL, SKILL_SEPARATOR, Interactions
from ktray.data.log import without_unused
from ktray.data.options import ReadOptions
from ktray.data.sources import Data
from ktray.errors import InputError
from ktray.predictor.loading import LoadedExport
from ktray.runs.settings import flag

Loaded = TypeVar("Loaded")

SKILLS_FROM_TRAINING = "those that the items had in training"
_SKILLS_ARE_ITEMS = "the items"  # what `Interactions.columns` says of a log without skills
_MISSING_COLUMN = re.compile(r"which --(\w+)-column names")
# Without any of these, the reader either gets a log right or refuses it.
_DISPENSABLE = ("format", "items", "time_format", "pass_mark")


@dataclass(frozen=True)
class Reread(Generic[Loaded]):
    loaded: Loaded
    reading: ReadOptions  # what it was read with in the end


def remembered(reading: ReadOptions, columns: dict[str, str]) -> ReadOptions:
    """A run's flags, and a flag for each column that its reader recognised unaided."""
    found: dict[str, Any] = {
        f"{role}_column": columns[role]
        for role in ("student", "skill", "item", "correct", "time")
        if columns.get(role, _SKILLS_ARE_ITEMS) != _SKILLS_ARE_ITEMS
    }
    return ReadOptions(**found | _set(reading))


def reread(
    load: Callable[[ReadOptions], Loaded], memory: ReadOptions, given: ReadOptions
) -> Reread[Loaded]:
    """`given` always holds. Of `memory`, whatever keeps the log from being read is left out."""
    flags = _set(given)
    kept = {name: value for name, value in _set(memory).items() if name not in flags}
    errors = []
    for variant in _variants(kept):
        try:
            return _with_its_columns(load, variant, flags)
        except InputError as error:
            errors.append((variant != kept, error))
    raise min(errors, key=lambda failure: failure[0])[1]


def read_for(export: LoadedExport, data: Data, given: ReadOptions) -> Reread[Interactions]:
    """A log to be scored. Items without skills get those that the model knows for them."""
    notes, known = export.notes, export.vocabulary.item_skills
    memory = remembered(notes.reading, notes.columns)
    log = reread(lambda reading: load_interactions(data, reading, notes.precedent), memory, given)
    table, columns = log.loaded.table, dict(log.loaded.columns)
    lacking = (table["skill"] == NO_SKILL).to_numpy() | lacks_skills(log.loaded, notes.columns)
    if not (known and "item" in table and lacking.any()):
        return log
    items = table["item"].array
    sets = [SKILL_SEPARATOR.join(known.get(item, [NO_SKILL])) for item in items.categories]
    own = table["skill"].array
    cells = pd.Categorical([*own.categories, *sets])
    filled = cells[np.where(lacking, items.codes + np.intp(len(own.categories)), own.codes)]
    if lacking.all():
        columns["skill"] = SKILLS_FROM_TRAINING
    table = table.assign(skill=without_unused(filled))
    return Reread(replace(log.loaded, table=table, columns=columns), log.reading)


def lacks_skills(interactions: Interactions, trained_columns: dict[str, str]) -> bool:
    """Whether items stand in for skills here, though they did not in training."""
    return interactions.columns.get("skill") == _SKILLS_ARE_ITEMS != trained_columns.get("skill")


def describe_reading(interactions: Interactions, reading: ReadOptions) -> str:
    columns = [f"{role} = {name}" for role, name in interactions.columns.items()]
    flags = [
        flag(name) if value is True else f"{flag(name)} {value}"
        for name, value in _set(reading).items()
        if not name.endswith("_column") or value == "none"
    ]
    dropped = ", ".join(f"{rows:,} ({why})" for why, rows in interactions.dropped.items())
    merged = ", ".join(f"{rows:,} ({why})" for why, rows in interactions.merged.items())
    return (
        f"Read as {', '.join([interactions.layout, *columns, *flags])}."
        + f" Rows dropped: {dropped}." * bool(dropped)
        + f" Rows merged: {merged}." * bool(merged)
    )


def _set(reading: ReadOptions) -> dict[str, Any]:
    return {name: v for name, v in asdict(reading).items() if v is not None and v is not False}


def _variants(kept: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """`kept` with fewer and fewer of the dispensable flags."""
    present = [name for name in _DISPENSABLE if name in kept]
    for count in range(len(present) + 1):
        for left_out in combinations(present, count):
            variant = {name: value for name, value in kept.items() if name not in left_out}
            if "encoding" in variant:  # UTF-8 goes first: any bytes would pass for cp1252.
                yield {name: value for name, value in variant.items() if name != "encoding"}
            yield variant


def _with_its_columns(
    load: Callable[[ReadOptions], Loaded], kept: dict[str, Any], flags: dict[str, Any]
) -> Reread[Loaded]:
    """Forget each column that the log lacks. The reader misses those at the header already."""
    reading = ReadOptions(**kept, **flags)
    try:
        return Reread(load(reading), reading)
    except InputError as error:
        missing = _MISSING_COLUMN.search(str(error))
        misdecoded = "\N{REPLACEMENT CHARACTER}" in str(error)
        if missing is None or f"{missing[1]}_column" not in kept or misdecoded:
            raise
    # A log of another layout may well have times, though the run's had none worth reading.
    gone = {f"{missing[1]}_column", "time_column" * (kept.get("time_column") == "none")}
    return _with_its_columns(load, {k: v for k, v in kept.items() if k not in gone}, flags)
