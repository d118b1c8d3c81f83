"""Read files, folders, URIs and DataFrames, and clean them into one `Interactions` table.

Each file is read into `Records`, whose columns are named by their *role*: "student", "correct",
"time", "answer" (an answer's id, which also gives an order) and so on. A *part* is one file's
records with its label and its split (train, valid or test), and a `Log` concatenates the parts. A
*companion* is a file without answers that adds columns, such as dates, to another file's answers.

`reading` holds the flags. A *remembered* one was not typed for this log but carried over, mostly
from a model's training, and is dropped where it does not fit. `reading.is_format_2` means that the
log is for a run stored by an older ktray, which must read logs as it did then, without newer rules.
"""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from ktray.data.cleaning.joins import join_companion
from ktray.data.cleaning.log import InputFile, Log
from ktray.data.cleaning.stable_sort import stable_order
from ktray.data.cleaning.steps import clean
from ktray.data.interactions import Interactions
from ktray.data.named_sets import NAMED_SETS
from ktray.data.options import ReadOptions, user_column_flag
from ktray.data.readers.columns import FILE
from ktray.data.readers.folders import data_file_stem, data_files
from ktray.data.readers.formats import read_item_table, read_responses
from ktray.data.readers.partitions import Partition, partition_of
from ktray.data.readers.records import Records
from ktray.data.readers.roles import describe_header
from ktray.data.reading import Reading
from ktray.errors import InputError
from ktray.storage import Location

Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class _UnreadFile:
    """One file or DataFrame that is to be read."""

    split: str  # train, valid or test
    data: Location | pd.DataFrame
    partition: Partition  # the columns that its `key=value` folders add

    @property
    def path(self) -> str:
        """The file's path. A DataFrame has none, so its split's name stands in."""
        return self.split if isinstance(self.data, pd.DataFrame) else self.data.path


def read_sources(sources: Mapping[str, Data], reading: Reading) -> Interactions:
    """Read all the data, with the table of --items if there is one, and clean it.

    `sources` has the key "train", and also "valid" or "test" if the user gives the split.
    """
    notes = []
    if "items" in reading.remembered and not Location.parse(str(reading.items)).exists():
        notes.append(f"The model's --items, {reading.items}, is not found, and is not used.")
        reading = reading.without_remembered("items")
    items_location = _existing_location(reading.items) if reading.items else None
    files = []
    for split, data in sources.items():
        files += _list_input_files(split, data, items_location, reading)

    item_table = read_item_table(items_location, reading) if items_location else None
    item_table_has_skills = item_table is not None and "skill" in item_table.columns
    reading = replace(reading, item_table_has_skills=item_table_has_skills)
    parts, companions = _separate_companions(_read_files(files, reading))
    # Cleaning takes the layout and the columns from the first part, so empty files go last.
    parts.sort(key=lambda part: part.records.row_count == 0)

    is_training_data = reading.inferred_in_training is None
    if is_training_data:  # Only this must have the columns of --known-before and --known-after.
        # Such a column may also come from a table that will be joined to the answers.
        joined_tables = [companions[0].records] if companions else []
        if item_table is not None:
            joined_tables.append(item_table)
        for part in parts:
            _require_user_columns(reading, [part.records, *joined_tables])
    parts[0] = _drop_agreeing_order_candidates(parts[0], files, reading)

    log = Log.of(parts)
    log.notes += notes
    log.notes += _distinct_notes(parts)
    _refuse_folders_by_outcome(log)
    log.notes += _notes_on_folder_columns(log)
    if companions:
        join_companion(log, Log.of(companions))
    return clean(log, item_table)


def _existing_location(path: str | os.PathLike[str]) -> Location:
    """Parse a path or URI, and raise if nothing is there."""
    text = os.fspath(path)
    location = Location.parse(text)
    if text and location.exists():
        return location
    message = f"There is no file or folder {text!r}: not found."
    # A bare word may be meant as the name of a built-in data set.
    may_be_misspelled_named_set = re.fullmatch(r"[\w-]*", text) is not None
    if may_be_misspelled_named_set:
        message += f" The named sets are demo, {', '.join(NAMED_SETS)}."
    raise InputError(message)


