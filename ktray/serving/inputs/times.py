"""This module converts the times that a program passes to seconds, and checks their order.

The rules are those of reading a log, so that a session gives what `ktray predict` gives.
docs/serving.md states them under "Times".
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.dates import EARLIEST_UNIX_SECONDS, SERIAL_1970, SERIAL_RANGE
from ktray.data.readers.columns import NO_COLUMN
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS
from ktray.errors import InputError
from ktray.sequences.breaks import DAY
from ktray.sequences.feature_columns import TIME, FeatureColumn
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.features import parse_finite_number
from ktray.serving.inputs.ids import id_text
from ktray.serving.loading import LoadedExport

# A model that was trained without times ignores them. They are still read, as dates, to check the
# order of a history.
_DEFAULT_TIME_COLUMN = FeatureColumn(
    name=TIME, kind="time", known="after", per_second=1, since_1970=True
)
# Two spellings of one moment may differ by this much as floats, and still count as equal.
_TOLERANCE_SECONDS = 1e-5


def encode_times(export: LoadedExport, values: Sequence[Any]) -> np.ndarray:
    """Convert dates, texts and numbers to seconds [values]. A missing time becomes NaN.

    A number is read in the unit of the model's training log. A time that cannot be right, such as a
    date in the year 9999, raises an InputError.
    """
    reading = export.notes.reading
    column = _time_column(export.vocabulary)
    times = [_parse_time(value, reading.time_format) for value in values]
    number_indices = [index for index, time in enumerate(times) if isinstance(time, float)]
    date_indices = [index for index, time in enumerate(times) if not isinstance(time, float)]

    seconds = np.full(len(times), np.nan)
    if number_indices:
        numbers = np.array([times[index] for index in number_indices])
        # If the training log had dates, a number such as 45779.5 is a spreadsheet's day count.
        if export.notes.precedent.has_dates:
            _convert_spreadsheet_dates(numbers)
        seconds[number_indices] = column.seconds(numbers)
    if date_indices:
        dates = np.array([times[index] for index in date_indices])
        seconds[date_indices] = column.seconds(dates)

    impossible = np.flatnonzero(column.is_impossible(seconds))
    if impossible.size:
        raise InputError(
            f"No answer can have been given at the time {values[impossible[0]]!r}. Give a time "
            "like those of the model's data, or leave it out."
        )
    if reading.time_column == NO_COLUMN:
        # The model was trained with `--time-column none`, so what is passed as `time` may well be
        # durations. Values too small to be dates count as missing, and escape the check of order.
        seconds[seconds < EARLIEST_UNIX_SECONDS] = np.nan
    return seconds


def check_history_order(seconds: np.ndarray, last_time: float) -> None:
    """Refuse a response that is earlier than a previous one in `seconds`, or than `last_time`.

    `last_time` is the student's latest time before these responses. NaN times are not compared.
    """
    # For each response, the latest of all the times before it. `fmax` skips NaN.
    latest_before = np.fmax.accumulate(np.append(last_time, seconds))[:-1]
    too_early = np.flatnonzero(seconds < latest_before - _TOLERANCE_SECONDS)
    if too_early.size:
        index = too_early[0]
        raise InputError(
            f"The history runs backwards: the time of response {index + 1} of {len(seconds)} is "
            f"{latest_before[index] - seconds[index]:,.10g} seconds before one that the student "
            "already has. Give the responses oldest first, and each only once."
        )


def check_candidate_times(seconds: np.ndarray, last_time: float) -> None:
    """Refuse a candidate that is earlier than `last_time`, that of the student's last response."""
    too_early = np.flatnonzero(seconds < last_time - _TOLERANCE_SECONDS)
    if too_early.size:
        index = too_early[0]
        raise InputError(
            f"The time of candidate {index + 1} is {last_time - seconds[index]:,.10g} seconds "
            "before the student's last response. Give the time at which it would be asked."
        )


def _time_column(vocabulary: Vocabulary) -> FeatureColumn:
    """Return the feature column that knows the unit of the model's times."""
    for column in vocabulary.columns:
        if column.kind == "time":
            return column
    return _DEFAULT_TIME_COLUMN


def _convert_spreadsheet_dates(numbers: np.ndarray) -> None:
    """Replace each spreadsheet date, a count of days such as 45779.5, by seconds since 1970."""
    lowest, highest = SERIAL_RANGE
    is_spreadsheet_date = (numbers > lowest) & (numbers < highest)
    days_since_1970 = numbers[is_spreadsheet_date] - SERIAL_1970
    numbers[is_spreadsheet_date] = np.rint(days_since_1970 * DAY)


def _parse_time(value: Any, time_format: str | None) -> float | np.datetime64:
    """Read one time as a date in UTC or as a number. A missing time becomes NaN.

    Text is tried in the training log's `time_format`, then as a number, and then as ISO 8601.
    """
    text = id_text(value)
    if not text or text.lower() in EMPTY_CELL_SPELLINGS:
        return math.nan
    if isinstance(value, date | np.datetime64):
        return _in_utc(value)
    if time_format:
        with suppress(ValueError):
            return _in_utc(datetime.strptime(text, time_format))
    number = parse_finite_number(text)
    if number is not None:
        return number
    with suppress(ValueError, OverflowError):
        return _in_utc(datetime.fromisoformat(text))
    raise InputError(
        f"time must be a datetime, text such as 2025-04-01T12:00:00Z or a number, not {value!r}."
    )


def _in_utc(moment: date | np.datetime64) -> np.datetime64:
    """Convert a date to UTC, in microseconds. One without a time zone is taken to be in UTC."""
    return pd.Timestamp(moment).as_unit("us").to_datetime64()
