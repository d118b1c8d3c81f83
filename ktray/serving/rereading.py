"""Reading a new log as a model's own data was read, as far as that fits the log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import without_unused
from ktray.data.dataset import Dataset, load_dataset, load_interactions
from ktray.data.interactions import (
    NO_SKILL,
    SKILL_SEPARATOR,
    InferredOptions,
    Interactions,
    Rules,
    SkillSource,
)
from ktray.data.options import COLUMN_ROLES, ReadOptions, flag_of
from ktray.data.reading import Reading
from ktray.data.sources import Data
from ktray.errors import InputError
from ktray.runs.record import RunRecord
from ktray.runs.settings import flag
from ktray.serving.loading import LoadedExport

_OWN_COLUMNS = ("known_before", "known_after")


def read_for(export: LoadedExport, data: Data, given: ReadOptions) -> Interactions:
    """A log to be scored. Items without skills get those that the model knows for them."""
    notes, known = export.notes, export.vocabulary.item_skills
    log = _read_to_score(data, given, notes.reading, notes.columns, notes.precedent)
    table = log.table
    lacking = (table["skill"] == NO_SKILL).to_numpy() | _lacks_skills(log, notes.columns)
    if not (known and "item" in table and lacking.any()):
        return log
    items = table["item"].array
    sets = [SKILL_SEPARATOR.join(known.get(item, [NO_SKILL])) for item in items.categories]
    own = table["skill"].array
    cells = pd.Categorical([*own.categories, *sets])
    filled = cells[np.where(lacking, items.codes + np.intp(len(own.categories)), own.codes)]
    if lacking.all():
        source = SkillSource.TRAINING
        log = replace(log, skill_source=source, columns={**log.columns, "skill": source})
    return replace(log, table=table.assign(skill=without_unused(filled)))


def read_for_explain(record: RunRecord, data: str, given: ReadOptions) -> Interactions:
    log = _read_to_score(data, given, record.settings.reading, record.columns, record.precedent)
    if record.columns and _lacks_skills(log, record.columns):
        raise InputError(f"{data} has items but no skills. Give --items or --skill-column.")
    return log


def read_for_refit(record: RunRecord, data: str, given: ReadOptions) -> Dataset:
    memory = _memory(record.settings.reading, record.columns)
    if record.precedent.rules == Rules.FORMAT_2:  # It stored False where no flag was given.
        memory.pop("merge_repeats", None)
    if given.own_columns:  # They replace both lists, so that a column can move between them.
        memory = {name: value for name, value in memory.items() if name not in _OWN_COLUMNS}
    reading, seed = Reading.over(given, memory), record.settings.split_seed
    dataset = load_dataset(data, reading=reading, split_seed=seed)
    had_both = "item" in record.columns and given.skill_column != "none"
    if had_both and _lacks_skills(dataset.interactions, record.columns):
        raise InputError(
            f"{data} has items but no skills, and the run was trained on skills. "
            "Give them with --items or --skill-column."
        )
    return dataset


def describe_reading(interactions: Interactions) -> str:
    """Say how a log was read: its columns, the flags that held, and what became of its rows."""
    columns = [f"{role} = {name}" for role, name in interactions.columns.items()]
    flags = [
        _spelled_flag(name, value)
        for name, value in interactions.options.chosen.items()
        if not (name.endswith("_column") or name in _OWN_COLUMNS) or value == "none"
    ]
    sentences = [f"Read as {', '.join([interactions.layout, *columns, *flags])}."]
    for verb, counts in (("dropped", interactions.dropped), ("merged", interactions.merged)):
        if counts:
            reasons = ", ".join(f"{rows:,} ({reason})" for reason, rows in counts.items())
            sentences.append(f"Rows {verb}: {reasons}.")
    if not interactions.ordered_by:
        sentences.append("Answers are taken in file order.")
    return "\n".join([" ".join(sentences), *interactions.notes])


def _spelled_flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, tuple):
        return f"{flag(name)} {','.join(value)}"
    return f"{flag(name)} {value}"


def _memory(options: ReadOptions, columns: Mapping[str, str]) -> dict[str, Any]:
    """A run's flags, and a flag for each column that its reader recognised unaided."""
    named = [role for role in COLUMN_ROLES if columns.get(role) not in (None, *SkillSource)]
    own = replace(options, data_name=None).chosen
    return {f"{role}_column": columns[role] for role in named} | own


def _read_to_score(
    data: Data,
    given: ReadOptions,
    trained: ReadOptions,
    columns: Mapping[str, str],
    follows: InferredOptions,
) -> Interactions:
    """A trained model takes the columns that it was trained with, and no others."""
    memory = _memory(trained, columns)
    if columns.get("skill") == SkillSource.ITEMS:
        memory["skill_column"] = "none"
    plain = replace(given, known_before=(), known_after=())
    log = load_interactions(data, Reading.over(plain, memory, follows))
    idle = [
        f"{flag_of(column)} {name} is not used: the model was not trained with it."
        for column, name in given.own_columns.items()
        if column not in log.options.own_columns
    ]
    return replace(log, warnings=(*log.warnings, *idle))


def _lacks_skills(log: Interactions, trained_columns: Mapping[str, str]) -> bool:
    """Whether items stand in for skills here, though they did not in training."""
    return log.skill_source == SkillSource.ITEMS != trained_columns.get("skill")
