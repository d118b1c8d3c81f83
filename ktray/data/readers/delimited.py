"""CSV and its relatives. Arrow reads the rows; the `csv` module finds the line of a fault."""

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
from ktray.data.readers.sheet import find_header, in_chunks
from ktray.data.readers.text import COMPRESSED, TextFile
from ktray.data.reading import Reading
from ktray.errors import InputError

_SEPARATORS = "\t;,|"  # in a header that has several, the first of these separates
_BLOCK_BYTES = 2 << 20  # also the longest row that is sure to be read
_NOT_BLANK = re.compile(f"[^\\s{_SEPARATORS}]")
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_QUOTED = re.compile('"[^"]*"')
_ROUGH_CHARACTERS = 20_000

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE))


class DelimitedSheet:
    def __init__(self, file: TextFile, head: Sequence[str], options: Reading) -> None:
        start = find_header(list(map(rough_cells, head)), options)
        self._file = file
        self._separator = (
            "\t" if options.format == "tsv" else _separator(head[start][:_ROUGH_CHARACTERS])
        )
        reader = csv.reader(head[start:], delimiter=self._separator, skipinitialspace=True)
        self.header = [name.strip() for name in next(reader)]
        self._skipped = start + reader.line_num
        self._header_is_quoted = '"' in head[start]
        self._quoted = True
        self.first_rows = [row for row in reader if any(row)]
        self.has_row_names = not options.is_format_2 and _has_row_names(
            self.header, self.first_rows
        )
        if self.has_row_names:
            self.header.insert(0, "")
        self._width = self._row_width(next(iter(self.first_rows), []))
        self._longest = max(map(len, head[self._skipped :] or head))
        self._has_rows = any(map(_NOT_BLANK.search, head[self._skipped :]))
        if len(self.header) > limits.MAX_COLUMNS:
            raise InputError(f"{file.location} has over {limits.MAX_COLUMNS:,} columns, the limit.")

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        layout = columns.layout
        self._quoted = not layout.unquoted or self._separator != "\t" or self._header_is_quoted
        self._file = replace(self._file, encoding=self._file.encoding or layout.encoding or None)
        self._refuse_if_plainly_too_long()
        wanted, last = [str(position) for position in columns.positions], str(self._width - 1)
        spans_lines = False
        try:
            for chunk in in_chunks(self._batches({*wanted, last}, columns.positions)):
                spans_lines = spans_lines or _contains(chunk[last], b"\n")
                yield pa.table({name: self._text(chunk[name]) for name in wanted})
        except pa.ArrowInvalid as error:
            self._raise_first_fault(columns.positions)
            if self._has_rows:
                raise InputError(f"Cannot read {self._file.location}: {error}") from error
        # A quotation mark left open in the last column swallows rows without breaking any.
        if spans_lines:
            self._raise_first_fault(columns.positions)

    def place(self, row: int) -> str:
        line, _ = next(islice(self._rows(strict=False), row, None))
        return f"{self._file.location}, line {line}"

    def _text(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        text = cells.cast(pa.string())
        if not _contains(cells, b'"'):
            return text
        # Arrow leaves quotation marks that follow a space. And a layout without quoting gains it
        # when a spreadsheet saves the file.
        before = "[ \ufeff]+" if self._quoted else ""
        quoted = f'^{before}"((?:[^"]|"")*)" *$'
        inner = pc.replace_substring(pc.replace_substring_regex(text, quoted, r"\1"), '""', '"')
        return pc.if_else(pc.match_substring_regex(text, quoted), inner, text)

    def _row_width(self, first_row: Sequence[str]) -> int:
        """Some programs end each row with a separator but not the header, or the reverse."""
        longer = max(self.header, first_row, key=len)
        shorter = min(len(self.header), len(first_row))
        if first_row and not any(cell.strip() for cell in longer[shorter:]):
            return len(first_row)
        return len(self.header)

    def _batches(self, names: set[str], positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        done = 0
        with self._file.for_arrow() as stream, suppress(pa.ArrowInvalid):
            for batch in self._open(stream, names, skip_ragged=False):
                done += len(batch)
                yield batch
            return
        self._raise_first_fault(positions)
        with self._file.for_arrow() as stream:  # no fault, so the ragged rows are all blank
            for batch in self._open(stream, names, skip_ragged=True):
                yield batch.slice(min(done, len(batch)))
                done = max(done - len(batch), 0)

    def _open(
        self, stream: pa.NativeFile, names: set[str], *, skip_ragged: bool
    ) -> pa.RecordBatchReader:
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                skip_rows=self._skipped,
                column_names=[str(position) for position in range(self._width)],
                block_size=_BLOCK_BYTES,
                use_threads=False,  # keeps the handler below on this thread
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if self._quoted else False,
                newlines_in_values=self._quoted,
                invalid_row_handler=(lambda row: "skip") if skip_ragged else None,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=sorted(names),
                column_types=dict.fromkeys(names, pa.binary()),
                strings_can_be_null=True,
                null_values=[""],
            ),
        )

    def _rows(self, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        """The rows that Arrow gives, each with the line on which it starts."""
        quote = '"' if self._quoted else None
        with self._file.lines(errors="surrogateescape") as lines:
            body = islice(lines, self._skipped, None)
            reader = csv.reader(body, delimiter=self._separator, quotechar=quote, strict=strict)
            line = self._skipped + 1
            try:
                for cells in reader:
                    if len(cells) == self._width or _NOT_BLANK.search("".join(cells)):
                        yield line, cells
                    line = self._skipped + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self._file.location}, line {line}: a quotation mark is not closed, or is "
                    f"out of place ({error}). Mend or remove the line."
                ) from error

    def _raise_first_fault(self, positions: Sequence[int]) -> None:
        for line, cells in self._rows(strict=True):
            where = f"{self._file.location}, line {line}"
            if sum(map(len, cells)) > _BLOCK_BYTES:
                raise InputError(
                    f"{where}: the row is longer than {_BLOCK_BYTES >> 20} MB, which is the limit. "
                    "Leave out the long column, or save the table as Parquet."
                )
            if len(cells) != self._width:
                text = self._separator.join(cells)[:80]
                raise InputError(
                    f"{where}: {len(cells)} cells where the header has {self._width}: {text!r}. "
                    "Mend or remove the line."
                )
            try:
                "".join([cells[position] for position in positions]).encode()
            except UnicodeError:
                raise self._file.undecodable(where) from None

    def _refuse_if_plainly_too_long(self) -> None:
        """By the file's size, with room for later rows twice as long as the first."""
        if self._file.suffix not in COMPRESSED:
            rows = self._file.size // (2 * self._longest)
            limits.check_rows(rows, f"{self._file.location}, to judge by its size,")


