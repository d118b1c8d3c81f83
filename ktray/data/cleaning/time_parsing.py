"""Turn a log's column `time` into values that sort: UTC datetimes, or numbers.

Dates that are written as text are parsed in `text_dates`, and numbers are interpreted in
`numeric_times`.

A *placeholder* is what an export writes for a missing time, such as NULL, 0 or 1970-01-01.
`reading.is_format_2` marks a log for a run that an earlier ktray stored (run format 1 or 2). It is
read by that version's rules, so that the run's results stay the same.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log, without_unused_categories
from ktray.data.cleaning.numeric_times import interpret_numeric_times
from ktray.data.cleaning.text_dates import (
    THREE_PART_DATE,
    TIME_FORMAT_ADVICE,
    parse_dates_in_any_format,
    parse_dates_in_format,
)
from ktray.data.dates import fill_missing_times, infer_unix_time_unit
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS
from ktray.errors import InputError

# Exports write Unix time 0 for a missing time. In any zone, that is no later than this.
_LATEST_PLACEHOLDER = pd.Timestamp("1970-01-02")
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00", "0")  # MySQL's placeholders, and a filled gap
_INT64_LIMIT = 2**63


def parse_times(log: Log) -> None:
    """Make the column `time` numbers or UTC datetimes. Remove it if it is all empty or all 0."""
    if log.frame["time"].dtype == "category":
        log.frame["time"] = _parse_text_column(log)
    times = log.frame["time"]
    if times.isna().all() or (times.min() == 0 and times.max() == 0):
        del log.frame["time"]
        return

    if log.reading.is_format_2:
        # That version filled a missing time from the student's other rows, or else with the log's
        # earliest time. It also did not treat times as dates.
        times = pd.Series(fill_missing_times(times.to_numpy(), log.frame)).fillna(times.min())
        times = _as_integers_if_whole(times)
        has_dates = False
    else:
        times = _as_integers_if_whole(_interpret_times(log))
        has_dates = times.dtype.kind == "M" or infer_unix_time_unit(times.to_numpy()) > 0
    log.frame["time"] = times
    log.inferred_options = replace(log.inferred_options, has_dates=has_dates)

    if times.hasnans:
        log.notes.append(
            f"{times.isna().sum():,} rows have no time. Each follows its student's previous row."
        )


def _interpret_times(log: Log) -> pd.Series:
    """Return the times with placeholders missing, and a spreadsheet's day counts as datetimes."""
    times = log.frame["time"]
    if times.dtype.kind != "M":  # "M" is NumPy's kind for datetimes.
        times = interpret_numeric_times(log)
    elif times.min() <= _LATEST_PLACEHOLDER < times.max():  # 1970-01-01 among real dates
        times = times.where(times > _LATEST_PLACEHOLDER)
    _require_time_of_day(log, times)
    return times


def _as_integers_if_whole(times: pd.Series) -> pd.Series:
    """Convert float times to int64 if none is missing, fractional or too large."""
    is_float = times.dtype.kind == "f"
    if is_float and (times % 1 == 0).all() and times.abs().max() < _INT64_LIMIT:
        return times.astype(np.int64)
    return times


def _parse_text_column(log: Log) -> np.ndarray:
    """Parse the text column `time` into [rows] numbers or datetimes. Refuse a cell that fails."""
    cells = _without_placeholders(log.frame["time"].array)
    texts = cells.categories.to_series().reset_index(drop=True)
    time_of_text = _parse_distinct_texts(log, texts)

    # An empty cell has the code −1, which picks the appended value.
    bad_rows = np.flatnonzero(np.append(time_of_text.isna(), False)[cells.codes])
    if bad_rows.size:
        row = bad_rows[0]
        time_format = log.reading.time_format
        expected = f"a time of the form {time_format!r}" if time_format else "a time"
        raise InputError(
            f"{log.locate_row(row)}: {cells[row]!r} is not {expected}. {TIME_FORMAT_ADVICE}"
        )
    return pd.api.extensions.take(time_of_text.to_numpy(), cells.codes, allow_fill=True)


def _without_placeholders(cells: pd.Categorical) -> pd.Categorical:
    """Make the cells missing that stand for no time: words such as NULL, and zeros among dates."""
    texts = cells.categories
    is_placeholder = texts.str.lower().isin(EMPTY_CELL_SPELLINGS)
    is_zero = texts.isin(_ZERO_DATES)
    if is_zero.any() and texts[~is_zero].str.contains(THREE_PART_DATE).any():
        is_placeholder |= is_zero
    return without_unused_categories(cells.remove_categories(texts[is_placeholder]))


def _parse_distinct_texts(log: Log, texts: pd.Series) -> pd.Series:
    """Parse texts by --time-format, or else as what most of them are: numbers or dates.

    A text that does not parse gives a missing value. A trained model carries its --time-format over
    to the logs that it scores. If no text fits such a format, it is dropped, and one is guessed.
    """
    if log.reading.time_format:
        dates = parse_dates_in_format(texts, log.reading.time_format)
        if dates.isna().all():
            log.reading = log.reading.without_remembered("time_format")
        if log.reading.time_format:  # It fits, or the user gave it, so it was not dropped.
            return dates

    numbers = pd.to_numeric(texts, errors="coerce")
    most_are_numbers = numbers.notna().mean() > 0.5
    if not most_are_numbers:
        return parse_dates_in_any_format(log, texts)

    # A number such as 1.7E+12 has lost the digits that order the answers.
    rounded_texts = texts[texts.str.fullmatch(ROUNDED_NUMBER)]
    if len(rounded_texts) and not log.reading.is_format_2:
        raise InputError(
            f"The time {rounded_texts.iloc[0]!r} in {log.source} was rounded by a spreadsheet. "
            "Export the times as text, or keep the file's order with --time-column none."
        )
    return numbers.where(np.isfinite(numbers))


def _require_time_of_day(log: Log, times: pd.Series) -> None:
    """Refuse times that were joined from a date column and a time column, if all are at midnight.

    Then the time of day is written in a way that was not understood, and the order would be lost.
    """
    column = log.columns.get("time", "")
    is_from_two_columns = " + " in column  # Joined columns are named as in "date + time".
    if not is_from_two_columns or times.dtype.kind != "M":
        return
    midnights = times.dt.normalize()
    if not (times > midnights).any():
        raise InputError(
            f"No time of day, such as 14:30, was found in {column!r} of {log.source}. Write the "
            "times that way, or name the date alone with --time-column to keep each day's answers "
            "in file order."
        )
