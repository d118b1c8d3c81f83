"""Measure how often the two rows of a suspected pair have the same outcome.

This is the evidence that tells copies from real answers. Suppose a detector has paired 1,000 rows
with an earlier row of the same question:

    first, second:   wrong, wrong   wrong, right   right, wrong   right, right
    copies                    400              1              0            599
    real retries              150            250             60            540

Copies agree nearly always, on wrong answers as well as on right ones. Real retries often differ,
and mostly by getting better.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import outcome_residuals

_AGREEMENTS_PER_CONFLICT = 16
_MIN_AGREEMENTS_FOR_PROOF = 10
_SIGNIFICANT_STANDARD_ERRORS = 5
# Learning shows if wrong-then-right is more than this many times as common as right-then-wrong.
_LEARNING_RATIO = 1.3


@dataclass(frozen=True)
class Agreement:
    """The outcomes of pairs of rows, counted for each group of pairs.

    Every field and property has the shape [groups]. Most callers have a single group, and use the
    one-element result as a truth value.
    """

    both_wrong: np.ndarray
    wrong_then_right: np.ndarray
    right_then_wrong: np.ndarray
    both_right: np.ndarray
    correlation: np.ndarray  # of the residuals that the item's and student's success rates leave

    @classmethod
    def of_pairs(
        cls, rows: pd.DataFrame, originals: pd.Series, groups: np.ndarray | None = None
    ) -> Self:
        """Count the outcomes of pairs of `rows`.

        `originals` maps the index label of each pair's second row to that of its first row.
        `groups` [pairs] numbers each pair's group from 0. By default, all are in one group.
        """
        if groups is None:
            groups = np.zeros(len(originals), dtype=np.intp)
        group_count = groups.max(initial=0) + 1
        first = rows.index.get_indexer(originals)
        second = rows.index.get_indexer(originals.index)

        # Each group has a 2 × 2 table of (first outcome, second outcome), stored as four cells.
        correct = rows["correct"].to_numpy()
        cells = 4 * groups + 2 * correct[first] + correct[second]
        counts = np.bincount(cells, minlength=4 * group_count).reshape(-1, 4)
        both_wrong, wrong_then_right, right_then_wrong, both_right = counts.T

        # A residual is an outcome minus what its item's and its student's success rates predict.
        # The correlation is their mean product over their mean square, which is 1 for copies.
        residuals = outcome_residuals(rows) if len(originals) else np.zeros(0)
        products = np.bincount(groups, residuals[first] * residuals[second], group_count)
        squares = np.bincount(
            groups, (residuals[first] ** 2 + residuals[second] ** 2) / 2, group_count
        )
        correlation = products / np.maximum(squares, 1e-9)
        return cls(both_wrong, wrong_then_right, right_then_wrong, both_right, correlation)

    @classmethod
    def with_previous_row(cls, rows: pd.DataFrame, is_second: np.ndarray) -> Self:
        """Count the pairs that each row marked by `is_second` makes with the row before it."""
        seconds = np.flatnonzero(is_second)
        return cls.of_pairs(rows, pd.Series(rows.index[seconds - 1], index=rows.index[seconds]))

    @property
    def pair_count(self) -> np.ndarray:
        return self.both_wrong + self.both_right + self.conflicts

    @property
    def conflicts(self) -> np.ndarray:
        """The number of pairs whose outcomes differ."""
        return self.wrong_then_right + self.right_then_wrong

    @property
    def rarer_agreements(self) -> np.ndarray:
        """The smaller of `both_wrong` and `both_right`.

        Where almost every answer is right, real answers agree too. So only the rarer way of
        agreeing counts as evidence.
        """
        return np.minimum(self.both_wrong, self.both_right)

    @property
    def nearly_all_agree(self) -> np.ndarray:
        """Whether there are pairs, and far fewer of them conflict than agree in the rarer way."""
        conflicts_are_rare = self.conflicts * _AGREEMENTS_PER_CONFLICT <= self.rarer_agreements
        return (self.pair_count > 0) & conflicts_are_rare

    @property
    def proves_copies(self) -> np.ndarray:
        """Whether nearly all pairs agree, and there are too many pairs for that to be chance."""
        return self.nearly_all_agree & (self.rarer_agreements >= _MIN_AGREEMENTS_FOR_PROOF)

    @property
    def shows_learning(self) -> np.ndarray:
        """Whether the second rows are clearly better than the first, which copies cannot be."""
        two_standard_errors = 2 * np.sqrt(self.conflicts)
        return self.wrong_then_right > _LEARNING_RATIO * self.right_then_wrong + two_standard_errors

    def correlates_at_least(self, threshold: float) -> np.ndarray:
        """Tell whether the correlation reaches `threshold` and is statistically significant."""
        # For unrelated pairs, the correlation has the standard error 1 / sqrt(pairs).
        z_score = self.correlation * np.sqrt(self.pair_count)
        is_significant = z_score >= _SIGNIFICANT_STANDARD_ERRORS
        return is_significant & (self.correlation >= threshold)
