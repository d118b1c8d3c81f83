"""Read the CSV files of the pyKT toolkit, in which a row holds a student's history as lists.

For example, this row has two answers, followed by padding:

    uid,concepts,responses
    7,"4,5,-1","1,0,-1"

A chunk maps each *role*, such as "student" or "correct", to its cells. pyKT also writes *window*
and *question* files for its own evaluation. They repeat each answer in many rows, and are refused.
"""

import re
from collections.abc import Generator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data.readers.cells import as_text
from ktray.data.readers.chunks import Chunk, cells_by_role
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import Sheet, history_of_answer
from ktray.errors import InputError

_PADDING = "-1"
_SINGLE_VALUE_ROLES = ("student", "fold")  # Every other column holds a list.
_WINDOW_OR_QUESTION_FILE = re.compile(r"(window|question)[^/]*sequences[^/]*$")


class PyktReader:
    """Expands the lists in a pyKT table into a row for each answer."""

    def __init__(self, source: str, sheet: Sheet, columns: Columns) -> None:
        self._source = source
        self._sheet = sheet
        self._columns = columns
        self._history_lengths: list[int] = []  # the answers in each row read so far

    def chunks(self) -> Generator[Chunk, None, None]:
        """Yield the answers in chunks. Raise for pyKT's files that hold an answer many times."""
        # The column `qidxs` gives away such a file even if it was renamed.
        if _WINDOW_OR_QUESTION_FILE.search(self._source) or "qidxs" in self._columns.header:
            raise self._repeated_answers_error()
        for table in self._sheet.read(self._columns):
            yield self._expand(cells_by_role(table, self._columns))

    def locate_row(self, row: int) -> str:
        """Say where the user finds the history that holds an answer, counted through the file."""
        return self._sheet.locate_row(history_of_answer(row, self._history_lengths))

    def _expand(self, histories: Chunk) -> Chunk:
        """Turn a chunk with a row for each history into one with a row for each answer."""
        lists = {
            role: _split_at_commas(cells)
            for role, cells in histories.items()
            if role not in _SINGLE_VALUE_ROLES
        }
        padded_lengths = pc.list_value_length(lists["correct"]).to_numpy()  # [histories]
        self._check_list_lengths(lists, padded_lengths)

        entries = {
            role: pc.utf8_trim_whitespace(pc.list_flatten(cells)) for role, cells in lists.items()
        }
        is_answer = pc.not_equal(entries["correct"], _PADDING)
        if "mask" in entries:
            # The mask is -1 where an entry is not to be scored. In other files that is only the
            # padding, but a window file also masks the real answers that it repeats as context.
            is_masked = pc.equal(entries.pop("mask"), _PADDING)
            if pc.any(pc.and_(is_answer, is_masked)).as_py():
                raise self._repeated_answers_error()

        history_count = len(padded_lengths)
        # [answers]: the row of `histories` that each answer comes from
        history_index = np.repeat(np.arange(history_count), padded_lengths)[is_answer.to_numpy()]
        self._history_lengths += np.bincount(history_index, minlength=history_count).tolist()
        answers = {role: cells.filter(is_answer) for role, cells in entries.items()}
        for role in _SINGLE_VALUE_ROLES:
            if role in histories:
                answers[role] = histories[role].take(history_index)
        return answers

    def _check_list_lengths(self, lists: Chunk, response_counts: np.ndarray) -> None:
        """Raise at a row in which any list is longer or shorter than the list of responses."""
        for role, cells in lists.items():
            bad_rows = np.flatnonzero(pc.list_value_length(cells).to_numpy() != response_counts)
            if bad_rows.size:
                row = bad_rows[0]
                rows_in_earlier_chunks = len(self._history_lengths)
                where = self._sheet.locate_row(rows_in_earlier_chunks + row)
                raise InputError(
                    f"{where}: {response_counts[row]} responses, but {len(cells[row])} "
                    f"{self._columns.name_by_role[role]}. Fix or remove the row."
                )

    def _repeated_answers_error(self) -> InputError:
        return InputError(
            f"{self._source} is one of pyKT's window or question files, which hold a response "
            "many times. Use test.csv and train_valid.csv from the same folder."
        )


def _split_at_commas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.split_pattern(as_text(cells).fill_null(""), ",")
