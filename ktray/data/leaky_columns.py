"""Columns that are said to be known before an answer, but seem to come with it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import coded_rows, surprises
from ktray.data.interactions import Interactions
from ktray.data.options import BEFORE

_ROWS = 500_000  # enough to judge by
_BINS = 10
_MIN_ROWS = 50
_EXPLAINED = 0.05  # of the variance that the item and the student leave
_OWN_TO_PREVIOUS = 3


def leaky_columns(interactions: Interactions) -> Iterator[str]:
    """Describe each column of --known-before that tells its own row's answer.

    What is known beforehand belongs to the item, the student or the history.
    The first two explain nothing once their rates of success are taken out. The history says at
    least as much about the previous answer as about this one. Hints and durations do neither.
    """
    table = interactions.table.iloc[:_ROWS]
    if not (columns := [name for name in table if name.startswith(BEFORE)]):
        return
    rows = coded_rows(table)
    item = rows["item"].to_numpy(np.intp) + 1
    student = rows["student"].to_numpy(np.intp) + 1
    surprise = surprises(rows)
    for column in columns:
        bins = _binned(table[column])
        if _is_fixed_by(item, bins) or _is_fixed_by(student, bins):
            continue
        own, previous = _explained(bins, surprise), _explained(bins[1:], surprise[:-1])
        if own > max(_EXPLAINED, _OWN_TO_PREVIOUS * previous):
            name = column.removeprefix(BEFORE)
            yield (
                f"{name!r} gives away its own row's answer: it explains {own:.0%} of what the "
                "item and the student do not. So it is known only with the answer, as hints and "
                "durations are. Name it with --known-after."
            )


def _binned(column: pd.Series) -> np.ndarray:
    """[rows]: 0 for an empty cell, and else its category or the rank of its number, coarsely."""
    if column.dtype == "category":
        return column.array.codes.astype(np.intp) + 1
    ranks = column.rank(method="min", pct=True) if column.nunique() > _BINS else None
    return pd.factorize(column if ranks is None else np.ceil(ranks * _BINS))[0] + 1


def _is_fixed_by(groups: np.ndarray, bins: np.ndarray) -> bool:
    last = np.zeros(groups.max() + 1, dtype=bins.dtype)
    last[groups] = bins
    repeats = len(groups) - np.count_nonzero(np.bincount(groups))
    return bool(repeats >= _MIN_ROWS and (last[groups] == bins).all())


def _explained(bins: np.ndarray, values: np.ndarray) -> float:
    """The share of the variance between bins, less the most that chance is likely to give."""
    if len(values) < _MIN_ROWS or not values.var():
        return 0.0
    counts, sums = np.bincount(bins), np.bincount(bins, values - values.mean())
    freedom = np.count_nonzero(counts) - 1
    between = (sums**2 / np.maximum(counts, 1)).sum() / values.var()
    return float(between - freedom - 4 * np.sqrt(2 * freedom)) / len(values)
