"""Join other tables to a log.

The table of `--items` gives each item's skills and attributes. A *companion* file, such as Eedi's
answer metadata, gives more columns for each answer, such as its time.

A *role* is the standard name of a column, such as `student` or `time`, whatever the file calls it.
The role `event` is the answer id on which a companion is joined.

A log *for a trained model* is one that a model will predict or be evaluated on.
`reading.inferred_in_training` then holds what was inferred from that model's training data, and is
otherwise None. Such a log is also read with the model's training flags, which are *remembered* and
not given by the user.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.concatenation import concatenate_column
from ktray.data.cleaning.item_key import choose_item_key
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.skill_sets import skills_of_items
from ktray.data.interactions import NO_SKILL
from ktray.data.readers.records import Records
from ktray.errors import InputError

_NO_MATCH = -1


def join_companion(log: Log, companion: Log) -> None:
    """Add the companion's columns that the log lacks, by a left join on the column `event`."""
    companion_rows = _match_events(log, companion)
    if (companion_rows == _NO_MATCH).all():
        raise InputError(
            f"No {companion.columns['event']} of {companion.source} is in {log.source}. Keep in "
            "the folder only the answers and their own metadata."
        )
    added_roles = [role for role in companion.columns if role not in log.frame]
    for role in added_roles:
        column = companion.frame[role]
        values = column.array if column.dtype == "category" else column.to_numpy()
        log.frame[role] = pd.api.extensions.take(values, companion_rows, allow_fill=True)
        log.columns[role] = f"{companion.columns[role]} of {companion.source}"


def _match_events(log: Log, companion: Log) -> np.ndarray:
    """For each row of the log, find the companion's first row with its `event`, or `_NO_MATCH`."""
    if "event" not in log.frame:
        return np.full(len(log.frame), _NO_MATCH)
    log_events = log.frame["event"]
    companion_events = companion.frame["event"]
    if log_events.dtype != companion_events.dtype:  # One has empty cells, and so was read as text.
        log_events = log_events.astype("str")
        companion_events = companion_events.astype("str")
    companion_events = companion_events.dropna().drop_duplicates()
    positions = pd.Index(companion_events).get_indexer(log_events)
    # An event that is not found has the position −1, which picks the appended value.
    return np.append(companion_events.index, _NO_MATCH)[positions]


def join_items(log: Log, item_file: Records) -> pd.DataFrame | None:
    """Add the skills and attributes that the table of `--items` gives to the log's items.

    Return the table if the log's skills come from it, and else None. A table with none of the
    log's items is an error, unless `--items` is only remembered from a model's training.
    """
    items = _matching_item_table(log, item_file)
    if items is None:
        log.reading = log.reading.without_remembered("items")
        if log.reading.items:  # Only a flag that the user gave survives the line above.
            raise InputError(
                f"No item of {log.source} is in the column {item_file.columns['item']!r} of "
                f"{item_file.source}. Check --items and --item-column."
            )
        return None

    # `key` is the right answer to a multiple-choice item, and `bundle` is shared by items that are
    # answered together. The user columns are those of --known-before and --known-after.
    for role in ("key", "bundle", *log.reading.user_columns):
        if role in items and role not in log.frame:
            log.frame[role] = _look_up_item_attribute(log, items, role)
            log.columns[role] = f"{item_file.columns[role]} of {item_file.source}"

    if "skill" not in items:
        return None
    log.frame["skill"] = skills_of_items(log.frame["item"].array, items)
    log.columns["skill"] = f"{item_file.columns['skill']} of {item_file.source}"
    _handle_items_without_skills(log)
    return items


def _matching_item_table(log: Log, item_file: Records) -> pd.DataFrame | None:
    """Return the item table with its join key in `item`, or None if no item of the log is in it."""
    if not item_file.row_count or "item" not in log.frame:
        return None
    columns = {role: concatenate_column(role, [item_file]) for role in item_file.columns}
    items = pd.DataFrame(columns)
    if "id" in items:  # The table has two columns that could be the join key.
        choose_item_key(log, items, item_file)
    if not items["item"].isin(log.frame["item"].cat.categories).any():
        return None
    return items


def _look_up_item_attribute(log: Log, items: pd.DataFrame, role: str) -> pd.Categorical:
    """For each row of the log, return its item's first non-empty value in `items[role]`."""
    first_values = items[["item", role]].dropna().drop_duplicates("item").set_index("item")[role]
    value_of_item_code = first_values.reindex(log.frame["item"].cat.categories).array
    return value_of_item_code.take(log.codes("item"), allow_fill=True)


def _handle_items_without_skills(log: Log) -> None:
    """Record the items for which the item table has no skill. A later step drops their rows.

    A log for a trained model loses only the items that training dropped too. Its other items
    without a skill get the skill `NO_SKILL`, so that they are still predicted.
    """
    lacks_skill = (log.codes("skill") < 0) & (log.codes("item") >= 0)  # −1 is an empty cell.
    items = log.frame["item"][lacks_skill]
    log.inferred_options = replace(
        log.inferred_options, items_without_skills=tuple(sorted(items.unique()))
    )

    training = log.reading.inferred_in_training
    if training is None:
        return
    gets_placeholder = np.zeros_like(lacks_skill)
    gets_placeholder[lacks_skill] = ~items.isin(training.items_without_skills).to_numpy()
    skills = log.frame["skill"]
    skills = skills.cat.set_categories(skills.cat.categories.union([NO_SKILL]))
    log.frame["skill"] = skills.mask(gets_placeholder, NO_SKILL)
