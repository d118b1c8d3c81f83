"""The first rows of a table, which show what its columns hold."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ktray.data.dates import LATEST, UNITS

EMPTY = ("na", "n/a", "nan", "nat", "null", "none", "#n/a", "\\n", ".", "-")

_DAY = (
    r"\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d\b"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{4}|[a-z]{3,9} \d\d?,? \d{4}"
)
_DATE = re.compile(rf"([a-z]{{3,9}},? )?({_DAY})", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_SECONDS_OF_1995 = 0.8e9
_SPREADSHEET_DAY_OF_2000 = 36_526
_SPREADSHEET_DAY_OF_2050 = 54_789


class Content(Enum):
    NOTHING = auto()
    MOMENTS = auto()  # dates with a time of day
    DAYS = auto()
    DATE_NUMBERS = auto()  # seconds or smaller units since 1970, or a spreadsheet's days
    OTHER_NUMBERS = auto()
    TEXT = auto()


class Sample:
    """The rows are fetched only when asked for, since the names mostly settle everything."""

    def __init__(
        self, header: Sequence[str], fetch_rows: Callable[[], Iterable[Sequence[object]]]
    ) -> None:
        self._header = list(header)
        self._fetch_rows = fetch_rows

    @cached_property
    def _rows(self) -> list[list[str]]:
        rows = (
            ["" if cell is None else str(cell).strip() for cell in row]
            for row in self._fetch_rows()
        )
        return [row for row in rows if len(row) >= len(self._header) and row != self._header]

    def cells(self, position: int) -> list[str]:
        """List a column's cells, a row each."""
        return [row[position] for row in self._rows]

    def values(self, position: int) -> list[str]:
        """List a column's cells that are not empty."""
        return [cell for cell in self.cells(position) if cell and cell.lower() not in EMPTY]

    def content(self, position: int) -> Content:
        """Tell what most of a column's cells hold."""
        values = self.values(position)
        if not values:
            return Content.NOTHING
        numbers = [float(cell.replace(",", ".")) for cell in values if _NUMBER.fullmatch(cell)]
        if 2 * len(numbers) > len(values):
            return Content.DATE_NUMBERS if _are_dates(numbers) else Content.OTHER_NUMBERS
        dates = [cell for cell in values if _DATE.match(cell)]
        if 2 * len(dates) <= len(values):
            return Content.TEXT
        has_clock = any(":" in cell and not cell.endswith("00:00:00") for cell in dates)
        return Content.MOMENTS if has_clock else Content.DAYS


def _are_dates(numbers: Sequence[float]) -> bool:
    if min(numbers) >= _SPREADSHEET_DAY_OF_2000 and max(numbers) <= _SPREADSHEET_DAY_OF_2050:
        return True
    typical = float(np.median(numbers))
    return any(_SECONDS_OF_1995 <= typical / unit <= LATEST for unit in UNITS)
