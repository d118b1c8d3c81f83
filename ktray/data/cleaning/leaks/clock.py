"""Which of a sorted log's rows share a moment, and how much that says."""

import numpy as np
import pandas as pd

from ktray.data.dates import seconds_since_1970, unit_since_1970

_SAMPLE = 100_000  # rows that show how fine a clock is
_MINUTE = 60
_ROUNDED_TO = 5 * _MINUTE  # Times that are all this far apart were rounded.
_TICKS_IN_A_GAP = 8
_FEWEST_TICKS = 20_000  # Plain numbers that stay below this may count days, weeks or steps.


def moment_ids(frame: pd.DataFrame) -> np.ndarray:
    """[rows]: a rising number that is equal for a student's rows of one time.

    A row without a time belongs to the moment before it. In a log without times, each student's
    whole history is one moment.
    """
    if "moment" in frame:
        return frame["moment"].to_numpy()
    students = frame["student"].array.codes
    begins = np.zeros(len(frame), dtype=bool)
    begins[1:] = students[1:] != students[:-1]
    if "time" in frame:
        times = frame["time"]
        is_known = times.notna().to_numpy()
        filled = (times if is_known.all() else times.ffill()).to_numpy()
        begins[1:] |= (filled[1:] != filled[:-1]) & is_known[1:]
    return np.cumsum(begins, dtype=np.int32)


def is_fine_clock(frame: pd.DataFrame) -> bool:
    """Tell whether the clock ticks so often that answers given in turn seldom share a time."""
    if "time" not in frame:
        return False
    sample = frame.iloc[:_SAMPLE]
    sample = sample[sample["time"].notna()]
    elapsed = _elapsed_seconds(sample["time"].to_numpy())
    if elapsed is None:
        return False

    students = sample["student"].array.codes
    gaps = np.diff(elapsed)[students[1:] == students[:-1]]
    gaps = gaps[gaps > 0]
    if not len(gaps) or not np.any(elapsed % _ROUNDED_TO):
        return False
    if np.any(elapsed % 1):
        return True
    tick = 1 if np.any(elapsed % _MINUTE) else _MINUTE
    return bool(np.median(gaps) >= _TICKS_IN_A_GAP * tick)


def date_seconds(times: np.ndarray) -> np.ndarray | None:
    """Convert dates, or counts since 1970, to seconds since then. Other numbers give None."""
    if times.dtype.kind == "M":
        return seconds_since_1970(times)
    unit = unit_since_1970(times)
    return times / unit if unit else None


def has_minutes(seconds: np.ndarray) -> bool:
    """Tell whether the times are given to the minute, or more exactly."""
    known = seconds[~np.isnan(seconds)]
    return bool(np.any((known - known[:1]) % _ROUNDED_TO))


def _elapsed_seconds(times: np.ndarray) -> np.ndarray | None:
    """Count from the earliest time. Plain numbers are seconds, unless they may be no clock."""
    if not len(times):
        return None
    if times.dtype.kind == "M":
        return (times - times.min()) / np.timedelta64(1, "s")
    unit = unit_since_1970(times)
    if np.ptp(times) < _FEWEST_TICKS and not unit:
        return None
    return (times - times.min()) / (unit or 1)
