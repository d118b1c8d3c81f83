"""Find responses that were handed in together, and score only the first of each such bundle.

    student  item  time      correct
    ann      q1    10:04:31  0        scored
    ann      q2    10:04:31  0        unscored: handed in with q1
    ann      q3    10:04:31  0        unscored: handed in with q1
    ann      q4    10:09:12  1        scored

The questions of a bundle, such as three on one reading passage, tend to go right or wrong together.
A model that reads the log in order would use the outcome of q1 to predict q2. In service it cannot,
since q1 has no answer yet when q2 is asked. So the *followers*, which are all but the first of a
bundle, are left *unscored*: a model reads them as history for what comes later, but they do not
count in the loss or the metrics.

A bundle column decides, if the log has one. Otherwise the evidence is that rows with the same time,
or within a second of each other, are frequent and have related outcomes.

`rows` is the log as integer codes, from `coded_rows`. Its column `moment` is equal for one
student's rows with the same time. Two or more such rows are a *tie*.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import is_fine_clock, is_precise_to_minutes, unix_seconds
from ktray.data.cleaning.leaks.coded_rows import coded_rows, equals_previous_row, sample_of_students
from ktray.data.cleaning.log import Log
from ktray.data.readers.columns import NO_COLUMN
from ktray.errors import InputError

_SAMPLE_ROWS = 100_000
_MIN_SHARE_OF_ROWS = 0.01
_MIN_TIE_CORRELATION = 0.05
_MIN_NEGATIVE_TIE_CORRELATION = 0.25
_MIN_EXTRA_CORRELATION = 0.25  # of answers within a second, over that of other neighbours
_CLOSE_SECONDS = 1.0
_MAX_PLAUSIBLE_FOLLOWERS = 50  # per bundle, on average


def score_one_of_each_bundle(log: Log) -> None:
    """Leave unscored all but the first response of each bundle in a sorted log.

    Bundles come from the log's bundle column, or else from its times.
    """
    if log.reading.bundle_column == NO_COLUMN:  # --bundle-column none turns this step off.
        return
    _check_named_column_exists(log)
    if "bundle" in log.frame:
        followers = _followers_by_column(log)
        evidence = f"by the column {log.columns.get('bundle', 'bundle')!r}"
    elif log.reading.merges_copies:
        followers = _followers_by_time(log)
        evidence = "by their times"
    else:
        # Rows that store one answer twice were not merged. They share a time, and so would be
        # mistaken for bundles.
        return
    log.leave_unscored(followers)
    log.note_unscored(
        f"were handed in together with an earlier one, {evidence}",
        "If each was answered alone, give --bundle-column none.",
    )


def _check_named_column_exists(log: Log) -> None:
    """Refuse a --bundle-column that the log lacks, if the user gave the flag for this log.

    A trained model carries its training flags over to new logs. Those logs may lack the column.
    """
    name = log.reading.bundle_column
    is_named_by_user = name is not None and "bundle_column" not in log.reading.remembered
    if is_named_by_user and "bundle" not in log.frame:
        raise InputError(f"{log.source} has no column {name!r}. Check --bundle-column.")


def _followers_by_column(log: Log) -> np.ndarray:
    """List the rows that come after the first of their bundle, going by the bundle column."""
    rows = coded_rows(log.frame).assign(bundle=log.codes("bundle"))
    has_bundle = rows["bundle"].to_numpy() >= 0
    continues_bundle = equals_previous_row(rows, ["student", "bundle"]) & has_bundle
    _refuse_implausibly_long_bundles(log, continues_bundle)
    if "item" in log.frame:
        continues_bundle &= ~_begins_retake(rows, continues_bundle)

    # Rows with the same time may be in any order, such as the bundles A A B A. The last A begins a
    # new run of rows, but it still follows the first A.
    run_starts = rows[~continues_bundle & has_bundle]
    later_run_starts = run_starts.index[run_starts.duplicated(["moment", "bundle"])]
    is_follower = continues_bundle.copy()
    is_follower[later_run_starts] = True
    return np.flatnonzero(is_follower)


def _refuse_implausibly_long_bundles(log: Log, continues_bundle: np.ndarray) -> None:
    """Refuse a bundle column that was only guessed from its name, if its bundles are very long.

    Such a column may identify a whole course, and nearly the whole log would go unscored.

    `continues_bundle` [rows] marks the rows with the same student and bundle as the row before.
    """
    if log.reading.bundle_column is not None:
        return
    follower_count = continues_bundle.sum()
    bundle_count = len(continues_bundle) - follower_count
    if follower_count > _MAX_PLAUSIBLE_FOLLOWERS * bundle_count:
        raise InputError(
            f"By the column {log.columns.get('bundle')!r} of {log.source}, dozens of answers "
            "were handed in at once, and only one of each such bundle could be scored. If so, name "
            "it with --bundle-column. If not, give --bundle-column none."
        )


def _begins_retake(rows: pd.DataFrame, continues_bundle: np.ndarray) -> np.ndarray:
    """Mark the rows at which a student starts the same bundle again, straight after finishing it.

    The bundle id does not change there. The sign is an item that comes again at a later time: in
    q1 q2 q1 q2, the second q1 is marked. `continues_bundle` [rows] marks the rows with the same
    student and bundle as the row before.
    """
    has_later_time = continues_bundle & ~equals_previous_row(rows, ["moment"])
    run = np.cumsum(~continues_bundle)  # numbers the runs of rows with one student and bundle id
    # Counting attempts is slow, so it is done only in runs that have more than one time.
    run_has_several_times = np.bincount(run, has_later_time)[run] > 0
    attempt = np.zeros(len(rows), dtype=np.int32)  # how often the item came earlier in the run
    attempt[run_has_several_times] = (
        rows[run_has_several_times]
        .groupby([run[run_has_several_times], "item"], sort=False)
        .cumcount()
    )
    previous_attempt = np.roll(attempt, 1)
    return has_later_time & (attempt > previous_attempt)


def _followers_by_time(log: Log) -> np.ndarray:
    """List the rows that come after the first of their bundle, going by the times.

    The list is empty unless such rows are frequent and alike enough to raise a model's score.
    """
    no_rows = np.zeros(0, dtype=int)
    if "time" not in log.frame:
        return no_rows
    # A log that a trained model will score may be too small to prove that its ties are bundles, so
    # the finding from the model's training data counts too.
    training_log = log.reading.inferred_in_training  # None if this log is training data
    had_bundles_in_training = training_log is not None and training_log.ties_are_bundles
    rows = coded_rows(log.frame)
    sample = sample_of_students(rows, _SAMPLE_ROWS)

    if _close_answers_are_related(log, sample):
        seconds = unix_seconds(log.frame["time"].to_numpy())
        assert seconds is not None
        is_follower = _is_close_to_previous(rows, seconds)
    elif is_fine_clock(log.frame) and (had_bundles_in_training or _ties_are_related(sample)):
        # The clock is too precise for answers given in turn to share a time.
        is_follower = _ties_with_previous(rows)
    else:
        return no_rows
    log.inferred_options = replace(log.inferred_options, ties_are_bundles=True)
    return np.flatnonzero(is_follower)


def _ties_are_related(rows: pd.DataFrame) -> bool:
    """Tell whether neighbours with the same time are frequent, and their outcomes correlate.

    A strong negative correlation counts too, since it also gives the second outcome away.
    """
    is_tied = _ties_with_previous(rows)
    if is_tied.mean() < _MIN_SHARE_OF_ROWS:
        return False
    agreement = Agreement.with_previous_row(rows, is_tied)
    if agreement.correlates_at_least(_MIN_TIE_CORRELATION):
        return True
    disagreement = replace(agreement, correlation=-agreement.correlation)
    return bool(disagreement.correlates_at_least(_MIN_NEGATIVE_TIE_CORRELATION))


def _close_answers_are_related(log: Log, rows: pd.DataFrame) -> bool:
    """Tell whether answers within a second of each other agree far more than other neighbours do.

    This finds bundles whose rows got slightly different times as they were saved, and bundles in a
    log that records only whole minutes. `rows` may be a sample of the log's students.
    """
    seconds = unix_seconds(log.frame["time"].to_numpy()[rows.index])
    if seconds is None or not is_precise_to_minutes(seconds):
        return False
    is_close = _is_close_to_previous(rows, seconds)
    is_apart = equals_previous_row(rows, ["student"]) & ~is_close
    if min(is_close.mean(), is_apart.mean()) < _MIN_SHARE_OF_ROWS:
        return False
    apart_correlation = Agreement.with_previous_row(rows, is_apart).correlation.item()
    threshold = max(apart_correlation, 0) + _MIN_EXTRA_CORRELATION
    return bool(Agreement.with_previous_row(rows, is_close).correlates_at_least(threshold))


def _ties_with_previous(rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that have a time, and share it with the same student's previous row."""
    return equals_previous_row(rows, ["moment"]) & rows["is_timed"].to_numpy()


def _is_close_to_previous(rows: pd.DataFrame, seconds: np.ndarray) -> np.ndarray:
    """Mark the rows that come within a second of the same student's previous row."""
    gaps = np.diff(seconds, prepend=np.nan)
    return equals_previous_row(rows, ["student"]) & (gaps <= _CLOSE_SECONDS)
