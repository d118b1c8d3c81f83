"""Find copies by the simpler rule of run formats 1 and 2, which looks only at adjacent rows.

    student  item  skill     correct
    ann      q1    area      1
    ann      q1    decimals  1        a copy: the same item and outcome, with another skill

Formats 1 and 2 are the run folders that earlier versions of ktray wrote. A log for a model from
such a run must be read exactly as the model's training log was, so this rule must never change.
`duplicates.py` has the rule for all other logs.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import equals_previous_row, plain_values
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import merge_with_previous, without_retries

# The reason under which merged rows are counted.
SUSPECTED_COPY_REASON = "suspected copy of an answer"

_MIN_PAIRS = 50
_MIN_AGREEMENT = 0.97
# Outside these success rates, real answers would nearly always agree too.
_MIN_SUCCESS_RATE = 0.15
_MAX_SUCCESS_RATE = 0.85


def merge_suspected_copies(log: Log) -> None:
    """Merge each row of a sorted log that `suspected_copies` marks into the row before it."""
    is_copy = without_retries(suspected_copies(log.frame), log.codes("skill"))
    merge_with_previous(log, np.arange(len(is_copy)), is_copy, SUSPECTED_COPY_REASON)


def suspected_copies(table: pd.DataFrame) -> np.ndarray:
    """Mark the rows of a sorted table that look like a copy of the row before.

    Such a row has the same student, item, time and outcome as the row before, and either adds a
    skill to the item, or belongs to a group of neighbours that nearly always agree.
    """
    shared_columns = [role for role in ("student", "item", "time") if role in table]
    second_rows = np.flatnonzero(equals_previous_row(table, shared_columns))  # [pairs]
    first_rows = second_rows - 1
    skill = plain_values(table["skill"])
    correct = table["correct"].to_numpy()
    second_correct = correct[second_rows]
    same_outcome = second_correct == correct[first_rows]
    other_skill = skill[second_rows] != skill[first_rows]

    is_suspect = np.zeros(len(second_rows), dtype=bool)
    if "item" in table:
        has_item = plain_values(table["item"])[second_rows] >= 0
        is_suspect |= other_skill & has_item
    else:  # Each ordered pair of skills is a group, and is packed into one number.
        skill_pairs = (skill[first_rows].astype(np.int64) << 32) | skill[second_rows]
        is_suspect[other_skill] = _group_nearly_always_agrees(
            skill_pairs[other_skill], same_outcome[other_skill], second_correct[other_skill]
        )
    if "time" in table:  # There are two groups: pairs with the same skill, and with another.
        is_suspect |= _group_nearly_always_agrees(other_skill, same_outcome, second_correct)

    is_copy = np.zeros(len(table), dtype=bool)
    is_copy[second_rows] = is_suspect & same_outcome
    return is_copy


def _group_nearly_always_agrees(
    group_keys: np.ndarray, same_outcome: np.ndarray, correct: np.ndarray
) -> np.ndarray:
    """Tell for each pair of rows whether the pairs of its group agree too often for chance.

    Pairs with equal `group_keys` form a group, and `correct` is the outcome of a pair's second row.
    All the arguments and the result have the shape [pairs].
    """
    groups, _ = pd.factorize(group_keys)
    pair_counts = np.bincount(groups)
    agreement_rates = np.bincount(groups, same_outcome) / pair_counts
    success_rates = np.bincount(groups, correct) / pair_counts
    has_mixed_outcomes = (success_rates >= _MIN_SUCCESS_RATE) & (success_rates <= _MAX_SUCCESS_RATE)
    agrees = (pair_counts >= _MIN_PAIRS) & (agreement_rates >= _MIN_AGREEMENT) & has_mixed_outcomes
    return agrees[groups]
