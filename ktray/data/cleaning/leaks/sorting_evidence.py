"""Test whether the rows that share a student and a time were sorted by outcome.

In its true order, a tie's outcomes step both *up* (wrong to right) and *down* (right to wrong). In
a sorted tie they step once at most. There are three tests, for three kinds of sorting:

    0 0 1 1 1 | 0 1 1 | 0 0 0 1       every tie is sorted: `all_ties_are_sorted`
    0 0 1 1 1 | 1 0 1 0 | 0 0 0 1     only a part of the log is: `many_ties_are_sorted`
    0 0 1 1 0 1 1 | 0 1 0 0 1 1       two sorted files were joined: `ties_are_sorted_in_runs`

An honest log can look like this too: a quiz runs from easy to hard, a student tries until the
answer is right, or a game ends at the first mistake. The tests guard against those.

A *moment* is all of one student's rows with the same time, and a *tie* is such a group of rows.
`rows` always comes from `coded_rows`, whose column `moment` numbers the moments. `ties` comes from
`describe_ties`, and has a row of counts for each tie.
"""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.coded_rows import equals_previous_row

# For `all_ties_are_sorted`:
_MAX_SHARE_OF_OPPOSITE_STEPS = 0.02
_MIN_EVIDENCE_BITS = 20  # a chance of one in a million
_MAX_RUNS_PER_VALUE = 1.05
# For `many_ties_are_sorted`:
_LONG_TIE_BITS = 7.5
_MIN_SORTED_LONG_TIES = 10
_MIN_SORTED_SHARE_OF_LONG_TIES = 0.15
# For `ties_are_sorted_in_runs`:
_MIN_TIES_WITH_UNEQUAL_ENDS = 30
_MAX_SHARE_OF_OPPOSITE_ENDS = 0.1
_MIN_NEIGHBOUR_CORRELATION = 0.2
# For telling a course's own rules from sorting:
_MIN_RIGHT_AFTER_RIGHT_PER_STEP = 0.1
_MIN_WRONG_AFTER_WRONG_PER_STEP = 0.02
_USUAL_SUCCESSOR_SHARE = 0.8
_MIN_SHARE_OF_STEPS_IN_USUAL_ORDER = 0.8


