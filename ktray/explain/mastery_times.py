"""Read a log's times for the mastery exhibits, and show them as the user knows them.

A model counts time in seconds, and NaN stands for no time. The user's log has dates, or numbers in
a unit of its own.
"""

import math

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.features.catalog import TIME_COLUMN, has_time
from ktray.mastery.last_time import row_of_last_time
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary


def seconds_of(histories: Histories) -> np.ndarray:
    """Return each response's time [responses]."""
    if histories.columns is None or not has_time(histories.schema):
        return np.full(histories.responses, math.nan)
    return histories.columns[:, TIME_COLUMN]


def last_time(vocabulary: Vocabulary, log: Interactions) -> float:
    """Return the log's last time in the terms of a model's vocabulary, or NaN if it has none."""
    if not has_time(vocabulary.columns):
        return math.nan
    column = vocabulary.columns[TIME_COLUMN]
    row = row_of_last_time(column, log)
    return math.nan if row is None else float(column.read(log.table)[row])


def time_cells(vocabulary: Vocabulary, seconds: np.ndarray) -> np.ndarray:
    """Convert seconds back to the dates or the numbers of the log."""
    if not has_time(vocabulary.columns):
        return seconds
    column = vocabulary.columns[TIME_COLUMN]
    if column.holds_dates:
        return pd.to_datetime(seconds, unit="s").round("ms").to_numpy()
    return seconds * column.per_second


def describe_end(histories: Histories, end_time: float) -> str:
    """Say in a sentence which moment a picture's figures are for."""
    if not has_time(histories.schema):
        return "The model was trained without times, so it sees no breaks."
    if np.isnan(seconds_of(histories)).all():
        return "The figures are rough: the model needs times to see breaks, and there are none."
    if math.isnan(end_time):
        return "The figures are as of each student's last answer."
    if not histories.schema[TIME_COLUMN].holds_dates:
        return "The figures are as of the log's last time."
    day = pd.to_datetime(end_time, unit="s")
    return f"The figures are as of {day:%Y-%m-%d}, the log's last day."
