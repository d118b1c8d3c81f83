"""The rows of all files in one frame, on their way to being cleaned."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data import limits
from ktray.data.cleaning.ids import plain_ids
from ktray.data.interactions import InferredOptions
from ktray.data.options import AFTER, BEFORE
from ktray.data.readers.cells import as_codes
from ktray.data.readers.records import Records
from ktray.data.reading import Reading
from ktray.errors import InputError

_OPTIONAL_IN_A_FILE = ("skill_name", "fold", "repeat", "bundle")
_IDS = ("student", "skill", "item", "bundle")
_THREADS = 2  # each holds a column twice while it works


@dataclass(frozen=True)
class Part:
    label: str
    split: str  # train, valid or test
    records: Records


@dataclass
class Log:
    """Each step of cleaning changes the frame, and accounts here for what it did."""

    parts: Sequence[Part]
    frame: pd.DataFrame  # a column a role, `row`, and `file` if there are several
    reading: Reading
    columns: dict[str, str]  # role → where it came from
    sets: InferredOptions = field(default_factory=InferredOptions)
    dropped: Counter[str] = field(default_factory=Counter)
    merged: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _noted_as_unscored: int = 0

    @classmethod
    def of(cls, parts: Sequence[Part]) -> Self:
        files = [part.records for part in parts if part.records.rows]
        filled = {part.split for part in parts if part.records.rows}
        for part in parts:
            if part.split not in filled:
                raise InputError(f"{part.records.source} has no responses.")
        sizes = [part.records.rows for part in parts]
        limits.check_rows(sum(sizes), "The data")
        roles = _shared_roles(files)
        with ThreadPoolExecutor(_THREADS) as pool:
            joined = pool.map(lambda role: joined_column(role, files), roles)
        columns = dict(zip(roles, joined, strict=True))
        columns["row"] = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
        if len(parts) > 1:
            labels = pd.Categorical([part.label for part in parts], [p.label for p in parts])
            columns["file"] = labels.repeat(sizes)
        frame = pd.DataFrame(columns, copy=False)
        first = parts[0].records
        return cls(parts, frame, first.reading, dict(first.columns))

    @property
    def source(self) -> str:
        first = self.parts[0].records.source
        return first if len(self.parts) == 1 else f"{first} and the files read with it"

    def codes(self, role: str) -> np.ndarray:
        """A text column's codes; −1 is an empty cell."""
        return self.frame[role].array.codes

    def where(self, role: str, categories: Sequence[bool] | np.ndarray) -> np.ndarray:
        """The mask of the rows whose cell is among the marked categories."""
        if not np.any(categories):
            return np.zeros(len(self.frame), dtype=bool)
        return np.append(categories, False)[self.codes(role)]

    def place(self, index: int) -> str:
        """Where the user finds the frame's row."""
        part = self.parts[self.codes("file")[index] if "file" in self.frame else 0]
        return part.records.place(int(self.frame["row"].iloc[index]))

    def take(self, rows: np.ndarray) -> None:
        """Keep these rows, a mask or indices. Each column is freed as soon as it is copied."""
        columns = {name: self.frame.pop(name) for name in list(self.frame)}
        with ThreadPoolExecutor(_THREADS) as pool:
            tasks = {name: pool.submit(_taken, columns.pop(name), rows) for name in list(columns)}
        self.frame = pd.DataFrame({name: task.result() for name, task in tasks.items()}, copy=False)

    @property
    def unscored(self) -> int:
        """How many rows are history only."""
        return int(np.count_nonzero(~self.frame["scored"])) if "scored" in self.frame else 0

    def leave_unscored(self, rows: np.ndarray) -> None:
        """Keep these rows as history, but let no model train or be scored on them."""
        if not len(rows):
            return
        scored = np.ones(len(self.frame), dtype=bool)
        scored[rows] = False
        self.frame["scored"] = scored & self.frame.get("scored", True)

    def note_unscored(self, reason: str, advice: str) -> None:
        """Say why rows were left unscored since the last such note, if any were."""
        count = self.unscored - self._noted_as_unscored
        self._noted_as_unscored = self.unscored
        if count:
            scored = len(self.frame) - self.unscored
            self.notes.append(
                f"{count:,} responses {reason}. They count as history, and {scored:,} of "
                f"{len(self.frame):,} are scored. {advice}"
            )

    def drop(self, reasons: dict[str, np.ndarray]) -> None:
        """Drop the marked rows, counting each under the first reason that applies."""
        gone = np.zeros(len(self.frame), dtype=bool)
        for reason, rows in reasons.items():
            if count := np.count_nonzero(rows & ~gone):
                self.dropped[reason] += int(count)
                gone |= rows
        if gone.any():
            self.take(~gone)


