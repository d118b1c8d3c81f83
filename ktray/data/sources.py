"""From files, folders, URIs and DataFrames to one table."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TypeAlias

import pandas as pd

from ktray.data.cleaning import clean
from ktray.data.interactions import Interactions, Precedent
from ktray.data.log import Log, Part
from ktray.data.named import NAMED_SETS
from ktray.data.options import ReadOptions
from ktray.data.readers.formats import TYPED_FORMATS, read_item_table, read_responses
from ktray.data.readers.text import COMPRESSED
from ktray.errors import InputError
from ktray.storage import Location

Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_DATA_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *TYPED_FORMATS, *COMPRESSED)
_NOT_DATA = re.compile(r"_|~\$|readme|licen[cs]e", re.IGNORECASE)


def read_sources(
    sources: Mapping[str, Data], options: ReadOptions, follows: Precedent | None = None
) -> Interactions:
    """`sources` has the key "train", and "valid" or "test" where the split is ready-made."""
    items = _existing(options.items) if options.items else None
    files = [(part, file) for part, data in sources.items() for file in _files(data, items)]
    labels = _labels(files)
    item_table = read_item_table(items, options) if items else None
    parts = [
        Part(label, part, read_responses(file, options, f"{label}:" if len(files) > 1 else ""))
        for label, (part, file) in zip(labels, files, strict=True)
    ]
    return clean(Log.of(parts, follows), item_table, options)


def stem(name: str) -> str:
    """A file's name without the suffixes that say how it is stored."""
    path = PurePosixPath(name)
    while path.suffix.lower() in _DATA_SUFFIXES:
        path = path.with_suffix("")
    return path.name


def _existing(path: str | os.PathLike[str]) -> Location:
    location = Location.parse(path)
    if not os.fspath(path) or not location.exists():
        is_word = re.fullmatch(r"[\w-]*", os.fspath(path))
        hint = f" The named sets are demo, {', '.join(NAMED_SETS)}." if is_word else ""
        raise InputError(f"There is no file or folder {os.fspath(path)!r}: not found.{hint}")
    return location


def _files(data: Data, items: Location | None) -> Sequence[Location | pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        return [data]
    location = _existing(data)
    if not location.is_folder():
        return [location]
    if files := [file for file in _walk(location) if file != items]:
        return files
    raise InputError(f"The folder {location} has no file ending in {', '.join(_DATA_SUFFIXES)}.")


def _walk(folder: Location) -> Iterator[Location]:
    """In the order in which people number files: part2 before part10."""
    for child in sorted(folder.children(), key=_natural_order):
        if _NOT_DATA.match(child.name):
            continue
        if child.is_folder():
            yield from _walk(child)
        elif child.name.lower().endswith(_DATA_SUFFIXES):
            yield child


def _natural_order(location: Location) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), location.name)


def _labels(files: Sequence[tuple[str, Location | pd.DataFrame]]) -> list[str]:
    """A short name for each file: its stem, or as much of its path as tells it apart."""
    paths = [part if isinstance(file, pd.DataFrame) else file.path for part, file in files]
    if len(set(paths)) < len(paths):
        twice = next(path for path in paths if paths.count(path) > 1)
        raise InputError(f"{twice} is given twice. --data, --valid and --test must not overlap.")
    stems = [stem(path) for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    paths = [posixpath.join("/", path) for path in paths]
    return [posixpath.relpath(path, posixpath.commonpath(paths)) for path in paths]
