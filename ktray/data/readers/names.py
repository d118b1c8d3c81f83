"""Matching the names of columns, and what a name suggests."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ktray.data.limits import MAX_COLUMNS
from ktray.data.options import AFTER, BEFORE, flag_of

_ATTEMPT = re.compile(r"(attempt|try|retry)(n|no|nr|num|number|index|id)?|is(retry|firstattempt)")
# Only a name that is made of these alone is taken to be known when the question is asked.
_KNOWN_BEFORE = re.compile(
    "(school|class(room)?|teacher|course|cohort|district|country|gender|age|language|device|subject"
    "|unit|chapter|lesson|module|section|level|difficulty|kind|type|format|item|question|problem"
    "|exercise|student|id|name)+"
)


@lru_cache(MAX_COLUMNS)
def key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def keys(names: str) -> list[str]:
    """Of a layout's list, such as `a, b + c`."""
    return [key(name) for name in re.split(r", | \+ ", names) if name]


def words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def find(header: Sequence[str], name: str) -> tuple[int, ...]:
    """The position of the column, or those of `a + b`; none if the header lacks it."""
    return _find(tuple(header), name)


@lru_cache(1000)  # for a folder of many files
def _find(header: tuple[str, ...], name: str) -> tuple[int, ...]:
    if name and name in header:
        return (header.index(name),)
    known, wanted = list(map(key, header)), [key(part) for part in name.split(" + ")]
    found = all(part and part in known for part in wanted)
    return tuple(map(known.index, wanted)) if found else ()


def may_count_attempts(names: Sequence[str]) -> Iterator[str]:
    return (name for name in names if _ATTEMPT.fullmatch(key(name)))


def suggested_flag(name: str) -> str:
    """Suggest a flag for an unused column of the log. --known-after cannot leak."""
    return flag_of(BEFORE if _KNOWN_BEFORE.fullmatch(key(name)) else AFTER)
