"""The time and the user's own columns, as the numbers that a model is given."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ktray.data.breaks import Breaks, visible_breaks
from ktray.data.interactions import Interactions
from ktray.data.moments import unit_since_1970
from ktray.data.options import ASKED

TIME = "time"
# A log of plain numbers whose usual gap is longer than this is taken to count in smaller units.
_LONGEST_USUAL_GAP = 300


@dataclass(frozen=True, kw_only=True)
class FeatureColumn:
    """A time is known `before` the answer if it is that of asking."""

    name: str
    kind: Literal["time", "number", "category"]
    known: Literal["before", "after"]
    categories: tuple[str, ...] = ()  # They count from 1, and 0 stands for any other.
    per_second: int = 0  # of a time in plain numbers; 0 for dates, and for counts since 1970
    breaks: Breaks = Breaks.HALF_HOURS  # of a time; the default is that of formats 1 and 2

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        column = cls(**stored)
        return replace(column, categories=tuple(column.categories), breaks=Breaks(column.breaks))

    def to_dict(self) -> dict[str, Any]:
        """Saved sessions hold a hash of this, so a column of format 2 must gain no key."""
        stored = asdict(self)
        if self.breaks == Breaks.HALF_HOURS:
            del stored["breaks"]
        return stored

    @cached_property
    def indices(self) -> dict[str, int]:
        return {category: index for index, category in enumerate(self.categories, 1)}

    def read(self, table: pd.DataFrame) -> np.ndarray:
        """[responses] float64 from the table of `Interactions`; NaN where it has nothing."""
        name = TIME if self.kind == "time" else f"{self.known}:{self.name}"
        return self.encode(table[name]) if name in table else np.full(len(table), np.nan)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Seconds, the numbers themselves, or each category's index."""
        if self.kind == "category":
            own = cells.astype("category").array
            indices = [self.indices.get(category, 0) for category in own.categories.tolist()]
            return np.append(indices, np.nan)[own.codes]  # a gap's code is −1
        if cells.dtype.kind == "M":
            return (cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        numbers = cells.to_numpy(np.float64)
        return numbers if self.kind == "number" else self.seconds(numbers)

    def seconds(self, numbers: np.ndarray) -> np.ndarray:
        return numbers / (self.per_second or unit_since_1970(numbers) or 1)


def feature_columns(interactions: Interactions, rows: np.ndarray) -> tuple[FeatureColumn, ...]:
    """The time, if there is one, and then the user's columns with the categories of these rows."""
    table, columns = interactions.table, []
    if TIME in table:
        asked = interactions.time_is == ASKED
        time = FeatureColumn(
            name=TIME,
            kind="time",
            known="before" if asked else "after",
            per_second=_per_second(interactions),
        )
        columns.append(replace(time, breaks=visible_breaks(interactions, rows, time.read(table))))
    for column in interactions.own_columns:
        known: Any
        known, _, name = column.partition(":")
        if isinstance(cells := table[column].array, pd.Categorical):
            met = np.bincount(cells.codes[rows].astype(np.intp) + 1, minlength=1)[1:]
            categories = tuple(sorted(cells.categories[np.flatnonzero(met)]))
            columns.append(
                FeatureColumn(name=name, kind="category", known=known, categories=categories)
            )
        else:
            columns.append(FeatureColumn(name=name, kind="number", known=known))
    return tuple(columns)


def _per_second(interactions: Interactions) -> int:
    """Milliseconds taken for seconds would end a session at each answer, and show its duration."""
    times = interactions.table[TIME].to_numpy()
    if times.dtype.kind == "M" or unit_since_1970(times):
        return 0
    gaps = np.delete(np.diff(times), interactions.offsets[1:-1] - 1)
    usual, unit = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 0, 1
    while usual > _LONGEST_USUAL_GAP * unit and unit < 10**9:
        unit *= 1000
    return unit
