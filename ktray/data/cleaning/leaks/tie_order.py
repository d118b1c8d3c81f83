"""Signs that the rows of a moment were sorted by outcome. `rows` come from `coded_rows`."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.coded_rows import as_previous

_MOST_STEPS_BACK = 0.02  # as a share of the steps between wrong and right
_FEWEST_BITS = 20  # of evidence: a chance of one in a million
_MOST_SCATTERED = 1.05
# Where only a part of the log was sorted, long ties show it.
_BITS_OF_A_LONG_TIE = 7.5
_FEWEST_LONG_TIES = 10
_SORTED_SHARE = 0.15
# Where a tie is made of several sorted runs, its ends and its neighbours show it.
_MOST_ENDS_BACK = 0.1
_FEWEST_ENDS = 30
_LEAST_CORRELATION = 0.2
# A course's own rules can look like sorting.
_FEWEST_RIGHT_AGAIN = 0.1  # for each step
_FEWEST_WRONG_AGAIN = 0.02
_FIXED_ORDER = 0.8


def count_steps(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Describe each tie: a run of rows that share their moment and `column`."""
    follows = as_previous(rows, ["moment", column])
    correct = rows["correct"].to_numpy()
    previous = np.roll(correct, 1)
    marks = {
        "rows": np.ones(len(rows), dtype=bool),
        "right": correct == 1,
        "up": follows & (correct > previous),
        "down": follows & (correct < previous),
        "right_again": follows & (correct == 1) & (previous == 1),
        "wrong_again": follows & (correct == 0) & (previous == 0),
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


def has_fixed_order(rows: pd.DataFrame) -> bool:
    """Tell whether students get the items in one order, as in a quiz from easy to hard.

    Sorting would put a stranger beside an item just where the outcome changes.
    """
    followers = np.flatnonzero(as_previous(rows, ["moment"]) & ~as_previous(rows, ["item"]))
    item = rows["item"].to_numpy()
    correct = rows["correct"].to_numpy()
    pairs = pd.DataFrame({"first": item[followers - 1], "second": item[followers]})
    pair_counts = pairs.groupby(["first", "second"])["first"].transform("size")
    item_counts = pairs.groupby("first")["first"].transform("size")
    is_usual = (pair_counts > 1) & (pair_counts > _FIXED_ORDER * item_counts)
    is_step = correct[followers] != correct[followers - 1]
    return bool(is_step.any() and is_usual[is_step].mean() >= _FIXED_ORDER)


def all_are_sorted(rows: pd.DataFrame, column: str) -> bool:
    """Tell whether outcomes only ever step one way, within each moment and `column`."""
    if column != "moment" and not _is_grouped_by(rows, column):
        return False
    ties = count_steps(rows, column)
    ups = ties["up"].sum()
    downs = ties["down"].sum()
    runs_one_way = min(ups, downs) <= _MOST_STEPS_BACK * (ups + downs)
    is_beyond_chance = ties["bits"][ties["is_sorted"]].sum() >= _FEWEST_BITS
    return bool(runs_one_way and is_beyond_chance and _go_on_after_any_outcome(ties))


def are_sorted_in_runs(rows: pd.DataFrame) -> bool:
    """Tell whether moments are sorted within groups that the log does not show, such as files.

    Then they begin and end with different outcomes, and neighbours agree even across skills.
    Learning does only the first, and a bundle only the second.
    """
    ties = count_steps(rows, "moment")
    ends_higher = np.count_nonzero(ties["up"] > ties["down"])
    ends_lower = np.count_nonzero(ties["up"] < ties["down"])
    ends = ends_higher + ends_lower
    if ends < _FEWEST_ENDS or min(ends_higher, ends_lower) > _MOST_ENDS_BACK * ends:
        return False
    is_new_question = ~as_previous(rows, ["skill"]) & ~as_previous(rows, ["item"])
    is_follower = as_previous(rows, ["moment"]) & is_new_question
    if 2 * is_follower.sum() < len(rows):  # Practice of one skill at a time has its own streaks.
        return False
    neighbours = Agreement.with_previous(rows, is_follower)
    return bool(neighbours.exceeds(_LEAST_CORRELATION)) and _go_on_after_any_outcome(ties)


def many_are_sorted(rows: pd.DataFrame) -> bool:
    """Tell whether a part of the moments are sorted.

    Learning one skill can look sorted, so only ties that keep changing their skill count.
    """
    ties = count_steps(rows, "moment")
    is_long = (ties["bits"] >= _BITS_OF_A_LONG_TIE) & (2 * ties["other_skill"] >= ties["rows"])
    is_sorted = is_long & ties["is_sorted"]
    excess = abs(ties["up"][is_sorted].sum() - ties["down"][is_sorted].sum())  # in one direction
    return bool(excess >= max(_FEWEST_LONG_TIES, _SORTED_SHARE * is_long.sum()))


def _go_on_after_any_outcome(ties: pd.DataFrame) -> bool:
    """Trying until right, or playing until wrong, also steps one way. But then the tie ends."""
    steps = ties["up"].sum() + ties["down"].sum()
    after_right = ties["right_again"].sum() >= _FEWEST_RIGHT_AGAIN * steps
    after_wrong = ties["wrong_again"].sum() >= _FEWEST_WRONG_AGAIN * steps
    return bool(after_right and after_wrong)


def _is_grouped_by(rows: pd.DataFrame, column: str) -> bool:
    """Tell whether a moment's rows of one value stand together, as sorting leaves them."""
    runs = rows[~as_previous(rows, ["moment", column])]
    return len(runs) <= _MOST_SCATTERED * len(runs.drop_duplicates(["moment", column]))
