"""A column of answer ids, which can order a log's rows and tell its copies."""

from decimal import Decimal

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import as_previous, plain_values
from ktray.data.cleaning.log import Log, without_unused
from ktray.data.cleaning.merging import OTHER_SKILL, merge_with_previous
from ktray.data.cleaning.outcomes import EMPTY
from ktray.data.cleaning.stable_sort import stable_order
from ktray.data.readers.cells import ROUNDED_NUMBER

# With this many different answers under shared ids, the column holds something else.
_MOST_CONFLICTS = 50
_MOST_CONFLICTS_SHARE = 0.05
_NEARLY_ALL = 0.99


def settle_answer_ids(log: Log) -> None:
    """Leave `answer` as numbers if it can order the rows, and as text if it only tells copies."""
    frame = log.frame
    if "repeat" in frame:
        frame["answer"] = np.cumsum(~log.where("repeat", frame["repeat"].cat.categories == "1"))
    elif "answer" in frame and frame["answer"].dtype == "category":
        ids = without_unused(frame["answer"].array)
        ids = ids.remove_categories(ids.categories[ids.categories.str.lower().isin(EMPTY)])
        frame["answer"] = ids
        rounded = ids.categories[ids.categories.str.fullmatch(ROUNDED_NUMBER)]
        if len(rounded):
            log.notes.append(
                f"The answer ids are not used: {rounded[0]!r} was rounded by a spreadsheet."
            )
            del frame["answer"]
        elif ids.categories.str.fullmatch(r"-?\d+(\.\d*)?").all():
            ranks = _numeric_ranks(ids.categories)
            frame["answer"] = pd.api.extensions.take(ranks, ids.codes, allow_fill=True)


def merge_identified(log: Log) -> None:
    """Merge the rows that share a student and an answer id, and agree about the answer."""
    ids = plain_values(log.frame["answer"])
    if np.all(ids[1:] > ids[:-1]):
        return
    order = stable_order(log.codes("student"), [ids])
    same_id = as_previous(log.frame[["student", "answer"]].take(order), ["student", "answer"])
    same_id &= log.frame["answer"].notna().to_numpy()[order]
    rows = np.sort(order[same_id | np.append(same_id[1:], False)])
    if not len(rows):
        return

    roles = [role for role in ("student", "answer", "correct", "item", "time") if role in log.frame]
    pairs = np.count_nonzero(same_id)
    ordered, is_copy = _copies(log, rows, roles)
    if "time" in roles and not log.reading.is_format_2:
        # Two exports may write one time differently.
        at_any_time = _copies(log, rows, roles[:-1])
        if at_any_time[1].sum() >= max(_MOST_CONFLICTS, _NEARLY_ALL * pairs):
            ordered, is_copy = at_any_time

    conflicts = pairs - np.count_nonzero(is_copy)
    column = log.parts[0].records.columns.get("answer", "is_repeat")
    if conflicts >= max(_MOST_CONFLICTS, int(len(ids) * _MOST_CONFLICTS_SHARE)):
        log.notes.append(
            f"The column {column!r} merges no rows: {conflicts:,} different answers share its "
            "values."
        )
        return
    if conflicts:
        log.notes.append(
            f"{conflicts:,} rows share their {column} with a different answer, and stay separate."
        )
    merge_with_previous(log, ordered, is_copy, OTHER_SKILL)


def _copies(log: Log, rows: np.ndarray, roles: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Sort these rows by the roles, and mark those that equal the one before."""
    students, *keys = (_comparable(log.frame[role])[rows] for role in roles)
    order = stable_order(students, keys)
    table = pd.DataFrame(dict(zip(roles, [students, *keys], strict=True))).take(order)
    return rows[order], as_previous(table, roles)


def _comparable(column: pd.Series) -> np.ndarray:
    """Give the column's values in a form in which two missing times are equal."""
    return pd.factorize(column, sort=True)[0] if column.hasnans else plain_values(column)


def _numeric_ranks(texts: pd.Index) -> np.ndarray:
    """Rank numbers exactly, however many digits they have."""
    numbers = texts.astype(float).to_numpy()
    if np.any(np.abs(numbers) >= 2**53):
        numbers = np.array([Decimal(text) for text in texts])
    return np.unique(numbers, return_inverse=True)[1]
