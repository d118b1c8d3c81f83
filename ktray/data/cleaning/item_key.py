"""Which column of the item table has the log's items: `id`, or one such as `question`."""

from dataclasses import replace

import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.readers.names import key
from ktray.data.readers.records import Records
from ktray.errors import InputError


def settle_item_key(log: Log, items: pd.DataFrame, table: Records) -> None:
    """Leave the key in `items["item"]`, for a table that has `id` besides."""
    follows = log.reading.follows
    if follows is not None and follows.item_key in (table.columns["id"], table.columns["item"]):
        is_id = follows.item_key == table.columns["id"]
    else:
        is_id = _is_id_the_key(log, items, table)
    key_column = table.columns["id" if is_id else "item"]
    log.sets = replace(log.sets, item_key=key_column)
    log.notes.append(f"The items are looked up in the column {key_column!r} of {table.source}.")
    ids = items.pop("id")
    if is_id:
        items["item"] = ids


def _is_id_the_key(log: Log, items: pd.DataFrame, table: Records) -> bool:
    """Decide whether `id` is the key and `question` its text, or `id` merely numbers the rows."""
    asked = log.frame["item"].cat.categories
    name = table.columns["item"]
    found_by_id = asked.isin(items["id"].cat.categories).sum()
    found_by_name = asked.isin(items["item"].cat.categories).sum()
    if found_by_name == 0 or found_by_name >= 2 * found_by_id:
        return bool(found_by_id > found_by_name)
    if key(name).endswith("id") or items["id"].astype("str").equals(items["item"].astype("str")):
        return False

    are_numbers = asked.str.isdigit().all()
    has_text = not items["item"].cat.categories.str.isdigit().all()
    if are_numbers and has_text and found_by_id >= found_by_name:
        return True
    is_named_as_in_log = key(name) == key(log.columns.get("item", ""))
    id_finds_more = found_by_id > found_by_name
    if is_named_as_in_log and not id_finds_more:
        return False
    if id_finds_more and not is_named_as_in_log:
        return True
    raise InputError(
        f"The items of {log.source} may be those in the column {table.columns['id']!r} of "
        f"{table.source}, or those in {name!r}. Rename the right one to item_id."
    )
