"""Guess from the first rows of a table what kind of value each column holds."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ktray.data.dates import LATEST_UNIX_SECONDS, UNIX_TIME_UNITS

# What programs write for an empty cell, in lower case.
EMPTY_CELL_SPELLINGS = ("na", "n/a", "nan", "nat", "null", "none", "#n/a", "\\n", ".", "-")

_DAY_PATTERNS = (
    r"\d{4}[/.-]\d\d?[/.-]\d\d?",  # 2025-03-14
    r"\d\d?[/.-]\d\d?[/.-]\d{4}",  # 14.03.2025
    r"\d\d?/\d\d?/\d\d\b",  # 3/14/25
    r"\d\d?[ -][a-z]{3,9}[ -]\d{4}",  # 14 March 2025
    r"[a-z]{3,9} \d\d?,? \d{4}",  # March 14, 2025
)
_OPTIONAL_WEEKDAY = r"([a-z]{3,9},? )?"
_DATE = re.compile(f"{_OPTIONAL_WEEKDAY}({'|'.join(_DAY_PATTERNS)})", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_UNIX_SECONDS_IN_1995 = 0.8e9
_SPREADSHEET_DAY_OF_2000 = 36_526
_SPREADSHEET_DAY_OF_2050 = 54_789


class Content(Enum):
    """The kind of value that most cells of a column hold."""

    NOTHING = auto()
    DATETIMES = auto()  # dates with a time of day
    DAYS = auto()  # dates without a time of day
    DATE_NUMBERS = auto()  # seconds or smaller units since 1970, or a spreadsheet's days
    OTHER_NUMBERS = auto()
    TEXT = auto()


class Sample:
    """The first rows of a table, as text.

    The rows are fetched at their first use, since the columns' names mostly settle everything.
    """

    def __init__(
        self, header: Sequence[str], fetch_rows: Callable[[], Iterable[Sequence[object]]]
    ) -> None:
        self._header = list(header)
        self._fetch_rows = fetch_rows

    @cached_property
    def _rows(self) -> list[list[str]]:
        """The rows as trimmed text, without short rows and repeats of the header."""
        rows = []
        for cells in self._fetch_rows():
            row = ["" if cell is None else str(cell).strip() for cell in cells]
            if len(row) >= len(self._header) and row != self._header:
                rows.append(row)
        return rows

    def cells(self, position: int) -> list[str]:
        """List a column's cells, one for each row."""
        return [row[position] for row in self._rows]

    def values(self, position: int) -> list[str]:
        """List a column's cells, leaving out empty ones and placeholders such as `NA`."""
        return [
            cell
            for cell in self.cells(position)
            if cell and cell.lower() not in EMPTY_CELL_SPELLINGS
        ]

    def content(self, position: int) -> Content:
        """Tell whether most of a column's values are numbers, dates or other text."""
        values = self.values(position)
        if not values:
            return Content.NOTHING
        half = len(values) / 2

        numbers = [float(value.replace(",", ".")) for value in values if _NUMBER.fullmatch(value)]
        if len(numbers) > half:
            return Content.DATE_NUMBERS if _are_plausible_dates(numbers) else Content.OTHER_NUMBERS

        dates = [value for value in values if _DATE.match(value)]
        if len(dates) > half:
            # A bare date is often written with the time 00:00:00.
            has_time_of_day = any(":" in date and not date.endswith("00:00:00") for date in dates)
            return Content.DATETIMES if has_time_of_day else Content.DAYS
        return Content.TEXT


def _are_plausible_dates(numbers: Sequence[float]) -> bool:
    """Tell whether numbers could be recent dates, as a spreadsheet's days or as Unix time."""
    if min(numbers) >= _SPREADSHEET_DAY_OF_2000 and max(numbers) <= _SPREADSHEET_DAY_OF_2050:
        return True
    median = float(np.median(numbers))
    return any(
        _UNIX_SECONDS_IN_1995 <= median / units_per_second <= LATEST_UNIX_SECONDS
        for units_per_second in UNIX_TIME_UNITS
    )
