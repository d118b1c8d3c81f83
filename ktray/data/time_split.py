"""The split of `--test-after`: earlier responses train and validate, and later ones test."""

import contextlib
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import without_unused
from ktray.data.dates import moments, without_gaps
from ktray.data.interactions import Interactions
from ktray.data.spans import spans
from ktray.errors import InputError

VALID_SHARE = 0.2  # of the responses up to the date
PARTS = ("training", "validation", "test")


@dataclass(frozen=True)
class TimeSplit:
    """A student's history runs from training through validation to the test. Any may be empty."""

    after: str
    valid_after: str
    trained: np.ndarray  # [students]: how many of their first responses train
    known: np.ndarray  # [students]: how many were given up to the date

    @classmethod
    def of(cls, interactions: Interactions, after: str) -> Self:
        times, later = later_than(interactions, after, "--test-after")
        earlier = np.sort(times[~later & pd.notna(times)])
        if not len(earlier) or earlier[0] == earlier[-1]:
            raise InputError(
                f"{_span(times)}, so --test-after {after} leaves nothing to train and validate "
                "on. Give a later one."
            )
        # Responses of one moment stay together, and the last moment always validates.
        last = min(int(len(earlier) * (1 - VALID_SHARE)), earlier.searchsorted(earlier[-1])) - 1
        masks = ~(times > earlier[last]), ~later  # A student without any time only trains.
        trained, known = (np.add.reduceat(m, interactions.offsets[:-1], dtype=int) for m in masks)
        return cls(after, _show(earlier[last]), trained, known)

    def parts(self, interactions: Interactions) -> np.ndarray:
        """[responses]: an index into `PARTS`."""
        lengths = np.diff(interactions.offsets)
        counts = np.stack([self.trained, self.known - self.trained, lengths - self.known], 1)
        return np.tile(np.arange(3, dtype=np.int8), len(lengths)).repeat(counts.ravel())

    def past(self, interactions: Interactions) -> Interactions:
        """The log as it was on the date. Not even an id that came later is left in it."""
        table = interactions.table.iloc[spans(interactions.offsets[:-1], self.known)]
        ids = {name: without_unused(table[name].array) for name in table.select_dtypes("category")}
        return replace(interactions, table=table.assign(**ids).reset_index(drop=True))

    def describe(self, interactions: Interactions) -> str:
        scored_parts = self.parts(interactions)[interactions.scored]
        training, valid, test = np.bincount(scored_parts, minlength=3)
        return (
            f"Responses: {training:,} training (up to {self.valid_after}), {valid:,} validation, "
            f"{test:,} test (after {self.after})."
        )

    def column(self, interactions: Interactions) -> pd.Categorical:
        """In the words of the column `split` of stored predictions."""
        return pd.Categorical.from_codes(self.parts(interactions), ["train", "valid", "test"])


def later_than(interactions: Interactions, after: str, flag: str) -> tuple[np.ndarray, np.ndarray]:
    """Give each response's time, and whether it is later than a date or a number of the log's own.

    A response without a time is placed with the student's previous one.
    """
    cut = parse_moment(after, flag)
    times = moments(interactions)
    if times is None:
        raise InputError(f"{flag} needs times, and the log has none. Check --time-column.")
    if isinstance(cut, float) and interactions.table["time"].dtype.kind != "M":
        times = interactions.table["time"].to_numpy()
    times = without_gaps(times, interactions.table)
    if (times.dtype.kind == "M") == isinstance(cut, float):
        wanted = "date such as 2025-04-01" if isinstance(cut, float) else "number in that range"
        raise InputError(f"{_span(times)}, so {flag} must be a {wanted}.")
    if not (later := times > cut).any():
        raise InputError(f"{_span(times)}, so no response is later. Give an earlier {flag}.")
    return times, later


def parse_moment(text: str, flag: str) -> np.datetime64 | float:
    if re.fullmatch(r"-?\d+(\.\d*)?", text):
        return float(text)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        return np.datetime64(in_utc)
    raise InputError(f"{flag} is {text!r}. Give a date such as 2025-04-01 or 2025-04-01T12:00.")


def _span(times: np.ndarray) -> str:
    times = times[pd.notna(times)]
    return f"The log's times run from {_show(times.min())} to {_show(times.max())}"


def _show(time: np.generic) -> str:
    return str(time.astype("datetime64[s]") if time.dtype.kind == "M" else time)
