"""Find the columns of --known-before that leak the answer of their own row.

A row's *residual* is its outcome less its item's and its student's success rates. A column that is
really known before an answer can depend only on the item, the student or the earlier answers. In
the first two cases it explains nothing of the residual. In the third, it says at least as much
about the previous answer as about this one. So a column leaks if it explains much of this row's
residual and far less of the previous row's, as the number of hints taken does.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import coded_rows, outcome_residuals
from ktray.data.interactions import Interactions
from ktray.data.options import BEFORE

_SAMPLE_ROWS = 500_000
_QUANTILE_BINS = 10
_MIN_ROWS = 50  # With fewer rows, a pattern may well be chance.
_CHANCE_MARGIN = 4  # in standard deviations

# A column leaks if it explains more than this share of the variance of its own row's residual, and
# more than this many times the share that it explains for the previous row.
_LEAK_VARIANCE_SHARE = 0.05
_LEAK_RATIO_TO_PREVIOUS = 3


def leaky_columns(interactions: Interactions) -> list[str]:
    """Return a message for each column of --known-before that gives away its own row's answer."""
    table = interactions.table.iloc[:_SAMPLE_ROWS]
    columns = [name for name in table if name.startswith(BEFORE)]
    if not columns:
        return []
    rows = coded_rows(table)
    items = rows["item"].to_numpy(np.intp) + 1  # An empty cell has the code −1.
    students = rows["student"].to_numpy(np.intp) + 1
    residuals = outcome_residuals(rows)

    messages = []
    for column in columns:
        bins = _bin_values(table[column])
        if _is_constant_within_groups(bins, items) or _is_constant_within_groups(bins, students):
            continue  # An attribute of the item or of the student cannot depend on one answer.
        share_of_same_row = _variance_explained(bins, residuals)
        share_of_previous_row = _variance_explained(bins[1:], residuals[:-1])
        threshold = max(_LEAK_VARIANCE_SHARE, _LEAK_RATIO_TO_PREVIOUS * share_of_previous_row)
        if share_of_same_row > threshold:
            messages.append(
                f"{column.removeprefix(BEFORE)!r} gives away its own row's answer: it explains "
                f"{share_of_same_row:.0%} of the variance that the item and the student leave "
                "unexplained. So it is known only with the answer, as hints and durations are. "
                "Name it with --known-after."
            )
    return messages


def _bin_values(column: pd.Series) -> np.ndarray:
    """Return a [rows] bin number for each cell. Bin 0 holds the empty cells.

    Each category is a bin. So is each number if there are few, and otherwise each decile.
    """
    if column.dtype == "category":
        return column.array.codes.astype(np.intp) + 1
    if column.nunique() > _QUANTILE_BINS:
        column = np.ceil(column.rank(method="min", pct=True) * _QUANTILE_BINS)
    codes, _ = pd.factorize(column)
    return codes + 1


def _is_constant_within_groups(bins: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether all rows of each group, such as an item, are in one bin. Both are [rows].

    That is trivially so for a group of one row, so the answer is False unless enough rows belong
    to a group that has already occurred.
    """
    group_count = np.count_nonzero(np.bincount(groups))
    repeating_rows = len(groups) - group_count
    if repeating_rows < _MIN_ROWS:
        return False
    # Take any one bin of each group, here the last written, and compare all its rows with that.
    last_bin_of_group = np.zeros(groups.max() + 1, dtype=bins.dtype)
    last_bin_of_group[groups] = bins
    return bool((last_bin_of_group[groups] == bins).all())


def _variance_explained(bins: np.ndarray, values: np.ndarray) -> float:
    """Return the share of the variance of `values` that lies between bins, beyond chance.

    Both arguments are [rows]. This is the R² of a one-way ANOVA, less the most that chance is
    likely to give, so it may be negative. R² equals the chi-squared statistic over the row count.
    """
    if len(values) < _MIN_ROWS or values.var() == 0:
        return 0.0
    counts = np.bincount(bins)
    centred_sums = np.bincount(bins, weights=values - values.mean())
    chi_squared = (centred_sums**2 / np.maximum(counts, 1)).sum() / values.var()

    # By chance, a chi-squared statistic with k degrees of freedom has mean k and variance 2k.
    degrees_of_freedom = np.count_nonzero(counts) - 1
    margin = _CHANCE_MARGIN * np.sqrt(2 * degrees_of_freedom)
    return float(chi_squared - degrees_of_freedom - margin) / len(values)
