"""This module reads a new log in the way that a model's training data was read.

A run stores its reading flags, and the column that it took for each role (student, skill and so
on). They are *remembered* for a new log, so that the user need not repeat them. A flag that the
user does give wins, and `Reading` drops a remembered option that does not fit the new log.

`flags` are the reading flags that the user gives now. A log without skills is normally read with
each item (question) as a skill of its own, which is `SkillSource.ITEMS`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import without_unused_categories
from ktray.data.dataset import Dataset, load_dataset, load_interactions
from ktray.data.interactions import (
    NO_SKILL,
    SKILL_SEPARATOR,
    CleaningRules,
    InferredOptions,
    Interactions,
    SkillSource,
)
from ktray.data.options import COLUMN_ROLES, ReadOptions, user_column_flag
from ktray.data.reading import Reading
from ktray.data.sources import Data
from ktray.errors import InputError
from ktray.runs.record import RunRecord
from ktray.runs.settings import flag
from ktray.serving.loading import LoadedExport

_FEATURE_OPTIONS = ("known_before", "known_after")


def read_for_prediction(export: LoadedExport, data: Data, flags: ReadOptions) -> Interactions:
    """Read a log for a model to predict. Items without skills get those they had in training."""
    notes = export.notes
    log = _read_like_training_data(data, flags, notes.reading, notes.columns, notes.precedent)
    item_skills = export.vocabulary.item_skills
    if not item_skills or "item" not in log.table:
        return log

    if _has_lost_its_skills(log, notes.columns):
        # The log has no skills, and reading has put the items' ids in their place. Replace all.
        needs_skills = np.ones(len(log.table), bool)
    else:
        needs_skills = (log.table["skill"] == NO_SKILL).to_numpy()
    if not needs_skills.any():
        return log
    return _fill_skills_from_items(log, needs_skills, item_skills)


def read_for_explain(record: RunRecord, data: str, flags: ReadOptions) -> Interactions:
    """Read the log of `ktray explain --data` in the way that the run's own data was read."""
    log = _read_like_training_data(
        data, flags, record.settings.reading, record.columns, record.precedent
    )
    # If run.json lists no columns, there is no telling whether training had real skills.
    if record.columns and _has_lost_its_skills(log, record.columns):
        raise InputError(f"{data} has items but no skills. Give --items or --skill-column.")
    return log


def read_for_refit(record: RunRecord, data: str, flags: ReadOptions) -> Dataset:
    """Read and split new training data for `ktray refit`, with the run's flags and split seed.

    What the run inferred from its own data, such as which rows are copies, is inferred afresh.
    """
    remembered = _remembered_options(record.settings.reading, record.columns)
    if record.precedent.rules == CleaningRules.FORMAT_2:
        # An older ktray stored False here if no flag was given, so it is not the user's choice.
        remembered.pop("merge_repeats", None)
    if flags.user_columns:
        # The user gave --known-before or --known-after. Forget the run's columns for both flags,
        # so that a column can move from one to the other.
        for name in _FEATURE_OPTIONS:
            remembered.pop(name, None)
    reading = Reading.with_remembered_options(flags, remembered)
    dataset = load_dataset(data, reading=reading, split_seed=record.settings.split_seed)

    # With `--skill-column none`, the user asks for the items to serve as skills.
    expects_items_and_skills = "item" in record.columns and flags.skill_column != "none"
    if expects_items_and_skills and _has_lost_its_skills(dataset.interactions, record.columns):
        raise InputError(
            f"{data} has items but no skills, and the run was trained on skills. "
            "Give them with --items or --skill-column."
        )
    return dataset


