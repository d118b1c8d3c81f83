"""Workbooks, row by row: one stray cell in a far corner makes a sheet of 17 billion cells."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from ktray.data import limits
from ktray.data.options import ReadOptions
from ktray.data.readers.columns import Columns, known_names
from ktray.data.readers.sheet import HEAD_LINES, find_header
from ktray.data.readers.typed import to_arrow
from ktray.errors import InputError
from ktray.storage import Location

_LAST_ROW = 1_048_576
_NOTHING = {"", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"}


class ExcelSheet:
    def __init__(self, location: Location, cells: Any, options: ReadOptions) -> None:
        self._location, self._cells = location, cells
        cells.reset_dimensions()  # those that a file declares are often wrong
        rows = cells.iter_rows(max_row=HEAD_LINES, values_only=True)
        head = [["" if (v := _value(cell)) is None else str(v) for cell in row] for row in rows]
        width = max((at + 1 for row in head for at, c in enumerate(row) if c.strip()), default=0)
        head = [[*row, *[""] * (width - len(row))][:width] for row in head] or [[]]
        start = find_header(head, options)
        self.header = [name.strip() for name in head[start]]
        self.first_rows = head[start + 1 :]
        self._first_row = start + 2

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        positions = columns.positions
        with _opening(self._location):
            rows = self._cells.iter_rows(
                self._first_row, _LAST_ROW, max_col=max(positions) + 1, values_only=True
            )
            filled = {
                number: [_value(row[at]) for at in positions]
                for number, row in enumerate(rows)
                if row.count(None) < len(row)
            }
        if numbers := [number for number, row in filled.items() if row.count(None) < len(row)]:
            frame = pd.DataFrame([filled[number] for number in numbers], dtype=object)
            frame.columns = [self.header[at] for at in positions]
            below_header = pd.Series(range(len(numbers)), numbers).reindex(range(numbers[-1] + 1))
            table = pa.table(
                {str(at): to_arrow(frame.iloc[:, i]) for i, at in enumerate(positions)}
            )
            yield table.take(pa.array(below_header.astype("Int64")))

    def place(self, row: int) -> str:
        return f"{self._location}, row {row + self._first_row}"


def excel_sheet(location: Location, options: ReadOptions) -> ExcelSheet:
    """The workbook's one sheet of data; sheets of notes are passed over."""
    import openpyxl  # slow to import

    content = location.read_bytes()
    with _opening(location):
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        limits.check_unpacked(unpacked, len(content), str(location))
        book = openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=True, keep_links=False
        )
        sheets = {cells.title: ExcelSheet(location, cells, options) for cells in book.worksheets}
        scores = {
            name: len(known_names([sheet.header], options)[0]) for name, sheet in sheets.items()
        }
        best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] >= 2:
        raise InputError(
            f"{location} has data in several sheets: {', '.join(map(repr, best))}. "
            "Save each as a file in one folder, and name the folder or the file."
        )
    if not any(sheet.header for sheet in sheets.values()):
        raise InputError(f"{location} is empty.")
    return sheets[max(best, key=lambda name: bool(sheets[name].header))]


@contextmanager
def _opening(location: Location) -> Iterator[None]:
    faults = (zipfile.BadZipFile, zlib.error, ValueError, LookupError, OSError, SyntaxError)
    try:
        yield
    except faults as error:
        raise InputError(
            f"Cannot read {location} as a workbook ({error}). Save it as .xlsx or .csv."
        ) from error


def _value(cell: object) -> object:
    if isinstance(cell, str):
        return None if cell.strip() in _NOTHING else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
