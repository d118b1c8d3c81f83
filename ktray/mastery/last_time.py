"""Find a log's last time, which is the moment that mastery is given for by default."""

import numpy as np

from ktray.data.dates import response_times
from ktray.data.interactions import Interactions
from ktray.sequences.feature_columns import TIME, FeatureColumn


def row_of_last_time(column: FeatureColumn, log: Interactions) -> int | None:
    """Find the latest response, as a model's time `column` reads the log.

    Return None if the log has no times, or none that all its students share.
    """
    seconds = column.read(log.table)
    times = response_times(log)
    if times is None or np.isnan(seconds).all() or _has_a_clock_for_each_student(log, times):
        return None
    return int(np.nanargmax(seconds))


def _has_a_clock_for_each_student(log: Interactions, times: np.ndarray) -> bool:
    """Tell whether the times count from each student's own start, so that the log has no last one.

    The sign of that is that they are plain numbers, and that most students begin at the same one.
    """
    if times.dtype.kind == "M":
        return False
    first_times = log.table[TIME].iloc[log.offsets[:-1]]
    return bool(first_times.value_counts().max() > len(first_times) / 2)
