"""Splits that come with the data: separate files, or a `fold` column."""

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.limits import MIN_STUDENTS
from ktray.data.split import FOLDS, TEST, UNASSIGNED
from ktray.errors import InputError

_HELD_OUT_FIRST = ("test", "valid", "train")


def keep_held_out_apart(log: Log) -> None:
    """A student who is in several of the files keeps only the rows of the most held-out one."""
    if all(part.split == "train" for part in log.parts):
        return
    ranks = np.array([_HELD_OUT_FIRST.index(part.split) for part in log.parts], dtype=np.int8)
    rank = ranks[log.codes("file")]
    elsewhere = rank != _lowest_of_student(log, rank)
    if not elsewhere.any():
        return
    is_training = rank == _HELD_OUT_FIRST.index("train")
    if _loses_most(log, elsewhere & is_training, is_training):
        raise InputError(
            f"The ready-made splits overlap: {_students(log, elsewhere)} shared between them, "
            "which is most of the training data. If the files split the log by time, give them "
            "as one folder with --test-after. If each numbers its students anew, rename them."
        )
    log.notes.append(
        f"The ready-made splits overlap: {_students(log, elsewhere)} shared between them, and "
        "kept only in the test set, or else in validation."
    )
    log.drop({"student is held out": elsewhere})


def parse_folds(log: Log) -> None:
    """Make `fold` int8 and the same for all of a student's rows. Folds from 5 up wrap around."""
    texts = log.frame["fold"].cat.categories
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=float)
    is_fold = np.isfinite(numbers) & (numbers >= TEST) & (numbers == np.floor(numbers))
    for row in np.flatnonzero(log.where("fold", ~is_fold))[:1]:
        raise InputError(
            f"{log.place(row)}: the fold is {log.frame['fold'].iloc[row]!r}. Use {TEST} for the "
            f"test and 0 to {FOLDS - 1} for the others, or rename the column."
        )
    numbers = np.where(is_fold, numbers, 0)
    folds = np.append(np.where(numbers == TEST, TEST, numbers % FOLDS), UNASSIGNED)
    fold = folds.astype(np.int8)[log.codes("fold")]
    lowest = _lowest_of_student(log, fold)
    is_assigned = fold != UNASSIGNED
    scattered = is_assigned & (fold != lowest)
    if scattered.any():
        fault = (
            f"The column 'fold' does not split by student: {_students(log, scattered)} shared "
            "between folds"
        )
        if _loses_most(log, scattered, is_assigned):
            raise InputError(f"{fault}. Rename the column, and ktray splits by student itself.")
        log.notes.append(f"{fault}, and each goes whole to the lowest.")
    log.frame["fold"] = lowest


def _loses_most(log: Log, moved: np.ndarray, among: np.ndarray) -> bool:
    """Tell whether a split to train on is not by student at all, rather than has a few strays."""
    if log.reading.follows is not None or log.reading.is_format_2:
        return False
    students = log.frame["student"]
    moved_students = students[moved].nunique()
    return bool(moved_students >= MIN_STUDENTS and 2 * moved_students > students[among].nunique())


def _lowest_of_student(log: Log, values: np.ndarray) -> np.ndarray:
    lowest = np.full(len(log.frame["student"].cat.categories), values.max())
    np.minimum.at(lowest, log.codes("student"), values)
    return lowest[log.codes("student")]


def _students(log: Log, rows: np.ndarray) -> str:
    students = log.frame["student"][rows]
    count, example = students.nunique(), students.iloc[0]
    return (
        f"student {example!r} is" if count == 1 else f"{count:,} students, such as {example!r}, are"
    )
