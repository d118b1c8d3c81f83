"""The times of a log as dates, where they are dates."""

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions

EARLIEST = 6e8  # 1989, in seconds since 1970
LATEST = 4e9  # 2096
# How many make a second. Between these two years, the counts of no two units overlap.
UNITS = (1, 10**3, 10**6, 10**9)
SERIAL_RANGE = (32_874, 73_051)  # 1990 to 2100 as a spreadsheet's dates, which count days
SERIAL_1970 = 25_569

_RANGE_ENDS = np.outer(UNITS, [EARLIEST, LATEST]).ravel()
_UNIT_OF_RANGE = np.zeros(len(_RANGE_ENDS) + 1, np.int32)  # 0 between the units' ranges
_UNIT_OF_RANGE[1::2] = UNITS

_SAMPLE = 100_000  # times that a log's unit is judged by
_STRAY_VALUES = 2  # distinct placeholders, such as 1 or 9999999999, that any log may have
_STRAY_SHARE = 0.02  # of the distinct values of a large log


def moments(interactions: Interactions) -> np.ndarray | None:
    """Give each response's time as a UTC datetime, or as a number if it does not count from 1970.

    A missing time is NaT or NaN. The result is None for a log without times.
    """
    if "time" not in interactions.table:
        return None
    times = interactions.table["time"].to_numpy()
    if times.dtype.kind == "M" or not unit_since_1970(times):
        return times
    units = epoch_units(times)
    is_date = units > 0
    microseconds = np.rint(times[is_date] * (1e6 / units[is_date])).astype(np.int64)
    dates = np.full(len(times), np.datetime64("NaT", "us"))
    dates[is_date] = microseconds.view("datetime64[us]")
    return dates


def seconds_since_1970(datetimes: np.ndarray) -> np.ndarray:
    return (datetimes - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def without_gaps(times: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """Fill each missing time with the student's previous one, or else with their first.

    This places a response before or after a date. A student without any time keeps the gaps.
    """
    if not pd.isna(times).any():
        return times
    student = table["student"].array.codes
    return pd.Series(times).groupby(student).ffill().groupby(student).bfill().to_numpy()


def epoch_units(numbers: np.ndarray) -> np.ndarray:
    """Say for each number how many make a second if it counts from 1970, and 0 if it cannot."""
    return _UNIT_OF_RANGE[np.searchsorted(_RANGE_ENDS, numbers)]


def unit_since_1970(times: np.ndarray) -> int:
    """Say how many of a log's numbers make a second if they count from 1970, and else give 0.

    The typical time decides, so a few placeholders change nothing. It is not enough by itself:
    milliseconds since a student's first answer look like a date from the second week on.
    """
    is_positive = times > 0
    if not is_positive.all():
        times = times[is_positive]
    sample = times[:: len(times) // _SAMPLE + 1]
    distinct = np.unique(sample)
    strays = np.count_nonzero(epoch_units(distinct) == 0)
    if not len(sample) or strays > max(_STRAY_VALUES, _STRAY_SHARE * len(distinct)):
        return 0
    typical = np.quantile(sample, [0.5], method="higher")
    return int(epoch_units(typical)[0])