def _list_input_files(
    split: str, data: Data, items_location: Location | None, reading: Reading
) -> list[_UnreadFile]:
    """List what one source holds: a DataFrame, a single file, or the data files in a folder.

    The table of --items, at `items_location`, is left out of a folder. A file's `partition` holds
    the columns that folders such as `skill=ratio` give it.
    """
    if isinstance(data, pd.DataFrame):
        return [_UnreadFile(split, data, partition={})]
    location = _existing_location(data)
    if not location.is_folder():
        return [_UnreadFile(split, location, partition={})]

    files = []
    for file in data_files(location, items_location, reading.is_format_2):
        partition = {} if reading.is_format_2 else partition_of(file, location)
        files.append(_UnreadFile(split, file, partition))
    return files


def _read_files(files: Sequence[_UnreadFile], reading: Reading) -> list[InputFile]:
    """Read each file into an `InputFile`, which holds its records, its label and its split."""
    labels = _label_files(files)
    # With `--student-column file`, a file's stem is its student's id. If stems repeat, as in
    # ann/log.csv and bob/log.csv, the id needs the folders too.
    files_per_stem = Counter((file.split, data_file_stem(file.path)) for file in files)
    students_need_folders = reading.student_column == FILE and max(files_per_stem.values()) > 1

    parts: list[InputFile] = []
    for label, file in zip(labels, files, strict=True):
        # Where a file has no student ids, its students are numbered. This keeps files apart.
        student_prefix = f"{label}:" if len(files) > 1 else ""
        records = read_responses(file.data, reading, student_prefix, file.partition)
        if records.layout.file_is_student and "student" not in records.columns:
            records = _name_student_after_file(records, file, label, students_need_folders)
        parts.append(InputFile(label, file.split, records))
        reading = _remember_time_column(reading, records)
    return parts


