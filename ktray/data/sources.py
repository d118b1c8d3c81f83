"""From files, folders, URIs and DataFrames to one table."""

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
from ktray.data.cleaning.log import Log, Part
from ktray.data.cleaning.stable_sort import stable_order
from ktray.data.cleaning.steps import clean
from ktray.data.interactions import Interactions
from ktray.data.named_sets import NAMED_SETS
from ktray.data.options import ReadOptions, flag_of
from ktray.data.readers.columns import FILE, listed
from ktray.data.readers.folders import data_files, stem
from ktray.data.readers.formats import read_item_table, read_responses
from ktray.data.readers.partitions import Partition, partition_of
from ktray.data.readers.records import Records
from ktray.data.reading import Reading
from ktray.errors import InputError
from ktray.storage import Location

Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class _File:
    split: str  # train, valid or test
    data: Location | pd.DataFrame
    partition: Partition

    @property
    def path(self) -> str:
        return self.split if isinstance(self.data, pd.DataFrame) else self.data.path


def read_sources(sources: Mapping[str, Data], reading: Reading) -> Interactions:
    """`sources` has the key "train", and "valid" or "test" where the split is ready-made."""
    notes = []
    if "items" in reading.remembered and not Location.parse(str(reading.items)).exists():
        notes.append(f"The model's --items, {reading.items}, is not found, and is not used.")
        reading = reading.forgetting("items")
    items = _existing(reading.items) if reading.items else None
    files = [
        file for split, data in sources.items() for file in _files(split, data, items, reading)
    ]
    item_table = read_item_table(items, reading) if items else None
    has_skills = item_table is not None and "skill" in item_table.columns
    reading = replace(reading, skills_are_listed=has_skills)
    parts = _read_files(files, reading)
    companions = [part for part in parts if part.records.layout.is_companion]
    parts = [part for part in parts if not part.records.layout.is_companion]
    if not parts:
        records = companions[0].records
        raise InputError(
            f"{records.source} is {records.layout.name}, and holds no answers. Put it into a "
            "folder with the answers, and name the folder."
        )
    parts.sort(key=lambda part: part.records.rows == 0)  # The first describes them all.
    others = [*(part.records for part in companions[:1]), *filter(None, [item_table])]
    for one in parts if reading.follows is None else ():
        _require_own_columns(reading, [one.records, *others])
    parts[0] = _without_agreeing_orders(parts[0], files, reading)
    log = Log.of(parts)
    log.notes += notes
    log.notes += dict.fromkeys(note for part in parts for note in part.records.notes)
    _note_folder_keys(log)
    if companions:
        join_companion(log, Log.of(companions))
    return clean(log, item_table)


def _read_files(files: Sequence[_File], reading: Reading) -> list[Part]:
    labels = _labels(files)
    stems = Counter((file.split, stem(file.path)) for file in files)
    stems_are_shared = reading.student_column == FILE and max(stems.values()) > 1
    parts: list[Part] = []
    for label, file in zip(labels, files, strict=True):
        prefix = f"{label}:" if len(files) > 1 else ""
        records = read_responses(file.data, reading, prefix, file.partition)
        if records.layout.file_is_student and "student" not in records.columns:
            records = _with_student(records, file, label if stems_are_shared else None)
        parts.append(Part(label, file.split, records))
        # The first file that shows its times settles their column for those that have it too.
        time_column = records.columns.get("time")
        if time_column and records.rows and not (reading.time_column or reading.is_format_2):
            remembered = reading.remembered | {"time_column"}
            reading = replace(reading, time_column=time_column, remembered=remembered)
    return parts


def _with_student(records: Records, file: _File, path: str | None) -> Records:
    """Call the student by the file's name, or by its `path` where several files share a name."""
    if isinstance(file.data, pd.DataFrame):
        raise InputError(f"{records.source} has no column of students. Add one, called student.")
    if path is None:
        student = stem(file.path)
    else:
        student = posixpath.join(posixpath.dirname(path), stem(path))
        note = "Files in different folders share a name. Each is taken as a student of its own."
        records = replace(records, notes=(*records.notes, note))
    cells = pa.DictionaryArray.from_arrays(np.zeros(records.rows, np.int32), [student])
    columns = {"student": "the file's name", **records.columns}
    return replace(records, columns=columns, chunks={**records.chunks, "student": [cells]})


