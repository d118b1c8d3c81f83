"""Read a Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from ktray.data import limits
from ktray.data.readers.cells import as_text
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import CHUNK_ROWS, HEAD_LINES, in_chunks
from ktray.errors import InputError
from ktray.storage import Location

_HEAD_BUFFER_BYTES = 1 << 16  # small, so that the first rows do not cost a whole row group


class ParquetSheet:
    """The `Sheet` of a Parquet file."""

    def __init__(self, location: Location) -> None:
        self._location = location
        with self._open() as file:
            self._stored_names = file.schema_arrow.names
            limits.check_rows(file.metadata.num_rows, str(location))
        self.header = [name.strip() for name in self._stored_names]

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        """Up to `HEAD_LINES` rows as text. Each use reads them from the file."""
        with self._open(buffer_size=_HEAD_BUFFER_BYTES, pre_buffer=False) as file:
            batch = next(file.iter_batches(HEAD_LINES, use_threads=False), None)
        if batch is None:
            return []
        text_columns = [_as_python_texts(column) for column in batch.columns]
        return list(zip(*text_columns, strict=True))

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used columns in chunks, each with its stored type and named by its position."""
        stored_names = [self._stored_names[position] for position in columns.used_positions]
        position_names = [str(position) for position in columns.used_positions]
        with self._open() as file:
            for chunk in in_chunks(file.iter_batches(CHUNK_ROWS, columns=stored_names)):
                yield chunk.select(stored_names).rename_columns(position_names)

    def locate_row(self, row: int) -> str:
        return f"{self._location}, row {row} (from 0)"

    @contextmanager
    def _open(self, **parquet_options: object) -> Iterator[pq.ParquetFile]:
        """Open the file, and turn Arrow's errors within the `with` block into an `InputError`."""
        try:
            with self._location.open() as file:
                yield pq.ParquetFile(file, **parquet_options)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"Cannot read {self._location} as Parquet: {error}") from error


def _as_python_texts(cells: pa.Array) -> list[str | None]:
    """Return the cells as strings, or all as None if their type, such as a struct, has no text."""
    try:
        return list(as_text(pa.chunked_array([cells])).to_pylist())
    except pa.ArrowException:
        return [None] * len(cells)