def _label_files(files: Sequence[_UnreadFile]) -> list[str]:
    """Give each file a unique label: its stem, or else its path below the files' common folder."""
    paths = [file.path for file in files]
    for path, count in Counter(paths).items():
        if count > 1:
            raise InputError(f"{path} is given twice. --data, --valid and --test must not overlap.")
    stems = [data_file_stem(path) for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    # `commonpath` refuses a mix of absolute paths and others, such as those in a bucket.
    absolute_paths = [posixpath.join("/", path) for path in paths]
    common_folder = posixpath.commonpath(absolute_paths)
    return [posixpath.relpath(path, common_folder) for path in absolute_paths]


def _name_student_after_file(
    records: Records, file: _UnreadFile, label: str, include_folders: bool
) -> Records:
    """Add a student column to a file that holds one student, with the file's stem as the id.

    With `include_folders`, the id also has the folders in the file's label, as in `ann/reviews`.
    """
    if isinstance(file.data, pd.DataFrame):
        raise InputError(f"{records.source} has no column of students. Add one, called student.")
    if include_folders:
        student = posixpath.join(posixpath.dirname(label), data_file_stem(label))
        note = "Files in different folders share a name. Each is taken as a student of its own."
        records = replace(records, notes=(*records.notes, note))
    else:
        student = data_file_stem(file.path)
    # Every row has the code 0, which stands for this student.
    student_cells = pa.DictionaryArray.from_arrays(np.zeros(records.row_count, np.int32), [student])
    return replace(
        records,
        columns={"student": "the file's name", **records.columns},
        chunks={**records.chunks, "student": [student_cells]},
    )


def _remember_time_column(reading: Reading, records: Records) -> Reading:
    """Return options under which later files use this file's time column, if they have it too.

    Otherwise each file would guess from its own rows, and might choose another column. The option
    is marked as remembered, so that a file without that column ignores it and does not raise.
    """
    time_column = records.columns.get("time")
    if not time_column or records.row_count == 0 or reading.time_column or reading.is_format_2:
        return reading
    remembered = reading.remembered | {"time_column"}
    return replace(reading, time_column=time_column, remembered=remembered)


def _separate_companions(parts: Sequence[InputFile]) -> tuple[list[InputFile], list[InputFile]]:
    """Return the files with answers, and the companion tables that only add columns to them."""
    answer_parts = [part for part in parts if not part.records.layout.is_companion]
    companions = [part for part in parts if part.records.layout.is_companion]
    if not answer_parts:
        records = companions[0].records
        raise InputError(
            f"{records.source} is {records.layout.name}, and holds no answers. Put it into a "
            "folder with the answers, and name the folder."
        )
    return answer_parts, companions


def _require_user_columns(options: ReadOptions, tables: Sequence[Records]) -> None:
    """Raise if --known-before or --known-after names a column that none of the tables has."""
    for column, name in options.user_columns.items():
        if any(column in table.columns for table in tables):
            continue
        sources = " with ".join(table.source for table in tables)
        message = f"{sources} has no column {name!r}, which {user_column_flag(column)} names."
        available_names = []
        for table in tables:
            available_names += [*table.columns.values(), *table.unused]
        if available_names:
            message += f" {describe_header(available_names)}"
        raise InputError(message)


def _drop_agreeing_order_candidates(
    part: InputFile, files: Sequence[_UnreadFile], reading: Reading
) -> InputFile:
    """Keep only those candidates for a time column that would change the order of the answers.

    A log without times is taken in file order. But if it has `order_candidates`, unused columns
    that look like dates or counters, cleaning stops and asks for --time-column. A column that
    agrees with the file order is no reason to ask.
    """
    records = part.records
    is_ordered = "time" in records.columns or "answer" in records.columns
    is_for_trained_model = reading.inferred_in_training is not None
    if is_ordered or reading.time_column or is_for_trained_model or reading.is_format_2:
        return part  # Cleaning would not ask, so the files need not be read again.
    disagreeing_columns = [
        name
        for name in records.order_candidates
        if not _agrees_with_file_order(name, files, reading)
    ]
    return replace(part, records=replace(records, order_candidates=disagreeing_columns))


def _agrees_with_file_order(column: str, files: Sequence[_UnreadFile], reading: Reading) -> bool:
    """Tell whether a column's values never decrease from one of a student's rows to the next.

    The column was skipped at first, so the files are read again with it as the time column. If it
    cannot be checked, the answer is False.
    """
    try:
        log = Log.of(_read_files(files, replace(reading, time_column=column)))
    except InputError:  # Some file lacks the column.
        return False
    is_text = log.frame["time"].dtype == "category"
    if is_text:  # Dates such as 01/02/2025 are not parsed yet, and do not sort as text.
        return False
    by_student = stable_order(log.codes("student"), [])  # keeps the file order within a student
    students = log.codes("student")[by_student]
    values = log.frame["time"].to_numpy()[by_student]
    is_same_student = students[1:] == students[:-1]
    value_falls = values[1:] < values[:-1]
    return not (is_same_student & value_falls).any()


def _distinct_notes(parts: Sequence[InputFile]) -> list[str]:
    """List the notes from reading the files, each once however many files have it."""
    return list(dict.fromkeys(note for part in parts for note in part.records.notes))


def _refuse_folders_by_outcome(log: Log) -> None:
    """Raise if folders such as `correct=1` group the answers, and nothing gives their order.

    Taken in file order, each student's history would then be sorted by outcome.
    """
    records = log.parts[0].records
    is_ordered = "time" in log.frame or "answer" in log.frame
    if records.columns.get("correct") in records.folder_columns and not is_ordered:
        raise InputError(
            f"The folders of {log.source} group the answers by their outcome, and no column says "
            "in which order they were given. Export them with their times, or name those with "
            "--time-column."
        )


def _notes_on_folder_columns(log: Log) -> list[str]:
    """Return the sentences that tell the user how `key=value` folders were read, if any were."""
    folder_columns = log.parts[0].records.folder_columns
    if not folder_columns:
        return []
    notes = [f"The names of the folders are read as columns: {', '.join(folder_columns)}."]
    is_one_split = len({part.split for part in log.parts}) == 1
    if "split" in folder_columns and is_one_split:
        notes.append(
            "The folders split=… are read together. To keep that split, name one each with "
            "--data, --valid and --test."
        )
    return notes
