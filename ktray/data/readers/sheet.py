"""What every kind of table offers: a header, and some of its columns in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from ktray.data.options import ReadOptions
from ktray.data.readers.columns import Columns, header_score

CHUNK_ROWS = 1_000_000
HEAD_LINES = 120  # how far down a header is looked for


class Sheet(Protocol):
    @property
    def header(self) -> Sequence[str]: ...

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """The chosen columns, each named by its position in the header."""

    def place(self, row: int) -> str:
        """Where the user finds a row, such as "answers.csv, line 7"."""


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The first row with the most known names; failing that, the first of the fullest rows."""
    scores = [header_score(row, options) for row in rows]
    if max(scores) < 2:
        scores = [sum(1 for cell in row if cell.strip()) for row in rows]
    return scores.index(max(scores))


def in_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Chunks long enough for ids to repeat, and short enough to hold as text."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= CHUNK_ROWS:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held)
