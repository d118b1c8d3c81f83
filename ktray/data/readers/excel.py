"""Read an Excel workbook.

Worksheets are read row by row and only as wide as is needed, because one stray cell in the far
corner would otherwise make a table of 17 billion cells.
"""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from ktray.data import limits
from ktray.data.options import ReadOptions
from ktray.data.readers.columns import Columns
from ktray.data.readers.dataframe import series_to_arrow
from ktray.data.readers.header import MIN_KNOWN_NAMES, find_header
from ktray.data.readers.roles import known_names_in
from ktray.data.readers.sheet import HEAD_LINES
from ktray.errors import InputError
from ktray.storage import Location

_EXCEL_MAX_ROWS = 1_048_576
_EMPTY_OR_ERROR = {"", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"}


class ExcelSheet:
    """The `Sheet` of one openpyxl worksheet."""

    def __init__(self, location: Location, worksheet: Any, options: ReadOptions) -> None:
        self._location = location
        self._worksheet = worksheet
        worksheet.reset_dimensions()  # The dimensions that a file declares are often wrong.
        head = _read_head(worksheet)
        header_index = find_header(head, options)
        self.header = [name.strip() for name in head[header_index]]
        self.first_rows = head[header_index + 1 :]
        header_row_number = header_index + 1  # Excel counts rows from 1.
        self._first_row_number = header_row_number + 1

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used columns as one chunk, up to the last row that has a value in them."""
        positions = columns.used_positions
        filled_rows = self._read_filled_rows(positions)
        if not filled_rows:
            return
        names = [self.header[position] for position in positions]
        frame = pd.DataFrame(list(filled_rows.values()), columns=names, dtype=object)
        arrays = [series_to_arrow(column) for _, column in frame.items()]
        table = pa.table(arrays, names=[str(position) for position in positions])

        # Blank rows are put back as nulls, so that a row's index still leads to its row in Excel.
        # `table_row` maps each index below the header to its row of `table`, or to null if blank.
        table_row = pd.Series(range(len(filled_rows)), index=list(filled_rows))
        table_row = table_row.reindex(range(max(filled_rows) + 1))
        yield table.take(pa.array(table_row.astype("Int64")))

    def locate_row(self, row: int) -> str:
        return f"{self._location}, row {row + self._first_row_number}"

    def _read_filled_rows(self, positions: Sequence[int]) -> dict[int, list[object]]:
        """Return index below the header → values, for the rows with a value in these columns."""
        filled_rows = {}
        with _explain_workbook_errors(self._location):
            rows = self._worksheet.iter_rows(
                min_row=self._first_row_number,
                max_row=_EXCEL_MAX_ROWS,
                max_col=max(positions) + 1,
                values_only=True,
            )
            for index, row in enumerate(rows):
                if _is_blank(row):  # a quick way past what may be a million empty rows
                    continue
                values = [_cell_value(row[position]) for position in positions]
                if not _is_blank(values):
                    filled_rows[index] = values
        return filled_rows


def open_workbook(location: Location, options: ReadOptions) -> ExcelSheet:
    """Open a workbook and return its one worksheet of data, ignoring worksheets of notes."""
    import openpyxl  # slow to import

    content = location.read_bytes()
    with _explain_workbook_errors(location):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        unpacked_bytes = sum(member.file_size for member in members)
        limits.check_unpacked(unpacked_bytes, len(content), str(location))
        workbook = openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=True, keep_links=False
        )
        sheets = {
            worksheet.title: ExcelSheet(location, worksheet, options)
            for worksheet in workbook.worksheets
        }
    return _choose_data_sheet(location, sheets, options)


def _choose_data_sheet(
    location: Location, sheets: Mapping[str, ExcelSheet], options: ReadOptions
) -> ExcelSheet:
    """Return the worksheet with the most known column names. Raise if several look like data."""
    known_name_counts = {
        title: len(known_names_in(sheet.header, options))
        for title, sheet in sheets.items()
        if sheet.header
    }
    if not known_name_counts:
        raise InputError(f"{location} is empty.")
    highest_count = max(known_name_counts.values())
    best_titles = [title for title, count in known_name_counts.items() if count == highest_count]
    # If no worksheet looks like data, the first of the best is returned, and reading it will say
    # which columns are missing.
    if len(best_titles) > 1 and highest_count >= MIN_KNOWN_NAMES:
        titles = ", ".join(repr(title) for title in best_titles)
        raise InputError(
            f"{location} has data in several sheets: {titles}. "
            "Save each as a file in one folder, and name the folder or the file."
        )
    return sheets[best_titles[0]]


def _read_head(worksheet: Any) -> list[list[str]]:
    """Return a worksheet's first rows as text, all cut or padded to the last filled column."""
    rows = []
    width = 0
    for cells in worksheet.iter_rows(max_row=HEAD_LINES, values_only=True):
        values = [_cell_value(cell) for cell in cells]
        rows.append(["" if value is None else str(value) for value in values])
        for column_number, value in enumerate(values, start=1):
            if value is not None:
                width = max(width, column_number)
    if not rows:
        return [[]]
    padding = [""] * width
    return [(row + padding)[:width] for row in rows]


@contextmanager
def _explain_workbook_errors(location: Location) -> Iterator[None]:
    """Turn the many exceptions that openpyxl raises for a damaged file into an `InputError`."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, ValueError, LookupError, OSError, SyntaxError) as error:
        raise InputError(
            f"Cannot read {location} as a workbook ({error}). Save it as .xlsx or .csv."
        ) from error


def _cell_value(cell: object) -> object:
    """Return a cell's value, with None for blank text or a formula's error, and 7 for 7.0."""
    if isinstance(cell, str) and cell.strip() in _EMPTY_OR_ERROR:
        return None
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell


def _is_blank(row: Sequence[object]) -> bool:
    return row.count(None) == len(row)
