"""Rows of one moment that an export sorted by outcome.

Their order would tell a model the answer. Other ties keep the order of the file, since that is
usually the true one: shuffling those would cost much of a model's accuracy.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks import tie_order
from ktray.data.cleaning.leaks.coded_rows import coded_rows, sample_of_students, tied
from ktray.data.cleaning.log import Log

_SAMPLE = 60_000  # rows
# An export may have been sorted by another column first, and by outcome within that.
_SORT_KEYS = ("moment", "bundle", "skill", "item")


def unsort_ties(log: Log) -> None:
    """Shuffle the ties of a sorted log, if their order follows their outcomes."""
    if log.sets.sorted_ties:
        return
    rows = coded_rows(log.frame)
    if "bundle" in log.frame:
        rows["bundle"] = log.codes("bundle")
    rows = tied(rows)
    if rows.empty:
        return

    sample = sample_of_students(rows, _SAMPLE)
    column = _sorted_within(sample)
    is_partly_sorted = column is None and tie_order.many_are_sorted(sample)
    if (column or is_partly_sorted) and tie_order.has_fixed_order(sample):
        return
    was_sorted_within = log.reading.follows.sorted_ties if log.reading.follows else None

    if column is not None:
        ties = tie_order.count_steps(rows, column)
        _shuffle(log, rows, column, ties["rows"], ties["rows"] > 1)
    elif is_partly_sorted:
        ties = tie_order.count_steps(rows, "moment")
        _shuffle(log, rows, "moment", ties["rows"], ties["is_sorted"])
    elif was_sorted_within is not None and was_sorted_within in rows:
        # The training log was sorted. This one may be too small to prove it, so go by each student.
        ties = tie_order.count_steps(rows, was_sorted_within)
        most_steps = (ties["up"] + ties["down"]).groupby(ties["student"]).transform("max")
        is_shuffled = (most_steps == 1) & (ties["rows"] > 1)
        _shuffle(log, rows, was_sorted_within, ties["rows"], is_shuffled)


def _sorted_within(rows: pd.DataFrame) -> str | None:
    """Name the column within which all the ties are sorted by outcome, if there is one."""
    for column in _SORT_KEYS:
        if column in rows and tie_order.all_are_sorted(rows, column):
            return column
    return "moment" if tie_order.are_sorted_in_runs(rows) else None


def _shuffle(
    log: Log, rows: pd.DataFrame, column: str, lengths: pd.Series, is_shuffled: pd.Series
) -> None:
    """Shuffle within the marked ones of the ties of these lengths, which `rows` is made of."""
    tie_of_row = np.repeat(np.arange(len(lengths)), lengths)
    is_moved = is_shuffled.to_numpy()[tie_of_row]
    moved = rows.index.to_numpy()[is_moved]
    if not len(moved):
        return

    order = np.arange(len(log.frame))
    order[moved] = moved[np.lexsort([_random_keys(log, moved), tie_of_row[is_moved]])]
    log.take(order)
    log.sets = replace(log.sets, sorted_ties=column)
    which = "of one time" if "time" in log.frame else "of one student"
    log.notes.append(
        f"Answers {which} were sorted by outcome, which would give it away, so {len(moved):,} "
        "were put in a random order. If the file's order is the true one, give --no-merge-repeats."
    )


def _random_keys(log: Log, rows: np.ndarray) -> np.ndarray:
    """Draw from the student's id and the row's place in the history, and from nothing else."""
    students = log.codes("student")
    positions = rows - np.searchsorted(students, students[rows])
    ids = pd.util.hash_array(log.frame["student"].cat.categories.to_numpy(object))
    return pd.util.hash_array(ids[students[rows]] + positions.astype(np.uint64))
