"""A sorted log as plain integers, which is what the checks for leaks work on."""

import math

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.spans import spans

PRIOR_ROWS = 5  # A success rate from few answers is drawn towards the overall one.


def coded_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Make a table of `student`, `moment`, `item`, `skill`, `correct` and `is_timed`.

    Its index is the row of `frame`. In a log without items, the skill stands in for the item.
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


def as_previous(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Mark the rows that equal the row before them in all these columns."""
    is_same = np.ones(len(rows), dtype=bool)
    is_same[:1] = False
    for column in columns:
        values = plain_values(rows[column])
        is_same[1:] &= values[1:] == values[:-1]
    return is_same


def tied(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that share their moment with another."""
    follows = as_previous(rows, ["moment"])
    is_tied = follows | np.append(follows[1:], False)
    return rows if is_tied.all() else rows[is_tied]


def sample_of_students(rows: pd.DataFrame, most_rows: int) -> pd.DataFrame:
    """Keep about `most_rows` rows: those of every nth student."""
    step = math.ceil(len(rows) / most_rows)
    if step <= 1:
        return rows
    students = rows["student"].to_numpy()
    chosen = np.arange(students[0], int(students[-1]) + 1, step, dtype=students.dtype)
    starts = students.searchsorted(chosen)
    ends = students.searchsorted(chosen, side="right")
    return rows.iloc[spans(starts, ends - starts)]


def row_hashes(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """[rows] uint64: equal where these columns are."""
    values = pd.DataFrame({column: plain_values(rows[column]) for column in columns}, copy=False)
    return pd.util.hash_pandas_object(values, index=False).to_numpy()


def surprises(rows: pd.DataFrame) -> np.ndarray:
    """[rows]: each outcome, less what its item's and its student's success rates explain."""
    values = rows["correct"].to_numpy(float)
    for role in ("item", "student"):
        groups = rows[role].to_numpy(np.intp) + 1  # an empty item is −1
        values = values - values.mean()
        rates = np.bincount(groups, values) / (np.bincount(groups) + PRIOR_ROWS)
        values = values - rates[groups]
    return values


def plain_values(column: pd.Series) -> np.ndarray:
    """Give the codes of a column of text, or else its values."""
    return column.array.codes if column.dtype == "category" else column.to_numpy()
