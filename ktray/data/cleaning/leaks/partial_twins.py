"""Twins who share only some rows, such as the middle of a history. Their times give them away.

A class that answers together also shares questions and times, but not its outcomes. So the pairs
are found without looking at outcomes, and count as twins only if they nearly all agree.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import coded_rows

_SAMPLE = 150_000  # rows
_FEWEST_SHARED = 5  # rows of two students


def shared_rows(frame: pd.DataFrame, held_out: np.ndarray) -> np.ndarray:
    """List the rows of a sorted log that another student has too.

    `held_out` ranks the students, by code. Of two, the higher one keeps the rows.
    """
    if "time" not in frame:
        return np.zeros(0, dtype=int)
    is_small = len(frame) <= _SAMPLE
    can_tell = is_fine_clock(frame) or (is_small and "item" in frame)
    if not can_tell:
        return np.zeros(0, dtype=int)
    rows = coded_rows(frame).assign(time=frame["time"])
    sample = rows if is_small else _middle_of_the_times(rows)
    originals = _originals(sample, held_out)
    if not Agreement.of(sample, originals).is_proven:
        return np.zeros(0, dtype=int)
    if not is_small:
        originals = _originals(rows, held_out)
    return originals.index.to_numpy()


def _middle_of_the_times(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep a stretch of time. A sample of students would part the twins."""
    share = _SAMPLE / len(rows)
    times = rows["time"].iloc[:: len(rows) // _SAMPLE].dropna()
    first, last = times.quantile([0.5 - share / 2, 0.5 + share / 2])
    return rows[rows["time"].between(first, last)]


def _originals(rows: pd.DataFrame, held_out: np.ndarray) -> pd.Series:
    """Lead from each row to another student's of the same item and time, if they share several."""
    rows = rows[rows["is_timed"] & rows.duplicated(["item", "time"], keep=False)]
    rows = rows.assign(
        row=rows.index,
        rank=-held_out[rows["student"]],
        attempt=rows.groupby(["student", "item", "time"], sort=False).cumcount(),
    ).sort_values("rank", kind="stable")
    same_question = rows.groupby(["item", "time", "attempt"], sort=False)
    firsts = same_question[["student", "row"]].transform("first")
    pairs = rows.assign(other=firsts["student"], original=firsts["row"])
    pairs = pairs[pairs["other"] != pairs["student"]]
    shared = pairs.groupby(["student", "other"], sort=False)["row"].transform("size")
    return pairs["original"][shared >= _FEWEST_SHARED]