def describe_reading(interactions: Interactions) -> str:
    """Say how a log was read: its columns, the flags that applied, and what became of its rows."""
    details = [interactions.layout]
    details += [f"{role} = {name}" for role, name in interactions.columns.items()]
    for name, value in interactions.options.non_default_options.items():
        names_columns = name.endswith("_column") or name in _FEATURE_OPTIONS
        is_listed_above = names_columns and value != "none"  # "none" switches a column off.
        if not is_listed_above:
            details.append(" ".join(flag_words(name, value)))

    sentences = [f"Read as {', '.join(details)}."]
    for verb, counts in (("dropped", interactions.dropped), ("merged", interactions.merged)):
        if counts:
            reasons = ", ".join(f"{rows:,} ({reason})" for reason, rows in counts.items())
            sentences.append(f"Rows {verb}: {reasons}.")
    if not interactions.ordered_by:
        sentences.append("Answers are taken in file order.")
    return "\n".join([" ".join(sentences), *interactions.notes])


def flag_words(name: str, value: object) -> list[str]:
    """Spell a reading option as on a command line, such as ["--pass-mark", "60"]."""
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    if isinstance(value, tuple):
        return [flag(name), ",".join(value)]
    return [flag(name), str(value)]


def _remembered_options(
    training_flags: ReadOptions, training_columns: Mapping[str, str]
) -> dict[str, Any]:
    """Return a run's reading flags, plus a --ROLE-column for each column found without a flag.

    `training_columns` maps each role to its column. --data-name is left out, since it names only
    the training data.
    """
    options: dict[str, Any] = {}
    for role in COLUMN_ROLES:
        name = training_columns.get(role)
        # If the skills came from no column, a phrase such as "the items" is in place of a name.
        if name is not None and name not in list(SkillSource):
            options[f"{role}_column"] = name
    return options | replace(training_flags, data_name=None).non_default_options


def _read_like_training_data(
    data: Data,
    flags: ReadOptions,
    training_flags: ReadOptions,
    training_columns: Mapping[str, str],
    inferred: InferredOptions,
) -> Interactions:
    """Read a log with the user's `flags`, and otherwise with the options of the training data.

    `training_columns` maps each role to its column in the training data. `inferred` is what reading
    deduced from that data, such as whether dates have the day first.

    A trained model can use only the feature columns that it was trained with. So --known-before and
    --known-after in `flags` are ignored, with a warning for each column that they would add.
    """
    remembered = _remembered_options(training_flags, training_columns)
    if training_columns.get("skill") == SkillSource.ITEMS:
        remembered["skill_column"] = "none"  # The model's skills are items, whatever this log has.
    flags_without_features = replace(flags, known_before=(), known_after=())
    log = load_interactions(
        data, Reading.with_remembered_options(flags_without_features, remembered, inferred)
    )

    warnings = [
        f"{user_column_flag(column)} {name} is not used: the model was not trained with it."
        for column, name in flags.user_columns.items()  # such as "after:hints" and "hints"
        if column not in log.options.user_columns
    ]
    return replace(log, warnings=(*log.warnings, *warnings))


def _has_lost_its_skills(log: Interactions, training_columns: Mapping[str, str]) -> bool:
    """Tell whether the log has only items to serve as skills, though training had real skills."""
    items_are_skills_here = log.skill_source == SkillSource.ITEMS
    items_were_skills_in_training = training_columns.get("skill") == SkillSource.ITEMS
    return items_are_skills_here and not items_were_skills_in_training


def _fill_skills_from_items(
    log: Interactions, needs_skills: np.ndarray, item_skills: Mapping[str, list[str]]
) -> Interactions:
    """Give the responses that `needs_skills` marks the skills that `item_skills` has for the item.

    An item that is not in `item_skills` gets `NO_SKILL`.
    """
    skills = log.table["skill"].array
    items = log.table["item"].array
    skills_by_item_code = [
        SKILL_SEPARATOR.join(item_skills.get(item, [NO_SKILL])) for item in items.categories
    ]
    # To avoid a string for each response, index one list: the log's skills, then those by item.
    lookup = pd.Categorical([*skills.categories, *skills_by_item_code])
    first_item_index = np.intp(len(skills.categories))  # The codes' own dtype could overflow.
    filled = lookup[np.where(needs_skills, first_item_index + items.codes, skills.codes)]

    if needs_skills.all():
        source = SkillSource.TRAINING
        log = replace(log, skill_source=source, columns={**log.columns, "skill": source})
    return replace(log, table=log.table.assign(skill=without_unused_categories(filled)))