def rough_cells(line: str) -> list[str]:
    """Before the separator is known."""
    line = _QUOTED.sub(lambda cell: _ANY_SEPARATOR.sub(" ", cell[0]), line[:_ROUGH_CHARACTERS])
    return _ANY_SEPARATOR.split(line)


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether each row starts with a name of its own, for which the header has no cell."""
    if not header:
        return False
    longer = [row for row in rows if len(row) == len(header) + 1]
    are_longer = 2 * len(longer) > len(rows) and len(rows[0]) == len(header) + 1
    last = -1 if header[-1] else -2  # Every line may end in a separator.
    if not are_longer or not any(row[last].strip() for row in longer):
        return False
    names = [row[0] for row in longer]
    if len(names) == 1:
        return names[0].isdigit()
    return len(set(names)) == len(names)


@lru_cache(1)  # for a folder of many files
def _separator(header: str) -> str:
    unquoted = _QUOTED.sub("name", header).strip()
    if " " in unquoted and not _ANY_SEPARATOR.search(unquoted):
        return " "  # as R's write.table has it
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    with suppress(csv.Error):  # a single column, which the message about columns will show
        return sniffer.sniff(_QUOTED.sub("", header), _SEPARATORS).delimiter
    return ","


def _contains(cells: pa.ChunkedArray, byte: bytes) -> bool:
    return any(byte in bytes(chunk.buffers()[2] or b"") for chunk in cells.chunks)
