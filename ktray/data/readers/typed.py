"""Tables whose cells have types: Parquet and DataFrames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ktray.data import limits
from ktray.data.readers.cells import as_text
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import CHUNK_ROWS, HEAD_LINES, in_chunks
from ktray.errors import InputError
from ktray.storage import Location

_BUFFER_BYTES = 1 << 16


class ParquetSheet:
    def __init__(self, location: Location) -> None:
        self._location = location
        with self._open() as file:
            self._names = file.schema_arrow.names
            limits.check_rows(file.metadata.num_rows, str(location))
        self.header = [name.strip() for name in self._names]

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        with self._open(buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            batch = next(file.iter_batches(HEAD_LINES, use_threads=False), None)
        if batch is None:
            return []
        return list(zip(*map(_texts, batch.columns), strict=True))

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        names = [self._names[position] for position in columns.positions]
        with self._open() as file:
            for chunk in in_chunks(file.iter_batches(CHUNK_ROWS, columns=names)):
                yield chunk.select(names).rename_columns(list(map(str, columns.positions)))

    def place(self, row: int) -> str:
        return f"{self._location}, row {row} (from 0)"

    @contextmanager
    def _open(self, **options: object) -> Iterator[pq.ParquetFile]:
        try:
            with self._location.open() as file:
                yield pq.ParquetFile(file, **options)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"Cannot read {self._location} as Parquet: {error}") from error


class FrameSheet:
    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        limits.check_rows(len(frame), name)
        levels = [level for level in frame.index.names if level and level not in frame]
        self._frame = frame.reset_index(levels) if levels else frame
        self._name = name
        self.header = [str(column).strip() for column in self._frame.columns]
        head = self._frame.head(HEAD_LINES).astype(object)
        self.first_rows = head.where(head.notna(), None).to_numpy().tolist()

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        for start in range(0, len(self._frame), CHUNK_ROWS):
            rows = self._frame.iloc[start : start + CHUNK_ROWS]
            yield pa.table({str(at): to_arrow(rows.iloc[:, at]) for at in columns.positions})

    def place(self, row: int) -> str:
        return f"{self._name}, row {row}"


def _texts(cells: pa.Array) -> list[str | None]:
    """Write the cells as text, or leave them empty if their type has no text."""
    with suppress(pa.ArrowException):
        return list(as_text(pa.chunked_array([cells])).to_pylist())
    return [None] * len(cells)


def to_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object and not column.dropna().head(1).map(pd.api.types.is_list_like).any():
        column = column.infer_objects()
        column = column.astype("str") if column.dtype == object else column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The column {column.name!r} mixes kinds of value: {error}") from error
