"""A feature column turns the log's time, or a column that the user named, into numbers.

A time's *unit* is how many of the log's numbers make a second, such as 1000 for milliseconds.
*Format 2* stands for the runs that earlier versions of ktray stored (run formats 1 and 2). Their
models must still get their columns encoded as they were in training.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ktray.data.dates import (
    EARLIEST_UNIX_SECONDS,
    LATEST_UNIX_SECONDS,
    infer_unix_time_unit,
    seconds_since_1970,
    unix_time_units,
)
from ktray.data.interactions import CleaningRules, Interactions
from ktray.data.options import ASKED
from ktray.sequences.breaks import JUDGED_ROWS, Breaks, visible_breaks

TIME = "time"
# A log of plain numbers whose usual gap is longer than this is taken to count in smaller units.
_LONGEST_USUAL_GAP = 300
_LARGEST_COUNT = 2.0**63  # No clock counts further.
_NANOSECONDS_PER_SECOND = 10**9  # the smallest unit that a log may count in


@dataclass(frozen=True, kw_only=True)
class FeatureColumn:
    """How one column is encoded. It is settled in training, and stored with the model.

    `known` says whether a cell is known before the answer or only after it. A time is known
    `before` if the log stamps the question, and `after` if it stamps the answer.
    """

    name: str
    kind: Literal["time", "number", "category"]
    known: Literal["before", "after"]
    categories: tuple[str, ...] = ()  # They count from 1, and 0 stands for any other.
    per_second: int = 0  # how many of the log's numbers make a second of time; 1 for dates
    since_1970: bool = False  # whether the times are dates, or numbers that stand for dates
    breaks: Breaks = Breaks.HALF_HOURS  # of a time; the default is that of formats 1 and 2

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a column from its JSON form."""
        column = cls(**stored)
        return replace(column, categories=tuple(column.categories), breaks=Breaks(column.breaks))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, without the two keys that format 2 lacked if they have its values.

        A student's saved state holds a hash of this form, to tie it to its model. An added key
        would make the states of format 2 models invalid.
        """
        stored = asdict(self)
        if self.breaks == Breaks.HALF_HOURS:
            del stored["breaks"]
        if not self.since_1970:
            del stored["since_1970"]
        return stored

    @property
    def holds_dates(self) -> bool:
        """Whether it is a time that stands for dates. Format 2 marked that by storing no unit."""
        return self.kind == "time" and (self.since_1970 or self.per_second == 0)

    @cached_property
    def indices(self) -> dict[str, int]:
        """The index of each category, from 1."""
        return {category: index for index, category in enumerate(self.categories, 1)}

    def read(self, table: pd.DataFrame) -> np.ndarray:
        """Encode this column of an `Interactions` table: [responses] float64, NaN where empty."""
        name = TIME if self.kind == "time" else f"{self.known}:{self.name}"
        return self.encode(table[name]) if name in table else np.full(len(table), np.nan)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Convert cells to float64: a time to seconds, and a category to its index."""
        if self.kind == "category":
            labels = cells.astype("category").array
            indices = [self.indices.get(category, 0) for category in labels.categories.tolist()]
            return np.append(indices, np.nan)[labels.codes]  # An empty cell's code is −1.
        if self.kind == "number":
            return cells.to_numpy(np.float64)
        seconds = self.seconds(cells.to_numpy())
        if self.since_1970:
            seconds[self.is_impossible(seconds)] = np.nan
        return seconds

    def seconds(self, times: np.ndarray) -> np.ndarray:
        """Convert datetimes or numbers to seconds.

        Each time is converted on its own, so that it gives the same result in a whole log as in a
        single request. A Unix time in another unit than the column's is recognised by its size.
        """
        if times.dtype.kind == "M":
            seconds = seconds_since_1970(times)
        elif self.holds_dates:
            seconds = times / (self.per_second or 1)  # Format 2 stored the unit 0 for dates.
            # Finding a time's unit is slow, so it is done only where the date is implausible.
            implausible = np.flatnonzero(
                (seconds <= EARLIEST_UNIX_SECONDS) | (seconds >= LATEST_UNIX_SECONDS)
            )
            units = unix_time_units(times[implausible])
            has_unit = units > 0
            rescaled = implausible[has_unit]
            seconds[rescaled] = times[rescaled] / units[has_unit]
        else:
            seconds = times / self.per_second
        if self.since_1970:
            seconds[seconds == 0] = np.nan  # Programs write 0 where they have no date.
        return seconds

    def is_impossible(self, seconds: np.ndarray) -> np.ndarray:
        """Mark the times that are out of range. A missing time (NaN) is not marked.

        Dates must lie between 1989 and 2096, or from 1970 on for format 2. Other numbers must fit
        into an int64 in the log's own unit.
        """
        if self.holds_dates:
            earliest = EARLIEST_UNIX_SECONDS if self.since_1970 else 0
            return (seconds < earliest) | (seconds >= LATEST_UNIX_SECONDS)
        return np.abs(seconds) >= _LARGEST_COUNT / self.per_second


