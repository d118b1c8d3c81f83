"""Shuffle the rows that share a student and a time, if the export sorted them by outcome.

    student  date        item  correct
    ann      2025-03-04  q8    0
    ann      2025-03-04  q2    0
    ann      2025-03-04  q5    1        from here to the end of the day, all are right
    ann      2025-03-04  q1    1

In such a log, a model learns that a right answer is never followed by a wrong one on the same day.
`sorting_evidence.py` has the tests that decide whether a log is sorted. Ties that are not sorted
keep the order of the file. That is usually the true order, and shuffling it would cost much of a
model's accuracy.

A *moment* is all of one student's rows with the same time, or their whole history if the log has no
times. A *tie* is a moment of two or more rows. `rows` is the log as integer codes, from
`coded_rows`, indexed by the log's row numbers.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import coded_rows, rows_in_ties, sample_of_students
from ktray.data.cleaning.leaks.sorting_evidence import (
    all_ties_are_sorted,
    describe_ties,
    has_fixed_item_order,
    many_ties_are_sorted,
    ties_are_sorted_in_runs,
)
from ktray.data.cleaning.log import Log

_SAMPLE_ROWS = 60_000
# An export may have been sorted by outcome within whole moments, or within each bundle, skill or
# item of a moment.
_GROUPING_COLUMNS = ("moment", "bundle", "skill", "item")


def shuffle_sorted_ties(log: Log) -> None:
    """Put rows with the same student and time in a random order, if they are sorted by outcome."""
    if log.inferred_options.sorted_ties:  # An earlier pass has shuffled them.
        return
    rows = coded_rows(log.frame)
    if "bundle" in log.frame:
        rows["bundle"] = log.codes("bundle")
    rows = rows_in_ties(rows)
    if rows.empty:
        return

    # If all students get the items in one order, as in a quiz from easy to hard, ties look sorted
    # although they are in their true order. So `has_fixed_item_order` prevents the shuffle.
    sample = sample_of_students(rows, _SAMPLE_ROWS)
    column = _column_sorted_within(sample)
    if column is not None:  # The whole log looks sorted, so every tie is shuffled.
        if not has_fixed_item_order(sample):
            ties = describe_ties(rows, column)
            _shuffle_ties(log, rows, column, ties, is_chosen=ties["length"] > 1)
    elif many_ties_are_sorted(sample):  # Only a part looks sorted, so only that is shuffled.
        if not has_fixed_item_order(sample):
            ties = describe_ties(rows, "moment")
            _shuffle_ties(log, rows, "moment", ties, is_chosen=ties["is_sorted"])
    else:
        _shuffle_as_in_training(log, rows)


def _column_sorted_within(rows: pd.DataFrame) -> str | None:
    """Name the column within whose groups all ties are sorted by outcome, or return None.

    "skill" means that each moment was sorted by skill and then by outcome. "moment" means that it
    was sorted by outcome alone, either as a whole or in several stretches, as joined files are.
    """
    for column in _GROUPING_COLUMNS:
        if column in rows and all_ties_are_sorted(rows, column):
            return column
    return "moment" if ties_are_sorted_in_runs(rows) else None


def _shuffle_as_in_training(log: Log, rows: pd.DataFrame) -> None:
    """Shuffle the ties of students who look sorted, if the model's training log was sorted.

    A log for a trained model may be too small to prove that it is sorted. A student looks sorted
    if the outcome changes once in some of their ties, and more than once in none.
    """
    training_log = log.reading.inferred_in_training
    column = None if training_log is None else training_log.sorted_ties
    if column is None or column not in rows:
        return
    ties = describe_ties(rows, column)
    outcome_changes = ties["steps_up"] + ties["steps_down"]
    student_looks_sorted = outcome_changes.groupby(ties["student"]).transform("max") == 1
    _shuffle_ties(log, rows, column, ties, is_chosen=student_looks_sorted & (ties["length"] > 1))


def _shuffle_ties(
    log: Log, rows: pd.DataFrame, column: str, ties: pd.DataFrame, is_chosen: pd.Series
) -> None:
    """Shuffle the log's rows within each chosen tie, and tell the user.

    `ties` is `describe_ties(rows, column)`: it has a row for each run of `rows` with one moment and
    one value of `column`, in order. `is_chosen` [ties] marks those to shuffle.
    """
    tie_of_row = np.repeat(np.arange(len(ties)), ties["length"])
    is_moved = is_chosen.to_numpy()[tie_of_row]
    moved_rows = rows.index.to_numpy()[is_moved]
    if len(moved_rows) == 0:
        return

    # Sort by tie, and within a tie by a random key. `lexsort` takes its main key last.
    shuffled = np.lexsort([_random_sort_keys(log, moved_rows), tie_of_row[is_moved]])
    order = np.arange(len(log.frame))
    order[moved_rows] = moved_rows[shuffled]
    log.take(order)
    log.inferred_options = replace(log.inferred_options, sorted_ties=column)
    scope = "of one time" if "time" in log.frame else "of one student"
    log.notes.append(
        f"Answers {scope} were sorted by outcome, which would give it away, so {len(moved_rows):,} "
        "were put in a random order. If the file's order is the true one, give --no-merge-repeats."
    )


def _random_sort_keys(log: Log, row_numbers: np.ndarray) -> np.ndarray:
    """Hash each row's student id and position in the history to a pseudo-random sort key.

    Nothing else goes in, so a student gets the same order whoever else is in the log.
    """
    students = log.codes("student")
    history_starts = np.searchsorted(students, students[row_numbers])
    positions = (row_numbers - history_starts).astype(np.uint64)
    id_hashes = pd.util.hash_array(log.frame["student"].cat.categories.to_numpy(object))
    return pd.util.hash_array(id_hashes[students[row_numbers]] + positions)
