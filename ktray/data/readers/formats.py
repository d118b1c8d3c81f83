"""Choosing the reader for a file."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from ktray.data.options import FORMATS
from ktray.data.readers.columns import (
    FILE,
    NONE,
    Columns,
    companion_columns,
    fitted_to_header,
    item_columns,
    known_names,
    response_columns,
)
from ktray.data.readers.delimited import DelimitedSheet, rough_cells
from ktray.data.readers.excel import excel_sheet
from ktray.data.readers.json_lines import JsonLinesSheet, is_json_lines
from ktray.data.readers.layouts import PYKT, TABLE
from ktray.data.readers.lines import LINE_FORMATS, LineFile, LineFormat, line_format
from ktray.data.readers.names import may_count_attempts
from ktray.data.readers.partitions import Partition, PartitionedSheet
from ktray.data.readers.pyedmine import FIRST_LINE, PyedmineSheet, q_table
from ktray.data.readers.pykt import PyktLists
from ktray.data.readers.records import Records, by_role, gather
from ktray.data.readers.sample import Sample
from ktray.data.readers.sheet import Sheet, is_cut_short
from ktray.data.readers.text import COMPRESSED, TextFile
from ktray.data.readers.time_column import may_give_order, with_best_time
from ktray.data.readers.typed import FrameSheet, ParquetSheet
from ktray.data.reading import Reading
from ktray.errors import InputError
from ktray.storage import Location

TYPED_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
}
_STARTS = {b"PAR1": "parquet", b"PK\3\4": "excel"}
_FRAME = "the DataFrame"
_SQLITE_START = "SQLite format 3\0"


def read_responses(
    data: Location | pd.DataFrame, options: Reading, prefix: str, partition: Partition
) -> Records:
    """Read one file's answers. Students without an id are called `prefix` and their number."""
    if isinstance(data, pd.DataFrame):
        options = options.forgetting("format", "encoding")
        return _from_sheet(_FRAME, FrameSheet(data, _FRAME), options, partition)
    if options.format not in (None, *FORMATS):
        raise InputError(f"--format is {options.format!r}. Choose from {', '.join(FORMATS)}.")
    source = str(data)
    options = _fitted_to_file(options, data)
    if sheet := _typed_sheet(data, options):
        return _from_sheet(source, sheet, options, partition)
    file = TextFile(data, options.encoding)
    head = _head(file)
    if is_json_lines(head):
        return _from_sheet(source, JsonLinesSheet(file), options.forgetting("format"), partition)
    if FIRST_LINE.fullmatch(head[0][:2000]):
        sheet = PyedmineSheet(file, head[0])
        return _from_sheet(source, sheet, options.forgetting("format"), partition)
    if form := _line_format(source, head, options):
        return _from_lines(file, form, options, prefix)
    if options.format != "tsv" or not any("\t" in line for line in head):
        options = options.forgetting("format")
    return _from_sheet(source, DelimitedSheet(file, head, options), options, partition)


def read_item_table(location: Location, options: Reading) -> Records:
    """Read the table that --items names. Its kind goes by its own name, not by --format."""
    options = replace(options, format=None, time_format=None, time_column=NONE)
    options = _fitted_to_file(options, location)
    file = TextFile(location, options.encoding)
    sheet = q_table(location) if file.suffix == ".npy" else _typed_sheet(location, options)
    if sheet is None:
        head = _head(file)
        sheet = JsonLinesSheet(file) if is_json_lines(head) else DelimitedSheet(file, head, options)
    columns = item_columns(str(location), sheet.header, options)
    return _records(str(location), sheet, columns, options, isinstance(sheet, DelimitedSheet))


def _fitted_to_file(options: Reading, location: Location) -> Reading:
    """Without a remembered format or encoding that the file shows not to be its own."""
    file = TextFile(location)
    if "format" in options.remembered:
        with location.open() as stored:
            kind = TYPED_FORMATS.get(file.suffix) or _STARTS.get(stored.read(4))
        kind = None if file.suffix in COMPRESSED else kind
        if kind != (options.format if options.format in _STARTS.values() else None):
            options = options.forgetting("format")
    if "encoding" in options.remembered:
        is_other = codecs.lookup(str(options.encoding)).name != "utf-8"
        if file.suffix in TYPED_FORMATS or (is_other and file.is_utf8()):
            options = options.forgetting("encoding")  # since any bytes would pass for cp1252
    return options


def _typed_sheet(location: Location, options: Reading) -> Sheet | None:
    kind = options.format or TYPED_FORMATS.get(TextFile(location).suffix)
    if kind is None and not location.suffix:  # as Hive, Athena and BigQuery name their files
        with location.open() as stored:
            kind = "parquet" if stored.read(4) == b"PAR1" else None
    if kind == "parquet":
        return ParquetSheet(location)
    return excel_sheet(location, options) if kind == "excel" else None


