"""Sort each student's rows into the order in which the answers were given.

The order is that of the times, or else of numeric answer ids, or else of the file. Rows of one
student with the same time are *ties*. They keep the file's order, reversed if the file runs from
newest to oldest.

A *role* is the standard name of a column, such as `student` or `time`, whatever the file calls it.
Some exports order their ties themselves, by a position (the role `tie`) within an exercise or the
like (the role `tie_group`).

A log *for a trained model* is one that a model will predict or be evaluated on.
`reading.inferred_in_training` then holds what was inferred from that model's training data, and is
otherwise None. `reading.is_format_2` marks a log for a run that an earlier ktray stored (run format
1 or 2). It is read by that version's rules, so that the run's results stay the same.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.cleaning.stable_sort import stable_order
from ktray.errors import InputError

_LONGEST_DURATION = 1_000_000  # in any unit; times since 1970 are larger
_SAMPLE_ROWS = 100_000
_MAX_COLUMNS_SUGGESTED = 4

# A file runs in one direction if this share of the steps from one time to the next go that way.
_ONE_DIRECTION_SHARE = 0.95
_MIN_STEPS_TO_SHOW_DIRECTION = 3


def sort_rows(log: Log) -> list[str]:
    """Sort the log by student and then in the order answered. Return the columns sorted by.

    An empty list means that each student's rows stay in the file's order. The columns that serve
    only to order the rows are removed.
    """
    roles = _ordering_roles(log)
    order = _sorted_order(log, roles)
    if not roles:
        _refuse_doubtful_file_order(log)
    elif roles == ["time"] and not log.reading.is_format_2:
        _detect_file_direction(log, order)
        # The sort is stable, so ties keep the file's order. If the file runs backwards, that is the
        # wrong one, so reverse the rows and sort again.
        is_newest_first = _newest_first_students(log)
        if is_newest_first.any() and _has_ties(log, order):
            _reverse_rows_of_students(log, is_newest_first)
            order = _sorted_order(log, roles)

    for role in log.frame.columns.intersection(["answer", "tie_group", "tie"]):
        del log.frame[role]
    is_already_sorted = not np.any(order[1:] < order[:-1])
    if not is_already_sorted:
        log.take(order)
    return roles


def _ordering_roles(log: Log) -> list[str]:
    """Choose the columns that order a student's rows, the most significant first."""
    frame = log.frame
    roles = [role for role in ("time", "tie_group", "tie") if role in frame]
    if roles:
        return roles
    # `log.columns` has only columns that were read. Ids that ktray made up from pyKT's `is_repeat`
    # merely count the rows, so they say nothing of the order.
    file_has_answer_ids = "answer" in frame and "answer" in log.columns
    if file_has_answer_ids and frame["answer"].dtype != "category":  # Only numbers give an order.
        return ["answer"]
    return []


def _sorted_order(log: Log, roles: list[str]) -> np.ndarray:
    """Return the row indices that sort the log by student, and then by the columns `roles`."""
    return stable_order(log.codes("student"), [_sort_key(log, role) for role in roles])


def _sort_key(log: Log, role: str) -> np.ndarray:
    """Return a column as [rows] sortable values, without missing ones.

    A row without a value takes that of its student's previous row, and so stays behind that row.
    If there is no previous row, it sorts first.
    """
    column = log.frame[role]
    if column.dtype == "category":
        if role == "tie_group":  # Any order of the groups will do, if each stays together.
            return column.array.codes
        numbers = pd.to_numeric(column.cat.categories, errors="coerce").to_numpy(dtype=float)
        # An empty cell has the code −1, which picks the appended NaN.
        column = pd.Series(np.append(numbers, np.nan)[column.array.codes])
    if column.hasnans:
        is_datetime = column.dtype.kind == "M"
        before_all = column.min() - pd.Timedelta(days=1) if is_datetime else -np.inf
        column = column.groupby(log.codes("student")).ffill().fillna(before_all)
    return column.to_numpy()


def _refuse_doubtful_file_order(log: Log) -> None:
    """Refuse a log without times if its file may not be in the order answered.

    That is so if this kind of export is known to keep its times in another file, or if an unused
    column might hold them. With `--time-column none`, the user vouches for the file's order.
    """
    if log.reading.time_column or log.reading.is_format_2:
        return
    file = log.first_file
    advice = "If the file is in the order answered, give --time-column none."
    if file.layout.missing_times_advice:
        raise InputError(f"{log.source} has no times. {file.layout.missing_times_advice} {advice}")
    if file.order_candidates and not log.is_for_trained_model:
        names = " or ".join(repr(name) for name in file.order_candidates[:_MAX_COLUMNS_SUGGESTED])
        raise InputError(
            f"{log.source} has no known column of times. If {names} says when the answers were "
            f"given, name it with --time-column. {advice}"
        )


