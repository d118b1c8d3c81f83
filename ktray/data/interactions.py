"""The one table that every source becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

SKILL_SEPARATOR = "~~"
NO_SKILL = "(unknown)"  # of an item that is to be scored, though nothing gives its skills


@dataclass(frozen=True, kw_only=True)
class Precedent:
    """What reading a model's own data settled, and a small log to be scored may leave open."""

    outcome_column: str | None = None  # the one that a pass mark is meant for
    day_first: bool | None = None
    items_without_skills: tuple[str, ...] = ()  # by --items, so that their rows were dropped


@dataclass(frozen=True, kw_only=True)
class Interactions:
    """A row a response, grouped by student and in the order answered.

    | column | type | |
    |---|---|---|
    | `student` | categorical text | categories are sorted and all used; rows follow their order |
    | `skill` | categorical text | several skills are sorted and joined by `~~` |
    | `correct` | int8 | 0 or 1 |
    | `row` | integer | where the response stands in its source, for joining back |
    | `item` | categorical text | only where known; may have gaps |
    | `time` | datetime or number | only where known |
    | `file` | categorical text | only when several files were read |
    | `fold` | int8 | only when the source has one; −1 is the test, 127 an empty cell |

    `row` counts from 0 within each file. In a table it counts the rows below the header, dropped
    ones included and empty lines not, so `pandas.read_csv(file).iloc[row]` is the response (and
    `frame.iloc[row]` for a DataFrame). Where a line holds a whole history, it counts the answers
    through the file. A merged response has the row of its first copy.
    """

    table: pd.DataFrame
    skill_names: Mapping[str, str] = field(default_factory=dict)
    layout: str = "table"
    columns: Mapping[str, str] = field(default_factory=dict)  # role → the source's column
    dropped: Mapping[str, int] = field(default_factory=dict)  # reason → rows
    merged: Mapping[str, int] = field(default_factory=dict)  # reason → rows
    parts: Mapping[str, str] = field(default_factory=dict)  # file → train, valid or test
    warnings: tuple[str, ...] = ()  # what reading noticed; `audit` adds what the table shows
    precedent: Precedent = field(default_factory=Precedent)

    @property
    def students(self) -> pd.Index:
        return self.table["student"].cat.categories

    @cached_property
    def skills(self) -> list[str]:
        """The single skills, sorted."""
        sets = self.table["skill"].cat.categories.tolist()
        return sorted({skill for ids in sets for skill in ids.split(SKILL_SEPARATOR)})

    @cached_property
    def offsets(self) -> np.ndarray:
        """[students + 1]: student s has the rows from `offsets[s]` up to `offsets[s + 1]`."""
        codes = self.table["student"].array.codes
        starts = np.searchsorted(codes, np.arange(len(self.students), dtype=codes.dtype))
        return np.append(starts, len(codes))
