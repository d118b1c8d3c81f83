"""Turn ranges of rows into one array of row numbers."""

import numpy as np


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join `range(start, start + length)` for each pair into one array.

    For example, starts [10, 3] and lengths [2, 3] give [10, 11, 3, 4, 5].
    """
    places_in_result = np.cumsum(lengths) - lengths
    indices = np.repeat(starts - places_in_result, lengths)
    indices += np.arange(len(indices))
    return indices