def _without_agreeing_orders(part: Part, files: Sequence[_File], reading: Reading) -> Part:
    """Leave in `may_give_order` only the columns that would change the files' order."""
    records = part.records
    has_order = "time" in records.columns or "answer" in records.columns or reading.time_column
    if has_order or reading.follows is not None or reading.is_format_2:
        return part
    names = [name for name in records.may_give_order if not _is_sorted_by(name, files, reading)]
    return replace(part, records=replace(records, may_give_order=names))


def _is_sorted_by(column: str, files: Sequence[_File], reading: Reading) -> bool:
    """Read the files again, and tell whether the column never falls within a student."""
    try:
        log = Log.of(_read_files(files, replace(reading, time_column=column)))
    except InputError:  # Some file lacks the column.
        return False
    if log.frame["time"].dtype == "category":
        return False
    order = stable_order(log.codes("student"), [])
    students = log.codes("student")[order]
    values = log.frame["time"].to_numpy()[order]
    falls = (students[1:] == students[:-1]) & (values[1:] < values[:-1])
    return not falls.any()


def _note_folder_keys(log: Log) -> None:
    records = log.parts[0].records
    keys = records.folder_keys
    if not keys:
        return
    has_order = "time" in log.frame or "answer" in log.frame
    if records.columns["correct"] in keys and not has_order:
        raise InputError(
            f"The folders of {log.source} part the answers by their outcome, and no column says "
            "in which order they were given. Export them with their times, or name those with "
            "--time-column."
        )
    log.notes.append(f"The names of the folders are read as columns: {', '.join(keys)}.")
    if "split" in keys and len({part.split for part in log.parts}) == 1:
        log.notes.append(
            "The folders split=… are read together. To keep that split, name one each with "
            "--data, --valid and --test."
        )


def _require_own_columns(options: ReadOptions, tables: Sequence[Records]) -> None:
    for column, name in options.own_columns.items():
        if not any(column in table.columns for table in tables):
            names = [one for table in tables for one in (*table.columns.values(), *table.unused)]
            raise InputError(
                f"{' with '.join(table.source for table in tables)} has no column {name!r}, which "
                f"{flag_of(column)} names. {listed(names) if names else ''}".strip()
            )


def _existing(path: str | os.PathLike[str]) -> Location:
    location = Location.parse(path)
    if not os.fspath(path) or not location.exists():
        is_word = re.fullmatch(r"[\w-]*", os.fspath(path))
        hint = f" The named sets are demo, {', '.join(NAMED_SETS)}." if is_word else ""
        raise InputError(f"There is no file or folder {os.fspath(path)!r}: not found.{hint}")
    return location


def _files(split: str, data: Data, items: Location | None, reading: Reading) -> list[_File]:
    if isinstance(data, pd.DataFrame):
        return [_File(split, data, {})]
    location = _existing(data)
    if not location.is_folder():
        return [_File(split, location, {})]
    return [
        _File(split, file, {} if reading.is_format_2 else partition_of(file, location))
        for file in data_files(location, items, reading.is_format_2)
    ]


def _labels(files: Sequence[_File]) -> list[str]:
    """A short name for each file: its stem, or as much of its path as tells it apart."""
    paths = [file.path for file in files]
    if len(set(paths)) < len(paths):
        twice = next(path for path in paths if paths.count(path) > 1)
        raise InputError(f"{twice} is given twice. --data, --valid and --test must not overlap.")
    stems = [stem(path) for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    paths = [posixpath.join("/", path) for path in paths]
    return [posixpath.relpath(path, posixpath.commonpath(paths)) for path in paths]
