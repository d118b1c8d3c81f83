"""pyedmine's text, whose first line names the lines of each student, and its table of skills."""

import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data import limits
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import in_chunks
from ktray.data.readers.text import TextFile
from ktray.data.readers.typed import FrameSheet
from ktray.errors import InputError
from ktray.storage import Location

# The lines with one value, a semicolon, and the lines with a value a response.
FIRST_LINE = re.compile(r"(\w+,)*seq_len(,\w+)*;\w+_seq(,\w+)*\s*")


class PyedmineSheet:
    first_rows = ()

    def __init__(self, file: TextFile, first_line: str) -> None:
        single, lists = (names.split(",") for names in first_line.strip().split(";"))
        self._file, self._singles = file, len(single)
        self.header = [*single, *lists]
        self._lengths: list[int] = []
        self._first_lines: list[int] = []

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        yield from in_chunks(self._students(columns.positions))

    def place(self, row: int) -> str:
        student = np.searchsorted(np.cumsum(self._lengths), row, "right")
        return f"{self._file.location}, the student from line {self._first_lines[student]}"

    def _students(self, positions: list[int]) -> Iterator[pa.RecordBatch]:
        with self._file.lines() as text:
            numbered = islice(enumerate(map(str.strip, text), start=1), 1, None)
            lines = (line for line in numbered if line[1])
            while own := list(islice(lines, len(self.header))):
                length = self._length(own)
                self._lengths.append(length)
                self._first_lines.append(own[0][0])
                yield pa.record_batch(
                    {
                        str(at): pa.repeat(own[at][1], length)
                        if at < self._singles
                        else pc.split_pattern([own[at][1]], ",").flatten()[:length]  # then padding
                        for at in positions
                    }
                )

    def _length(self, own: list[tuple[int, str]]) -> int:
        def fault(line: int, what: str) -> InputError:
            return InputError(f"{self._file.location}, line {line}: {what}. Mend the line.")

        if len(own) < len(self.header):
            raise fault(own[0][0], "the file ends before this student's lines do")
        line, length = own[self.header.index("seq_len")]
        if not re.fullmatch("[0-9]{1,9}", length):
            raise fault(line, f"expected seq_len, but found {length[:40]!r}")
        for name, (line, cells) in list(zip(self.header, own, strict=True))[self._singles :]:
            if (found := cells.count(",") + 1) < int(length):
                raise fault(line, f"{found} values of {name}, not {length}")
        return int(length)


def q_table(location: Location) -> FrameSheet:
    """Q_table.npy has a row an item and a column a skill, both numbered from 0."""
    try:
        matrix = np.lib.format.read_array(io.BytesIO(location.read_bytes()))
        limits.check_rows(int(np.count_nonzero(matrix)), str(location))
        items, skills = np.nonzero(matrix)
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"Cannot read {location} as a matrix with a row an item and a column a skill: {error}"
        ) from error
    return FrameSheet(pd.DataFrame({"item": items, "skill": skills}), str(location))
