"""Split a log by time, for `--test-after`: earlier responses train and validate, later ones test.

Of the responses up to the date, the latest fifth validate. Unlike in the usual split by student,
one student can have responses in all three parts. Student s has the rows
`offsets[s] : offsets[s + 1]` of the log's table, in the order answered.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import without_unused_categories
from ktray.data.dates import fill_missing_times, response_times
from ktray.data.interactions import Interactions
from ktray.data.spans import spans
from ktray.errors import InputError

VALID_SHARE = 0.2  # of the responses up to the date
PARTS = ("training", "validation", "test")


@dataclass(frozen=True)
class TimeSplit:
    """Where each student's history is cut into training, validation and test responses.

    Student s trains on the first `training_lengths[s]` responses, validates from there up to
    `lengths_before_test[s]`, and tests on the rest. Any of the three parts may be empty.
    """

    after: str  # the value of --test-after
    valid_after: str  # the time of the last training response
    training_lengths: np.ndarray  # [students]: the number of training responses
    lengths_before_test: np.ndarray  # [students]: the number of responses up to `after`

    @classmethod
    def of(cls, interactions: Interactions, after: str) -> Self:
        """Split the log at `after`, a date or a number. Refuse a split with an empty part."""
        times, is_test = later_than(interactions, after, "--test-after")
        earlier_times = np.sort(times[~is_test & pd.notna(times)])
        has_two_distinct_times = len(earlier_times) > 0 and earlier_times[0] != earlier_times[-1]
        if not has_two_distinct_times:
            raise InputError(
                f"{describe_time_range(times)}, so --test-after {after} leaves nothing to train "
                "and validate on. Give a later one."
            )

        # The cut is a time, so responses of the same time stay together. The latest time always
        # validates, so that validation is never empty.
        wanted_count = int(len(earlier_times) * (1 - VALID_SHARE))
        count_before_latest_time = earlier_times.searchsorted(earlier_times[-1])
        last_training_time = earlier_times[min(wanted_count, count_before_latest_time) - 1]
        # Unlike `<=`, this is true of a missing time, so a student without times only trains.
        is_training = ~(times > last_training_time)

        first_rows = interactions.offsets[:-1]
        return cls(
            after=after,
            valid_after=format_time(last_training_time),
            training_lengths=np.add.reduceat(is_training, first_rows, dtype=int),
            lengths_before_test=np.add.reduceat(~is_test, first_rows, dtype=int),
        )

    def parts(self, interactions: Interactions) -> np.ndarray:
        """Return each response's part, as [responses] int8 indices into `PARTS`."""
        lengths = np.diff(interactions.offsets)
        valid_counts = self.lengths_before_test - self.training_lengths
        test_counts = lengths - self.lengths_before_test
        # [students, parts]
        counts = np.stack([self.training_lengths, valid_counts, test_counts], axis=1)
        # 0, 1, 2 for each student, each repeated as often as that student has responses in it.
        part_indices = np.tile(np.arange(len(PARTS), dtype=np.int8), len(lengths))
        return part_indices.repeat(counts.ravel())

    def past(self, interactions: Interactions) -> Interactions:
        """Return the log without its test responses, and without the ids that only those have."""
        table = interactions.table.iloc[spans(interactions.offsets[:-1], self.lengths_before_test)]
        text_columns = {
            name: without_unused_categories(table[name].array)
            for name in table.select_dtypes("category")
        }
        return replace(interactions, table=table.assign(**text_columns).reset_index(drop=True))

    def describe(self, interactions: Interactions) -> str:
        """Say in a sentence how many responses each part has, and at which times they are cut.

        Only scored responses are counted: those that enter the loss and the metrics.
        """
        scored_parts = self.parts(interactions)[interactions.scored]
        training, valid, test = np.bincount(scored_parts, minlength=len(PARTS))
        return (
            f"Responses: {training:,} training (up to {self.valid_after}), {valid:,} validation, "
            f"{test:,} test (after {self.after})."
        )

    def split_labels(self, interactions: Interactions) -> pd.Categorical:
        """Label each response "train", "valid" or "test", as stored predictions do in `split`."""
        return pd.Categorical.from_codes(self.parts(interactions), ["train", "valid", "test"])


def later_than(interactions: Interactions, after: str, flag: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each response's time, and a mask of those later than `after`. There must be some."""
    times, cutoff = times_and_cutoff(interactions, after, flag)
    is_later = times > cutoff
    if not is_later.any():
        raise InputError(
            f"{describe_time_range(times)}, so no response is later. Give an earlier {flag}."
        )
    return times, is_later


def times_and_cutoff(
    interactions: Interactions, text: str, flag: str
) -> tuple[np.ndarray, np.datetime64 | float]:
    """Return each response's time and the moment that a flag names, both as dates or as numbers.

    `text` is a date, or a number in the unit of the log's numeric times. `flag` names it in
    errors. A response without a time takes that of the student's previous response.
    """
    cutoff = _parse_cutoff(text, flag)
    cutoff_is_number = isinstance(cutoff, float)
    times = response_times(interactions)
    if times is None:
        raise InputError(f"{flag} needs times, and the log has none. Check --time-column.")
    time_column = interactions.table["time"]
    if cutoff_is_number and time_column.dtype.kind != "M":  # "M" is NumPy's kind for datetimes.
        # `response_times` turns Unix times into datetimes, but a number is compared with numbers.
        times = time_column.to_numpy()
    times = fill_missing_times(times, interactions.table)

    times_are_numbers = times.dtype.kind != "M"
    if times_are_numbers != cutoff_is_number:
        expected = "number in that range" if times_are_numbers else "date such as 2025-04-01"
        raise InputError(f"{describe_time_range(times)}, so {flag} must be a {expected}.")
    return times, cutoff


def _parse_cutoff(text: str, flag: str) -> np.datetime64 | float:
    """Parse a flag's value as a number, or as an ISO date, which is converted to UTC."""
    if re.fullmatch(r"-?\d+(\.\d*)?", text):
        return float(text)
    try:
        cutoff = datetime.fromisoformat(text)
        if cutoff.tzinfo:
            cutoff = cutoff.astimezone(UTC).replace(tzinfo=None)
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}. Give a date such as 2025-04-01 or 2025-04-01T12:00."
        ) from None
    return np.datetime64(cutoff)


def describe_time_range(times: np.ndarray) -> str:
    """Begin a sentence with the earliest and the latest of a log's times."""
    times = times[pd.notna(times)]
    return f"The log's times run from {format_time(times.min())} to {format_time(times.max())}"


def format_time(time: np.generic) -> str:
    """Write a datetime to the second, and a number as it is."""
    return str(time.astype("datetime64[s]") if time.dtype.kind == "M" else time)
