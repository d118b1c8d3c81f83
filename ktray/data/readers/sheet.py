"""What every kind of table offers: a header, and some of its columns in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from ktray.data.options import ReadOptions
from ktray.data.readers.columns import Columns, known_names

CHUNK_ROWS = 1_000_000
HEAD_LINES = 120  # how far down a header is looked for
HEAD_CHARACTERS = 4 << 20


class Sheet(Protocol):
    @property
    def header(self) -> Sequence[str]: ...

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        """Up to `HEAD_LINES` rows from below the header."""

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """The chosen columns, each named by its position in the header."""

    def place(self, row: int) -> str:
        """Where the user finds a row, such as "answers.csv, line 7"."""


def is_cut_short(head: Sequence[str]) -> bool:
    """Whether these are as many first lines as are looked at."""
    return len(head) >= HEAD_LINES or sum(map(len, head)) >= HEAD_CHARACTERS


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The first row with the most known names; failing that, the first that is no mere title."""
    names = known_names(rows, options)
    best = max(range(len(rows)), key=lambda index: len(names[index]))
    # Values such as "question" and "correct" come again in other rows, which names do not.
    others = [known for row, known in zip(rows, names, strict=True) if row != rows[best]]
    if len(names[best]) >= 2 and not any(known >= names[best] for known in others[best:]):
        return best
    filled = [sum(1 for cell in row if cell.strip()) for row in rows]
    usual = _median([count for count in filled if count])
    width = _median([len(row) for row, count in zip(rows, filled, strict=True) if count])
    is_full = [
        count >= usual or (2 * count > usual and len(row) >= width)
        for row, count in zip(rows, filled, strict=True)
    ]
    first = is_full.index(True)
    # R numbers the rows, and gives those numbers no name.
    is_numbered = bool(rows[first]) and rows[first][0].strip('" ').isdigit()
    if first > 0 and is_numbered and filled[first - 1] == len(rows[first]) - 1 > 1:
        return first - 1
    return first


def _median(counts: Sequence[int]) -> int:
    return sorted(counts)[len(counts) // 2] if counts else 0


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
