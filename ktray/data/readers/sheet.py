"""`Sheet` is the interface that the readers of CSV, Parquet, Excel and other tables share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from ktray.data.readers.columns import Columns

# A chunk is long enough for its ids to repeat, and short enough to be held in memory as text.
CHUNK_ROWS = 1_000_000
# The *head* of a file is its first lines, in which the header is looked for.
HEAD_LINES = 120
HEAD_CHARACTERS = 4 << 20


class Sheet(Protocol):
    """A table with a header, of which some columns can be read in chunks."""

    @property
    def header(self) -> Sequence[str]: ...

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        """Up to `HEAD_LINES` rows from below the header."""

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used columns in chunks. A column is named by its position, as in "3"."""

    def locate_row(self, row: int) -> str:
        """Say where the user finds a row (counted from 0), such as "answers.csv, line 7"."""


def is_head_full(head: Sequence[str]) -> bool:
    """Tell whether a file's first lines have reached the limit on their number or total length."""
    return len(head) >= HEAD_LINES or sum(len(line) for line in head) >= HEAD_CHARACTERS


def in_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Group record batches into tables of at least `CHUNK_ROWS` rows. The last may have fewer."""
    pending = []
    pending_rows = 0
    for batch in batches:
        pending.append(batch)
        pending_rows += len(batch)
        if pending_rows >= CHUNK_ROWS:
            yield pa.Table.from_batches(pending)
            pending = []
            pending_rows = 0
    if pending_rows:
        yield pa.Table.from_batches(pending)


def history_of_answer(answer: int, history_lengths: Sequence[int]) -> int:
    """Return the index of the history that holds an answer, if answers count on through a file."""
    return int(np.searchsorted(np.cumsum(history_lengths), answer, side="right"))
