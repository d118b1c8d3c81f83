"""Recognise Unix times among a log's numeric times, and convert them to datetimes.

A *unit* here is a number of ticks per second: 1 for seconds, 1000 for milliseconds, and so on. The
size of a number shows its unit. For example, 1.7e9 is a plausible date only as seconds since 1970,
and 1.7e12 only as milliseconds.
"""

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions

# The range of plausible dates, in seconds since 1970. Within it, no two units give the same number.
EARLIEST_UNIX_SECONDS = 6e8  # 1989
LATEST_UNIX_SECONDS = 4e9  # 2096
UNIX_TIME_UNITS = (1, 10**3, 10**6, 10**9)

# A spreadsheet stores a date as a serial number, which counts days.
SERIAL_RANGE = (32_874, 73_051)  # 1990 to 2100
SERIAL_1970 = 25_569

# The ends of each unit's range, in rising order, divide the numbers into intervals. Every second
# interval is a unit's range, and the others have the unit 0.
_INTERVAL_ENDS = np.outer(UNIX_TIME_UNITS, [EARLIEST_UNIX_SECONDS, LATEST_UNIX_SECONDS]).ravel()
_UNIT_OF_INTERVAL = np.zeros(len(_INTERVAL_ENDS) + 1, np.int32)
_UNIT_OF_INTERVAL[1::2] = UNIX_TIME_UNITS

_SAMPLE_SIZE = 100_000
# A log of Unix times may have this many distinct other values, such as 1 or 9999999999 for a
# missing time: a number, or a share of its distinct values if that is more.
_MAX_STRAY_VALUES = 2
_MAX_STRAY_SHARE = 0.02


def response_times(interactions: Interactions) -> np.ndarray | None:
    """Return the [responses] times as UTC datetimes if they are dates or Unix times.

    Other numbers are returned as they are. A missing time is NaT or NaN. The result is None for a
    log without times.
    """
    if "time" not in interactions.table:
        return None
    times = interactions.table["time"].to_numpy()
    is_datetime = times.dtype.kind == "M"
    if is_datetime or not infer_unix_time_unit(times):
        return times

    units = unix_time_units(times)
    is_unix_time = units > 0
    microseconds = np.rint(times[is_unix_time] * (1e6 / units[is_unix_time])).astype(np.int64)
    datetimes = np.full(len(times), np.datetime64("NaT", "us"))
    datetimes[is_unix_time] = microseconds.view("datetime64[us]")
    return datetimes


def seconds_since_1970(datetimes: np.ndarray) -> np.ndarray:
    """Convert datetimes to Unix times in seconds, as floats. NaT becomes NaN."""
    return (datetimes - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def fill_missing_times(times: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """Fill each missing time with the student's previous time, or else with their first.

    `times` has an entry for each row of `table`. The filled times place every response before or
    after a date. A student who has no time at all keeps the missing values.
    """
    if not pd.isna(times).any():
        return times
    students = table["student"].array.codes
    return pd.Series(times).groupby(students).ffill().groupby(students).bfill().to_numpy()


def unix_time_units(numbers: np.ndarray) -> np.ndarray:
    """Return for each number the ticks per second that make it a plausible Unix time, or else 0."""
    return _UNIT_OF_INTERVAL[np.searchsorted(_INTERVAL_ENDS, numbers)]


def infer_unix_time_unit(times: np.ndarray) -> int:
    """Return the ticks per second of a log's numeric times if they are Unix times, and else 0.

    The median gives the unit, so a few placeholders such as 9999999999 change nothing. But the
    median alone could mislead: some logs count milliseconds since a student's first answer, and
    after a week those are as large as Unix seconds. So nearly all values must be plausible dates.
    """
    is_positive = times > 0
    if not is_positive.all():
        times = times[is_positive]
    if not len(times):
        return 0
    stride = len(times) // _SAMPLE_SIZE + 1
    sample = times[::stride]

    distinct_values = np.unique(sample)
    stray_count = np.count_nonzero(unix_time_units(distinct_values) == 0)
    if stray_count > max(_MAX_STRAY_VALUES, _MAX_STRAY_SHARE * len(distinct_values)):
        return 0
    median = np.quantile(sample, [0.5], method="higher")
    return int(unix_time_units(median)[0])
