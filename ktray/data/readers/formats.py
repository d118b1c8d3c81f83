"""Tell a file's format from --format, its suffix or its content, and read it accordingly.

A *sheet* reads one kind of table, such as CSV. A *line format* is no table: it has a few lines of
lists for each student. The *head* is a file's first lines.

`reading` holds the flags. A *remembered* one was not typed for this log, but comes from a model's
training. `reading.without_remembered` drops such a flag, and keeps one that the user typed.
"""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ktray.data.options import FORMATS
from ktray.data.readers.columns import NO_COLUMN
from ktray.data.readers.dataframe import DataFrameSheet
from ktray.data.readers.delimited import DelimitedSheet, split_at_any_separator
from ktray.data.readers.excel import open_workbook
from ktray.data.readers.extraction import (
    records_from_item_sheet,
    records_from_line_file,
    records_from_log_sheet,
)
from ktray.data.readers.header import MIN_KNOWN_NAMES
from ktray.data.readers.json_lines import JsonLinesSheet, is_json_lines
from ktray.data.readers.line_formats import LINE_FORMATS, LineFormat, detect_line_format
from ktray.data.readers.parquet import ParquetSheet
from ktray.data.readers.partitions import Partition
from ktray.data.readers.pyedmine import PyedmineSheet, is_pyedmine, read_q_table
from ktray.data.readers.records import Records
from ktray.data.readers.roles import known_names_in
from ktray.data.readers.sheet import Sheet, is_head_full
from ktray.data.readers.text import COMPRESSED_SUFFIXES, TextFile
from ktray.data.reading import Reading
from ktray.errors import InputError
from ktray.storage import Location

BINARY_FORMAT_BY_SUFFIX = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
}
_BINARY_FORMATS = ("parquet", "excel")
_BINARY_FORMAT_BY_MAGIC = {b"PAR1": "parquet", b"PK\3\4": "excel"}  # A workbook is a zip file.
_MAGIC_BYTES = 4
_SQLITE_MAGIC = "SQLite format 3\0"
_DATAFRAME_SOURCE = "the DataFrame"  # what messages call it


def read_responses(
    data: Location | pd.DataFrame, reading: Reading, student_prefix: str, partition: Partition
) -> Records:
    """Read the answers in one file or DataFrame.

    Students whom the file gives no id are called `student_prefix` followed by their number.
    `partition` holds the columns that the file's `key=value` folders add.
    """
    if isinstance(data, pd.DataFrame):
        frame_sheet = DataFrameSheet(data, _DATAFRAME_SOURCE)
        reading = reading.without_remembered("format", "encoding")
        return records_from_log_sheet(_DATAFRAME_SOURCE, frame_sheet, reading, partition)

    if reading.format is not None and reading.format not in FORMATS:
        raise InputError(f"--format is {reading.format!r}. Choose from {', '.join(FORMATS)}.")
    reading = _forget_unfit_format(reading, data)
    reading = _forget_unfit_encoding(reading, data)
    binary_sheet = _open_binary_sheet(data, reading)
    if binary_sheet is not None:
        return records_from_log_sheet(str(data), binary_sheet, reading, partition)
    return _read_text_log(TextFile(data, reading.encoding), reading, student_prefix, partition)


def _read_text_log(
    file: TextFile, reading: Reading, student_prefix: str, partition: Partition
) -> Records:
    """Read the answers in a text file, whose first lines show which format it is in.

    A remembered --format that they contradict is dropped. `student_prefix` and `partition` are as
    in `read_responses`.
    """
    source = str(file.location)
    head = _read_head(file)
    sheet: Sheet
    if is_json_lines(head):
        reading = reading.without_remembered("format")
        sheet = JsonLinesSheet(file)
    elif is_pyedmine(head):  # the format of the pyedmine toolkit
        reading = reading.without_remembered("format")
        sheet = PyedmineSheet(file, first_line=head[0])
    elif line_format := _choose_line_format(source, head, reading):
        return records_from_line_file(file, line_format, reading, student_prefix)
    else:
        # "tsv" is the only --format that changes how such a table is read: it fixes the separator.
        tsv_still_fits = reading.format == "tsv" and any("\t" in line for line in head)
        if not tsv_still_fits:
            reading = reading.without_remembered("format")
        sheet = DelimitedSheet(file, head, reading)
    return records_from_log_sheet(source, sheet, reading, partition)


def read_item_table(location: Location, reading: Reading) -> Records:
    """Read the table that --items names. --format and the flags about times are not for it."""
    reading = replace(reading, format=None, time_format=None, time_column=NO_COLUMN)
    reading = _forget_unfit_encoding(reading, location)
    return records_from_item_sheet(str(location), _open_item_sheet(location, reading), reading)


