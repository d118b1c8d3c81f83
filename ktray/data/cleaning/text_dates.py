"""Parse dates that are written as text into UTC datetimes.

The hard case is a date such as 01/02/2025. Whether the day or the month comes first is decided
once for the whole column, and a column that does not show it is refused.

A log *for a trained model* is one that a model will predict or be evaluated on.
`reading.inferred_in_training` then holds what was inferred from that model's training data, and is
otherwise None. `reading.is_format_2` marks a log for a run that an earlier ktray stored (run format
1 or 2). It is read by that version's rules, so that the run's results stay the same.
"""

import re
import warnings
from dataclasses import replace

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ktray.data.cleaning.log import Log
from ktray.errors import InputError

THREE_PART_DATE = r"\d+[/.-]\w+[/.-]\d+"  # 2025-03-14, 14/3/25 or 14-Mar-25
TIME_FORMAT_ADVICE = (
    'Give its spelling with --time-format, such as "%d/%m/%Y %H:%M", or choose another column '
    "with --time-column ('none' keeps the file's order)."
)

_YEAR_OR_DATE = rf"\d{{4}}|{THREE_PART_DATE}"
_YEAR_LAST_DATE = r"^(?P<first>\d{1,2})(?P<separator>[/.-])(?P<second>\d{1,2})[/.-]\d{2,4}"
_ALL_TWO_DIGIT_DATE = r"^(?P<first>\d\d)[/-]\d\d[/-](?P<last>\d\d)\b"
_LAST_MONTH = 12
_MAX_YEARS_IN_A_LOG = 6

# Pattern → replacement, applied in order. Without these, pandas would take "pm" for mere text, and
# reverse the sign of "GMT-8".
_RESPELLINGS = {
    r"(?i)(\d)\s*a\.?\s?m\b\.?": r"\1 AM",  # 9:30a.m. → 9:30 AM
    r"(?i)(\d)\s*p\.?\s?m\b\.?": r"\1 PM",  # 9:30pm → 9:30 PM
    r"(?i)(GMT|UTC) ?([+-])(\d(?::?\d\d)?)\b": r"\1\2 0\3",  # GMT-8 → GMT- 08
    r"(?i)(?:GMT|UTC) ?([+-]) ?(\d\d)(?::?(\d\d))?(?: \(.*\))?$": r"\1\2:\3",  # GMT- 08 → -08:
    r"([+-]\d\d):$": r"\1:00",  # -08: → -08:00
}


def parse_dates_in_format(texts: pd.Series, time_format: str, day_first: bool = False) -> pd.Series:
    """Parse texts into UTC datetimes without a zone. A text that does not fit gives NaT.

    `time_format` is a `strptime` format, or pandas' "ISO8601" or "mixed".
    """
    try:
        dates = pd.to_datetime(
            texts, format=time_format, dayfirst=day_first, errors="coerce", utc=True
        )
    except (ValueError, re.error) as error:
        raise InputError(
            f"Cannot read times as {time_format!r}: {error}. {TIME_FORMAT_ADVICE}"
        ) from error
    return dates.dt.tz_localize(None).dt.as_unit("us")


def parse_dates_in_any_format(log: Log, texts: pd.Series) -> pd.Series:
    """Parse the log's distinct time texts, guessing their format. A text that fails gives NaT."""
    for pattern, replacement in _RESPELLINGS.items():
        texts = texts.str.replace(pattern, replacement, regex=True)
    # Only dates with the year last, such as 01/02/2025, depend on whether the day comes first.
    year_last_fields = texts.str.extract(_YEAR_LAST_DATE).dropna()
    year_last_texts = texts[year_last_fields.index]
    other_dates = _guess_format_and_parse(texts.drop(year_last_fields.index), day_first=False)

    def parse_all(day_first: bool) -> pd.Series:
        year_last_dates = _guess_format_and_parse(year_last_texts, day_first)
        return pd.concat([other_dates, year_last_dates]).sort_index()

    day_first = _infer_day_first(log, texts, year_last_fields)
    if day_first is not None:
        return parse_all(day_first)

    if log.reading.is_format_2:
        # That version assumed the day first, provided that the times sort the same either way.
        day_first_dates = parse_all(day_first=True)
        if day_first_dates.rank().equals(parse_all(day_first=False).rank()):
            return day_first_dates
    # The message shows the first date that can be read both ways, which 03/03/2025 cannot.
    is_ambiguous = year_last_fields["first"].astype(int) != year_last_fields["second"].astype(int)
    raise InputError(
        f"The time {texts[is_ambiguous.idxmax()]!r} in {log.source} may have the day or the "
        f"month first. {TIME_FORMAT_ADVICE}"
    )