def _detect_file_direction(log: Log, order: np.ndarray) -> None:
    """Record whether the file runs from newest to oldest, judging by its first students.

    `order` holds the row indices that sort the log by student and time. If the times run neither
    way, and look like the time taken to answer, the log is refused.
    """
    backward_steps, forward_steps = _count_time_steps(log, order[:_SAMPLE_ROWS])
    step_count = backward_steps.sum() + forward_steps.sum()
    is_newest_first = False
    if step_count >= _MIN_STEPS_TO_SHOW_DIRECTION:
        backward_share = backward_steps.sum() / step_count
        is_newest_first = bool(backward_share > _ONE_DIRECTION_SHARE)
        is_oldest_first = backward_share <= 1 - _ONE_DIRECTION_SHARE
        if not is_newest_first and not is_oldest_first:
            _refuse_durations_as_times(log)
    log.inferred_options = replace(log.inferred_options, newest_first=is_newest_first)


def _newest_first_students(log: Log) -> np.ndarray:
    """Return a [students] mask of those whose rows run from newest to oldest in the file."""
    training = log.reading.inferred_in_training
    if training is None:
        return np.full(log.student_count, log.inferred_options.newest_first)

    # In a log for a trained model, no student's rows may change another's predictions. So each
    # student goes by their own times, and by the training data where those show no direction.
    backward_steps, forward_steps = _count_time_steps(log, np.arange(len(log.frame)))
    if training.newest_first:
        return backward_steps >= forward_steps
    return (backward_steps > 0) & (forward_steps == 0)


def _count_time_steps(log: Log, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count how often the time goes back, and how often forward, from a student's row to the next.

    Only `rows` are looked at, in the file's order. Both counts have the shape [students].
    """
    # Group the rows by student, and keep each student's in the file's order.
    rows = np.sort(rows)
    rows = rows[np.argsort(log.codes("student")[rows], kind="stable")]
    students = log.codes("student")[rows]
    times = log.frame["time"].to_numpy()[rows]

    is_same_student = students[1:] == students[:-1]
    goes_backward = is_same_student & (times[1:] < times[:-1])
    goes_forward = is_same_student & (times[1:] > times[:-1])
    backward_steps = np.bincount(students[1:][goes_backward], minlength=log.student_count)
    forward_steps = np.bincount(students[1:][goes_forward], minlength=log.student_count)
    return backward_steps, forward_steps


def _has_ties(log: Log, order: np.ndarray) -> bool:
    """Tell whether the times leave some order open: a student has a time twice, or lacks one.

    `order` holds the row indices that sort the log by student and time.
    """
    students = log.codes("student")[order]
    times = log.frame["time"].to_numpy()[order]
    is_tie = (students[1:] == students[:-1]) & (times[1:] == times[:-1])
    return bool(is_tie.any() or log.frame["time"].hasnans)


def _reverse_rows_of_students(log: Log, is_chosen_student: np.ndarray) -> None:
    """Reverse the order of the chosen students' rows, and leave the other rows where they are."""
    rows = np.arange(len(log.frame))
    is_chosen_row = is_chosen_student[log.codes("student")]
    rows[is_chosen_row] = rows[is_chosen_row][::-1]
    log.take(rows)
    log.notes.append(
        "The file runs from newest to oldest, so answers with equal times were reversed too."
    )


def _refuse_durations_as_times(log: Log) -> None:
    """Refuse to sort by a column called just "time" if it holds small numbers.

    Such a column is often the time taken to answer. The caller has found that its values run
    neither forward nor backward in the file.
    """
    times = log.frame["time"]
    name = log.first_file.columns.get("time", "")
    column_was_guessed = name.lower() == "time" and not log.reading.time_column
    is_datetime = times.dtype.kind == "M"
    if not column_was_guessed or is_datetime:
        return
    stride = len(times) // _SAMPLE_ROWS + 1
    if times.iloc[::stride].median() >= _LONGEST_DURATION:
        return
    if _times_are_consecutive_numbers(log):  # 1, 2, 3, ... are an order, in a shuffled file.
        return
    raise InputError(
        f"The column {name!r} of {log.source} has small numbers in no order, so it may hold the "
        "time taken. If so, name the column of dates with --time-column, or keep the file's order "
        f"with --time-column none. If it says when answers were given, give --time-column {name}."
    )


def _times_are_consecutive_numbers(log: Log) -> bool:
    """Tell whether each student's times, once sorted, count up by one."""
    times_by_student = log.frame["time"].groupby(log.codes("student"))
    stats = times_by_student.agg(["min", "max", "nunique", "count"])
    are_distinct = stats["nunique"] == stats["count"]
    leave_no_gap = stats["max"] - stats["min"] + 1 == stats["count"]
    return bool((are_distinct & leave_no_gap).all())
