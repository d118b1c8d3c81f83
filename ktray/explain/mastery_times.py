"""Read a log's times for the mastery exhibits, and show them as the user knows them.

A model counts time in seconds, and NaN stands for no time. The user's log has dates, or numbers in
a unit of its own.
"""

import math

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.features.catalog import TIME_COLUMN, has_time
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary


def seconds_of(histories: Histories) -> np.ndarray:
    """Return each response's time [responses]."""
    if histories.columns is None or not has_time(histories.schema):
        return np.full(histories.responses, math.nan)
    return histories.columns[:, TIME_COLUMN]


def last_time(vocabulary: Vocabulary, log: Interactions) -> float:
    """Return the latest time of any response, as a model with this vocabulary reads it."""
    if not has_time(vocabulary.columns):
        return math.nan
    seconds = vocabulary.columns[TIME_COLUMN].read(log.table)
    return float(np.fmax.reduce(seconds))  # `fmax` skips NaN.


def time_cells(vocabulary: Vocabulary, seconds: np.ndarray) -> np.ndarray:
    """Convert seconds back to the dates or the numbers of the log."""
    if not has_time(vocabulary.columns):
        return seconds
    column = vocabulary.columns[TIME_COLUMN]
    if column.holds_dates:
        return pd.to_datetime(seconds, unit="s").round("ms").to_numpy()
    return seconds * column.per_second


def describe_end(vocabulary: Vocabulary, end_time: float) -> str:
    """Say in a sentence which moment a picture's figures are for."""
    if not has_time(vocabulary.columns):
        return "The model was trained without times, so it sees no breaks."
    if math.isnan(end_time):
        return "The figures are rough: the model needs times to see breaks, and there are none."
    if not vocabulary.columns[TIME_COLUMN].holds_dates:
        return "The figures are as of the log's last time."
    day = pd.to_datetime(end_time, unit="s")
    return f"The figures are as of {day:%Y-%m-%d}, the log's last day."
