"""pyKT's CSV files, in which a row holds a whole history as lists."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data.readers.cells import as_text
from ktray.data.readers.columns import Columns
from ktray.data.readers.records import Chunk, by_role
from ktray.data.readers.sheet import Sheet
from ktray.errors import InputError

_PADDING = "-1"
_ONE_A_ROW = ("student", "fold")
_REPEATING_FILE = re.compile(r"(window|question)[^/]*sequences[^/]*$")


class PyktLists:
    def __init__(self, source: str, sheet: Sheet, columns: Columns) -> None:
        self._source, self._sheet, self._columns = source, sheet, columns
        self._lengths: list[int] = []  # each row's answers, without padding

    def chunks(self) -> Iterator[Chunk]:
        if _REPEATING_FILE.search(self._source) or "qidxs" in self._columns.header:
            raise self._repeats()
        for table in self._sheet.read(self._columns):
            yield self._unpack(by_role(table, self._columns))

    def place(self, row: int) -> str:
        return self._sheet.place(int(np.searchsorted(np.cumsum(self._lengths), row, "right")))

    def _unpack(self, rows: Chunk) -> Chunk:
        lists = {role: _split(cells) for role, cells in rows.items() if role not in _ONE_A_ROW}
        lengths = pc.list_value_length(lists["correct"]).to_numpy()
        for role, cells in lists.items():
            for row in np.flatnonzero(pc.list_value_length(cells).to_numpy() != lengths)[:1]:
                raise InputError(
                    f"{self._sheet.place(len(self._lengths) + row)}: {lengths[row]} responses, "
                    f"but {len(cells[row])} {self._columns.names[role]}. Mend or remove the row."
                )
        flat = {role: pc.utf8_trim_whitespace(pc.list_flatten(one)) for role, one in lists.items()}
        is_answer = pc.not_equal(flat["correct"], _PADDING)
        masks = flat.pop("mask", None)
        if masks is not None and pc.any(pc.and_(is_answer, pc.equal(masks, _PADDING))).as_py():
            raise self._repeats()
        owner = np.repeat(np.arange(len(lengths)), lengths)[is_answer.to_numpy()]
        self._lengths += np.bincount(owner, minlength=len(lengths)).tolist()
        answers = {role: cells.filter(is_answer) for role, cells in flat.items()}
        return answers | {role: rows[role].take(owner) for role in _ONE_A_ROW if role in rows}

    def _repeats(self) -> InputError:
        return InputError(
            f"{self._source} is one of pyKT's window or question files, which hold a response "
            "many times. Use test.csv and train_valid.csv from the same folder."
        )


def _split(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.split_pattern(as_text(cells).fill_null(""), ",")
