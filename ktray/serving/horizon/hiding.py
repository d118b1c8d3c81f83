"""Decide what a model may know when it predicts a response several steps ahead.

It gets the responses before the cut, and the target's skills and item. It does not get the
target's time, which holds the durations of the hidden responses. Nor does it get a --known-before
column that may follow from them, such as the number of the attempt.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.options import BEFORE
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.histories import Histories

# If most groups have a single response, any column would seem to be constant within them.
_FEWEST_RESPONSES_A_GROUP = 2


def find_cuts(histories: Histories, targets: np.ndarray, horizon: int) -> np.ndarray:
    """Return the row of the first hidden response [targets], for the responses in rows `targets`.

    The `horizon` − 1 responses before a target are hidden, or as many as the student has. An
    unscored response was handed in together with the one before it, or may be a copy of it. The
    two would give each other away, so a cut between them moves back until it hides both.
    """
    rows = np.arange(histories.responses)
    first_rows = np.repeat(histories.offsets[:-1], histories.lengths)
    can_cut = histories.scored_among(rows) | (rows == first_rows)
    latest_cut = np.maximum.accumulate(np.where(can_cut, rows, 0))
    hidden_count = min(horizon - 1, histories.responses)  # A larger one could overflow.
    return latest_cut[np.maximum(targets - hidden_count, first_rows[targets])]


def changing_columns(log: Interactions) -> list[str]:
    """Name the --known-before columns whose values may follow from the student's earlier answers.

    That is all of them, except those that are fixed for each question or for each student.
    """
    question_ids = [name for name in ("skill", "item") if name in log.table]
    names = []
    for header in log.user_columns:
        if not header.startswith(BEFORE):
            continue
        is_fixed_for_question = _is_fixed_within(log.table, header, question_ids)
        is_fixed_for_student = _is_fixed_within(log.table, header, ["student"])
        if not is_fixed_for_question and not is_fixed_for_student:
            names.append(header.removeprefix(BEFORE))
    return names


def is_known_ahead(column: FeatureColumn, changing: Collection[str]) -> bool:
    """Tell whether a target's cell may be shown while responses before it are hidden."""
    return column.kind != "time" and column.known == "before" and column.name not in changing


def _is_fixed_within(table: pd.DataFrame, header: str, ids: list[str]) -> bool:
    """Tell whether the responses that agree in the columns `ids` also agree in `header`."""
    group_count = len(table[ids].drop_duplicates())
    has_enough_repeats = len(table) >= _FEWEST_RESPONSES_A_GROUP * group_count
    return has_enough_repeats and len(table[[*ids, header]].drop_duplicates()) == group_count
