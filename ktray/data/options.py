"""`ReadOptions` holds the flags that say how a log is read, such as --student-column.

This module imports no large library, because `ktray --help` loads it.
"""

import os
import re
from dataclasses import dataclass, fields
from typing import Any

from ktray.errors import InputError

FORMATS = ("csv", "tsv", "parquet", "excel", "three-line", "four-line", "six-line")
# The roles that have a flag of the form --ROLE-column.
COLUMN_ROLES = ("student", "skill", "item", "correct", "time", "bundle")
# The values of --time-is: the moment that a log's times stamp.
ASKED = "asked"
ANSWERED = "answered"
# In `Interactions`, the columns of --known-before and --known-after have these prefixes.
BEFORE = "before:"
AFTER = "after:"

_LIST_OPTIONS = ("known_before", "known_after", "correct_values")
_VALID_DATA_NAME = re.compile(r"\w[^\x00-\x1f]{0,99}")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """A field for each reading flag, as docs/data.md describes them. `None` lets ktray decide."""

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
        """Convert paths and comma-separated lists, and check --time-is and --data-name."""
        # The class is frozen, so its fields can only be set through `object`.
        if isinstance(self.items, os.PathLike):
            object.__setattr__(self, "items", os.fspath(self.items))
        for name in _LIST_OPTIONS:
            object.__setattr__(self, name, _split_at_commas(getattr(self, name)))

        if self.time_is not in (None, ASKED, ANSWERED):
            raise InputError(f"--time-is is {self.time_is!r}. Choose {ASKED} or {ANSWERED}.")
        if self.data_name is not None and not _VALID_DATA_NAME.fullmatch(str(self.data_name)):
            raise InputError(
                f"--data-name is {self.data_name!r}. Give up to 100 characters, "
                "the first a letter or a digit."
            )

    @property
    def non_default_options(self) -> dict[str, Any]:
        """Name → value for the options that differ from their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(ReadOptions)
            if getattr(self, field.name) != field.default
        }

    @property
    def user_columns(self) -> dict[str, str]:
        """The columns of --known-before and --known-after, such as {"after:hints": "hints"}.

        A key is the column's name in `Interactions`, and its value is the name in the user's file.
        """
        known_before = {BEFORE + name: name for name in self.known_before}
        known_after = {AFTER + name: name for name in self.known_after}
        return known_before | known_after


def user_column_flag(column: str) -> str:
    """Return --known-before for a column called `before:NAME`, and otherwise --known-after."""
    return "--known-before" if column.startswith(BEFORE) else "--known-after"


def _split_at_commas(value: object) -> tuple[str, ...]:
    """Return the distinct entries of a list option: "a, b", ["a", "b"] or ["a,b"] give a and b."""
    if value is None:
        return ()
    texts = value if isinstance(value, list | tuple) else [value]
    entries = []
    for text in texts:
        entries += [entry.strip() for entry in str(text).split(",")]
    return tuple(dict.fromkeys(entry for entry in entries if entry))