def _head(file: TextFile) -> list[str]:
    # Bytes that do not decode matter only in a column that is needed, which is not yet known.
    with file.lines(errors="replace") as lines:
        head: list[str] = []
        for line in lines:
            head.append(line)
            if is_cut_short(head):
                break
    if head and head[0].startswith(_SQLITE_START):
        raise InputError(
            f"{file.location} is an SQLite database, which ktray does not read. Export the table "
            f'of answers: sqlite3 -header -csv {file.location.name} "SELECT * FROM answers" > '
            "answers.csv"
        )
    if not is_json_lines(head):
        file.refuse_json(head)
    if any("\0" in line for line in head):
        raise file.undecodable()
    if not re.search(r'[^\s,;"]', "".join(head)):
        raise InputError(f"{file.location} is empty.")
    return head


def _line_format(source: str, head: Sequence[str], options: Reading) -> LineFormat | None:
    if options.format and "format" not in options.remembered:
        return line_format(source, head, options.format) if options.format in LINE_FORMATS else None
    if any(len(known_names([rough_cells(line)], options)[0]) >= 2 for line in head):
        return None
    return line_format(source, head, None, preferred=options.format)


def _from_lines(file: TextFile, form: LineFormat, options: Reading, prefix: str) -> Records:
    notes = []
    # A model that was trained on a table remembers its outcome column, and --items for that table.
    were_for_a_table = {"items", "correct_column"} <= options.remembered
    if options.items and "item" not in form.roles and not (were_for_a_table or options.is_format_2):
        form = replace(form, roles=("item", "correct"))
        notes.append("The ids in a student's second line are taken as the items of --items.")
    if options.student_column == FILE and "student_column" not in options.remembered:
        form = replace(form, layout=replace(form.layout, file_is_student=True))
    source = str(file.location)
    lines = LineFile(file, form, prefix)
    options = fitted_to_header(options, [])
    if options.format != form.layout.name:
        options = options.forgetting("format")
    chunks, rows = gather(source, lines.chunks(), form.layout, options, is_csv=False)
    if options.time_column == NONE:
        chunks.pop("time", None)
    own = {role: name for role, name in options.own_columns.items() if name in form.others}
    chunks |= {role: chunks.get(name, []) for role, name in own.items()}
    return Records(
        source=source,
        reading=options,
        layout=form.layout,
        columns=own,
        chunks={role: cells for role, cells in chunks.items() if role not in form.others},
        rows=rows,
        place=lines.place,
        notes=tuple(notes),
        unused=[name for name in form.others if name not in own.values()],
        may_be_swapped=form.layout.name == "four-line" and not lines.names_students,
    )


def _from_sheet(source: str, stored: Sheet, options: Reading, partition: Partition) -> Records:
    is_csv = isinstance(stored, DelimitedSheet)
    if companion := companion_columns(source, stored.header, options):
        return _records(source, stored, companion, options, is_csv)
    sheet = PartitionedSheet(stored, partition)
    sample = Sample(sheet.header, lambda: sheet.first_rows)
    options = fitted_to_header(options, sheet.header)
    try:
        columns = response_columns(source, sheet.header, sample, options)
    except InputError:
        if isinstance(stored, JsonLinesSheet):  # The missing column may be inside an object.
            stored.refuse_nested()
        raise
    is_time_open = columns.layout.name == TABLE.name and not options.time_column
    if is_time_open and not options.is_format_2:
        columns = with_best_time(source, columns, sample, sheet.keys)
    return replace(
        _records(source, sheet, columns, options, is_csv),
        notes=tuple(_notes(stored, columns)),
        may_give_order=() if options.time_column else may_give_order(columns, sample),
        folder_keys=sheet.keys,
    )


def _records(
    source: str, sheet: Sheet, columns: Columns, options: Reading, is_csv: bool
) -> Records:
    cells, place = (by_role(table, columns) for table in sheet.read(columns)), sheet.place
    if columns.layout.name == PYKT.name:
        lists = PyktLists(source, sheet, columns)
        cells, place = (chunk for chunk in lists.chunks()), lists.place
    try:
        chunks, rows = gather(source, cells, columns.layout, options, is_csv=is_csv)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"A column of {source} cannot be read as text: {error}") from error
    finally:
        cells.close()
    return Records(
        source=source,
        reading=options,
        layout=columns.layout,
        columns=columns.names,
        chunks=chunks,
        rows=rows,
        place=place,
        unused=columns.unused,
        stamps_asking=columns.stamps_asking,
        has_choices=columns.has_choices,
    )


def _notes(sheet: Sheet, columns: Columns) -> Iterator[str]:
    if isinstance(sheet, DelimitedSheet) and sheet.has_row_names:
        yield "The header is one cell short, so each row's first cell is taken as R's row name."
    yield from columns.notes
    if columns.layout.note:
        yield columns.layout.note
    for name in may_count_attempts(columns.unused):
        yield f"Every row is taken as a response, also if {name!r} marks it as a retry."