def joined_column(role: str, files: Sequence[Records]) -> pd.Categorical | np.ndarray:
    """Numbers or times if every chunk has them, and else text with sorted categories."""
    chunks = [
        chunk
        for file in files
        for chunk in file.chunks.pop(role, None) or [pa.nulls(file.rows, pa.string())]
    ]
    kinds = {chunk.type for chunk in chunks}
    is_numbers = kinds <= {pa.int64(), pa.float64()}
    if role in (
        "answer",
        "event",
    ):  # a gap would make floats of the ids, in which long ones coincide
        is_numbers = kinds == {pa.int64()} and not any(chunk.null_count for chunk in chunks)
    if is_numbers or kinds == {pa.timestamp("us")}:
        column = np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks])
    else:
        column = _categorical(
            [
                chunk if pa.types.is_dictionary(chunk.type) else as_codes(pa.chunked_array([chunk]))
                for chunk in chunks
            ]
        )
        if role in _IDS and not files[0].reading.is_format_2:
            column = plain_ids(column)
    del chunks
    pa.default_memory_pool().release_unused()
    return column


def without_unused(cells: pd.Categorical) -> pd.Categorical:
    """As `remove_unused_categories`, which sorts every row."""
    used = np.zeros(len(cells.categories) + 1, dtype=bool)
    used[cells.codes] = True
    return cells if used[:-1].all() else cells.set_categories(cells.categories[used[:-1]])


def _categorical(chunks: Sequence[pa.DictionaryArray]) -> pd.Categorical:
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks])
    texts = entries.unique()
    texts = texts.filter(pc.not_equal(texts, "")).sort()
    code_of_entry = pc.index_in(entries, texts).fill_null(-1).to_numpy()
    codes = np.empty(sum(map(len, chunks)), dtype=np.min_scalar_type(-len(texts) - 2))
    row = entry = 0
    for chunk in chunks:
        lookup = np.append(code_of_entry[entry : entry + len(chunk.dictionary)], -1)
        indices = (chunk.indices.fill_null(-1) if chunk.null_count else chunk.indices).to_numpy()
        lookup.astype(codes.dtype).take(indices, out=codes[row : row + len(chunk)], mode="wrap")
        row, entry = row + len(chunk), entry + len(chunk.dictionary)
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype="str"), validate=False)


def _taken(column: pd.Series, rows: np.ndarray) -> pd.Categorical | np.ndarray:
    is_text = column.dtype == "category"
    values = column.array.codes if is_text else column.to_numpy()
    values = values[rows] if rows.dtype == bool else values.take(rows)
    return (
        pd.Categorical.from_codes(values, dtype=column.dtype, validate=False) if is_text else values
    )


def _shared_roles(files: Sequence[Records]) -> list[str]:
    roles = {role: file for file in files for role in file.chunks}
    for role, having in roles.items():
        for file in files:
            is_optional = role in _OPTIONAL_IN_A_FILE or role.startswith((BEFORE, AFTER))
            if role not in file.chunks and not is_optional:
                raise InputError(
                    f"{having.source} has the column {having.columns.get(role, role)!r}, but "
                    f"{file.source} has none like it. Files read together need the same columns."
                )
    return list(roles)
