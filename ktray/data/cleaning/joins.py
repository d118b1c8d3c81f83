"""What other tables add to a log: each item's skills and attributes, or each answer's time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.item_key import settle_item_key
from ktray.data.cleaning.log import Log, joined_column
from ktray.data.cleaning.skill_sets import skills_of_items
from ktray.data.interactions import NO_SKILL
from ktray.data.readers.records import Records
from ktray.errors import InputError


def join_companion(log: Log, companion: Log) -> None:
    """Each row gains the columns of the companion's row with the same `event`."""
    rows = None
    if "event" in log.frame:
        events, wanted = companion.frame["event"], log.frame["event"]
        if events.dtype != wanted.dtype:  # one of them has gaps, and so is text
            events, wanted = events.astype("str"), wanted.astype("str")
        events = events.dropna().drop_duplicates()
        rows = np.append(events.index, -1)[pd.Index(events).get_indexer(wanted)]
    if rows is None or (rows < 0).all():
        raise InputError(
            f"No {companion.columns['event']} of {companion.source} is in {log.source}. Keep in "
            "the folder only the answers and their own metadata."
        )
    for role in companion.columns.keys() - set(log.frame):
        cells = companion.frame[role]
        values = cells.array if cells.dtype == "category" else cells.to_numpy()
        log.frame[role] = pd.api.extensions.take(values, rows, allow_fill=True)
        log.columns[role] = f"{companion.columns[role]} of {companion.source}"


def join_items(log: Log, table: Records) -> pd.DataFrame | None:
    """Returns the table if it gave the skills."""
    items = None
    if table.rows and "item" in log.frame:
        items = pd.DataFrame({role: joined_column(role, [table]) for role in table.columns})
        if "id" in items:
            settle_item_key(log, items, table)
        items = items if items["item"].isin(log.frame["item"].cat.categories).any() else None
    if items is None:
        log.reading = log.reading.forgetting("items")
        if log.reading.items:
            raise InputError(
                f"No item of {log.source} is in the column {table.columns['item']!r} of "
                f"{table.source}. Check --items and --item-column."
            )
        return None
    for column in ("key", "bundle", *log.reading.own_columns):
        if column in items and column not in log.frame:
            cells = items[["item", column]].dropna().drop_duplicates("item").set_index("item")
            of_item = cells[column].reindex(log.frame["item"].cat.categories).array
            log.frame[column] = of_item.take(log.codes("item"), allow_fill=True)
            log.columns[column] = f"{table.columns[column]} of {table.source}"
    if "skill" not in items:
        return None
    log.frame["skill"] = skills_of_items(log.frame["item"].array, items)
    log.columns["skill"] = f"{table.columns['skill']} of {table.source}"
    _settle_items_without_skills(log)
    return items


def _settle_items_without_skills(log: Log) -> None:
    """Training drops their rows. Scoring drops the same items' rows, and keeps those of others."""
    lacking = (log.codes("skill") < 0) & (log.codes("item") >= 0)
    items = log.frame["item"][lacking]
    log.sets = replace(log.sets, items_without_skills=tuple(sorted(items.unique())))
    if (follows := log.reading.follows) is not None:
        lacking[lacking] = ~items.isin(follows.items_without_skills).to_numpy()
        skills = log.frame["skill"]
        skills = skills.cat.set_categories(skills.cat.categories.union([NO_SKILL]))
        log.frame["skill"] = skills.mask(lacking, NO_SKILL)
