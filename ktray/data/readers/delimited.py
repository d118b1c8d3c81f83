"""Read CSV files, and those separated by tabs, semicolons, bars or spaces.

Arrow reads the rows, because it is fast. It cannot say on which line of the file a row starts, so
after an error Python's `csv` module goes through the file again to find the faulty line.

The *head* is a file's first lines. Arrow is told to name each column by its position, as in "3". A
*layout* describes a known platform's export, such as DataShop's.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ktray.data import limits
from ktray.data.readers.columns import Columns
from ktray.data.readers.header import find_header
from ktray.data.readers.layouts import Layout
from ktray.data.readers.sheet import in_chunks
from ktray.data.readers.text import COMPRESSED_SUFFIXES, TextFile
from ktray.data.reading import Reading
from ktray.errors import InputError

_SEPARATORS = "\t;,|"  # If a header has several of these, the earliest in this list is taken.
_BLOCK_BYTES = 2 << 20  # Arrow reads this much at once, so a longer row may not be read.
_MAX_CHARACTERS_EXAMINED = 20_000  # of a line, while the header and the separator are looked for
_NOT_BLANK = re.compile(f"[^\\s{_SEPARATORS}]")
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_QUOTED_TEXT = re.compile('"[^"]*"')
_DATA_BUFFER = 2  # An Arrow array of bytes has three buffers: validity, offsets and data.

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE))


class DelimitedSheet:
    """The `Sheet` of a CSV file or a similar one."""

    def __init__(self, file: TextFile, head: Sequence[str], reading: Reading) -> None:
        """Find the header and the separator in `head`, which holds the file's first lines."""
        self._file = file
        header_index = find_header([split_at_any_separator(line) for line in head], reading)
        header_line = head[header_index]
        if reading.format == "tsv":
            self._separator = "\t"
        else:
            self._separator = _detect_separator(header_line[:_MAX_CHARACTERS_EXAMINED])
        self._header_has_quotes = '"' in header_line
        self._uses_quoting = True  # until `read` learns the layout

        reader = csv.reader(head[header_index:], delimiter=self._separator, skipinitialspace=True)
        self.header = [name.strip() for name in next(reader)]
        self._lines_before_rows = header_index + reader.line_num
        self.first_rows = [row for row in reader if any(row)]
        # R writes a name before each row, but no header cell for it. A run stored by an older ktray
        # (format 1 or 2) must read logs as it did then, without this rule.
        self.has_row_names = not reading.is_format_2 and _has_row_names(
            self.header, self.first_rows
        )
        if self.has_row_names:
            self.header.insert(0, "")
        if len(self.header) > limits.MAX_COLUMNS:
            raise InputError(f"{file.location} has over {limits.MAX_COLUMNS:,} columns, the limit.")
        self._cells_per_row = _expected_cells_per_row(self.header, self.first_rows)

        row_lines = head[self._lines_before_rows :]
        self._longest_line = max(len(line) for line in row_lines or head)
        self._has_rows = any(_NOT_BLANK.search(line) for line in row_lines)

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used columns as text, in chunks. Raise with its line if a row is malformed."""
        self._adopt_quoting_and_encoding(columns.layout)
        self._check_estimated_row_count()
        positions = columns.used_positions
        used_names = [str(position) for position in positions]
        # A quotation mark left open in the last column swallows the following rows, and Arrow sees
        # no error. So that column is always read, and a line break in it calls for a closer look.
        last_name = str(self._cells_per_row - 1)
        last_column_has_line_break = False
        try:
            for chunk in in_chunks(self._read_batches({*used_names, last_name}, positions)):
                if not last_column_has_line_break:
                    last_column_has_line_break = _contains_byte(chunk[last_name], b"\n")
                yield pa.table({name: self._decode_cells(chunk[name]) for name in used_names})
        except pa.ArrowInvalid as error:
            self._check_every_row(positions)  # raises a better error, if it finds the faulty line
            if self._has_rows:  # Arrow also fails on a header without rows, which is no fault.
                raise InputError(f"Cannot read {self._file.location}: {error}") from error
        if last_column_has_line_break:
            self._check_every_row(positions)

    def locate_row(self, row: int) -> str:
        """Return the file and the line on which a row starts, by parsing the file up to there."""
        line_number, _ = next(islice(self._numbered_rows(strict=False), row, None))
        return f"{self._file.location}, line {line_number}"

    def _adopt_quoting_and_encoding(self, layout: Layout) -> None:
        """Use the layout's quoting and encoding, unless the file or --encoding says otherwise."""
        # A layout with `quotes_are_text` is exported with tabs and no quoting. Another separator or
        # a quoted header shows that a program saved the file again, and so added quoting.
        is_as_exported = self._separator == "\t" and not self._header_has_quotes
        self._uses_quoting = not (layout.quotes_are_text and is_as_exported)
        if not self._file.encoding:
            self._file = replace(self._file, encoding=layout.encoding)

    def _check_estimated_row_count(self) -> None:
        """Raise before reading if the file's size alone shows that it has too many rows."""
        if self._file.suffix in COMPRESSED_SUFFIXES:
            return
        # The estimate is low on purpose: later rows may be twice as long as any in the head.
        estimated_rows = self._file.size // (2 * self._longest_line)
        limits.check_rows(estimated_rows, f"{self._file.location}, to judge by its size,")

    def _decode_cells(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Decode bytes as UTF-8, and remove the quotation marks that Arrow left around a cell.

        Arrow leaves quotation marks that follow a space. It also leaves all of them in a layout
        without quoting, although a spreadsheet adds quoting when it saves such a file.
        """
        texts = cells.cast(pa.string())
        if not _contains_byte(cells, b'"'):
            return texts
        # With quoting, Arrow has already unquoted the cells that begin with a quotation mark.
        leading_spaces = "[ \ufeff]+" if self._uses_quoting else ""
        quoted_cell = f'^{leading_spaces}"((?:[^"]|"")*)" *$'
        unquoted = pc.replace_substring_regex(texts, quoted_cell, r"\1")
        unquoted = pc.replace_substring(unquoted, '""', '"')
        return pc.if_else(pc.match_substring_regex(texts, quoted_cell), unquoted, texts)

    def _read_batches(
        self, names: set[str], used_positions: Sequence[int]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the named columns with Arrow, skipping blank rows that have the wrong width.

        Arrow stops at any row with the wrong number of cells. The whole file is then checked. If
        all such rows are blank, a second pass skips them, and goes on where the first one stopped.
        `used_positions` are the columns whose encoding that check covers.
        """
        rows_already_yielded = 0
        with self._file.open_for_arrow() as stream, suppress(pa.ArrowInvalid):
            for batch in self._open_arrow_reader(stream, names, skip_ragged_rows=False):
                rows_already_yielded += len(batch)
                yield batch
            return

        # Arrow failed. This raises unless the only faults are blank rows.
        self._check_every_row(used_positions)
        rows_to_skip = rows_already_yielded
        with self._file.open_for_arrow() as stream:
            for batch in self._open_arrow_reader(stream, names, skip_ragged_rows=True):
                skipped = min(rows_to_skip, len(batch))
                rows_to_skip -= skipped
                yield batch.slice(skipped)

    def _open_arrow_reader(
        self, stream: pa.NativeFile, names: set[str], *, skip_ragged_rows: bool
    ) -> pa.RecordBatchReader:
        """Start reading the named columns as bytes. A ragged row has too few or too many cells."""
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                skip_rows=self._lines_before_rows,
                column_names=[str(position) for position in range(self._cells_per_row)],
                block_size=_BLOCK_BYTES,
                use_threads=False,  # keeps `invalid_row_handler` on this thread
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if self._uses_quoting else False,
                newlines_in_values=self._uses_quoting,
                invalid_row_handler=(lambda row: "skip") if skip_ragged_rows else None,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=sorted(names),
                column_types=dict.fromkeys(names, pa.binary()),
                strings_can_be_null=True,
                null_values=[""],
            ),
        )

    def _numbered_rows(self, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        """Yield (first line's number, cells) for the rows that Arrow gives, using `csv.reader`.

        Blank rows of the wrong width are skipped, as in `_read_batches`, so that both count rows
        alike. With `strict`, a misplaced quotation mark is an error.
        """
        with self._file.lines(errors="surrogateescape") as lines:
            reader = csv.reader(
                islice(lines, self._lines_before_rows, None),
                delimiter=self._separator,
                quotechar='"' if self._uses_quoting else None,
                strict=strict,
            )
            line_number = self._lines_before_rows + 1
            try:
                for cells in reader:
                    if len(cells) == self._cells_per_row or _NOT_BLANK.search("".join(cells)):
                        yield line_number, cells
                    line_number = self._lines_before_rows + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self._file.location}, line {line_number}: a quotation mark is not closed, "
                    f"or is out of place ({error}). Fix or remove the line."
                ) from error

    def _check_every_row(self, used_positions: Sequence[int]) -> None:
        """Raise at the first row that is badly quoted, too long, ragged or wrongly encoded."""
        for line_number, cells in self._numbered_rows(strict=True):
            where = f"{self._file.location}, line {line_number}"
            if len("".join(cells)) > _BLOCK_BYTES:
                raise InputError(
                    f"{where}: the row is longer than {_BLOCK_BYTES >> 20} MB, which is the limit. "
                    "Leave out the long column, or save the table as Parquet."
                )
            if len(cells) != self._cells_per_row:
                excerpt = self._separator.join(cells)[:80]
                raise InputError(
                    f"{where}: {len(cells)} cells where the header has {self._cells_per_row}: "
                    f"{excerpt!r}. Fix or remove the line."
                )
            # Bytes that did not decode were read as surrogates, which cannot be encoded again.
            try:
                "".join([cells[position] for position in used_positions]).encode()
            except UnicodeError:
                raise self._file.encoding_error(where) from None


