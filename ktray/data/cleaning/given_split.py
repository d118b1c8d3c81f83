"""Check a split that comes with the data, as separate files or as a `fold` column.

ktray tests on students that a model has never seen, so each student must be in one part only.
A few students in several parts are mended. A split in which most are is refused.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.limits import MIN_STUDENTS
from ktray.data.split import FOLDS, TEST, UNASSIGNED
from ktray.errors import InputError

# A student who is in several files stays in the one with the lowest rank.
_RANK_OF_SPLIT = {"test": 0, "valid": 1, "train": 2}


def drop_overlap_between_splits(log: Log) -> None:
    """Keep a student who is in several splits only in the test set, or else only in validation."""
    if not log.has_held_out_files:
        return
    file_ranks = np.array([_RANK_OF_SPLIT[part.split] for part in log.parts], dtype=np.int8)
    row_ranks = file_ranks[log.codes("file")]
    # The rank is 0 for the test, 1 for validation and 2 for training, so the lowest is kept.
    is_held_out_elsewhere = row_ranks != _minimum_by_student(log, row_ranks)
    if not is_held_out_elsewhere.any():
        return

    students_are = _describe_students(log, is_held_out_elsewhere)
    overlap = f"The ready-made splits overlap: {students_are} shared between them"
    is_training = row_ranks == _RANK_OF_SPLIT["train"]
    if _is_too_much_overlap(log, is_held_out_elsewhere & is_training, among=is_training):
        raise InputError(
            f"{overlap}, which is most of the training data. If the files split the log by time, "
            "give them as one folder with --test-after. If each numbers its students anew, rename "
            "them."
        )
    log.notes.append(f"{overlap}, and kept only in the test set, or else in validation.")
    log.drop({"student is held out": is_held_out_elsewhere})


def parse_folds(log: Log) -> None:
    """Turn the column `fold` into int8, and give all of a student's rows their lowest fold.

    The test is −1 and an empty cell (`UNASSIGNED`) is 127. So a student with any test row is a test
    student, and rows without a fold take that of their student's other rows.
    """
    row_folds = _fold_numbers(log)
    lowest_folds = _minimum_by_student(log, row_folds)
    has_fold = row_folds != UNASSIGNED
    changes_fold = has_fold & (row_folds != lowest_folds)
    if changes_fold.any():
        students_are = _describe_students(log, changes_fold)
        fault = f"The column 'fold' does not split by student: {students_are} shared between folds"
        if _is_too_much_overlap(log, changes_fold, among=has_fold):
            raise InputError(f"{fault}. Rename the column, and ktray splits by student itself.")
        log.notes.append(f"{fault}, and each is moved entirely to their lowest fold.")
    log.frame["fold"] = lowest_folds


def _fold_numbers(log: Log) -> np.ndarray:
    """Read the text column `fold` as [rows] int8, and refuse a cell that is not a fold.

    −1 is `TEST`, other numbers count modulo `FOLDS`, and an empty cell is `UNASSIGNED`.
    """
    texts = log.frame["fold"].cat.categories
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=float)
    is_valid = np.isfinite(numbers) & (numbers >= TEST) & (numbers == np.floor(numbers))
    bad_rows = np.flatnonzero(log.rows_with_category("fold", ~is_valid))
    if bad_rows.size:
        row = bad_rows[0]
        raise InputError(
            f"{log.locate_row(row)}: the fold is {log.frame['fold'].iloc[row]!r}. "
            f"Use {TEST} for the test and 0 to {FOLDS - 1} for the others, or rename the column."
        )
    # An invalid text can remain as a category of rows that were dropped. No row will look it up.
    numbers = np.where(is_valid, numbers, 0)
    fold_of_text = np.where(numbers == TEST, TEST, numbers % FOLDS)
    # An empty cell has the code −1, which picks the appended value.
    return np.append(fold_of_text, UNASSIGNED).astype(np.int8)[log.codes("fold")]


def _is_too_much_overlap(log: Log, is_overlap: np.ndarray, among: np.ndarray) -> bool:
    """Tell whether most of the students in the rows `among` also have rows in `is_overlap`.

    Such a split is not by student at all. Both arguments are [rows] masks. Any overlap is allowed
    in a log that is only to be scored by a trained model, and in one for a run that an earlier
    ktray stored (run format 1 or 2), since that version had no such limit.
    """
    if log.is_for_trained_model or log.reading.is_format_2:
        return False
    students = log.frame["student"]
    overlap_count = students[is_overlap].nunique()
    return bool(overlap_count >= MIN_STUDENTS and overlap_count > students[among].nunique() / 2)


def _minimum_by_student(log: Log, values: np.ndarray) -> np.ndarray:
    """Replace each of the [rows] `values` by the lowest that its student has."""
    students = log.codes("student")
    minimums = np.full(log.student_count, values.max())
    np.minimum.at(minimums, students, values)
    return minimums[students]


def _describe_students(log: Log, is_chosen_row: np.ndarray) -> str:
    """Begin a sentence about the students of some rows: "3 students, such as 'a', are"."""
    students = log.frame["student"][is_chosen_row]
    count = students.nunique()
    example = students.iloc[0]
    if count == 1:
        return f"student {example!r} is"
    return f"{count:,} students, such as {example!r}, are"