def feature_columns(interactions: Interactions, rows: np.ndarray) -> tuple[FeatureColumn, ...]:
    """Describe a log's time, if it has one, and then the user's columns.

    `rows` [responses] marks the responses outside the test. Only they decide a column's categories,
    and how much a model may see of the time since the previous answer (`breaks`).
    """
    table = interactions.table
    columns = []
    if TIME in table:
        time = _time_column(interactions)
        seconds = time.read(table.iloc[:JUDGED_ROWS])
        columns.append(replace(time, breaks=visible_breaks(interactions, rows, seconds)))
    columns += [_user_column(table[header], rows) for header in interactions.user_columns]
    return tuple(columns)


def _user_column(cells: pd.Series, rows: np.ndarray) -> FeatureColumn:
    """Describe a column named `before:NAME` or `after:NAME`, as a number or a category.

    Its categories are those that occur in the responses that the mask `rows` marks.
    """
    known: Any
    known, _, name = str(cells.name).partition(":")
    labels = cells.array
    if not isinstance(labels, pd.Categorical):
        return FeatureColumn(name=name, kind="number", known=known)
    # An empty cell's code is −1, so the codes are shifted by 1 and the first count is dropped.
    counts = np.bincount(labels.codes[rows].astype(np.intp) + 1, minlength=1)[1:]
    categories = tuple(sorted(labels.categories[np.flatnonzero(counts)]))
    return FeatureColumn(name=name, kind="category", known=known, categories=categories)


def _time_column(interactions: Interactions) -> FeatureColumn:
    """Settle the unit of the log's times, which the model then keeps for every later log."""
    column = FeatureColumn(
        name=TIME, kind="time", known="before" if interactions.time_is == ASKED else "after"
    )
    times = interactions.table[TIME].to_numpy()
    are_datetimes = times.dtype.kind == "M"
    if interactions.inferred_options.rules == CleaningRules.FORMAT_2:
        if are_datetimes or _share_one_epoch_unit(times):
            return column  # Format 2 stored no unit for dates.
    elif are_datetimes:
        # Datetimes far from the present, such as in 1970, are probably not real dates.
        are_real_dates = infer_unix_time_unit(seconds_since_1970(times)) == 1
        return replace(column, per_second=1, since_1970=are_real_dates)
    elif unit := infer_unix_time_unit(times):
        return replace(column, per_second=unit, since_1970=True)
    # The times are plain numbers, such as milliseconds since the student's first answer.
    return replace(column, per_second=_unit_by_gaps(times, interactions.offsets))


def _share_one_epoch_unit(times: np.ndarray) -> bool:
    """Tell whether all the numbers are dates since 1970, counted in the same unit."""
    units = unix_time_units(times)
    return bool(units[0] > 0 and (units == units[0]).all())


def _unit_by_gaps(times: np.ndarray, offsets: np.ndarray) -> int:
    """Guess how many of the log's units make a second, from the median gap within histories.

    The result is the smallest power of 1000 that makes that gap five minutes or less. If
    milliseconds were taken for seconds, a slow answer would look like a break of days. A model sees
    such breaks, so it would know how long an answer took before predicting it.

    `offsets` [students + 1] holds each student's first row in `times`.
    """
    gaps = np.delete(np.diff(times), offsets[1:-1] - 1)  # without those between two students
    gaps = gaps[gaps > 0]
    usual_gap = np.median(gaps) if len(gaps) else 0
    unit = 1
    while usual_gap > _LONGEST_USUAL_GAP * unit and unit < _NANOSECONDS_PER_SECOND:
        unit *= 1000
    return unit