def describe_ties(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Summarise each run of adjacent rows that share their moment and their value of `column`.

    The result has a row for each such tie, with these columns:

    - `student`, and the counts `length` and `right`
    - `steps_up`, `steps_down`, `right_after_right`, `wrong_after_wrong` and `skill_changes`, which
      count pairs of neighbours
    - `is_sorted`: whether the outcome changes exactly once
    - `bits`: log2 of the number of orders that its outcomes could have. The higher this is, the
      less likely the tie is to be sorted by chance.
    """
    continues_tie = equals_previous_row(rows, ["moment", column])
    correct = rows["correct"].to_numpy()
    previous = np.roll(correct, 1)
    masks = {
        "length": np.ones(len(rows), dtype=bool),
        "right": correct == 1,
        "steps_up": continues_tie & (correct > previous),
        "steps_down": continues_tie & (correct < previous),
        "right_after_right": continues_tie & (correct == 1) & (previous == 1),
        "wrong_after_wrong": continues_tie & (correct == 0) & (previous == 0),
        "skill_changes": continues_tie & ~equals_previous_row(rows, ["skill"]),
    }
    starts = np.flatnonzero(~continues_tie)
    ties = pd.DataFrame(
        {name: np.add.reduceat(mask, starts, dtype=int) for name, mask in masks.items()}
    )
    ties["student"] = rows["student"].to_numpy()[starts]
    wrong = ties["length"] - ties["right"]
    # The natural logarithm of the binomial coefficient C(length, right).
    log_orders = gammaln(ties["length"] + 1) - gammaln(ties["right"] + 1) - gammaln(wrong + 1)
    ties["bits"] = log_orders / np.log(2)
    ties["is_sorted"] = (ties["steps_up"] + ties["steps_down"]) == 1
    return ties


def all_ties_are_sorted(rows: pd.DataFrame, column: str) -> bool:
    """Tell whether outcomes nearly always step the same way, within each moment and `column`.

    With `column="skill"`, this finds an export that was sorted by time, skill and then outcome.
    With `column="moment"`, it finds one that was sorted by time and then outcome.
    """
    if column != "moment" and not _is_grouped_by(rows, column):
        return False
    ties = describe_ties(rows, column)
    steps_up = ties["steps_up"].sum()
    steps_down = ties["steps_down"].sum()
    opposite_steps = min(steps_up, steps_down)
    steps_one_way = opposite_steps <= _MAX_SHARE_OF_OPPOSITE_STEPS * (steps_up + steps_down)
    # A tie's `bits` is log2 of its possible orders, so the sum measures how unlikely it is that all
    # these ties are sorted by chance.
    is_beyond_chance = ties["bits"][ties["is_sorted"]].sum() >= _MIN_EVIDENCE_BITS
    return bool(steps_one_way and is_beyond_chance and _ties_continue_after_any_outcome(ties))


def many_ties_are_sorted(rows: pd.DataFrame) -> bool:
    """Tell whether a part of the log is sorted: many of its long ties are, in one direction.

    A tie is long if its outcomes have so many possible orders (`bits` is their log2) that chance
    would seldom sort it. A student who learns one skill also goes from wrong to right, so only ties
    with a change of skill at half of their rows or more are counted.
    """
    ties = describe_ties(rows, "moment")
    keeps_changing_skill = 2 * ties["skill_changes"] >= ties["length"]
    long_ties = ties[(ties["bits"] >= _LONG_TIE_BITS) & keeps_changing_skill]
    sorted_ties = long_ties[long_ties["is_sorted"]]
    # Chance sorts as many ties upwards as downwards, so only the difference is evidence.
    excess = abs(sorted_ties["steps_up"].sum() - sorted_ties["steps_down"].sum())
    needed = max(_MIN_SORTED_LONG_TIES, _MIN_SORTED_SHARE_OF_LONG_TIES * len(long_ties))
    return bool(excess >= needed)


def ties_are_sorted_in_runs(rows: pd.DataFrame) -> bool:
    """Tell whether ties are sorted within groups that the log does not show, such as files.

    That leaves two signs. First, ties whose first and last outcomes differ nearly all go the same
    way, such as from wrong to right. Second, neighbours agree even when their skills differ. Both
    are required, since learning alone gives the first, and related questions that were handed in
    together give the second.
    """
    ties = describe_ties(rows, "moment")
    # A tie with more steps up than down begins wrong and ends right.
    wrong_to_right = np.count_nonzero(ties["steps_up"] > ties["steps_down"])
    right_to_wrong = np.count_nonzero(ties["steps_up"] < ties["steps_down"])
    unequal_ends = wrong_to_right + right_to_wrong
    if unequal_ends < _MIN_TIES_WITH_UNEQUAL_ENDS:
        return False
    if min(wrong_to_right, right_to_wrong) > _MAX_SHARE_OF_OPPOSITE_ENDS * unequal_ends:
        return False

    changes_question = ~equals_previous_row(rows, ["skill"]) & ~equals_previous_row(rows, ["item"])
    follows_other_question = equals_previous_row(rows, ["moment"]) & changes_question
    practises_one_skill_at_a_time = 2 * follows_other_question.sum() < len(rows)
    if practises_one_skill_at_a_time:  # Such practice has streaks of its own.
        return False
    neighbours = Agreement.with_previous_row(rows, follows_other_question)
    if not neighbours.correlates_at_least(_MIN_NEIGHBOUR_CORRELATION):
        return False
    return _ties_continue_after_any_outcome(ties)


def has_fixed_item_order(rows: pd.DataFrame) -> bool:
    """Tell whether all students get the items in one order, as in a quiz from easy to hard.

    The test looks at the places where the outcome changes. In a fixed order, the item there is
    followed by its usual successor. After sorting by outcome, it is followed by an arbitrary one.
    """
    second_rows = np.flatnonzero(
        equals_previous_row(rows, ["moment"]) & ~equals_previous_row(rows, ["item"])
    )
    item = rows["item"].to_numpy()
    correct = rows["correct"].to_numpy()
    outcome_changes = correct[second_rows] != correct[second_rows - 1]
    if not outcome_changes.any():
        return False

    pairs = pd.DataFrame({"first": item[second_rows - 1], "second": item[second_rows]})
    pair_counts = pairs.groupby(["first", "second"])["first"].transform("size")
    first_item_counts = pairs.groupby("first")["first"].transform("size")
    is_usual_pair = (pair_counts > 1) & (pair_counts > _USUAL_SUCCESSOR_SHARE * first_item_counts)
    return bool(is_usual_pair[outcome_changes].mean() >= _MIN_SHARE_OF_STEPS_IN_USUAL_ORDER)


def _ties_continue_after_any_outcome(ties: pd.DataFrame) -> bool:
    """Tell whether ties have right answers after right ones, and wrong answers after wrong ones.

    Sorted ties have both. Trying until right (0 0 1) and playing until wrong (1 1 0) also step
    only one way, but they stop at that step.
    """
    steps = ties["steps_up"].sum() + ties["steps_down"].sum()
    after_right = ties["right_after_right"].sum() >= _MIN_RIGHT_AFTER_RIGHT_PER_STEP * steps
    after_wrong = ties["wrong_after_wrong"].sum() >= _MIN_WRONG_AFTER_WRONG_PER_STEP * steps
    return bool(after_right and after_wrong)


def _is_grouped_by(rows: pd.DataFrame, column: str) -> bool:
    """Tell whether a moment's rows with one value of `column` are adjacent, as after sorting."""
    run_starts = rows[~equals_previous_row(rows, ["moment", column])]
    distinct_values = len(run_starts.drop_duplicates(["moment", column]))
    return len(run_starts) <= _MAX_RUNS_PER_VALUE * distinct_values
