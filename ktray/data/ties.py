"""Rows of one moment that an export sorted by outcome.

Their order would tell a model the answer. Other ties keep the order of the file, since that is
usually the true one: shuffling those would cost much of a model's accuracy.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ktray.data.log import Log
from ktray.data.rows import as_previous, coded_rows, sample_of_students, tied

_SAMPLE = 60_000  # rows
_SORT_KEYS = ("moment", "bundle", "skill", "item")
_MOST_SCATTERED = 1.05
_MOST_STEPS_BACK = 0.02  # as a share of the steps between wrong and right
_FEWEST_BITS = 20  # of evidence: a chance of one in a million
# "Try until it is right" also only ever steps from wrong to right, but then it stops.
_FEWEST_RIGHT_AGAIN = 0.1
# Where only a part of the log was sorted, long ties show it.
_BITS_OF_A_LONG_TIE = 7.5
_FEWEST_LONG_TIES = 10
_SORTED_SHARE = 0.15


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
    # An export may have been sorted by another column first, and by outcome within that.
    for column in [name for name in _SORT_KEYS if name in rows]:
        if column != "moment" and not _is_grouped_by(sample, column):
            continue
        if _all_are_sorted(_count_steps(sample, column)):
            ties = _count_steps(rows, column)
            _shuffle(log, rows, column, ties["rows"], ties["rows"] > 1)
            return

    follows = log.reading.follows
    if _many_are_sorted(_count_steps(sample, "moment")):
        ties = _count_steps(rows, "moment")
        _shuffle(log, rows, "moment", ties["rows"], ties["is_sorted"])
    elif follows is not None and follows.sorted_ties is not None and follows.sorted_ties in rows:
        # The training log was sorted. This one may be too small to prove it, so go by each student.
        ties = _count_steps(rows, follows.sorted_ties)
        most_steps = (ties["up"] + ties["down"]).groupby(ties["student"]).transform("max")
        is_shuffled = (most_steps == 1) & (ties["rows"] > 1)
        _shuffle(log, rows, follows.sorted_ties, ties["rows"], is_shuffled)


def _is_grouped_by(rows: pd.DataFrame, column: str) -> bool:
    """Tell whether a moment's rows of one value stand together, as sorting leaves them."""
    runs = rows[~as_previous(rows, ["moment", column])]
    return len(runs) <= _MOST_SCATTERED * len(runs.drop_duplicates(["moment", column]))


def _count_steps(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Describe each run of rows that share their moment and `column`."""
    follows = as_previous(rows, ["moment", column])
    correct = rows["correct"].to_numpy()
    previous = np.roll(correct, 1)
    marks = {
        "rows": np.ones(len(rows), dtype=bool),
        "right": correct == 1,
        "up": follows & (correct > previous),
        "down": follows & (correct < previous),
        "right_again": follows & (correct == 1) & (previous == 1),
        "other_skill": follows & ~as_previous(rows, ["skill"]),
    }
    starts = np.flatnonzero(~follows)
    ties = pd.DataFrame({name: np.add.reduceat(marks[name], starts, dtype=int) for name in marks})
    ties["student"] = rows["student"].to_numpy()[starts]
    wrong = ties["rows"] - ties["right"]
    orders = gammaln(ties["rows"] + 1) - gammaln(ties["right"] + 1) - gammaln(wrong + 1)
    ties["bits"] = orders / np.log(2)  # how unlikely it is to be sorted by chance
    ties["is_sorted"] = ties["up"] + ties["down"] == 1
    return ties


def _all_are_sorted(ties: pd.DataFrame) -> bool:
    steps = ties["up"].sum() + ties["down"].sum()
    runs_one_way = min(ties["up"].sum(), ties["down"].sum()) <= _MOST_STEPS_BACK * steps
    goes_on_when_right = ties["right_again"].sum() >= _FEWEST_RIGHT_AGAIN * steps
    is_beyond_chance = ties["bits"][ties["is_sorted"]].sum() >= _FEWEST_BITS
    return bool(runs_one_way and goes_on_when_right and is_beyond_chance)


def _many_are_sorted(ties: pd.DataFrame) -> bool:
    """Learning one skill can look sorted, so only ties that keep changing their skill count."""
    is_long = (ties["bits"] >= _BITS_OF_A_LONG_TIE) & (2 * ties["other_skill"] >= ties["rows"])
    is_sorted = is_long & ties["is_sorted"]
    excess = abs(ties["up"][is_sorted].sum() - ties["down"][is_sorted].sum())  # in one direction
    return bool(excess >= max(_FEWEST_LONG_TIES, _SORTED_SHARE * is_long.sum()))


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
        "were put in a random order. An export in the true order would make a better model."
    )


def _random_keys(log: Log, rows: np.ndarray) -> np.ndarray:
    """Draw from the student's id and the row's place in the history, and from nothing else."""
    students = log.codes("student")
    positions = rows - np.searchsorted(students, students[rows])
    ids = pd.util.hash_array(log.frame["student"].cat.categories.to_numpy(object))
    return pd.util.hash_array(ids[students[rows]] + positions.astype(np.uint64))
