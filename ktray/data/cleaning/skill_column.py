"""Decide which of a log's columns holds its skills, and which its items.

A *line format* has no header, and stores each student as a few lines of lists. A *four-line* file
has a length, the items, the skills and the outcomes. `log.columns` says where each of the log's
columns came from, in words for the user.
"""

from dataclasses import replace

import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.cleaning.skill_sets import names_of_skills
from ktray.data.interactions import SkillSource
from ktray.data.readers.columns import NO_COLUMN
from ktray.errors import InputError


def swap_skills_and_items_if_needed(log: Log) -> None:
    """Swap the columns `skill` and `item` if a four-line file lists the skills first, as GIKT does.

    Such a file does not label its lines. An item has one skill there, so the line with more
    distinct ids holds the items. A log that a trained model will score is read as the model's
    training data was.
    """
    if not all(part.records.skills_may_precede_items for part in log.parts):
        return
    frame = log.frame
    training = log.reading.inferred_in_training
    if training is not None and training.skills_first is not None:
        skills_first = training.skills_first
    else:
        skills_first = len(frame["skill"].cat.categories) > len(frame["item"].cat.categories)
    log.inferred_options = replace(log.inferred_options, skills_first=skills_first)

    if skills_first:
        true_skills = frame["item"]
        frame["item"] = frame["skill"]
        frame["skill"] = true_skills
        log.columns["skill"] = "a student's second line"
        log.columns["item"] = "the third"


def drop_items_if_turned_off(log: Log) -> None:
    """Apply `--item-column none` to a line format, whose reader reads the items in any case."""
    is_line_format = "correct" not in log.columns  # Without a header, the outcomes have no name.
    if is_line_format and log.reading.item_column == NO_COLUMN and "item" in log.frame:
        del log.frame["item"]
        log.columns.pop("item", None)


def choose_skill_source(log: Log) -> SkillSource:
    """Take the skills from the log's skill column. If that is absent or empty, use the items."""
    frame = log.frame
    has_skills = "skill" in frame and not frame["skill"].cat.categories.empty
    if not has_skills and "item" in frame:
        frame["skill"] = frame["item"]
        log.columns["skill"] = SkillSource.ITEMS  # This is also the text "the items".
        return SkillSource.ITEMS
    if "skill" not in frame:
        raise InputError(f"{log.source} has neither skills nor items. Check --skill-column.")
    return SkillSource.COLUMN


def pop_skill_names(table: pd.DataFrame) -> dict[str, str]:
    """Remove the table's column `skill_name`, if any, and return a map from skill id to name."""
    if "skill_name" not in table:
        return {}
    names = table.pop("skill_name")
    return names_of_skills(table["skill"].array, names.array)
