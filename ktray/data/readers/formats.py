"""Choosing the reader for a file."""

import re
from collections.abc import Sequence
from itertools import islice

import pandas as pd
import pyarrow as pa

from ktray.data.options import FORMATS, ReadOptions
from ktray.data.readers.columns import (
    Columns,
    header_score,
    item_columns,
    overlooked_time,
    response_columns,
)
from ktray.data.readers.delimited import DelimitedSheet
from ktray.data.readers.layouts import PYKT
from ktray.data.readers.lines import LINE_FORMATS, LineFile, LineFormat, line_format
from ktray.data.readers.pykt import PyktLists
from ktray.data.readers.records import Records, by_role, gather
from ktray.data.readers.sheet import HEAD_LINES, Sheet
from ktray.data.readers.text import TextFile
from ktray.data.readers.typed import FrameSheet, ParquetSheet, excel_sheet
from ktray.errors import InputError
from ktray.storage import Location

TYPED_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
}
_FRAME = "the DataFrame"


def read_responses(data: Location | pd.DataFrame, options: ReadOptions, prefix: str) -> Records:
    """Students without an id are called `prefix` and their number in the file."""
    if isinstance(data, pd.DataFrame):
        return _from_sheet(_FRAME, FrameSheet(data, _FRAME), options)
    if options.format not in (None, *FORMATS):
        raise InputError(f"--format is {options.format!r}. Choose from {', '.join(FORMATS)}.")
    if sheet := _typed_sheet(data, options):
        return _from_sheet(str(data), sheet, options)
    file = TextFile(data, options.encoding)
    head = _head(file)
    if form := _line_format(str(data), head, options):
        return _from_lines(file, form, options, prefix)
    return _from_sheet(str(data), DelimitedSheet(file, head, options), options)


def read_item_table(location: Location, options: ReadOptions) -> Records:
    """The table that --items names. Its kind goes by its own name, not by --format."""
    own = ReadOptions(item_column=options.item_column, skill_column=options.skill_column)
    file = TextFile(location, options.encoding)
    sheet = _typed_sheet(location, own) or DelimitedSheet(file, _head(file), own)
    return _records(str(location), sheet, item_columns(str(location), sheet.header, own), own)


def _typed_sheet(location: Location, options: ReadOptions) -> Sheet | None:
    kind = options.format or TYPED_FORMATS.get(TextFile(location).suffix)
    if kind == "parquet":
        return ParquetSheet(location)
    return excel_sheet(location, options) if kind == "excel" else None


def _head(file: TextFile) -> list[str]:
    # Bytes that do not decode matter only in a column that is needed, which is not yet known.
    with file.lines(errors="replace") as lines:
        head = list(islice(lines, HEAD_LINES))
    if any("\0" in line for line in head):
        raise file.undecodable()
    if not re.search(r'[^\s,;"]', "".join(head)):
        raise InputError(f"{file.location} is empty.")
    return head


def _line_format(source: str, head: Sequence[str], options: ReadOptions) -> LineFormat | None:
    if options.format:
        return line_format(source, head, options.format) if options.format in LINE_FORMATS else None
    if any(header_score(re.split("[\t;,|]", line[:2000]), options) >= 2 for line in head):
        return None
    return line_format(source, head, None)


def _from_lines(file: TextFile, form: LineFormat, options: ReadOptions, prefix: str) -> Records:
    source, lines = str(file.location), LineFile(file, form, prefix)
    chunks, rows = gather(source, lines.chunks(), form.layout, options, is_csv=False)
    for role, column in (("item", options.item_column), ("time", options.time_column)):
        if column == "none":
            chunks.pop(role, None)
    return Records(
        source=source, layout=form.layout, columns={}, chunks=chunks, rows=rows, place=lines.place
    )


def _from_sheet(source: str, sheet: Sheet, options: ReadOptions) -> Records:
    return _records(source, sheet, response_columns(source, sheet.header, options), options)


def _records(source: str, sheet: Sheet, columns: Columns, options: ReadOptions) -> Records:
    cells, place = (by_role(table, columns) for table in sheet.read(columns)), sheet.place
    if columns.layout.name == PYKT.name:
        lists = PyktLists(source, sheet, columns)
        cells, place = (chunk for chunk in lists.chunks()), lists.place
    try:
        is_csv = isinstance(sheet, DelimitedSheet)
        chunks, rows = gather(source, cells, columns.layout, options, is_csv=is_csv)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"A column of {source} cannot be read as text: {error}") from error
    finally:
        cells.close()
    return Records(
        source=source,
        layout=columns.layout,
        columns=columns.names,
        chunks=chunks,
        rows=rows,
        place=place,
        warnings=tuple(overlooked_time(columns, options)),
    )
