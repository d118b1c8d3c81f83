"""The first few responses of each student, by which possible twins are found quickly."""

from enum import Enum, auto

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.cleaning.leaks.coded_rows import coded_rows, row_hashes
from ktray.data.spans import spans

OPENING = 8  # responses


class Direction(Enum):
    """The order in which two histories are compared. A twin may have only a part of one."""

    FORWARDS = auto()
    BACKWARDS = auto()
    TIES_BY_ITEM = auto()  # for twins whose ties stand in different orders


def question_columns(frame: pd.DataFrame) -> list[str]:
    return ["item", "skill"] if "item" in frame else ["skill"]


def openings(frame: pd.DataFrame, direction: Direction) -> pd.DataFrame:
    """Describe each student of a sorted log.

    `start` and `length` place the history. `questions` is a hash of the opening's questions,
    `asked` of those and their times, and `answered` of those and their outcomes.
    """
    students = frame["student"].array.codes
    codes = np.arange(len(frame["student"].cat.categories), dtype=students.dtype)
    starts = np.unique(students.searchsorted(codes))  # Some students may have no rows left.
    starts = starts[starts < len(students)]
    lengths = np.diff(starts, append=len(students))

    sizes = np.minimum(lengths, OPENING)
    if direction == Direction.TIES_BY_ITEM:  # The opening takes in the whole of its last moment.
        moments = moment_ids(frame)
        sizes = moments.searchsorted(moments[starts + sizes - 1], side="right") - starts
    first_rows = starts + lengths - sizes if direction == Direction.BACKWARDS else starts
    columns = frame.columns.intersection(["item", "skill", "time", "correct"])
    rows = frame[columns].iloc[spans(first_rows, sizes)]
    steps = 0 if direction == Direction.TIES_BY_ITEM else spans(np.zeros_like(sizes), sizes)

    questions = row_hashes(rows.assign(step=steps), ["step", *question_columns(frame)])
    times = row_hashes(rows, ["time"]) if "time" in frame else np.uint64(0)
    outcomes = rows["correct"].to_numpy(np.uint64)
    offsets = sizes.cumsum() - sizes
    return pd.DataFrame(
        {
            "start": starts,
            "length": lengths,
            "questions": np.add.reduceat(questions, offsets),
            "asked": np.add.reduceat(pd.util.hash_array(questions + times), offsets),
            "answered": np.add.reduceat(pd.util.hash_array(questions + outcomes), offsets),
        }
    )


def rows_in_order(frame: pd.DataFrame, students: pd.DataFrame, direction: Direction) -> np.ndarray:
    """List all the rows of some students from `openings`, each student's in this direction."""
    starts = students["start"].to_numpy()
    lengths = students["length"].to_numpy()
    rows = spans(starts, lengths)
    if direction == Direction.BACKWARDS:
        return np.repeat(2 * starts + lengths - 1, lengths) - rows
    if direction == Direction.TIES_BY_ITEM:
        coded = coded_rows(frame.iloc[rows])
        return rows[coded.sort_values(["moment", "item", "skill", "correct"]).index]
    return rows