def _open_item_sheet(location: Location, reading: Reading) -> Sheet:
    """Open an item table, which is a NumPy matrix, Parquet, Excel, JSON Lines or CSV."""
    file = TextFile(location, reading.encoding)
    if file.suffix == ".npy":
        return read_q_table(location)
    binary_sheet = _open_binary_sheet(location, reading)
    if binary_sheet is not None:
        return binary_sheet
    head = _read_head(file)
    if is_json_lines(head):
        return JsonLinesSheet(file)
    return DelimitedSheet(file, head, reading)


def _forget_unfit_format(reading: Reading, location: Location) -> Reading:
    """Drop the --format that a model remembers, if this file is plainly of another kind.

    The kinds are Parquet, Excel and text. Text formats are told apart later, by their first lines.
    """
    if "format" not in reading.remembered:
        return reading
    suffix = location.suffix.lower()
    if suffix in COMPRESSED_SUFFIXES:
        binary_format = None  # Only text is read from a compressed file.
    elif suffix in BINARY_FORMAT_BY_SUFFIX:
        binary_format = BINARY_FORMAT_BY_SUFFIX[suffix]
    else:
        binary_format = _binary_format_by_magic(location)
    remembered_binary_format = reading.format if reading.format in _BINARY_FORMATS else None
    if binary_format == remembered_binary_format:  # On either side, None means text.
        return reading
    return reading.without_remembered("format")


def _forget_unfit_encoding(reading: Reading, location: Location) -> Reading:
    """Drop the --encoding that a model remembers, if this file is not text or is valid UTF-8."""
    if "encoding" not in reading.remembered:
        return reading
    if location.suffix.lower() in BINARY_FORMAT_BY_SUFFIX:
        return reading.without_remembered("encoding")
    # Nearly any bytes decode without an error as cp1252 or the like, so trying the remembered
    # encoding would prove nothing. Text in such an encoding is seldom valid UTF-8, unless it is
    # ASCII, which reads the same either way.
    remembers_utf8 = codecs.lookup(str(reading.encoding)).name == "utf-8"
    if not remembers_utf8 and TextFile(location).is_utf8():
        return reading.without_remembered("encoding")
    return reading


def _binary_format_by_magic(location: Location) -> str | None:
    """Return "parquet" or "excel" if the file begins with that format's magic bytes."""
    with location.open() as file:
        return _BINARY_FORMAT_BY_MAGIC.get(file.read(_MAGIC_BYTES))


def _open_binary_sheet(location: Location, reading: Reading) -> Sheet | None:
    """Open a Parquet file or an Excel workbook. Return None for a file that is to be text."""
    file_format = reading.format or BINARY_FORMAT_BY_SUFFIX.get(location.suffix.lower())
    if file_format == "parquet":
        return ParquetSheet(location)
    if file_format == "excel":
        return open_workbook(location, reading)
    # Hive, Athena and BigQuery write Parquet files without a suffix.
    is_unlabelled = file_format is None and not location.suffix
    if is_unlabelled and _binary_format_by_magic(location) == "parquet":
        return ParquetSheet(location)
    return None


def _read_head(file: TextFile) -> list[str]:
    """Return a file's first lines. Raise if it is a database, plain JSON, not text, or empty."""
    head: list[str] = []
    # Bytes that do not decode matter only in a used column, and those are not yet known.
    with file.lines(errors="replace") as lines:
        for line in lines:
            head.append(line)
            if is_head_full(head):
                break

    if head and head[0].startswith(_SQLITE_MAGIC):
        raise InputError(
            f"{file.location} is an SQLite database, which ktray does not read. Export the table "
            f'of answers: sqlite3 -header -csv {file.location.name} "SELECT * FROM answers" > '
            "answers.csv"
        )
    if not is_json_lines(head):
        file.refuse_json(head)
    if any("\0" in line for line in head):
        raise file.encoding_error()
    has_content = re.search(r'[^\s,;"]', "".join(head)) is not None
    if not has_content:
        raise InputError(f"{file.location} is empty.")
    return head


def _choose_line_format(source: str, head: Sequence[str], reading: Reading) -> LineFormat | None:
    """Return the line format (three-line and so on) of a file, or None if the file is a table."""
    has_format_flag = bool(reading.format) and "format" not in reading.remembered
    if has_format_flag:
        if reading.format not in LINE_FORMATS:
            return None
        return detect_line_format(source, head, required=reading.format)

    # Only a table has a header with column names.
    for line in head:
        is_header = len(known_names_in(split_at_any_separator(line), reading)) >= MIN_KNOWN_NAMES
        if is_header:
            return None
    # A remembered --format only breaks a tie between line formats.
    return detect_line_format(source, head, preferred=reading.format)
