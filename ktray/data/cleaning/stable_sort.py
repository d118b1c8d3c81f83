"""Sort rows by student and then by other keys, stably, and fast on a hundred million rows.

The rows are first grouped by student with a counting sort. Then only the students whose rows are
out of order are sorted. In most logs there are few of those, or none.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse


def stable_order(students: np.ndarray, keys: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Return the row indices that sort by student code, then by each key in turn, then by position.

    `students` and each key have the shape [rows].
    """
    order, offsets = _group_by_code(students)  # `offsets` bound each student's part of `order`.
    if not keys:
        return order
    # If the whole log is in order, as when it was written while the answers came in, then so are
    # each student's rows.
    if not _is_next_row_out_of_order(keys).any():
        return order

    grouped_keys = [key.take(order) for key in keys]
    is_out_of_order = np.append(_is_next_row_out_of_order(grouped_keys), False)
    last_rows = offsets[1:] - 1
    is_out_of_order[last_rows] = False  # The next row is another student's.
    student_needs_sorting = np.logical_or.reduceat(is_out_of_order, offsets[:-1])
    for student in np.flatnonzero(student_needs_sorting).tolist():
        rows = slice(offsets[student], offsets[student + 1])
        # `lexsort` sorts by its last key first.
        order_within_student = np.lexsort([key[rows] for key in reversed(grouped_keys)])
        order[rows] = order[rows][order_within_student]
    return order


def _group_by_code(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices that sort `codes` stably, and the offsets of the groups of equal codes.

    Group g is `order[offsets[g] : offsets[g + 1]]`. A code that does not occur has no group.

    NumPy has no counting sort, but converting a sparse matrix from CSC to CSR is one, and is five
    times as fast as `argsort`. The matrix has one entry in each column i, in the row `codes[i]`.
    """
    column_offsets = np.arange(len(codes) + 1, dtype=np.int32)
    matrix = sparse.csc_array((np.ones(len(codes), dtype=bool), codes, column_offsets)).tocsr()
    order = matrix.indices.astype(np.intp)
    offsets = np.unique(matrix.indptr)
    return order, offsets


def _is_next_row_out_of_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return a [rows − 1] mask of the rows whose next row may sort before them by `keys`."""
    first_key, *later_keys = keys
    is_out_of_order = ~(first_key[1:] >= first_key[:-1])  # Unlike `<`, this is true beside a NaN.
    if later_keys:
        is_tie = first_key[1:] == first_key[:-1]
        is_out_of_order |= is_tie & _is_next_row_out_of_order(later_keys)
    return is_out_of_order
