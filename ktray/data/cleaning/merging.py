"""Making one response of several rows."""

from collections import Counter

import numpy as np

from ktray.data.cleaning.log import Log
from ktray.data.cleaning.skill_sets import united

OTHER_SKILL = "copy of an answer for another skill"


def merge_rows(log: Log, copies: np.ndarray, originals: np.ndarray, reason: str) -> None:
    """Give each copy's skills to its original, and drop the copy.

    Copies that add a skill are counted under `reason`, and the others as duplicates.
    """
    if not len(copies):
        return
    log.frame["skill"], added = united(log.frame["skill"].array, copies, originals, log.source)
    log.merged += Counter({reason: added, "duplicate": len(copies) - added})
    kept = np.ones(len(log.frame), dtype=bool)
    kept[copies] = False
    log.take(kept)


def merge_with_previous(log: Log, rows: np.ndarray, is_copy: np.ndarray, reason: str) -> None:
    """Merge each marked one of `rows` with the last unmarked one before it."""
    originals = rows[~is_copy][np.cumsum(~is_copy)[is_copy] - 1]
    merge_rows(log, rows[is_copy], originals, reason)


def without_retries(is_copy: np.ndarray, skill: np.ndarray) -> np.ndarray:
    """Unmark the copies of a previous row that begin a retry: an answer has each skill once."""
    is_copy = is_copy.copy()
    seen = set()
    for row in np.flatnonzero(is_copy).tolist():
        if not is_copy[row - 1]:
            seen = {skill[row - 1]}
        if skill[row] in seen and skill[row] != skill[row - 1]:
            is_copy[row] = False
        seen.add(skill[row])
    return is_copy
