"""Run the steps of cleaning in order, from the rows as they were read to `Interactions`."""

from dataclasses import replace

import pandas as pd

from ktray.data import limits
from ktray.data.cleaning.answer_ids import merge_by_answer_id, parse_answer_ids
from ktray.data.cleaning.answer_order import sort_rows
from ktray.data.cleaning.given_split import drop_overlap_between_splits, parse_folds
from ktray.data.cleaning.joins import join_items
from ktray.data.cleaning.leaks.steps import close_leaks
from ktray.data.cleaning.log import Log, without_unused_categories
from ktray.data.cleaning.non_responses import drop_non_responses
from ktray.data.cleaning.outcomes import binary_outcomes, grade_choices
from ktray.data.cleaning.skill_column import (
    choose_skill_source,
    drop_items_if_turned_off,
    pop_skill_names,
    swap_skills_and_items_if_needed,
)
from ktray.data.cleaning.skill_sets import normalise_skill_sets
from ktray.data.cleaning.time_parsing import parse_times
from ktray.data.cleaning.user_columns import parse_user_columns
from ktray.data.interactions import SKILL_SEPARATOR, Interactions, SkillSource
from ktray.data.options import ANSWERED, ASKED, BEFORE, user_column_flag
from ktray.data.readers.names import suggested_flag
from ktray.data.readers.records import Records

_KEPT_COLUMNS = ("student", "skill", "correct", "row", "item", "time", "file", "fold", "scored")


def clean(log: Log, item_file: Records | None) -> Interactions:
    """Turn the log's rows into responses: join, drop, grade, merge and sort them.

    `item_file` is the table of `--items`, if there is one. The log is changed in place.
    """
    if "event" in log.frame:  # This id served only to join a file of answer metadata to the log.
        del log.frame["event"]
    skill_source, skill_names = _prepare_items_and_skills(log, item_file)

    if log.first_file.has_choices:  # The log has the options chosen, and not right or wrong.
        grade_choices(log)
    drop_non_responses(log)
    drop_overlap_between_splits(log)

    log.frame["correct"] = binary_outcomes(log)
    if "time" in log.frame:
        parse_times(log)
    if "fold" in log.frame:
        parse_folds(log)
    parse_answer_ids(log)

    if "answer" in log.frame:  # the column of answer ids
        merge_by_answer_id(log)
    ordered_by = sort_rows(log)
    close_leaks(log)
    parse_user_columns(log)

    time_is = _meaning_of_times(log)
    # the distinct kinds of export, such as "Eedi", that the files were recognised as
    layout_names = dict.fromkeys(part.records.layout.name for part in log.parts)
    interactions = Interactions(
        table=_response_table(log),
        skill_names=skill_names,
        layout=" and ".join(layout_names),
        columns=log.columns,
        ordered_by=tuple(ordered_by),
        dropped=dict(log.dropped),
        merged=dict(log.merged),
        split_of_file={part.label: part.split for part in log.parts}
        if log.has_held_out_files
        else {},
        notes=tuple(log.notes),
        warnings=tuple(log.warnings),
        skill_source=skill_source,
        options=log.reading.options,
        inferred_options=replace(
            log.inferred_options,
            outcome_column=log.columns.get("correct"),
            time_is=time_is,
            rules=log.reading.rules,
        ),
        time_is=time_is,
        unused=_suggest_flags_for_unused_columns(log, item_file),
    )
    _check_skill_limits(interactions, log.source)
    return interactions


def _prepare_items_and_skills(
    log: Log, item_file: Records | None
) -> tuple[SkillSource, dict[str, str]]:
    """Join the item table, and fill the column `skill` with sorted skill sets.

    Return where the skills come from, and a map from skill id to name.
    """
    swap_skills_and_items_if_needed(log)
    drop_items_if_turned_off(log)
    item_skills = None if item_file is None else join_items(log, item_file)
    if "item" in log.frame and log.frame["item"].cat.categories.empty:  # Every cell is empty.
        del log.frame["item"]

    if item_skills is None:  # There is no item table, or it gives the log no skills.
        skill_source = choose_skill_source(log)
        skill_names = pop_skill_names(log.frame)
    else:
        skill_source = SkillSource.ITEM_TABLE
        skill_names = pop_skill_names(item_skills)
    log.frame["skill"] = normalise_skill_sets(log.frame["skill"].array)
    return skill_source, skill_names


def _response_table(log: Log) -> pd.DataFrame:
    """Select the columns of `Interactions.table`, and forget the ids that no row has any more."""
    names = [name for name in (*_KEPT_COLUMNS, *log.reading.user_columns) if name in log.frame]
    table = pd.DataFrame({name: log.frame[name] for name in names}, copy=False)
    for role in ("student", "skill", "item"):
        if role in table:
            table[role] = without_unused_categories(table[role].array)
    return table


def _meaning_of_times(log: Log) -> str:
    """Tell whether a row's time is when its question was `ASKED`, or when it was `ANSWERED`.

    --time-is decides first, and then a time column that is known to record the asking. Otherwise a
    log that a trained model will score follows the model's training data.
    """
    if log.reading.time_is:
        return log.reading.time_is
    if all(part.records.stamps_asking for part in log.parts):
        return ASKED
    training = log.reading.inferred_in_training
    return ANSWERED if training is None else training.time_is


def _suggest_flags_for_unused_columns(log: Log, item_file: Records | None) -> dict[str, str]:
    """Map each column that was not read to --known-before or --known-after, whichever may suit.

    Those flags give a model a column as a feature, and say whether its value is known before the
    answer or only after it.
    """
    flags = {name: suggested_flag(name) for name in log.first_file.unused}
    if item_file is not None:
        for name in item_file.unused:  # An item's attributes are known before any answer.
            flags[name] = user_column_flag(BEFORE)
    return flags


def _check_skill_limits(interactions: Interactions, source: str) -> None:
    """Refuse a log with too many distinct skills, or with too many in one response."""
    limits.check_skills(len(interactions.skills), source)
    skill_sets = interactions.table["skill"].cat.categories
    largest_set_size = skill_sets.str.count(SKILL_SEPARATOR).max() + 1
    limits.check_skills_per_response(largest_set_size, source)
