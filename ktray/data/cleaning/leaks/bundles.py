"""Responses that were handed in together.

In service, no answer of a bundle is known when another of it is asked. So only a bundle's first
response is trained and scored on. The others are history for what follows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import date_seconds, has_minutes, is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import as_previous, coded_rows, sample_of_students
from ktray.data.cleaning.log import Log
from ktray.data.readers.columns import NONE
from ktray.errors import InputError

_SAMPLE = 100_000  # rows
_FEWEST_TIED = 0.01  # as a share of the rows
_LEAST_CORRELATION = 0.05
_CONTRAST = 0.25  # of correlation
_CLOSE = 1.0  # seconds
_LONGEST_USUAL_BUNDLE = 50


def score_one_of_each_bundle(log: Log) -> None:
    """Take the bundles of a sorted log from its column, or else from its times."""
    if log.reading.bundle_column == NONE:
        return
    is_named = log.reading.bundle_column is not None
    if is_named and "bundle" not in log.frame and "bundle_column" not in log.reading.remembered:
        raise InputError(
            f"{log.source} has no column {log.reading.bundle_column!r}. Check --bundle-column."
        )
    if "bundle" in log.frame:
        followers = _followers_by_column(log)
        source = f"by the column {log.columns.get('bundle', 'bundle')!r}"
    elif log.reading.merges_copies:  # Otherwise a log's copies would be taken for bundles.
        followers = _followers_by_time(log)
        source = "by their times"
    else:
        return
    log.leave_unscored(followers)
    log.note_unscored(
        f"were handed in together with an earlier one, {source}",
        "If each was answered alone, give --bundle-column none.",
    )


def _followers_by_column(log: Log) -> np.ndarray:
    rows = coded_rows(log.frame).assign(bundle=log.codes("bundle"))
    is_in_bundle = rows["bundle"].to_numpy() >= 0
    follows_member = as_previous(rows, ["student", "bundle"]) & is_in_bundle
    _refuse_endless_bundles(log, follows_member)
    if "item" in log.frame:
        follows_member &= ~_begins_another_sitting(rows, follows_member)
    # Other rows may stand between the members, in a moment that was sorted by something else.
    heads = rows[~follows_member & is_in_bundle]
    is_follower = follows_member.copy()
    is_follower[heads.index[heads.duplicated(["moment", "bundle"])]] = True

    return np.flatnonzero(is_follower)


def _refuse_endless_bundles(log: Log, follows_member: np.ndarray) -> None:
    """A column that was recognised by its name may hold a whole course."""
    is_guessed = log.reading.bundle_column is None
    if is_guessed and follows_member.sum() > _LONGEST_USUAL_BUNDLE * (~follows_member).sum():
        raise InputError(
            f"By the column {log.columns.get('bundle')!r} of {log.source}, dozens of answers "
            "were handed in at once, and only one of each such bundle could be scored. If so, name "
            "it with --bundle-column. If not, give --bundle-column none."
        )


def _begins_another_sitting(rows: pd.DataFrame, follows_member: np.ndarray) -> np.ndarray:
    """Mark where a student takes the same bundle again at once: a later time repeats an item."""
    is_later = follows_member & ~as_previous(rows, ["moment"])
    run = np.cumsum(~follows_member)
    has_later_rows = np.bincount(run, is_later)[run] > 0
    attempt = np.zeros(len(rows), dtype=np.int32)
    attempt[has_later_rows] = (
        rows[has_later_rows].groupby([run[has_later_rows], "item"], sort=False).cumcount()
    )
    return is_later & (attempt > np.roll(attempt, 1))


def _followers_by_time(log: Log) -> np.ndarray:
    """Find bundles by their times, if those rows are frequent and alike enough to raise a score."""
    if "time" not in log.frame:
        return np.zeros(0, dtype=int)
    follows = log.reading.follows
    were_bundles = follows is not None and follows.ties_are_bundles
    rows = coded_rows(log.frame)
    sample = sample_of_students(rows, _SAMPLE)
    if _close_answers_agree(log, sample):
        seconds = date_seconds(log.frame["time"].to_numpy())
        assert seconds is not None
        is_follower = _is_close(rows, seconds)
    elif is_fine_clock(log.frame) and (were_bundles or _ties_agree(sample)):
        is_follower = _is_tied(rows)
    else:
        return np.zeros(0, dtype=int)
    log.sets = replace(log.sets, ties_are_bundles=True)
    return np.flatnonzero(is_follower)


def _ties_agree(rows: pd.DataFrame) -> bool:
    """On a fine clock, a student who answers two questions at one time handed both in at once."""
    is_tied = _is_tied(rows)
    if is_tied.mean() < _FEWEST_TIED:
        return False
    agreement = Agreement.with_previous(rows, is_tied)
    disagreement = replace(agreement, correlation=-agreement.correlation)
    return bool(agreement.exceeds(_LEAST_CORRELATION) | disagreement.exceeds(_CONTRAST))


def _close_answers_agree(log: Log, rows: pd.DataFrame) -> bool:
    """Tell whether answers within a second agree far more than other neighbours do.

    This finds bundles whose rows were stamped one by one, or on a clock of minutes.
    """
    seconds = date_seconds(log.frame["time"].to_numpy()[rows.index])
    if seconds is None or not has_minutes(seconds):
        return False
    is_close = _is_close(rows, seconds)
    is_apart = as_previous(rows, ["student"]) & ~is_close
    if min(is_close.mean(), is_apart.mean()) < _FEWEST_TIED:
        return False
    usual = max(Agreement.with_previous(rows, is_apart).correlation.item(), 0)
    return bool(Agreement.with_previous(rows, is_close).exceeds(usual + _CONTRAST))


def _is_tied(rows: pd.DataFrame) -> np.ndarray:
    return as_previous(rows, ["moment"]) & rows["is_timed"].to_numpy()


def _is_close(rows: pd.DataFrame, seconds: np.ndarray) -> np.ndarray:
    return as_previous(rows, ["student"]) & (np.diff(seconds, prepend=np.nan) <= _CLOSE)
