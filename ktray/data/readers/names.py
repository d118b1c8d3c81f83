"""Match column names whatever their case and punctuation, and guess what a name means."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ktray.data.limits import MAX_COLUMNS
from ktray.data.options import AFTER, BEFORE, user_column_flag

# Where a role's cells stand in the header. That is one position, or several if columns are joined.
Positions = tuple[int, ...]

_ATTEMPT_COUNTER = re.compile(
    r"(attempt|try|retry)(n|no|nr|num|number|index|id)?|is(retry|firstattempt)"
)
# A column is taken to be known when the question is asked only if its name has no other words.
_KNOWN_BEFORE = re.compile(
    "(school|class(room)?|teacher|course|cohort|district|country|gender|age|language|device|subject"
    "|unit|chapter|lesson|module|section|level|difficulty|kind|type|format|item|question|problem"
    "|exercise|student|id|name)+"
)


@lru_cache(MAX_COLUMNS)
def normalized_column_name(name: str) -> str:
    """Normalize a column's name for matching: `Student ID` and `student_id` give `studentid`."""
    return re.sub(r"[\W_]", "", name.casefold())


def normalized_names(name_list: str) -> list[str]:
    """Normalize every column name in a list as `layouts.py` writes it, such as `a, b + c`."""
    return [normalized_column_name(name) for name in re.split(r", | \+ ", name_list) if name]


def words_in_name(name: str) -> set[str]:
    """Split a name in snake_case or camelCase into its words, in lower case."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def find_column(header: Sequence[str], name: str) -> Positions:
    """Return the position of the named column, or the positions of both columns for `a + b`.

    An exact match is preferred to one that ignores case and punctuation. The result is empty if
    the header lacks a column.
    """
    return _find_column_cached(tuple(header), name)


@lru_cache(1000)  # A folder may have thousands of files with the same header.
def _find_column_cached(header: tuple[str, ...], name: str) -> Positions:
    """Do the work of `find_column`, with the header as a tuple, which can be a cache key."""
    if name and name in header:
        return (header.index(name),)
    normalized_header = [normalized_column_name(column) for column in header]
    wanted_names = [normalized_column_name(part) for part in name.split(" + ")]
    if all(wanted and wanted in normalized_header for wanted in wanted_names):
        return tuple(normalized_header.index(wanted) for wanted in wanted_names)
    return ()


def is_attempt_counter(name: str) -> bool:
    """Tell whether a column's name, such as `attempt_no` or `is_retry`, suggests retries."""
    return _ATTEMPT_COUNTER.fullmatch(normalized_column_name(name)) is not None


def suggested_flag(name: str) -> str:
    """Suggest --known-before or --known-after for an unused column of the log.

    In doubt the suggestion is --known-after, because that cannot leak the answer.
    """
    return user_column_flag(
        BEFORE if _KNOWN_BEFORE.fullmatch(normalized_column_name(name)) else AFTER
    )
