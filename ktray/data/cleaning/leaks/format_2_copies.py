"""How runs of formats 1 and 2 know a copy. Their logs must be read as they were then."""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import as_previous, plain_values
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import merge_with_previous, without_retries

MERGED = "suspected copy of an answer"

# Neighbours of one kind are copies if they are frequent and nearly always agree, although the
# answers are mixed enough that agreement is no accident.
_MIN_PAIRS = 50
_MIN_AGREEMENT = 0.97
_MIXED = (0.15, 0.85)


def merge_suspected(log: Log) -> None:
    """Merge what `suspected_copies` finds in a sorted log."""
    is_copy = without_retries(suspected_copies(log.frame), log.codes("skill"))
    merge_with_previous(log, np.arange(len(is_copy)), is_copy, MERGED)


def suspected_copies(table: pd.DataFrame) -> np.ndarray:
    """Mark the rows of a sorted table that look like a copy of the row before."""
    follows = as_previous(table, [role for role in ("student", "item", "time") if role in table])
    rows = np.flatnonzero(follows)
    skill = plain_values(table["skill"])
    correct = table["correct"].to_numpy()
    agrees = correct[rows] == correct[rows - 1]
    differs = skill[rows] != skill[rows - 1]

    is_copy = np.zeros(len(rows), dtype=bool)
    if "item" in table:
        is_copy |= differs & (plain_values(table["item"])[rows] >= 0)
    else:
        pairs = skill[rows - 1].astype(np.int64) << 32 | skill[rows]
        is_copy[differs] = _nearly_always(pairs[differs], agrees[differs], correct[rows][differs])
    if "time" in table:  # rows of one moment, with the same skill and with another
        is_copy |= _nearly_always(differs, agrees, correct[rows])
    follows[rows] = is_copy & agrees
    return follows


def _nearly_always(kinds: np.ndarray, agrees: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Tell for each pair of neighbours whether those of its kind agree too often for chance."""
    kind, _ = pd.factorize(kinds)
    count = np.bincount(kind)
    agreement = np.bincount(kind, agrees) / count
    success = np.bincount(kind, correct) / count
    is_mixed = (success >= _MIXED[0]) & (success <= _MIXED[1])
    return ((count >= _MIN_PAIRS) & (agreement >= _MIN_AGREEMENT) & is_mixed)[kind]
