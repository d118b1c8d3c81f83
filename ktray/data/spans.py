"""Turn ranges of rows into one array of row numbers."""

import numpy as np


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + length)` for each start and length, without a loop.

    For example, starts [10, 3] and lengths [2, 3] give [10, 11, 3, 4, 5].
    """
    # Within one range, each value is its position in the result plus a constant shift.
    starts_in_result = np.cumsum(lengths) - lengths
    indices = np.repeat(starts - starts_in_result, lengths)
    indices += np.arange(len(indices))
    return indices
