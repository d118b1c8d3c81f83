"""Tables whose cells have types: Parquet, Excel and DataFrames."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ktray.data import limits
from ktray.data.options import ReadOptions
from ktray.data.readers.columns import Columns, header_score
from ktray.data.readers.sheet import CHUNK_ROWS, HEAD_LINES, find_header, in_chunks
from ktray.errors import InputError
from ktray.storage import Location


class ParquetSheet:
    def __init__(self, location: Location) -> None:
        self._location = location
        with self._open() as file:
            self._names = file.schema_arrow.names
            limits.check_rows(file.metadata.num_rows, str(location))
        self.header = [name.strip() for name in self._names]

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        names = [self._names[position] for position in columns.positions]
        with self._open() as file:
            for chunk in in_chunks(file.iter_batches(CHUNK_ROWS, columns=names)):
                yield chunk.select(names).rename_columns(list(map(str, columns.positions)))

    def place(self, row: int) -> str:
        return f"{self._location}, row {row} (from 0)"

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with self._location.open() as file:
                yield pq.ParquetFile(file)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"Cannot read {self._location} as Parquet: {error}") from error


class FrameSheet:
    def __init__(self, frame: pd.DataFrame, name: str, first_row: int = 0) -> None:
        limits.check_rows(len(frame), name)
        levels = [level for level in frame.index.names if level and level not in frame]
        self._frame = frame.reset_index(levels) if levels else frame
        self._name, self._first_row = name, first_row
        self.header = [str(column).strip() for column in self._frame.columns]

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        for start in range(0, len(self._frame), CHUNK_ROWS):
            rows = self._frame.iloc[start : start + CHUNK_ROWS]
            yield pa.table({str(at): _to_arrow(rows.iloc[:, at]) for at in columns.positions})

    def place(self, row: int) -> str:
        return f"{self._name}, row {row + self._first_row}"


def excel_sheet(location: Location, options: ReadOptions) -> FrameSheet:
    """The workbook's one sheet of data; sheets of notes are passed over."""
    try:
        content = io.BytesIO(location.read_bytes())
        book = pd.read_excel(
            content, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, ValueError, KeyError, OSError, SyntaxError) as error:
        raise InputError(
            f"Cannot read {location} as a workbook ({error}). Save it as .xlsx or .csv."
        ) from error
    sheets = {name: _below_header(cells, location, options) for name, cells in book.items()}
    scores = {name: header_score(sheet.header, options) for name, sheet in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] >= 2:
        raise InputError(
            f"{location} has data in several sheets: {', '.join(map(repr, best))}. "
            "Save each as a file in one folder, and name the folder or the file."
        )
    return sheets[best[0]]


def _below_header(cells: pd.DataFrame, location: Location, options: ReadOptions) -> FrameSheet:
    if cells.empty:
        return FrameSheet(cells, str(location))
    head = cells.head(HEAD_LINES).map(str).to_numpy().tolist()
    start = find_header(head, options)
    body = cells.iloc[start + 1 :].set_axis(head[start], axis="columns")
    return FrameSheet(body.mask(body == ""), str(location), first_row=start + 2)


def _to_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object and not column.dropna().head(1).map(pd.api.types.is_list_like).any():
        column = column.infer_objects()
        column = column.astype("str") if column.dtype == object else column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The column {column.name!r} mixes kinds of value: {error}") from error
