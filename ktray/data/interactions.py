"""The one table that every source becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property

import numpy as np
import pandas as pd

from ktray.data.options import AFTER, ANSWERED, BEFORE, ReadOptions

SKILL_SEPARATOR = "~~"
NO_SKILL = "(unknown)"  # of an item that is to be scored, though nothing gives its skills


class Rules(IntEnum):
    """The rules that a log is read by. A run keeps those that it was made with."""

    FORMAT_2 = 2  # also those of format 1: copies, ties, bundles and ids stay as they are stored
    CURRENT = 3


class SkillSource(StrEnum):
    """Where a log's skills come from. Stored runs have `ITEMS` as the name of a skill column."""

    COLUMN = "a column"
    ITEM_TABLE = "the item table"
    ITEMS = "the items"
    TRAINING = "those that the items had in training"


@dataclass(frozen=True, kw_only=True)
class InferredOptions:
    """What reading a model's own data settled, and a small log to be scored may leave open."""

    outcome_column: str | None = None  # the one that a pass mark is meant for
    wrong_outcomes: tuple[str, ...] = ()  # by --pass-mark or --correct-values, the lowest few
    item_key: str | None = None  # the column of --items that has the log's items
    day_first: bool | None = None
    items_without_skills: tuple[str, ...] = ()  # by --items, so that their rows were dropped
    categorical: tuple[str, ...] = ()  # of the user's own columns; the others are numbers
    time_is: str = ANSWERED
    skills_first: bool | None = None  # in the four-line format
    has_dates: bool = False  # or counts since 1970, as its times
    newest_first: bool = False
    copy_patterns: tuple[str, ...] = ()  # the names of those that were merged
    copied_skills: tuple[tuple[str, str], ...] = ()  # without items: a skill, and that of its copy
    sorted_ties: str | None = None  # the column within which ties were sorted by outcome
    ties_are_bundles: bool = False
    rules: Rules = Rules.FORMAT_2  # The default is for stored runs that do not name theirs.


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
    | `time` | datetime or number | only where known; may have gaps |
    | `file` | categorical text | only when several files were read |
    | `fold` | int8 | only when the source has one; −1 is the test, 127 an empty cell |
    | `scored` | bool | only when some responses are not; see the property `scored` |
    | `before:NAME` | float64 or categorical text | named by --known-before; may have gaps |
    | `after:NAME` | float64 or categorical text | named by --known-after; may have gaps |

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
    notes: tuple[str, ...] = ()  # what reading decided for the user, a sentence each
    warnings: tuple[str, ...] = ()  # what reading noticed; `audit` adds what the table shows
    ordered_by: tuple[str, ...] = ()  # roles; without any, the rows are in file order
    skill_source: SkillSource = SkillSource.COLUMN
    options: ReadOptions = field(default_factory=ReadOptions)  # those that held in the end
    precedent: InferredOptions = field(default_factory=InferredOptions)
    time_is: str = ANSWERED  # or ASKED: the moment that `time` stamps
    unused: Mapping[str, str] = field(default_factory=dict)  # column → the flag that may suit it

    @property
    def own_columns(self) -> list[str]:
        """Those of the table that --known-before and --known-after named."""
        return [name for name in self.table if name.startswith((BEFORE, AFTER))]

    @property
    def scored(self) -> np.ndarray:
        """[responses]: which ones a model is trained and scored on.

        The others follow a response of their own bundle, or may be copies. They are history only.
        """
        if "scored" in self.table:
            return self.table["scored"].to_numpy()
        return np.ones(len(self.table), dtype=bool)

    @property
    def order(self) -> str:
        """In words, for the user."""
        names = [self.columns.get(role, role) for role in self.ordered_by]
        return f"by {', then '.join(names)}" if names else "file order"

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
