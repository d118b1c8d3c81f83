"""Merge the rows that are copies of one answer into one response, which has all their skills."""

from collections import Counter

import numpy as np

from ktray.data.cleaning.log import Log
from ktray.data.cleaning.skill_sets import add_skills_of_copies

COPY_FOR_ANOTHER_SKILL = "copy of an answer for another skill"  # a reason in `Log.merged`


def merge_rows(log: Log, copies: np.ndarray, originals: np.ndarray, reason: str) -> None:
    """Add the skills of row `copies[i]` to row `originals[i]`, and drop the copies.

    In `log.merged`, copies that add a skill count under `reason`, and the others as duplicates.
    """
    if not len(copies):
        return
    log.frame["skill"], added_count = add_skills_of_copies(
        log.frame["skill"].array, copies, originals, log.source
    )
    log.merged += Counter({reason: added_count, "duplicate": len(copies) - added_count})
    is_kept = np.ones(len(log.frame), dtype=bool)
    is_kept[copies] = False
    log.take(is_kept)


def merge_with_previous(log: Log, rows: np.ndarray, is_copy: np.ndarray, reason: str) -> None:
    """Merge each copy among `rows` into the nearest row before it that is not a copy.

    `rows` holds row indices, and `is_copy` is a mask over them. For the rows [4, 7, 8, 9] and the
    mask [False, True, True, False], rows 7 and 8 are merged into row 4.
    """
    originals_so_far = np.cumsum(~is_copy)[is_copy]  # [copies]
    original_of_copy = rows[~is_copy][originals_so_far - 1]
    merge_rows(log, rows[is_copy], original_of_copy, reason)


def without_retries(is_copy: np.ndarray, skill: np.ndarray) -> np.ndarray:
    """Return the mask `is_copy` without the rows that begin another attempt at the question.

    `is_copy` marks the rows that look like a copy of the row before, and `skill` holds each row's
    skill code. One answer lists each skill once, so a skill that comes back after another begins
    a retry: the skills a, b, a, b are two answers. The same skill twice in a row stays a copy.
    """
    is_copy = is_copy.copy()
    skills_of_answer = set()
    for row in np.flatnonzero(is_copy).tolist():
        previous_row_begins_answer = not is_copy[row - 1]
        # This also holds after a row that the loop has just unmarked.
        if previous_row_begins_answer:
            skills_of_answer = {skill[row - 1]}
        skill_comes_back = skill[row] in skills_of_answer and skill[row] != skill[row - 1]
        if skill_comes_back:
            is_copy[row] = False
        skills_of_answer.add(skill[row])
    return is_copy