def split_at_any_separator(line: str) -> list[str]:
    """Split a line roughly into cells, at every tab, `;`, `,` and `|` that is not within quotes."""

    def blank_out_separators(quoted: re.Match[str]) -> str:
        return _ANY_SEPARATOR.sub(" ", quoted[0])

    line = _QUOTED_TEXT.sub(blank_out_separators, line[:_MAX_CHARACTERS_EXAMINED])
    return _ANY_SEPARATOR.split(line)


@lru_cache(1)  # A folder may have thousands of files with the same header.
def _detect_separator(header_line: str) -> str:
    """Return the character that separates the names in a header."""
    outside_quotes = _QUOTED_TEXT.sub("name", header_line).strip()
    if " " in outside_quotes and not _ANY_SEPARATOR.search(outside_quotes):
        return " "  # as R's write.table writes it
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(_QUOTED_TEXT.sub("", header_line), _SEPARATORS).delimiter
    except csv.Error:  # There is only one column. The error about missing columns will show that.
        return ","


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether each row starts with a name that has no cell in the header, as R writes it."""
    if not header or not rows:
        return False
    width_with_name = len(header) + 1
    wider_rows = [row for row in rows if len(row) == width_with_name]
    if len(rows[0]) != width_with_name or len(wider_rows) <= len(rows) / 2:
        return False

    # Rows are also wider if they end in a separator, but then their last column is always empty.
    header_ends_in_separator = header[-1] == ""
    last_column = -2 if header_ends_in_separator else -1
    if not any(row[last_column].strip() for row in wider_rows):
        return False

    row_names = [row[0] for row in wider_rows]
    if len(row_names) == 1:  # One name is always unique, so it must be a row number, R's default.
        return row_names[0].isdigit()
    return len(set(row_names)) == len(row_names)


def _expected_cells_per_row(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """Return the header's width, or the first row's if the two differ only by empty last cells.

    Some programs end each row with a separator but not the header, or the reverse.
    """
    if not rows:
        return len(header)
    first_row = rows[0]
    shorter, longer = sorted([header, first_row], key=len)
    if any(cell.strip() for cell in longer[len(shorter) :]):
        return len(header)
    return len(first_row)


def _contains_byte(cells: pa.ChunkedArray, byte: bytes) -> bool:
    """Tell whether any cell may hold the byte, by a quick search of Arrow's raw buffers."""
    for chunk in cells.chunks:
        data = chunk.buffers()[_DATA_BUFFER]
        if data is not None and byte in bytes(data):
            return True
    return False
