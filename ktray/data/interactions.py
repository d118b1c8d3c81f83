"""The one table that every source becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

SKILL_SEPARATOR = "~~"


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
    | `fold` | int8 | only when the source has one; −1 is the test |
    """

    table: pd.DataFrame
    skill_names: Mapping[str, str] = field(default_factory=dict)
    layout: str = "table"
    columns: Mapping[str, str] = field(default_factory=dict)  # role → the source's column
    dropped: Mapping[str, int] = field(default_factory=dict)  # reason → rows
    merged: Mapping[str, int] = field(default_factory=dict)  # reason → rows

    @property
    def students(self) -> pd.Index:
        return self.table["student"].cat.categories

    @cached_property
    def offsets(self) -> np.ndarray:
        """[students + 1]: student s has the rows from `offsets[s]` up to `offsets[s + 1]`."""
        codes = self.table["student"].array.codes
        starts = np.searchsorted(codes, np.arange(len(self.students), dtype=codes.dtype))
        return np.append(starts, len(codes))
