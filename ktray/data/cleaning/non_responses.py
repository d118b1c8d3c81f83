"""Drop the rows that are not responses, such as blank rows, lectures and second attempts."""

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS


def drop_non_responses(log: Log) -> None:
    """Drop the rows that are not a first attempt with a student, a skill and an outcome.

    Each is counted under the first reason that applies. Refuse a log in which no row is left.
    """
    outcome_words = log.frame["correct"].cat.categories.str.lower()
    has_no_student = log.codes("student") < 0
    has_no_skill = log.codes("skill") < 0
    has_no_outcome = (log.codes("correct") < 0) | log.rows_with_category(
        "correct", outcome_words.isin(EMPTY_CELL_SPELLINGS)
    )

    mask_by_reason = {
        "blank": has_no_student & has_no_skill & has_no_outcome,
        "header again": _find_repeated_headers(log),
    }
    # In some exports an outcome marks a row that is no answer, such as DataShop's "study". The
    # export's layout maps each such word to the reason that is shown for dropping its rows.
    reason_of_word = log.first_file.layout.not_answers
    for reason in reason_of_word.values():
        has_reason = outcome_words.map(reason_of_word.get) == reason
        mask_by_reason[reason] = log.rows_with_category("correct", has_reason)
    if "attempt" in log.frame:
        mask_by_reason.update(_find_rows_besides_first_attempts(log, has_no_outcome))
    mask_by_reason["no student"] = has_no_student
    mask_by_reason["no outcome"] = has_no_outcome
    mask_by_reason["no skill"] = has_no_skill
    log.drop(mask_by_reason)
    log.refuse_if_empty()


def _find_repeated_headers(log: Log) -> np.ndarray:
    """Mark the rows that repeat the header, as happens when exports are pasted together."""
    header = log.first_file.columns
    is_student_header = log.frame["student"].cat.categories == header.get("student")
    is_outcome_header = log.frame["correct"].cat.categories == header.get("correct")
    return log.rows_with_category("student", is_student_header) & log.rows_with_category(
        "correct", is_outcome_header
    )


def _find_rows_besides_first_attempts(
    log: Log, has_no_outcome: np.ndarray
) -> dict[str, np.ndarray]:
    """In a log that numbers its attempts, return a mask of rows for each reason to drop them.

    A row with an outcome but no number is kept as a first attempt, and the user is told. A first
    attempt without an outcome is not marked here, since the caller drops it as "no outcome".
    """
    attempt_numbers = pd.to_numeric(log.frame["attempt"].cat.categories, errors="coerce")
    is_first = log.rows_with_category("attempt", attempt_numbers == 1)
    is_later = log.rows_with_category("attempt", attempt_numbers > 1)
    unnumbered_count = np.count_nonzero(~(is_first | is_later | has_no_outcome))
    if unnumbered_count:
        log.notes.append(
            f"{unnumbered_count:,} rows have an outcome but no {log.columns['attempt']!r}. Each is "
            "taken as a first attempt."
        )
    return {"later attempt": is_later, "not an attempt": has_no_outcome & ~is_first}
