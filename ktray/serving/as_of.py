"""This module settles the moment that `ktray mastery` and `ktray predict --next` answer for.

That is the moment of `--at`, or else the last time of the whole log. So a student who has been
away for a month is shown as they are today, and not as they were when they left.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import without_unused_categories
from ktray.data.dates import response_times
from ktray.data.interactions import Interactions
from ktray.data.time_split import describe_time_range, format_time, times_and_cutoff
from ktray.errors import InputError
from ktray.mastery.last_time import row_of_last_time
from ktray.sequences.breaks import Breaks
from ktray.sequences.feature_columns import FeatureColumn
from ktray.serving.loading import LoadedExport


@dataclass(frozen=True)
class AsOf:
    """A moment, and the log as it stood then."""

    log: Interactions
    seconds: float = math.nan  # in the model's terms. NaN stands for each student's last response.
    description: str = "each student's last response"
    later_responses: int = 0  # how many have been left out of `log`

    @classmethod
    def of(cls, export: LoadedExport, log: Interactions, at: str | None) -> Self:
        """Settle the moment from the value of --at, which is a date, a number or None."""
        column = _time_column(export)
        if column is None and at is not None:
            raise InputError(
                f"--at needs times, and {export.notes.model} was trained on a log without any. "
                "Leave out --at, or train on a log with times."
            )
        if column is None:
            return cls(log)
        if at is None:
            return cls._last_time(column, log)
        return cls._chosen_time(column, log, at)

    @classmethod
    def for_next_answer(cls, export: LoadedExport, log: Interactions, at: str | None) -> Self:
        """Do as `of` does, but allow for a model whose predictions do not change with a wait."""
        as_of = cls.of(export, log, at)
        cause = _why_waiting_changes_nothing(export)
        if cause is None:
            return as_of
        if at is not None and not as_of.later_responses:
            raise InputError(
                f"--at {at} would change nothing, because {export.notes.model} {cause}. Leave it "
                "out, or see what has been forgotten by then with ktray mastery --at."
            )
        return cls(as_of.log, later_responses=as_of.later_responses)

    def describe(self) -> str:
        """Name the moment in a sentence, and count the responses that came after it."""
        sentence = f"The figures are as of {self.description}."
        if not self.later_responses:
            return sentence
        return f"{sentence} {self.later_responses:,} responses are later than --at, and left out."

    @classmethod
    def _last_time(cls, column: FeatureColumn, log: Interactions) -> Self:
        last_row = row_of_last_time(column, log)
        times = response_times(log)
        if last_row is None or times is None:
            return cls(log)
        description = f"{format_time(times[last_row])}, the log's last time"
        return cls(log, column.read(log.table)[last_row], description)

    @classmethod
    def _chosen_time(cls, column: FeatureColumn, log: Interactions, at: str) -> Self:
        times, cutoff = times_and_cutoff(log, at, "--at")
        if np.isnan(column.read(log.table)).all():
            raise InputError(
                "--at needs times, and the model was trained on dates, which this log lacks. "
                "Check --time-column."
            )
        is_later = times > cutoff
        if is_later[pd.notna(times)].all():
            raise InputError(
                f"{describe_time_range(times)}, so no response is as early as --at {at}. "
                "Give a later one."
            )
        seconds = column.seconds(np.array([cutoff]))
        if np.isnan(seconds).any() or column.is_impossible(seconds).any():
            raise InputError(f"{describe_time_range(times)}, and --at {at} is too far from them.")
        description = at if isinstance(cutoff, float) else format_time(cutoff)
        return cls(_without_rows(log, is_later), seconds[0], description, int(is_later.sum()))


def _time_column(export: LoadedExport) -> FeatureColumn | None:
    """Return the column that knows the unit of the model's times, or None if its log had none."""
    return next((column for column in export.vocabulary.columns if column.kind == "time"), None)


def _why_waiting_changes_nothing(export: LoadedExport) -> str | None:
    """Say why a model predicts the same whenever the next question is asked, or return None."""
    column = _time_column(export)
    if column is None or export.module.columns == 0:
        return "does not read times"
    if column.breaks == Breaks.HIDDEN:
        return "was trained without seeing the time since the previous answer (see --time-is)"
    return None


def _without_rows(log: Interactions, is_dropped: np.ndarray) -> Interactions:
    """Drop the responses that a mask marks, and the students and skills that then have none."""
    if not is_dropped.any():
        return log
    table = log.table[~is_dropped].reset_index(drop=True)
    ids = {name: without_unused_categories(table[name].array) for name in ("student", "skill")}
    return replace(log, table=table.assign(**ids))
