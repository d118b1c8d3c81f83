"""Times that a log gives as numbers: counts since 1970, a spreadsheet's dates, or plain ones."""

import re

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log
from ktray.data.dates import SERIAL_RANGE, epoch_units, unit_since_1970
from ktray.errors import InputError

_UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
_SAMPLE = 100_000  # rows
_SERIAL_ORIGIN = "1899-12-30"  # A spreadsheet counts days from here.


def settle_numbers(log: Log) -> pd.Series:
    """Give the column `time` in one unit, with gaps for what stands in for a missing time."""
    times = log.frame["time"]
    follows = log.reading.follows
    if follows is not None and not follows.has_dates:
        return times  # They count in the unit of the model's data, whatever they look like.
    if _are_serial_dates(log):
        dates = pd.to_datetime(times.where(times > 0), unit="D", origin=_SERIAL_ORIGIN)
        log.notes.append("The times are read as a spreadsheet's dates, which count days.")
        return dates.dt.round("s").dt.as_unit("us")

    extremes = epoch_units(np.array([times.min(), times.max()]))
    if extremes.all() and extremes[0] == extremes[1]:
        return times
    usual = unit_since_1970(times.to_numpy())
    return _in_one_unit(log, times.where(times > 0), usual) if usual else times


def _in_one_unit(log: Log, times: pd.Series, usual: int) -> pd.Series:
    units = epoch_units(times.to_numpy())
    odd_rows = np.flatnonzero((units != usual) & times.notna())
    if not len(odd_rows):
        return times
    if log.reading.follows is not None and units[odd_rows].all():
        # Each is clear by itself, and one student's unit must not keep others from being scored.
        return times * (usual / np.where(units > 0, units, usual))

    row = odd_rows[0]
    odd_unit = f"in {_UNIT_NAMES[units[row]]}" if units[row] else "no date"
    raise InputError(
        f"{log.place(row)}: the time {times.iloc[row]:.0f} is {odd_unit}, but most of the times "
        f"count {_UNIT_NAMES[usual]} since 1970. Bring them to one unit, empty the cells that "
        "have no time, or keep the file's order with --time-column none."
    )


def _are_serial_dates(log: Log) -> bool:
    times = log.frame["time"]
    first_day, last_day = SERIAL_RANGE
    if not first_day < times.max() < last_day or times.between(0, first_day, "right").any():
        return False
    if log.reading.follows is not None:
        return True
    if re.search("date|day", log.columns.get("time", ""), re.IGNORECASE):
        return True
    # As seconds, most answers would follow each other in under one.
    sample = log.frame[["student", "time"]].iloc[:_SAMPLE].sort_values("time")
    gaps = sample.groupby("student", observed=True)["time"].diff().dropna()
    return not gaps.empty and bool(gaps.median() < 1)
