"""Make `Records` from a file whose format is known: choose its columns, and read them.

`Records` holds a file's cells by *role*, such as "student", "skill" or "time". A *sheet* reads one
kind of table, such as CSV. A *layout* describes a known platform's export, and `GENERIC_TABLE` is
that of any other table. `source` names the file in messages.

`reading` holds the flags. A *remembered* one was not typed for this log but carried over, mostly
from a model's training, and is dropped where it does not fit. `reading.is_format_2` means that the
log is for a run stored by an older ktray, which must read logs as it did then, without newer rules.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from ktray.data.readers.chunks import Chunk, cells_by_role, compact_chunks
from ktray.data.readers.columns import FILE, NO_COLUMN, Columns
from ktray.data.readers.delimited import DelimitedSheet
from ktray.data.readers.json_lines import JsonLinesSheet
from ktray.data.readers.layouts import GENERIC_TABLE, PYKT
from ktray.data.readers.line_formats import LineFile, LineFormat
from ktray.data.readers.names import is_attempt_counter
from ktray.data.readers.partitions import Partition, PartitionedSheet
from ktray.data.readers.pykt import PyktReader
from ktray.data.readers.records import Records
from ktray.data.readers.roles import (
    companion_columns,
    forget_missing_columns,
    item_columns,
    response_columns,
)
from ktray.data.readers.sample import Sample
from ktray.data.readers.sheet import Sheet
from ktray.data.readers.text import TextFile
from ktray.data.readers.time_column import choose_time_column, find_order_candidates
from ktray.data.reading import Reading
from ktray.errors import InputError


def records_from_log_sheet(
    source: str, file_sheet: Sheet, reading: Reading, partition: Partition
) -> Records:
    """Read a table of answers, or a companion table that adds columns to another file's answers.

    `partition` holds the columns that folders such as `skill=ratio` give the file.
    """
    is_csv = isinstance(file_sheet, DelimitedSheet)
    companion = companion_columns(source, file_sheet.header, reading)
    if companion is not None:
        return _read_columns(source, file_sheet, companion, reading, is_csv=is_csv)

    sheet = PartitionedSheet(file_sheet, partition)
    sample = Sample(sheet.header, lambda: sheet.first_rows)
    reading = forget_missing_columns(reading, sheet.header)
    try:
        columns = response_columns(source, sheet.header, sample, reading)
    except InputError:
        if isinstance(file_sheet, JsonLinesSheet):  # The missing column may be inside an object.
            file_sheet.refuse_nested_objects()
        raise
    # Without a flag or a known layout, the time column was only guessed from its name.
    is_time_settled = bool(reading.time_column) or columns.layout.name != GENERIC_TABLE.name
    if not is_time_settled and not reading.is_format_2:
        columns = choose_time_column(source, columns, sample, sheet.folder_columns)

    return replace(
        _read_columns(source, sheet, columns, reading, is_csv=is_csv),
        notes=_notes_for_user(file_sheet, columns),
        order_candidates=() if reading.time_column else find_order_candidates(columns, sample),
        folder_columns=sheet.folder_columns,
    )


def records_from_item_sheet(source: str, sheet: Sheet, reading: Reading) -> Records:
    """Read the table that --items names, which gives the items' skills or attributes."""
    columns = item_columns(source, sheet.header, reading)
    return _read_columns(source, sheet, columns, reading, is_csv=isinstance(sheet, DelimitedSheet))


