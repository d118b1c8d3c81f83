"""A stable sort by student, and within each student, that is quick on a hundred million rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse


def stable_order(students: np.ndarray, keys: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The rows by their students' codes, then by each key, then by position."""
    order, offsets = _grouped(students)
    if not keys or not _steps_back(keys).any():  # a log written as the answers came in
        return order
    keys = [key.take(order) for key in keys]
    steps_back = np.append(_steps_back(keys), False)
    steps_back[offsets[1:] - 1] = False
    for student in np.flatnonzero(np.logical_or.reduceat(steps_back, offsets[:-1])).tolist():
        rows = slice(offsets[student], offsets[student + 1])
        order[rows] = order[rows][np.lexsort([key[rows] for key in reversed(keys)])]
    return order


def _grouped(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows by code, and where each code that occurs starts and the last one ends.

    Transposing a sparse matrix is a counting sort, which NumPy lacks, and five times as quick.
    """
    columns = np.arange(len(codes) + 1, dtype=np.int32)
    matrix = sparse.csc_array((np.ones(len(codes), dtype=bool), codes, columns)).tocsr()
    return matrix.indices.astype(np.intp), np.unique(matrix.indptr)


def _steps_back(keys: Sequence[np.ndarray]) -> np.ndarray:
    """[rows − 1]: whether the next row may belong before this one."""
    first, *others = keys
    steps_back = ~(first[1:] >= first[:-1])  # which holds beside a NaN too
    if others:
        steps_back |= (first[1:] == first[:-1]) & _steps_back(others)
    return steps_back
