"""How a file is to be read: the reading flags, as a value. Light enough for `--help`."""

import os
import re
from dataclasses import dataclass, fields
from typing import Any

from ktray.errors import InputError

FORMATS = ("csv", "tsv", "parquet", "excel", "three-line", "four-line", "six-line")
COLUMN_ROLES = ("student", "skill", "item", "correct", "time", "bundle")  # each has a flag
ASKED, ANSWERED = "asked", "answered"
BEFORE, AFTER = "before:", "after:"  # begin the name of a user's own column in `Interactions`


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """One field a reading flag. `None` leaves the choice to the reader."""

    student_column: str | None = None
    skill_column: str | None = None
    item_column: str | None = None
    correct_column: str | None = None
    time_column: str | None = None
    bundle_column: str | None = None
    time_format: str | None = None
    pass_mark: float | None = None
    correct_values: tuple[str, ...] = ()
    items: str | None = None
    encoding: str | None = None
    format: str | None = None
    merge_repeats: bool | None = None
    known_before: tuple[str, ...] = ()
    known_after: tuple[str, ...] = ()
    time_is: str | None = None
    skill_separator: str | None = None
    data_name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.items, os.PathLike):
            object.__setattr__(self, "items", os.fspath(self.items))
        for field in ("known_before", "known_after", "correct_values"):
            object.__setattr__(self, field, _split_at_commas(getattr(self, field)))
        if self.time_is not in (None, ASKED, ANSWERED):
            raise InputError(f"--time-is is {self.time_is!r}. Choose {ASKED} or {ANSWERED}.")
        name = self.data_name
        if name is not None and not re.fullmatch(r"\w[^\x00-\x1f]{0,99}", str(name)):
            raise InputError(
                f"--data-name is {name!r}. Give up to 100 characters, "
                "the first a letter or a digit."
            )

    @property
    def chosen(self) -> dict[str, Any]:
        """The options that are not left to the reader."""
        values = ((one, getattr(self, one.name)) for one in fields(ReadOptions))
        return {one.name: value for one, value in values if value != one.default}

    @property
    def own_columns(self) -> dict[str, str]:
        """`before:NAME` or `after:NAME` → NAME."""
        named = ((BEFORE, self.known_before), (AFTER, self.known_after))
        return {when + name: name for when, names in named for name in names}


def flag_of(column: str) -> str:
    """The flag that names the column `before:NAME` or `after:NAME`."""
    return "--known-before" if column.startswith(BEFORE) else "--known-after"


def _split_at_commas(value: object) -> tuple[str, ...]:
    """List the words of a list, of text with commas, or of a list of such texts."""
    if value is None:
        return ()
    texts = value if isinstance(value, list | tuple) else [value]
    words = (word.strip() for text in texts for word in str(text).split(","))
    return tuple(dict.fromkeys(filter(None, words)))
