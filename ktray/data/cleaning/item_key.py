"""Choose the column on which the table of `--items` is joined to the log.

A table may have both `id` and a column such as `question`. Either `id` is the key and `question`
holds the question's text, or `question` is the key and `id` merely numbers the table's rows.

Here `items` is that table, in which the second kind of column is always called `item`. A log *for a
trained model* is one that a model will predict or be evaluated on. `reading.inferred_in_training`
then holds what was inferred from that model's training data, and is otherwise None.
"""

from dataclasses import replace

import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.readers.names import normalized_column_name
from ktray.data.readers.records import Records
from ktray.errors import InputError


def choose_item_key(log: Log, items: pd.DataFrame, item_file: Records) -> None:
    """Of the columns `id` and `item` in `items`, keep only the join key, under the name `item`.

    A log for a trained model uses the same key as the training data, if the table still has it.
    """
    id_column = item_file.columns["id"]
    item_column = item_file.columns["item"]
    training = log.reading.inferred_in_training
    if training is not None and training.item_key in (id_column, item_column):
        id_is_key = training.item_key == id_column
    else:
        id_is_key = _guess_whether_id_is_key(log, items, item_file)

    key_column = id_column if id_is_key else item_column
    log.inferred_options = replace(log.inferred_options, item_key=key_column)
    log.notes.append(f"The items are looked up in the column {key_column!r} of {item_file.source}.")
    if id_is_key:
        items["item"] = items["id"]
    del items["id"]


def _guess_whether_id_is_key(log: Log, items: pd.DataFrame, item_file: Records) -> bool:
    """Tell whether the log's items are those in the table's column `id`, and not in `item`.

    The number of the log's items that each column matches decides first, and then the columns'
    names and contents. Raise an InputError if the evidence is mixed.
    """
    log_items = log.frame["item"].cat.categories
    id_matches = log_items.isin(items["id"].cat.categories).sum()
    item_matches = log_items.isin(items["item"].cat.categories).sum()
    if item_matches == 0:
        return bool(id_matches > 0)
    if item_matches >= 2 * id_matches:  # `item` matches far more.
        return False

    # Both columns match, as happens when the items are small numbers.
    item_column = item_file.columns["item"]
    item_column_is_called_an_id = normalized_column_name(item_column).endswith("id")
    if item_column_is_called_an_id or items["id"].astype("str").equals(items["item"].astype("str")):
        return False

    log_items_are_numbers = log_items.str.isdigit().all()
    item_column_has_text = not items["item"].cat.categories.str.isdigit().all()
    if log_items_are_numbers and item_column_has_text and id_matches >= item_matches:
        return True

    item_column_is_named_as_in_log = normalized_column_name(item_column) == normalized_column_name(
        log.columns.get("item", "")
    )
    id_matches_more = id_matches > item_matches
    if item_column_is_named_as_in_log and not id_matches_more:
        return False
    if id_matches_more and not item_column_is_named_as_in_log:
        return True
    raise InputError(
        f"The items of {log.source} may be those in the column {item_file.columns['id']!r} of "
        f"{item_file.source}, or those in {item_column!r}. Rename the right one to item_id."
    )
