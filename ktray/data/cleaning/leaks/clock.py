"""Find the rows of a sorted log that share a time, and judge how precise the log's clock is.

What two rows with one time mean depends on the clock. If it records only dates, they are just two
answers on one day. If it records seconds and students take a minute over a question, they were
not answered in turn: one is a copy, or both were handed in together.
"""

import numpy as np
import pandas as pd

from ktray.data.dates import infer_unix_time_unit, seconds_since_1970

_SAMPLE_ROWS = 100_000
_MINUTE = 60  # seconds
_COARSE_TICK = 5 * _MINUTE  # If all times are multiples of this apart, they were rounded.
_MIN_TICKS_BETWEEN_ANSWERS = 8
_MIN_RANGE_OF_A_CLOCK = 20_000  # Plain numbers with a smaller range may count days, weeks or steps.


def moment_ids(frame: pd.DataFrame) -> np.ndarray:
    """Number the moments of a sorted log: the runs of rows with the same student and time.

    The result [rows] never decreases. A row without a time belongs to the moment before it. In a
    log without times, each student's whole history is one moment.
    """
    if "moment" in frame:  # `close_leaks` has already computed them.
        return frame["moment"].to_numpy()
    students = frame["student"].array.codes
    begins_moment = np.zeros(len(frame), dtype=bool)
    begins_moment[1:] = students[1:] != students[:-1]
    if "time" in frame:
        times = frame["time"]
        has_time = times.notna().to_numpy()
        filled_times = (times if has_time.all() else times.ffill()).to_numpy()
        begins_moment[1:] |= (filled_times[1:] != filled_times[:-1]) & has_time[1:]
    return np.cumsum(begins_moment, dtype=np.int32)


def is_fine_clock(frame: pd.DataFrame) -> bool:
    """Tell whether the log's times are so precise that answers given in turn seldom share one.

    They are if they have fractions of a second, or if the clock ticks (each second, or each
    minute) at least eight times in the median gap between a student's answers.
    """
    if "time" not in frame:
        return False
    sample = frame.iloc[:_SAMPLE_ROWS]
    sample = sample[sample["time"].notna()]
    elapsed = _elapsed_seconds(sample["time"].to_numpy())
    if elapsed is None:
        return False

    students = sample["student"].array.codes
    gaps = np.diff(elapsed)[students[1:] == students[:-1]]
    gaps = gaps[gaps > 0]
    # Times that are all multiples of five minutes apart were rounded, perhaps to whole days.
    is_rounded = not np.any(elapsed % _COARSE_TICK)
    if is_rounded or len(gaps) == 0:
        return False
    has_fractions_of_a_second = np.any(elapsed % 1)
    if has_fractions_of_a_second:
        return True
    tick = 1 if np.any(elapsed % _MINUTE) else _MINUTE
    return bool(np.median(gaps) >= _MIN_TICKS_BETWEEN_ANSWERS * tick)


def unix_seconds(times: np.ndarray) -> np.ndarray | None:
    """Convert dates, or Unix times in any unit, to seconds since 1970.

    Return None for other numbers, such as a count of steps.
    """
    if _holds_dates(times):
        return seconds_since_1970(times)
    units_per_second = infer_unix_time_unit(times)
    return times / units_per_second if units_per_second else None


def is_precise_to_minutes(seconds: np.ndarray) -> bool:
    """Tell whether times are recorded more finely than in steps of five minutes."""
    known = seconds[~np.isnan(seconds)]
    since_first = known - known[:1]
    return bool(np.any(since_first % _COARSE_TICK))


def _elapsed_seconds(times: np.ndarray) -> np.ndarray | None:
    """Return the seconds since the earliest of `times`, or None if they may be a mere counter.

    Numbers that are not Unix times are taken as seconds, provided that their range is large.
    """
    if len(times) == 0:
        return None
    if _holds_dates(times):
        return (times - times.min()) / np.timedelta64(1, "s")
    units_per_second = infer_unix_time_unit(times)  # 0 if they are not Unix times
    if not units_per_second:
        if np.ptp(times) < _MIN_RANGE_OF_A_CLOCK:
            return None
        units_per_second = 1
    return (times - times.min()) / units_per_second


def _holds_dates(times: np.ndarray) -> bool:
    return np.issubdtype(times.dtype, np.datetime64)
