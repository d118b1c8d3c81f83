"""From times as people write them to times that sort."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ktray.data.cleaning.log import Log, without_unused
from ktray.data.cleaning.numeric_times import settle_numbers
from ktray.data.cleaning.outcomes import EMPTY
from ktray.data.dates import unit_since_1970, without_gaps
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.errors import InputError

_DAY_AND_MONTH = r"^(\d{1,2})([/.-])(\d{1,2})[/.-]\d{2,4}"
_PERHAPS_YEAR_FIRST = r"^(\d\d)[/-]\d\d[/-](\d\d)\b"
_HAS_DATE_PARTS = r"\d+[/.-]\w+[/.-]\d+"
_HAS_DATE = rf"\d{{4}}|{_HAS_DATE_PARTS}"
# pandas would take "pm" for mere text, and turn the sign of "GMT-8" round.
_RESPELLINGS = {
    r"(?i)(\d)\s*a\.?\s?m\b\.?": r"\1 AM",
    r"(?i)(\d)\s*p\.?\s?m\b\.?": r"\1 PM",
    r"(?i)(GMT|UTC) ?([+-])(\d(?::?\d\d)?)\b": r"\1\2 0\3",
    r"(?i)(?:GMT|UTC) ?([+-]) ?(\d\d)(?::?(\d\d))?(?: \(.*\))?$": r"\1\2:\3",
    r"([+-]\d\d):$": r"\1:00",
}
_NO_DATE = pd.Timestamp("1970-01-02")  # A time of 0, in any zone, stands in for a missing one.
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00", "0")  # MySQL's, and a filled gap
_MOST_YEARS = 6
_WAYS_OUT = (
    "Give its spelling with --time-format, such as '%d/%m/%Y %H:%M', or choose another column "
    "with --time-column ('none' keeps the file's order)."
)


def parse_times(log: Log) -> None:
    """Make `time` numbers or UTC datetimes, or remove it if it says nothing."""
    if log.frame["time"].dtype == "category":
        log.frame["time"] = _parse_text(log)
    times = log.frame["time"]
    if not times.notna().any() or times.min() == times.max() == 0:
        del log.frame["time"]
        return

    if log.reading.is_format_2:  # Those runs had no missing times.
        times = pd.Series(without_gaps(times.to_numpy(), log.frame)).fillna(times.min())
    elif times.dtype.kind != "M":
        times = settle_numbers(log)
    elif times.min() <= _NO_DATE < times.max():
        times = times.where(times > _NO_DATE)
    if not log.reading.is_format_2:
        _require_time_of_day(log, times)
    if times.dtype.kind == "f" and (times % 1 == 0).all() and times.abs().max() < 2**63:
        times = times.astype(np.int64)
    log.frame["time"] = times

    has_dates = times.dtype.kind == "M" or unit_since_1970(times.to_numpy()) > 0
    log.sets = replace(log.sets, has_dates=has_dates and not log.reading.is_format_2)
    if times.hasnans:
        log.notes.append(
            f"{times.isna().sum():,} rows have no time. Each follows its student's previous row."
        )


def _parse_text(log: Log) -> np.ndarray:
    column = log.frame["time"].array
    is_empty = column.categories.str.lower().isin(EMPTY)
    is_zero = column.categories.isin(_ZERO_DATES)
    if is_zero.any() and column.categories[~is_zero].str.contains(_HAS_DATE_PARTS).any():
        is_empty |= is_zero
    column = column.remove_categories(column.categories[is_empty])
    column = without_unused(column)
    texts = column.categories.to_series().reset_index(drop=True)
    if time_format := log.reading.time_format:
        parsed = _with_format(texts, time_format)
        if parsed.isna().all():
            log.reading = log.reading.forgetting("time_format")
    if not (time_format := log.reading.time_format):
        parsed = _without_format(log, texts)
    bad_rows = np.flatnonzero(np.append(parsed.isna(), False)[column.codes])
    if len(bad_rows):
        row = bad_rows[0]
        wanted = f" of the form {time_format!r}" if time_format else ""
        raise InputError(f"{log.place(row)}: {column[row]!r} is not a time{wanted}. {_WAYS_OUT}")
    return pd.api.extensions.take(parsed.to_numpy(), column.codes, allow_fill=True)


def _require_time_of_day(log: Log, times: pd.Series) -> None:
    """Refuse a date and a time from two columns, if the time is in a spelling that is not read."""
    name = log.columns.get("time", "")
    if " + " not in name or times.dtype.kind != "M":
        return
    if not (times > times.dt.normalize()).any():
        raise InputError(
            f"No time of day, such as 14:30, was found in {name!r} of {log.source}. Write the "
            "times that way, or name the date alone with --time-column to keep each day's answers "
            "in file order."
        )


def _without_format(log: Log, texts: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(texts, errors="coerce")
    if not numbers.notna().mean() > 0.5:
        return _dates(log, texts)
    rounded = texts[texts.str.fullmatch(ROUNDED_NUMBER)]
    if len(rounded) and not log.reading.is_format_2:
        raise InputError(
            f"The time {rounded.iloc[0]!r} in {log.source} was rounded by a spreadsheet. Export "
            "the times as text, or keep the file's order with --time-column none."
        )
    return numbers.where(np.isfinite(numbers))


def _dates(log: Log, texts: pd.Series) -> pd.Series:
    """Whether the day or the month comes first is settled once, for the whole column."""
    for spelling, usual in _RESPELLINGS.items():
        texts = texts.str.replace(spelling, usual, regex=True)
    fields = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second = fields[0].astype(int), fields[2].astype(int)
    shows_day_first, shows_month_first = bool((first > 12).any()), bool((second > 12).any())
    if shows_day_first and shows_month_first:
        raise InputError(
            f"The times in {log.source} mix day-first ({texts[first.idxmax()]!r}) and "
            f"month-first ({texts[second.idxmax()]!r}). {_WAYS_OUT}"
        )
    others = _guessed(texts.drop(fields.index), dayfirst=False)

    def read(dayfirst: bool) -> pd.Series:
        return pd.concat([others, _guessed(texts[fields.index], dayfirst)]).sort_index()

    if shows_day_first or shows_month_first:
        log.sets = replace(log.sets, day_first=shows_day_first)
    if shows_month_first or (first == second).all():
        return read(dayfirst=False)
    _refuse_if_year_may_be_first(log, texts)
    if shows_day_first or (fields[1] == ".").all():  # nobody writes month.day.year
        return read(dayfirst=True)
    if (follows := log.reading.follows) is not None and follows.day_first is not None:
        return read(follows.day_first)
    if log.reading.is_format_2:  # It took the day where the order was the same either way.
        by_day = read(dayfirst=True)
        if by_day.rank().equals(read(dayfirst=False).rank()):
            return by_day
    raise InputError(
        f"The time {texts[(first != second).idxmax()]!r} in {log.source} may have the day or the "
        f"month first. {_WAYS_OUT}"
    )


def _refuse_if_year_may_be_first(log: Log, texts: pd.Series) -> None:
    """Take the last of three two-digit fields for the year only if it changes least."""
    follows = log.reading.follows
    if log.reading.is_format_2 or (follows is not None and follows.day_first is not None):
        return
    fields = texts.str.extract(_PERHAPS_YEAR_FIRST).dropna()
    if fields.empty:
        return
    first_values = fields[0].nunique()
    last_values = fields[1].nunique()
    if last_values > _MOST_YEARS or last_values >= first_values:
        raise InputError(
            f"The time {texts[fields.index[0]]!r} in {log.source} may have the year first or "
            f"last. {_WAYS_OUT}"
        )


def _guessed(texts: pd.Series, dayfirst: bool) -> pd.Series:
    """Quickly in the first value's spelling; then one by one, those spelled another way."""
    texts = texts.where(texts.str.contains(_HAS_DATE))  # else pandas would supply today's date
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        spelling = guess_datetime_format(next(iter(texts.dropna()), ""), dayfirst=dayfirst)
    times = _with_format(texts, spelling or "ISO8601")
    rest = texts[times.isna()]
    if len(rest) and _with_format(rest.head(1), "mixed", dayfirst).notna().all():
        times = times.fillna(_with_format(rest, "mixed", dayfirst))
    return times


def _with_format(texts: pd.Series, spelling: str, dayfirst: bool = False) -> pd.Series:
    try:
        times = pd.to_datetime(texts, format=spelling, dayfirst=dayfirst, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"Cannot read times as {spelling!r}: {error}. {_WAYS_OUT}") from error
    return times.dt.tz_localize(None).dt.as_unit("us")