def _infer_day_first(log: Log, texts: pd.Series, fields: pd.DataFrame) -> bool | None:
    """Tell whether dates such as 01/02/2025 have the day first. Return None if nothing shows it.

    `fields` has the `first` number, `separator` and `second` number of each such date in `texts`.
    A number above 12 must be the day. What that shows is recorded, for logs that are scored later.
    """
    first = fields["first"].astype(int)
    second = fields["second"].astype(int)
    shows_day_first = bool((first > _LAST_MONTH).any())
    shows_month_first = bool((second > _LAST_MONTH).any())
    if shows_day_first and shows_month_first:
        raise InputError(
            f"The times in {log.source} mix day-first ({texts[first.idxmax()]!r}) and "
            f"month-first ({texts[second.idxmax()]!r}). {TIME_FORMAT_ADVICE}"
        )
    if shows_day_first or shows_month_first:
        log.inferred_options = replace(log.inferred_options, day_first=shows_day_first)

    makes_no_difference = (first == second).all()  # also true if there are no such dates
    if shows_month_first or makes_no_difference:
        return False

    training = log.reading.inferred_in_training
    day_first_in_training = None if training is None else training.day_first
    # 25-03-14 has a first number above 12, but that may be the year and not the day.
    if day_first_in_training is None and not log.reading.is_format_2:
        _refuse_if_year_may_be_first(log, texts)
    is_written_with_dots = (fields["separator"] == ".").all()  # Nobody writes month.day.year.
    if shows_day_first or is_written_with_dots:
        return True
    return day_first_in_training


def _refuse_if_year_may_be_first(log: Log, texts: pd.Series) -> None:
    """Refuse dates such as 25-03-14, unless their last number is plainly the year.

    It is if it takes only a few distinct values, and fewer than the first number does.
    """
    fields = texts.str.extract(_ALL_TWO_DIGIT_DATE).dropna()
    if fields.empty:
        return
    distinct_first = fields["first"].nunique()
    distinct_last = fields["last"].nunique()
    year_is_last = distinct_last <= _MAX_YEARS_IN_A_LOG and distinct_last < distinct_first
    if not year_is_last:
        raise InputError(
            f"The time {texts[fields.index[0]]!r} in {log.source} may have the year first or "
            f"last. {TIME_FORMAT_ADVICE}"
        )


def _guess_format_and_parse(texts: pd.Series, day_first: bool) -> pd.Series:
    """Parse texts in the format of the first one, which is fast, and then the rest one by one."""
    # A text without a date is made to fail, since pandas would give 14:30 today's date.
    texts = texts.where(texts.str.contains(_YEAR_OR_DATE))
    first_text = next(iter(texts.dropna()), "")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        time_format = guess_datetime_format(first_text, dayfirst=day_first)
    dates = parse_dates_in_format(texts, time_format or "ISO8601")

    unparsed = texts[dates.isna()]
    if unparsed.empty:
        return dates
    # One failure is enough to refuse the log, so try one text before the slow pass over all.
    if parse_dates_in_format(unparsed.head(1), "mixed", day_first).isna().all():
        return dates
    return dates.fillna(parse_dates_in_format(unparsed, "mixed", day_first))
