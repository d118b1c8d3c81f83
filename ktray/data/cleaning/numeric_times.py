"""Interpret a time column that holds numbers.

The numbers may be Unix times (seconds, milliseconds, microseconds or nanoseconds since 1970), a
spreadsheet's serial dates (days since 1900), or plain numbers that only give an order.

A *unit* is a number of ticks per second, such as 1000 for milliseconds, or 0 for a number that is
not a plausible Unix time. A log *for a trained model* is one that a model will predict or be
evaluated on. `reading.inferred_in_training` then holds what was inferred from that model's training
data, and is otherwise None.
"""

import re

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.dates import SERIAL_RANGE, infer_unix_time_unit, unix_time_units
from ktray.errors import InputError

# A unit is given by its ticks per second.
_UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
_SAMPLE_ROWS = 100_000
_SERIAL_DAY_ZERO = "1899-12-30"


def interpret_numeric_times(log: Log) -> pd.Series:
    """Return the numeric column `time`, with serial dates as datetimes and Unix times in one unit.

    Among dates of either kind, 0 and negative numbers are placeholders, and become missing.
    """
    times = log.frame["time"]
    training = log.reading.inferred_in_training
    if training is not None and not training.has_dates:
        return times  # The model was trained on plain numbers, so these are too.
    if _are_serial_dates(log):
        dates = pd.to_datetime(times.where(times > 0), unit="D", origin=_SERIAL_DAY_ZERO)
        log.notes.append("The times are read as a spreadsheet's dates, which count days.")
        return dates.dt.round("s").dt.as_unit("us")

    earliest_unit, latest_unit = unix_time_units(np.array([times.min(), times.max()]))
    are_unix_times_in_one_unit = earliest_unit > 0 and earliest_unit == latest_unit
    if are_unix_times_in_one_unit:
        return times
    usual_unit = infer_unix_time_unit(times.to_numpy())
    if not usual_unit:  # They are plain numbers.
        return times
    return _require_one_unit(log, times.where(times > 0), usual_unit)


def _require_one_unit(log: Log, times: pd.Series, usual_unit: int) -> pd.Series:
    """Return Unix times that are all in `usual_unit`, or refuse the first that is not.

    In a log for a trained model, times in another unit are converted. The size of each shows its
    unit, and one student's unit must not keep the other students from being scored.
    """
    units = unix_time_units(times.to_numpy())  # 0 for a number that is no Unix time
    odd_rows = np.flatnonzero((units != usual_unit) & times.notna())
    if not len(odd_rows):
        return times
    all_are_unix_times = (units[odd_rows] > 0).all()
    if log.is_for_trained_model and all_are_unix_times:
        return times * (usual_unit / np.where(units > 0, units, usual_unit))

    row = odd_rows[0]
    fault = f"in {_UNIT_NAMES[units[row]]}" if units[row] else "not a date"
    raise InputError(
        f"{log.locate_row(row)}: the time {times.iloc[row]:.0f} is {fault}, but most of the times "
        f"count {_UNIT_NAMES[usual_unit]} since 1970. Bring them to one unit, empty the cells that "
        "have no time, or keep the file's order with --time-column none."
    )


def _are_serial_dates(log: Log) -> bool:
    """Tell whether the times are a spreadsheet's dates, in which 45658.5 is noon of 2025-01-01.

    A count of seconds can lie in the same range, so the range alone does not decide.
    """
    times = log.frame["time"]
    first_day, last_day = SERIAL_RANGE
    if not first_day < times.max() < last_day:
        return False
    # Zero and negative numbers may be placeholders, but a small positive one is not a date.
    if times.between(0, first_day, inclusive="right").any():
        return False

    if log.is_for_trained_model:  # The caller gets here only if the model was trained on dates.
        return True
    if re.search("date|day", log.columns.get("time", ""), re.IGNORECASE):
        return True
    # A typical gap under 1 makes sense in days. In seconds, no student answers so fast.
    sample = log.frame[["student", "time"]].iloc[:_SAMPLE_ROWS].sort_values("time")
    gaps = sample.groupby("student", observed=True)["time"].diff().dropna()
    return not gaps.empty and bool(gaps.median() < 1)
