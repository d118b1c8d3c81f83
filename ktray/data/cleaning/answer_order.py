"""Putting each student's rows in the order answered, and saying what that order rests on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.cleaning.stable_sort import stable_order
from ktray.errors import InputError

_LONGEST_DURATION = 1_000_000  # in any unit; times since 1970 are larger
_SAMPLE = 100_000  # rows that show which way a file runs
_MOSTLY = 0.95
_FEWEST_STEPS = 3


def sort_rows(log: Log) -> list[str]:
    """Sort the log, and return the roles that gave the order. Ties stay in the file's order."""
    frame = log.frame
    roles = [role for role in ("time", "tie_group", "tie") if role in frame]
    has_ids = "answer" in frame and "answer" in log.columns
    if not roles and has_ids and frame["answer"].dtype != "category":
        roles = ["answer"]

    order = _order(log, roles)
    if not roles:
        _check_file_order(log)
    elif roles == ["time"] and not log.reading.is_format_2:
        _settle_direction(log, order)
        is_reversed = _students_to_reverse(log)
        if is_reversed.any() and _has_ties(log, order):
            _reverse_students(log, is_reversed)
            order = _order(log, roles)

    for role in log.frame.columns.intersection(["answer", "tie_group", "tie"]):
        del log.frame[role]
    if np.any(order[1:] < order[:-1]):
        log.take(order)
    return roles


def _order(log: Log, roles: list[str]) -> np.ndarray:
    students = log.codes("student")
    return stable_order(students, [_key(log.frame[role], role, students) for role in roles])


def _key(column: pd.Series, role: str, students: np.ndarray) -> np.ndarray:
    if column.dtype == "category":
        if role == "tie_group":
            return column.array.codes
        numbers = pd.to_numeric(column.cat.categories, errors="coerce").to_numpy(dtype=float)
        column = pd.Series(np.append(numbers, np.nan)[column.array.codes])
    if column.hasnans:  # such a row stays after its student's previous one
        earliest = column.min() - pd.Timedelta(days=1) if column.dtype.kind == "M" else -np.inf
        column = column.groupby(students).ffill().fillna(earliest)
    return column.to_numpy()


def _check_file_order(log: Log) -> None:
    """Stop if the log has no order of its own, and there is reason to doubt the file's."""
    records = log.parts[0].records
    if log.reading.time_column or log.reading.is_format_2:
        return
    in_order = "If the file is in the order answered, give --time-column none."
    if records.layout.without_times:
        raise InputError(f"{log.source} has no times. {records.layout.without_times} {in_order}")
    if records.may_give_order and log.reading.follows is None:
        names = " or ".join(map(repr, records.may_give_order[:4]))
        raise InputError(
            f"{log.source} has no known column of times. If {names} says when the answers were "
            f"given, name it with --time-column. {in_order}"
        )


def _settle_direction(log: Log, order: np.ndarray) -> None:
    """Note whether the file runs from newest to oldest. Times that run neither way are suspect."""
    share_backwards = _share_backwards(log, order[:_SAMPLE])
    if 1 - _MOSTLY < share_backwards <= _MOSTLY:
        _refuse_durations(log)
    log.sets = replace(log.sets, newest_first=bool(share_backwards > _MOSTLY))


def _reverse_students(log: Log, is_reversed: np.ndarray) -> None:
    rows = np.arange(len(log.frame))
    is_moved = is_reversed[log.codes("student")]
    rows[is_moved] = rows[is_moved][::-1]
    log.take(rows)
    log.notes.append("The file runs from newest to oldest, so its ties were reversed too.")


def _share_backwards(log: Log, rows: np.ndarray) -> float:
    """Measure how often a student's time steps back in the file. NaN if it hardly changes."""
    back, forward = _steps(log, rows)
    steps = back.sum() + forward.sum()
    return back.sum() / steps if steps >= _FEWEST_STEPS else np.nan


def _students_to_reverse(log: Log) -> np.ndarray:
    """[students]: whose rows run from the newest to the oldest."""
    follows = log.reading.follows
    if follows is None:
        return np.full(len(log.frame["student"].cat.categories), log.sets.newest_first)
    # No student's rows may change another's predictions, so each goes by their own times. Where
    # those do not show a direction, it is that of the model's data.
    back, forward = _steps(log, np.arange(len(log.frame)))
    return back >= forward if follows.newest_first else (back > 0) & (forward == 0)


def _steps(log: Log, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[students] each: how often the time of these rows steps back in the file, and forward."""
    rows = np.sort(rows)
    rows = rows[np.argsort(log.codes("student")[rows], kind="stable")]
    students = log.codes("student")[rows]
    times = log.frame["time"].to_numpy()[rows]
    is_same_student = students[1:] == students[:-1]
    size = len(log.frame["student"].cat.categories)
    back = np.bincount(students[1:][is_same_student & (times[1:] < times[:-1])], minlength=size)
    forward = np.bincount(students[1:][is_same_student & (times[1:] > times[:-1])], minlength=size)
    return back, forward


def _has_ties(log: Log, order: np.ndarray) -> bool:
    students = log.codes("student")[order]
    times = log.frame["time"].to_numpy()[order]
    is_tie = (students[1:] == students[:-1]) & (times[1:] == times[:-1])
    return bool(is_tie.any() or log.frame["time"].hasnans)


def _refuse_durations(log: Log) -> None:
    """A column that is called just "time" is often the time taken, and must not order anything."""
    times = log.frame["time"]
    name = log.parts[0].records.columns.get("time", "")
    is_guess = name.lower() == "time" and not log.reading.time_column
    if not is_guess or times.dtype.kind == "M":
        return
    if times.iloc[:: len(times) // _SAMPLE + 1].median() >= _LONGEST_DURATION:
        return
    # Steps that count 1, 2, 3 are an order, in a file that was shuffled.
    steps = times.groupby(log.codes("student")).agg(["min", "max", "nunique", "count"])
    are_distinct = steps["nunique"] == steps["count"]
    leave_no_gap = steps["max"] - steps["min"] + 1 == steps["count"]
    if (are_distinct & leave_no_gap).all():
        return
    raise InputError(
        f"The column {name!r} of {log.source} has small numbers in no order, so it may hold the "
        "time taken. If so, name the column of dates with --time-column, or keep the file's order "
        f"with --time-column none. If it says when answers were given, give --time-column {name}."
    )