def records_from_line_file(
    file: TextFile, line_format: LineFormat, reading: Reading, student_prefix: str
) -> Records:
    """Read a file in a line format, which has a few lines of lists for each student.

    The three-line format, for example, has a length, a list of skills and a list of outcomes.
    Students without an id are called `student_prefix` followed by their number.
    """
    notes = []
    if _ids_are_items(line_format, reading):
        line_format = replace(line_format, roles=("item", "correct"))
        notes.append("The ids in a student's second line are taken as the items of --items.")
    layout = line_format.layout
    if reading.student_column == FILE and "student_column" not in reading.remembered:
        layout = replace(layout, file_is_student=True)
    # There is no header, so no remembered flag that names a column can apply.
    reading = forget_missing_columns(reading, header=[])
    if reading.format != layout.name:  # A line format's layout is named as --format names it.
        reading = reading.without_remembered("format")

    source = str(file.location)
    line_file = LineFile(file, line_format, student_prefix)
    chunks, row_count = compact_chunks(source, line_file.chunks(), layout, reading, is_csv=False)
    if reading.time_column == NO_COLUMN:
        chunks.pop("time", None)

    # A line such as `duration` is kept only if --known-before or --known-after names it.
    optional_lines = line_format.optional_lines
    user_columns = {
        column: name for column, name in reading.user_columns.items() if name in optional_lines
    }
    kept_chunks = {role: cells for role, cells in chunks.items() if role not in optional_lines}
    for column, name in user_columns.items():
        kept_chunks[column] = chunks.get(name, [])
    return Records(
        source=source,
        reading=reading,
        layout=layout,
        columns=user_columns,
        chunks=kept_chunks,
        row_count=row_count,
        locate_row=line_file.locate_row,
        notes=tuple(notes),
        unused=[name for name in optional_lines if name not in user_columns.values()],
        # Four-line files with only a length as the heading exist in both orders. Cleaning decides.
        skills_may_precede_items=layout.name == "four-line" and not line_file.has_student_ids,
    )


def _ids_are_items(line_format: LineFormat, reading: Reading) -> bool:
    """Tell whether the ids in a three-line file are the items of --items, and not skills.

    That format has one list of ids. They are skills, unless there is a table of the items' skills.
    """
    if not reading.items or "item" in line_format.roles or reading.is_format_2:
        return False
    # Line formats have no columns, so a model that remembers --correct-column was trained on a
    # table. The --items that it remembers were for that table, and say nothing about this file.
    items_were_for_a_table = reading.remembered.issuperset({"items", "correct_column"})
    return not items_were_for_a_table


def _read_columns(
    source: str, sheet: Sheet, columns: Columns, reading: Reading, *, is_csv: bool
) -> Records:
    """Read all rows of the columns that have a role, and store them compactly."""
    raw_chunks: Generator[Chunk, None, None]
    if columns.layout.name == PYKT.name:  # A row holds a whole history, and must be expanded.
        pykt_reader = PyktReader(source, sheet, columns)
        raw_chunks = pykt_reader.chunks()
        locate_row = pykt_reader.locate_row
    else:
        raw_chunks = (cells_by_role(table, columns) for table in sheet.read(columns))
        locate_row = sheet.locate_row

    try:
        with closing(raw_chunks):  # so that an error closes the file at once
            chunks, row_count = compact_chunks(
                source, raw_chunks, columns.layout, reading, is_csv=is_csv
            )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"A column of {source} cannot be read as text: {error}") from error
    return Records(
        source=source,
        reading=reading,
        layout=columns.layout,
        columns=columns.name_by_role,
        chunks=chunks,
        row_count=row_count,
        locate_row=locate_row,
        unused=columns.unused_names,
        stamps_asking=columns.stamps_asking,
        has_choices=columns.has_choices,
    )


def _notes_for_user(sheet: Sheet, columns: Columns) -> tuple[str, ...]:
    """Return a sentence for each assumption that was made in reading a table of answers."""
    notes = []
    if isinstance(sheet, DelimitedSheet) and sheet.has_row_names:
        notes.append(
            "The header is one cell short, so each row's first cell is taken as R's row name."
        )
    notes.extend(columns.notes)
    if columns.layout.note:
        notes.append(columns.layout.note)
    for name in columns.unused_names:
        if is_attempt_counter(name):
            notes.append(f"Every row is taken as a response, even if {name!r} marks it as a retry.")
    return tuple(notes)
