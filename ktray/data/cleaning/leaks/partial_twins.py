"""Find twins (one student under two ids) who share only some rows, such as a history's middle.

    student  item  time      correct
    ann      q5    10:04:31  0
    ann      q9    10:05:02  1
    u4711    q5    10:04:31  0        the same item at the same second, again and again
    u4711    q9    10:05:02  1

A model that trains on one id has seen the other's answers. Such twins show by their times. But a
class that answers together also shares items and times, though not its outcomes. So rows are paired
without looking at outcomes, and count as twins' only if nearly all the pairs agree.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import coded_rows

_SAMPLE_ROWS = 150_000
_MIN_SHARED_ROWS = 5  # between two students


def rows_shared_with_a_twin(frame: pd.DataFrame, held_out_ranks: np.ndarray) -> np.ndarray:
    """List the rows of a sorted log that are copies of another student's, by item and time.

    `held_out_ranks` [students] is 0, 1 or 2 for a student of a training, validation or test file.
    Of two twins, the one ranked higher has the originals, so that held-out data stays whole.
    """
    no_rows = np.zeros(0, dtype=int)
    if "time" not in frame:
        return no_rows
    is_small = len(frame) <= _SAMPLE_ROWS
    # If times are imprecise, such as dates alone, unrelated students share a question and a time
    # too often, unless the log is small and has items.
    times_can_tell = is_fine_clock(frame) or (is_small and "item" in frame)
    if not times_can_tell:
        return no_rows

    rows = coded_rows(frame).assign(time=frame["time"])
    sample = rows if is_small else _middle_period(rows)
    originals = _pair_across_students(sample, held_out_ranks)
    if not Agreement.of_pairs(sample, originals).proves_copies:
        return no_rows
    if not is_small:
        originals = _pair_across_students(rows, held_out_ranks)
    return originals.index.to_numpy()


def _middle_period(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of a period around the median time, as a sample of a large log.

    A sample of students would not do, since it would seldom hold both of two twins.
    """
    share = _SAMPLE_ROWS / len(rows)
    step = len(rows) // _SAMPLE_ROWS
    times = rows["time"].iloc[::step].dropna()
    start, end = times.quantile([0.5 - share / 2, 0.5 + share / 2])
    return rows[rows["time"].between(start, end)]


def _pair_across_students(rows: pd.DataFrame, held_out_ranks: np.ndarray) -> pd.Series:
    """Map each row to another student's row with the same item and time.

    Only students who share several such rows are paired. The result maps a copy's index label to
    its original's. The original is the row of the student who is highest in `held_out_ranks`
    [students], which is 0, 1 or 2 for a student of a training, validation or test file.
    """
    rows = rows[rows["is_timed"] & rows.duplicated(["item", "time"], keep=False)]
    rows = rows.assign(
        row=rows.index,
        negated_rank=-held_out_ranks[rows["student"]],
        # If a student has an item twice at one time, the nth row is paired with the twin's nth.
        attempt=rows.groupby(["student", "item", "time"], sort=False).cumcount(),
    )
    # The first row of each group is its original, so the highest ranked students go first.
    rows = rows.sort_values("negated_rank", kind="stable")
    same_answer = rows.groupby(["item", "time", "attempt"], sort=False)
    originals = same_answer[["student", "row"]].transform("first")

    pairs = rows.assign(original_student=originals["student"], original_row=originals["row"])
    pairs = pairs[pairs["original_student"] != pairs["student"]]
    same_two_students = pairs.groupby(["student", "original_student"], sort=False)
    shared_row_counts = same_two_students["row"].transform("size")
    return pairs["original_row"][shared_row_counts >= _MIN_SHARED_ROWS]
