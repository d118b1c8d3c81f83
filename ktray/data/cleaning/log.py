"""`Log` holds the rows of all input files in one DataFrame while they are being cleaned.

The frame's columns are named by their *role*, such as `student`, `skill`, `correct` or `time`,
whatever the files call them. Text columns are Categoricals, so most steps decide something once
for each distinct text, and then look the result up by each row's code.

An *unscored* row stays in the history that a model reads, but is left out of the loss and the
metrics. The column `scored` exists only once there is such a row.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.cleaning.concatenation import concatenate_column, roles_of_files
from ktray.data.interactions import InferredOptions
from ktray.data.readers.records import Records
from ktray.data.reading import Reading
from ktray.errors import InputError

_THREADS = 2  # Each thread holds two copies of a column while it works.


@dataclass(frozen=True)
class InputFile:
    """One input file, and the split that its rows belong to."""

    label: str  # the file's name in the column `file`
    split: str  # train, valid or test
    records: Records


@dataclass
class Log:
    """The rows being cleaned. Each step changes `frame`, and records here what it did."""

    parts: Sequence[InputFile]
    frame: pd.DataFrame  # a column for each role, `row`, and `file` if there are several files
    reading: Reading
    columns: dict[str, str]  # role → the source's column, as it is shown to the user
    # what the steps have inferred
    inferred_options: InferredOptions = field(default_factory=InferredOptions)
    dropped: Counter[str] = field(default_factory=Counter)  # reason → rows
    merged: Counter[str] = field(default_factory=Counter)  # reason → rows
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _unscored_at_last_note: int = 0

    @classmethod
    def of(cls, parts: Sequence[InputFile]) -> Self:
        """Concatenate the files' rows. Refuse a split without rows, and a log with too many."""
        splits_with_rows = {part.split for part in parts if part.records.row_count}
        for part in parts:
            if part.split not in splits_with_rows:
                raise InputError(f"{part.records.source} has no responses.")
        row_counts = [part.records.row_count for part in parts]
        limits.check_rows(sum(row_counts), "The data")

        files = [part.records for part in parts if part.records.row_count]
        roles = roles_of_files(files)
        with ThreadPoolExecutor(_THREADS) as pool:
            futures = {role: pool.submit(concatenate_column, role, files) for role in roles}
        columns = {role: future.result() for role, future in futures.items()}
        columns["row"] = np.concatenate([np.arange(count, dtype=np.int32) for count in row_counts])
        if len(parts) > 1:
            labels = [part.label for part in parts]
            columns["file"] = pd.Categorical(labels, categories=labels).repeat(row_counts)

        first_file = parts[0].records
        frame = pd.DataFrame(columns, copy=False)
        return cls(parts, frame, first_file.reading, dict(first_file.columns))

    @property
    def first_file(self) -> Records:
        """The file whose layout and column names stand for those of all files."""
        return self.parts[0].records

    @property
    def source(self) -> str:
        """The name of the log in messages."""
        if len(self.parts) == 1:
            return self.first_file.source
        return f"{self.first_file.source} and the files read with it"

    @property
    def has_held_out_files(self) -> bool:
        """Whether the data came with validation or test files."""
        return any(part.split != "train" for part in self.parts)

    @property
    def is_for_trained_model(self) -> bool:
        """Whether a trained model will score the log, so that it is read as training data was."""
        return self.reading.inferred_in_training is not None

    @property
    def student_count(self) -> int:
        """The number of student codes, including those whose rows were all dropped."""
        return len(self.frame["student"].cat.categories)

    def codes(self, role: str) -> np.ndarray:
        """Return the [rows] category codes of a text column. An empty cell has the code −1."""
        return self.frame[role].array.codes

    def rows_with_category(self, role: str, is_chosen: Sequence[bool] | np.ndarray) -> np.ndarray:
        """Turn a mask over a text column's categories into a mask over the rows.

        A row whose cell is empty is never chosen.
        """
        if not np.any(is_chosen):
            return np.zeros(len(self.frame), dtype=bool)
        # An empty cell has the code −1, which picks the appended False.
        return np.append(is_chosen, False)[self.codes(role)]

    def locate_row(self, index: int) -> str:
        """Name the file and line that the frame's row `index` came from, for a message."""
        file_index = self.codes("file")[index] if "file" in self.frame else 0
        row_in_file = int(self.frame["row"].iloc[index])
        return self.parts[file_index].records.locate_row(row_in_file)

    def take(self, rows: np.ndarray) -> None:
        """Keep only `rows`: a mask, or indices in the order wanted."""
        # The columns are popped so that nothing else refers to them. Each is then freed as soon as
        # its rows are copied, and the log is never in memory twice.
        columns = {name: self.frame.pop(name) for name in list(self.frame)}
        futures = {}
        with ThreadPoolExecutor(_THREADS) as pool:
            for name in list(columns):
                futures[name] = pool.submit(_take_rows, columns.pop(name), rows)
        columns = {name: future.result() for name, future in futures.items()}
        self.frame = pd.DataFrame(columns, copy=False)

    def drop(self, mask_by_reason: dict[str, np.ndarray]) -> None:
        """Drop the rows that any mask marks, and count each under the first reason that applies."""
        is_dropped = np.zeros(len(self.frame), dtype=bool)
        for reason, mask in mask_by_reason.items():
            count = int(np.count_nonzero(mask & ~is_dropped))
            if count:
                self.dropped[reason] += count
                is_dropped |= mask
        if is_dropped.any():
            self.take(~is_dropped)

    def refuse_if_empty(self) -> None:
        """Raise an InputError if every row has been dropped, and list the reasons."""
        if self.frame.empty:
            reasons = ", ".join(f"{rows:,} ({reason})" for reason, rows in self.dropped.items())
            raise InputError(f"{self.source} has no responses. Rows dropped: {reasons}.")

    @property
    def unscored_count(self) -> int:
        """The number of rows that serve only as history, and are not trained or scored on."""
        if "scored" not in self.frame:
            return 0
        return int(np.count_nonzero(~self.frame["scored"]))

    def leave_unscored(self, rows: np.ndarray) -> None:
        """Keep the rows with these indices as history, but exclude them from loss and metrics."""
        if not len(rows):
            return
        is_scored = np.ones(len(self.frame), dtype=bool)
        is_scored[rows] = False
        if "scored" in self.frame:
            is_scored &= self.frame["scored"].to_numpy()
        self.frame["scored"] = is_scored

    def note_unscored(self, reason: str, advice: str) -> None:
        """Tell the user how many rows were left unscored since the last such note, if any were.

        `reason` completes the sentence "12 responses ...", and `advice` ends the note.
        """
        unscored_count = self.unscored_count
        newly_unscored = unscored_count - self._unscored_at_last_note
        self._unscored_at_last_note = unscored_count
        if newly_unscored:
            scored_count = len(self.frame) - unscored_count
            self.notes.append(
                f"{newly_unscored:,} responses {reason}. Models read them as history, but are not "
                f"trained or scored on them. In all, {scored_count:,} of {len(self.frame):,} are "
                f"scored. {advice}"
            )


def without_unused_categories(cells: pd.Categorical) -> pd.Categorical:
    """Remove the categories that no cell has.

    This is faster than pandas' `remove_unused_categories`, which sorts all cells.
    """
    is_used = np.zeros(len(cells.categories) + 1, dtype=bool)  # The last slot takes the code −1.
    is_used[cells.codes] = True
    is_used = is_used[:-1]
    if is_used.all():
        return cells
    return cells.set_categories(cells.categories[is_used])


def _take_rows(column: pd.Series, rows: np.ndarray) -> pd.Categorical | np.ndarray:
    """Select rows by a mask or by indices, in NumPy, which spares pandas' index and checks."""
    is_text = column.dtype == "category"
    values = column.array.codes if is_text else column.to_numpy()
    values = values[rows] if rows.dtype == bool else values.take(rows)
    if is_text:
        return pd.Categorical.from_codes(values, dtype=column.dtype, validate=False)
    return values
