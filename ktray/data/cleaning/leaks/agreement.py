"""Whether the outcomes of pairs of rows show them to be one answer."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import surprises

_AGREEMENTS_TO_A_CONFLICT = 16
_FEWEST_AGREEMENTS = 10
_STANDARD_ERRORS = 5
_MOST_IMPROVEMENT = 1.3  # Real retries go from wrong to right far more often than back.


@dataclass(frozen=True)
class Agreement:
    """Counts over pairs of rows. Each field has an entry for each kind of pair."""

    both_wrong: np.ndarray
    improved: np.ndarray
    worsened: np.ndarray
    both_right: np.ndarray
    correlation: np.ndarray  # of what the item's and the student's success rates leave

    @classmethod
    def of(cls, rows: pd.DataFrame, originals: pd.Series, kinds: np.ndarray | None = None) -> Self:
        """Count the pairs that `originals` leads between. `kinds` numbers them from 0."""
        if kinds is None:
            kinds = np.zeros(len(originals), dtype=np.intp)
        kind_count = kinds.max(initial=0) + 1
        first = rows.index.get_indexer(originals)
        second = rows.index.get_indexer(originals.index)

        correct = rows["correct"].to_numpy()
        cells = 4 * kinds + 2 * correct[first] + correct[second]
        counts = np.bincount(cells, minlength=4 * kind_count).reshape(-1, 4)

        surprise = surprises(rows) if len(originals) else np.zeros(0)
        products = np.bincount(kinds, surprise[first] * surprise[second], kind_count)
        squares = np.bincount(kinds, (surprise[first] ** 2 + surprise[second] ** 2) / 2, kind_count)
        both_wrong, improved, worsened, both_right = counts.T
        return cls(both_wrong, improved, worsened, both_right, products / np.maximum(squares, 1e-9))

    @classmethod
    def with_previous(cls, rows: pd.DataFrame, is_follower: np.ndarray) -> Self:
        """Count the pairs that each marked row makes with the row before it."""
        followers = np.flatnonzero(is_follower)
        return cls.of(rows, pd.Series(rows.index[followers - 1], rows.index[followers]))

    @property
    def pairs(self) -> np.ndarray:
        return self.both_wrong + self.improved + self.worsened + self.both_right

    @property
    def is_total(self) -> np.ndarray:
        """Whether conflicts are rare, even beside the rarer of the two ways to agree."""
        conflicts = self.improved + self.worsened
        agreements = np.minimum(self.both_wrong, self.both_right)
        return (self.pairs > 0) & (conflicts * _AGREEMENTS_TO_A_CONFLICT <= agreements)

    @property
    def is_proven(self) -> np.ndarray:
        """Whether it is total, and there are too many pairs for that to be chance."""
        return self.is_total & (np.minimum(self.both_wrong, self.both_right) >= _FEWEST_AGREEMENTS)

    @property
    def shows_learning(self) -> np.ndarray:
        """Whether the second rows are better than the first, as no copy could be."""
        noise = 2 * np.sqrt(self.improved + self.worsened)
        return self.improved > _MOST_IMPROVEMENT * self.worsened + noise

    def exceeds(self, correlation: float) -> np.ndarray:
        """Tell whether the correlation reaches this, and is beyond chance."""
        is_significant = self.correlation * np.sqrt(self.pairs) >= _STANDARD_ERRORS
        return is_significant & (self.correlation >= correlation)
