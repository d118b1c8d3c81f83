"""Turn a sorted log into the table of integer codes that the leak detectors work on.

Throughout this package, `frame` is the log's own DataFrame and `rows` is such a table, or a part
of one. The index of `rows` always holds row numbers of `frame`, however `rows` was filtered.
"""

import math

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.spans import spans

# A success rate is smoothed as if it had this many more answers, all at the overall rate.
PRIOR_ROWS = 5


def coded_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Make a table with the columns `student`, `skill`, `item`, `correct`, `moment`, `is_timed`.

    Ids are category codes, with −1 for an empty cell. In a log without items, the skill stands in
    for the item. `moment` is equal for one student's rows of one time.
    """
    columns = {role: frame[role].array.codes for role in ("student", "skill")}
    columns["item"] = frame["item"].array.codes if "item" in frame else columns["skill"]
    columns["correct"] = frame["correct"].to_numpy()
    columns["moment"] = moment_ids(frame)
    if "time" in frame:
        columns["is_timed"] = frame["time"].notna().to_numpy()
    else:
        columns["is_timed"] = np.zeros(len(frame), dtype=bool)
    return pd.DataFrame(columns, copy=False)


def equals_previous_row(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Mark the rows that equal the row before them in all of `columns`."""
    is_same = np.ones(len(rows), dtype=bool)
    is_same[:1] = False
    for column in columns:
        values = plain_values(rows[column])
        is_same[1:] &= values[1:] == values[:-1]
    return is_same


def rows_in_ties(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that have the same student and time as another row."""
    ties_with_previous = equals_previous_row(rows, ["moment"])
    ties_with_next = np.append(ties_with_previous[1:], False)
    is_tied = ties_with_previous | ties_with_next
    return rows if is_tied.all() else rows[is_tied]


def sample_of_students(rows: pd.DataFrame, max_rows: int) -> pd.DataFrame:
    """Keep all the rows of every nth student, with n chosen to leave about `max_rows` rows.

    `rows` must be sorted by student code, since each student's rows are found by binary search.
    """
    step = math.ceil(len(rows) / max_rows)
    if step <= 1:
        return rows
    students = rows["student"].to_numpy()
    chosen = np.arange(students[0], int(students[-1]) + 1, step, dtype=students.dtype)
    starts = students.searchsorted(chosen)
    ends = students.searchsorted(chosen, side="right")
    return rows.iloc[spans(starts, ends - starts)]


def row_hashes(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Hash each row's values in `columns` to one uint64."""
    values = pd.DataFrame({column: plain_values(rows[column]) for column in columns}, copy=False)
    return pd.util.hash_pandas_object(values, index=False).to_numpy()


def outcome_residuals(rows: pd.DataFrame) -> np.ndarray:
    """Return each outcome's residual, after removing its item's and its student's success rates.

    Two real answers agree more often than chance just because the student is strong or the item
    is easy. Their residuals hardly correlate, whereas those of a copy and its original do.
    """
    residuals = rows["correct"].to_numpy(float)
    for role in ("item", "student"):
        groups = rows[role].to_numpy(np.intp) + 1  # An empty item's code is −1.
        residuals = residuals - residuals.mean()
        # PRIOR_ROWS shrinks the mean of a group with few rows towards 0.
        group_means = np.bincount(groups, residuals) / (np.bincount(groups) + PRIOR_ROWS)
        residuals = residuals - group_means[groups]
    return residuals


def plain_values(column: pd.Series) -> np.ndarray:
    """Return the codes of a categorical column, or the values of any other, as a NumPy array."""
    return column.array.codes if column.dtype == "category" else column.to_numpy()
