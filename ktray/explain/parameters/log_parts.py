"""Go through a log a few students at a time, so that a large one needs little memory."""

from collections.abc import Iterator

from ktray.sequences.histories import Histories, split_into_parts

RESPONSES_PER_PART = 100_000


def log_parts(histories: Histories) -> Iterator[tuple[slice, Histories]]:
    """Yield whole histories of about `RESPONSES_PER_PART` responses, with their rows in the log."""
    for students in split_into_parts(histories.lengths, RESPONSES_PER_PART):
        rows = slice(histories.offsets[students[0]], histories.offsets[students[-1] + 1])
        yield rows, histories.take(students)
