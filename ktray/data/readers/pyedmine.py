"""Read the text files of the pyedmine toolkit, and its matrix of the items' skills.

The first line names the lines that follow for each student. Those before the semicolon hold one
value, and those after it hold a list, which may be padded beyond `seq_len`:

    user_id,seq_len;question_seq,correctness_seq
    5
    2
    7,8,0
    1,0,0
"""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data import limits
from ktray.data.readers.columns import Columns
from ktray.data.readers.dataframe import DataFrameSheet
from ktray.data.readers.sheet import history_of_answer, in_chunks
from ktray.data.readers.text import NumberedLine, TextFile
from ktray.errors import InputError
from ktray.storage import Location

_FIRST_LINE = re.compile(r"(\w+,)*seq_len(,\w+)*;\w+_seq(,\w+)*\s*")
_MAX_FIRST_LINE_CHARACTERS = 2000


def is_pyedmine(head: Sequence[str]) -> bool:
    """Tell whether a file's first line has pyedmine's form: `user_id,seq_len;question_seq,…`."""
    return _FIRST_LINE.fullmatch(head[0][:_MAX_FIRST_LINE_CHARACTERS]) is not None


class PyedmineSheet:
    """The `Sheet` of a pyedmine text file. Each of a student's lines becomes a column."""

    first_rows = ()  # The names in the first line settle every role, so no sample is needed.

    def __init__(self, file: TextFile, first_line: str) -> None:
        self._file = file
        single_value_part, list_part = first_line.strip().split(";")
        single_value_names = single_value_part.split(",")
        self.header = single_value_names + list_part.split(",")
        self._first_list_position = len(single_value_names)
        # Both lists have an entry for each student read so far.
        self._history_lengths: list[int] = []
        self._start_line_numbers: list[int] = []

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        yield from in_chunks(self._read_histories(columns.used_positions))

    def locate_row(self, row: int) -> str:
        line_number = self._start_line_numbers[history_of_answer(row, self._history_lengths)]
        return f"{self._file.location}, the student from line {line_number}"

    def _read_histories(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each student, with a row for each answer and without padding.

        `positions` index the header, and so also a student's lines. A single value is repeated.
        """
        for student_lines in self._lines_by_student():
            length = self._checked_history_length(student_lines)
            self._history_lengths.append(length)
            self._start_line_numbers.append(student_lines[0].number)
            cells = {}
            for position in positions:
                text = student_lines[position].text
                if position < self._first_list_position:
                    cells[str(position)] = pa.repeat(text, length)
                else:
                    cells[str(position)] = pc.split_pattern([text], ",").flatten()[:length]
            yield pa.record_batch(cells)

    def _lines_by_student(self) -> Iterator[list[NumberedLine]]:
        """Yield the non-blank lines below the first, in groups as long as the header."""
        with self._file.lines() as lines:
            next(lines)  # the line of names
            filled_lines = (
                NumberedLine(number, line.strip())
                for number, line in enumerate(lines, start=2)
                if line.strip()
            )
            while student_lines := list(islice(filled_lines, len(self.header))):
                yield student_lines

    def _checked_history_length(self, student_lines: Sequence[NumberedLine]) -> int:
        """Return a student's `seq_len`. Raise if a line is missing, or a list is too short."""
        if len(student_lines) < len(self.header):
            raise self._line_error(student_lines[0], "the file ends before this student's lines do")
        length_line = student_lines[self.header.index("seq_len")]
        if not re.fullmatch("[0-9]{1,9}", length_line.text):
            problem = f"expected seq_len, but found {length_line.text[:40]!r}"
            raise self._line_error(length_line, problem)

        length = int(length_line.text)
        for position in range(self._first_list_position, len(self.header)):
            line = student_lines[position]
            value_count = line.text.count(",") + 1
            if value_count < length:
                problem = f"{value_count} values of {self.header[position]}, not {length}"
                raise self._line_error(line, problem)
        return length

    def _line_error(self, line: NumberedLine, problem: str) -> InputError:
        return InputError(f"{self._file.location}, line {line.number}: {problem}. Fix the line.")


def read_q_table(location: Location) -> DataFrameSheet:
    """Read pyedmine's Q_table.npy as an item table, with a row for each skill of each item.

    The file is a matrix [items, skills], nonzero where an item has a skill. Ids count from 0.
    """
    try:
        matrix = np.lib.format.read_array(io.BytesIO(location.read_bytes()))
        limits.check_rows(int(np.count_nonzero(matrix)), str(location))
        items, skills = np.nonzero(matrix)
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"Cannot read {location} as a matrix with a row for each item and a column for each "
            f"skill: {error}"
        ) from error
    return DataFrameSheet(pd.DataFrame({"item": items, "skill": skills}), str(location))
