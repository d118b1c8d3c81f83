"""Use a log's answer ids, such as ASSISTments' `order_id`, to merge copies of an answer.

Some exports write one answer as several rows, one for each of its skills. Those rows share an
answer id. Numeric ids also give the order of the answers in a log that has no times.

The ids are in the column `answer`. A *copy* is a row that stores an answer again, and its
*original* is the row that is kept.
"""

from decimal import Decimal

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import equals_previous_row, plain_values
from ktray.data.cleaning.log import Log, without_unused_categories
from ktray.data.cleaning.merging import COPY_FOR_ANOTHER_SKILL, merge_with_previous
from ktray.data.cleaning.stable_sort import stable_order
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS

# A conflict is a row that shares its id with a different answer. A column with this many
# conflicts, both in number and as a share of the rows, is not a column of answer ids.
_CONFLICT_LIMIT = 50
_CONFLICT_SHARE_LIMIT = 0.05

# Times are ignored if this many of the rows that repeat an id agree in all but the time.
_MIN_COPIES_TO_IGNORE_TIME = 50
_MIN_SHARE_TO_IGNORE_TIME = 0.99

_NUMBER = r"-?\d+(\.\d*)?"
_EXACT_FLOAT_LIMIT = 2**53  # From here on, float64 cannot tell neighbouring integers apart.


def parse_answer_ids(log: Log) -> None:
    """Make the column `answer` numeric if the ids can order the rows, and else leave it as text.

    Ids that a spreadsheet has rounded are removed, since different answers would share them.
    """
    frame = log.frame
    if "repeat" in frame:
        # pyKT's files have no ids, but their `is_repeat` is 1 on each row that copies the row
        # before. So each other row begins a new id.
        is_copy = log.rows_with_category("repeat", frame["repeat"].cat.categories == "1")
        frame["answer"] = np.cumsum(~is_copy)
        return
    # Ids that the reader has already parsed as integers need no work.
    if "answer" not in frame or frame["answer"].dtype != "category":
        return

    ids = without_unused_categories(frame["answer"].array)
    placeholders = ids.categories[ids.categories.str.lower().isin(EMPTY_CELL_SPELLINGS)]
    ids = ids.remove_categories(placeholders)
    rounded_ids = ids.categories[ids.categories.str.fullmatch(ROUNDED_NUMBER)]
    if len(rounded_ids):
        log.notes.append(
            f"The answer ids are not used: {rounded_ids[0]!r} was rounded by a spreadsheet."
        )
        del frame["answer"]
    elif ids.categories.str.fullmatch(_NUMBER).all():
        ranks = _numeric_ranks(ids.categories)
        frame["answer"] = pd.api.extensions.take(ranks, ids.codes, allow_fill=True)
    else:
        frame["answer"] = ids


def merge_by_answer_id(log: Log) -> None:
    """Merge the rows that have the same student, answer id, outcome, item and time.

    Rows that share an id but differ otherwise stay separate. If there are many such conflicts,
    the column does not identify answers, and nothing is merged.
    """
    rows, repeated_id_count = _rows_sharing_an_id(log)
    if not len(rows):
        return
    sorted_rows, is_copy = _find_copies(log, rows, repeated_id_count)

    conflicts = repeated_id_count - np.count_nonzero(is_copy)
    # The file has no column of ids if they were made from pyKT's `is_repeat`.
    id_column = log.first_file.columns.get("answer", "is_repeat")
    if conflicts >= max(_CONFLICT_LIMIT, int(len(log.frame) * _CONFLICT_SHARE_LIMIT)):
        log.notes.append(
            f"The column {id_column!r} merges no rows, since it does not identify answers: "
            f"{conflicts:,} different answers share its values."
        )
        return
    if conflicts:
        log.notes.append(
            f"{conflicts:,} rows share their {id_column} with a different answer, and stay "
            "separate."
        )
    merge_with_previous(log, sorted_rows, is_copy, COPY_FOR_ANOTHER_SKILL)


def _rows_sharing_an_id(log: Log) -> tuple[np.ndarray, int]:
    """Find the rows whose student has another row with the same answer id.

    Return their indices, and how many of them are not the first row with their id.
    """
    ids = plain_values(log.frame["answer"])
    ids_only_increase = np.all(ids[1:] > ids[:-1])
    if ids_only_increase:  # Then no id repeats, and the sort can be spared.
        return np.empty(0, dtype=np.intp), 0

    order = stable_order(log.codes("student"), [ids])
    roles = ["student", "answer"]
    has_id_of_previous = equals_previous_row(log.frame[roles].take(order), roles)
    has_id_of_previous &= log.frame["answer"].notna().to_numpy()[order]
    has_id_of_next = np.append(has_id_of_previous[1:], False)
    rows = np.sort(order[has_id_of_previous | has_id_of_next])
    return rows, int(np.count_nonzero(has_id_of_previous))


def _find_copies(
    log: Log, rows: np.ndarray, repeated_id_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sort `rows` so that each copy follows its original. Return them and a mask of the copies.

    `rows` holds the indices of the rows that share an answer id, and `repeated_id_count` is how
    many of them are not the first with their id. The mask is over the sorted rows.
    """
    roles = [role for role in ("student", "answer", "correct", "item") if role in log.frame]
    if "time" not in log.frame:
        return _sort_and_mark_equal_rows(log, rows, roles)

    # Two exports may write one time differently, so first compare without the times. A run that an
    # earlier ktray stored (run format 1 or 2) keeps that version's rule: times must match.
    if not log.reading.is_format_2:
        sorted_rows, is_copy = _sort_and_mark_equal_rows(log, rows, roles)
        enough = max(_MIN_COPIES_TO_IGNORE_TIME, _MIN_SHARE_TO_IGNORE_TIME * repeated_id_count)
        if is_copy.sum() >= enough:
            return sorted_rows, is_copy
    return _sort_and_mark_equal_rows(log, rows, [*roles, "time"])


def _sort_and_mark_equal_rows(
    log: Log, rows: np.ndarray, roles: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Sort `rows` by the columns `roles`, and mark each row that equals the one before in all.

    `rows` holds row indices. Return them in their sorted order, and the mask in that order too.
    """
    columns = {role: _comparable_values(log.frame[role])[rows] for role in roles}
    other_keys = [columns[role] for role in roles if role != "student"]
    order = stable_order(columns["student"], other_keys)
    sorted_table = pd.DataFrame(columns).take(order)
    return rows[order], equals_previous_row(sorted_table, roles)


def _comparable_values(column: pd.Series) -> np.ndarray:
    """Return values that sort as the column does, and in which two missing cells are equal."""
    if not column.hasnans:
        return plain_values(column)
    codes, _ = pd.factorize(column, sort=True)
    return codes


def _numeric_ranks(texts: pd.Index) -> np.ndarray:
    """Rank numbers that are written as text, exactly, however many digits they have."""
    numbers = texts.astype(float).to_numpy()
    if np.any(np.abs(numbers) >= _EXACT_FLOAT_LIMIT):
        numbers = np.array([Decimal(text) for text in texts])
    _, ranks = np.unique(numbers, return_inverse=True)
    return ranks
