"""`Interactions` is the cleaned table of responses that every kind of log becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property

import numpy as np
import pandas as pd

from ktray.data.options import AFTER, ANSWERED, BEFORE, ReadOptions

SKILL_SEPARATOR = "~~"  # joins the skills of one response, as in `a~~b`
NO_SKILL = "(unknown)"  # stands in for the skill of an item that must be predicted but has none


class CleaningRules(IntEnum):
    """The version of the cleaning rules. A run reads all logs by the version it was made with."""

    # The rules of the older ktray that wrote run folders of format 1 and 2. They do less about
    # copied rows, rows of the same time, answers handed in together, and the spelling of ids.
    FORMAT_2 = 2
    CURRENT = 3


class SkillSource(StrEnum):
    """Where a log's skills come from.

    Stored runs have the text of `ITEMS` as the name of their skill column, so it must not change.
    """

    COLUMN = "a column"
    ITEM_TABLE = "the item table"
    ITEMS = "the items"
    TRAINING = "those that the items had in training"


@dataclass(frozen=True, kw_only=True)
class InferredOptions:
    """What cleaning inferred about a model's training data, stored with the model.

    A log that the model scores later may be too small to show these things, such as whether
    01/02/2025 has the day first. It is then read in the same way as the training data.
    """

    # The source's column of outcomes, to which a remembered --pass-mark applies.
    outcome_column: str | None = None
    # The lowest few outcomes that --pass-mark or --correct-values made wrong.
    wrong_outcomes: tuple[str, ...] = ()
    # The column of the --items table on which it was joined to the log.
    item_key: str | None = None
    # Whether dates have the day before the month. None if the data did not show it.
    day_first: bool | None = None
    # The items whose rows were dropped because the --items table has no skill for them.
    items_without_skills: tuple[str, ...] = ()
    # The user columns that hold categories. The others hold numbers.
    categorical: tuple[str, ...] = ()
    # Whether a row's time is when the question was `ASKED` or when it was `ANSWERED`.
    time_is: str = ANSWERED
    # Whether a four-line file lists the skills before the items. None for other formats.
    skills_first: bool | None = None
    # Whether the times are dates or Unix times, and not plain numbers.
    has_dates: bool = False
    # Whether the file ran from the newest answer to the oldest.
    newest_first: bool = False
    # The names of the patterns of copied rows that were merged.
    copy_patterns: tuple[str, ...] = ()
    # In a log without items, the pairs of an answer's skill and the skill of its copy.
    copied_skills: tuple[tuple[str, str], ...] = ()
    # The column within which rows of the same time were sorted by outcome, if they were.
    sorted_ties: str | None = None
    # Whether a student's rows of the same time were taken as handed in together.
    ties_are_bundles: bool = False
    # The default is for stored runs that do not name their rules.
    rules: CleaningRules = CleaningRules.FORMAT_2


@dataclass(frozen=True, kw_only=True)
class Interactions:
    """A cleaned log, with a record of how it was read.

    `table` has one row for each response, grouped by student and in the order answered.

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

    `row` counts from 0 within each file. In a table it counts the rows below the header, including
    dropped rows but not empty lines, so `pandas.read_csv(file).iloc[row]` is the response (and
    `frame.iloc[row]` for a DataFrame). In a format with a whole history on one line, it counts the
    answers through the file. A merged response has the row of its first copy.
    """

    table: pd.DataFrame
    skill_names: Mapping[str, str] = field(default_factory=dict)  # skill id → name
    layout: str = "table"  # the name of the kind of export that was recognised
    columns: Mapping[str, str] = field(default_factory=dict)  # role → the source's column
    dropped: Mapping[str, int] = field(default_factory=dict)  # reason → rows
    merged: Mapping[str, int] = field(default_factory=dict)  # reason → rows
    # file → train, valid or test, if split
    split_of_file: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what reading decided for the user, one sentence each
    warnings: tuple[str, ...] = ()  # from reading; `audit` adds those that the table shows
    ordered_by: tuple[str, ...] = ()  # the roles sorted by; without any, rows are in file order
    skill_source: SkillSource = SkillSource.COLUMN
    options: ReadOptions = field(default_factory=ReadOptions)  # the flags that were applied
    # for reading later logs
    inferred_options: InferredOptions = field(default_factory=InferredOptions)
    time_is: str = ANSWERED  # or ASKED: the moment that `time` records
    unused: Mapping[str, str] = field(default_factory=dict)  # column → the flag that may suit it

    @property
    def user_columns(self) -> list[str]:
        """The table's user columns, which --known-before and --known-after named."""
        return [name for name in self.table if name.startswith((BEFORE, AFTER))]

    @property
    def scored(self) -> np.ndarray:
        """A [responses] mask of the responses that count in the loss and the metrics.

        The others are only a model's input for later predictions. They were handed in together with
        an earlier response, or may be copies of one, so that its outcome would give theirs away.
        """
        if "scored" in self.table:
            return self.table["scored"].to_numpy()
        return np.ones(len(self.table), dtype=bool)

    @property
    def order(self) -> str:
        """The order of the rows in words, such as "by timestamp" or "file order"."""
        if not self.ordered_by:
            return "file order"
        # `ordered_by` has ktray's names, such as "time". The user knows the file's names.
        names = [self.columns.get(role, role) for role in self.ordered_by]
        return "by " + ", then ".join(names)

    @property
    def students(self) -> pd.Index:
        """The student ids, in the order of the table."""
        return self.table["student"].cat.categories

    @cached_property
    def skills(self) -> list[str]:
        """The distinct skill ids, sorted. A cell such as `a~~b` counts as `a` and `b`."""
        skills: set[str] = set()
        for skill_set in self.table["skill"].cat.categories.tolist():
            skills.update(skill_set.split(SKILL_SEPARATOR))
        return sorted(skills)

    @cached_property
    def offsets(self) -> np.ndarray:
        """[students + 1] row numbers: student s has the rows `offsets[s] : offsets[s + 1]`."""
        codes = self.table["student"].array.codes
        first_rows = np.searchsorted(codes, np.arange(len(self.students), dtype=codes.dtype))
        return np.append(first_rows, len(codes))
