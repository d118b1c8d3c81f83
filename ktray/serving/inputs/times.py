"""From the times that a program passes to seconds, refusing those that cannot be right."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.cleaning.outcomes import EMPTY
from ktray.data.dates import EARLIEST, SERIAL_1970, SERIAL_RANGE
from ktray.data.readers.columns import NONE
from ktray.errors import InputError
from ktray.sequences.breaks import DAY
from ktray.sequences.feature_columns import TIME, FeatureColumn
from ktray.serving.inputs.ids import id_text
from ktray.serving.loading import LoadedExport

# For a model whose data had no times. It reads none, but they still show a history's order.
_ANY_DATES = FeatureColumn(name=TIME, kind="time", known="after", per_second=1, since_1970=True)
_ROUNDING = 1e-5  # seconds by which two spellings of one moment may differ as floats


def encode_times(export: LoadedExport, values: Sequence[Any]) -> np.ndarray:
    """Convert the values to seconds as a log's are converted. A missing time becomes NaN."""
    reading = export.notes.reading
    column = _time_column(export) or _ANY_DATES
    may_be_serial = export.notes.precedent.has_dates

    times = [_parse(value, reading.time_format) for value in values]
    seconds = np.full(len(times), np.nan)
    for kind in {type(time) for time in times}:  # numbers and dates
        places = [place for place, time in enumerate(times) if type(time) is kind]
        cells = np.array([times[place] for place in places])
        if kind is float and may_be_serial:
            cells = _with_serial_dates_as_seconds(cells)
        seconds[places] = column.seconds(cells)

    impossible = np.flatnonzero(column.is_impossible(seconds))
    if impossible.size:
        raise InputError(
            f"No answer can have been given at the time {values[impossible[0]]!r}. Give a time "
            "like those of the model's data, or leave it out."
        )
    if reading.time_column == NONE:  # What such a log calls `time` is often a duration.
        seconds[seconds < EARLIEST] = np.nan
    return seconds


def check_history_order(seconds: np.ndarray, last_time: float) -> None:
    """Refuse a response that is earlier than one before it, or than the session's `last_time`."""
    latest_before = np.fmax.accumulate(np.append(last_time, seconds))[:-1]
    early = np.flatnonzero(seconds < latest_before - _ROUNDING)
    if early.size:
        index = early[0]
        raise InputError(
            f"The history runs backwards: the time of response {index + 1} of {len(seconds)} is "
            f"{latest_before[index] - seconds[index]:,.10g} seconds before one that the student "
            "already has. Give the responses oldest first, and each only once."
        )


def check_candidate_times(seconds: np.ndarray, last_time: float) -> None:
    early = np.flatnonzero(seconds < last_time - _ROUNDING)
    if early.size:
        index = early[0]
        raise InputError(
            f"The time of candidate {index + 1} is {last_time - seconds[index]:,.10g} seconds "
            "before the student's last response. Give the time at which it would be asked."
        )


def _time_column(export: LoadedExport) -> FeatureColumn | None:
    return next((column for column in export.vocabulary.columns if column.kind == "time"), None)


def _with_serial_dates_as_seconds(numbers: np.ndarray) -> np.ndarray:
    """Convert a spreadsheet's dates to seconds since 1970, and leave other numbers as they are."""
    is_serial = (numbers > SERIAL_RANGE[0]) & (numbers < SERIAL_RANGE[1])
    numbers[is_serial] = np.rint((numbers[is_serial] - SERIAL_1970) * DAY)
    return numbers


def _parse(value: Any, time_format: str | None) -> float | np.datetime64:
    """Read a number, or a date in UTC. `time_format` is how the model's own log spelled dates."""
    text = id_text(value)
    if not text or text.lower() in EMPTY:
        return math.nan
    if isinstance(value, date | np.datetime64):
        return _in_utc(value)
    if time_format:
        with suppress(ValueError):
            return _in_utc(datetime.strptime(text, time_format))
    with suppress(ValueError):
        number = float(text)
        if math.isfinite(number):
            return number
    with suppress(ValueError, OverflowError):
        return _in_utc(datetime.fromisoformat(text))
    raise InputError(
        f"time must be a datetime, text such as 2025-04-01T12:00:00Z or a number, not {value!r}."
    )


def _in_utc(moment: date | np.datetime64) -> np.datetime64:
    """A moment without a zone is in UTC already."""
    return pd.Timestamp(moment).as_unit("us").to_datetime64()
