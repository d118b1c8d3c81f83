"""Go through a log a few students at a time, so that a large one needs little memory."""

from collections.abc import Iterator

import numpy as np

from ktray.sequences.histories import Histories

RESPONSES_PER_PART = 100_000


def log_parts(histories: Histories) -> Iterator[tuple[slice, Histories]]:
    """Yield whole histories of about `RESPONSES_PER_PART` responses, with their rows in the log."""
    part_of_student = histories.offsets[:-1] // RESPONSES_PER_PART
    first_students = np.flatnonzero(np.diff(part_of_student)) + 1
    for students in np.split(np.arange(histories.students), first_students):
        rows = slice(histories.offsets[students[0]], histories.offsets[students[-1] + 1])
        yield rows, histories.take(students)


def student_of_rows(histories: Histories) -> np.ndarray:
    """Return the index of each response's student, [responses]."""
    return np.repeat(np.arange(histories.students), histories.lengths)
