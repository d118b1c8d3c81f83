"""Which files of a folder hold data."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pyarrow import fs

from ktray.data.readers.formats import TYPED_FORMATS
from ktray.data.readers.text import COMPRESSED
from ktray.errors import InputError
from ktray.storage import Location

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *TYPED_FORMATS, *COMPRESSED)
_DATA_SUFFIXES = (*_TABLE_SUFFIXES, ".jsonl", ".ndjson")
# These often stand beside the data, so they count only where there is nothing else. Hive, Athena
# and BigQuery write files without a suffix. A database is taken so as to be refused by name.
_FALLBACK_SUFFIXES = (".json", "", ".db", ".sqlite", ".sqlite3", ".anki2")
_NOT_DATA = re.compile(r"(_|~\$|readme|licen[cs]e)[^=]*", re.IGNORECASE)


def data_files(folder: Location, item_table: Location | None, is_format_2: bool) -> list[Location]:
    """List the data files in a folder and below it, with part2 before part10."""
    files = [file for file in _walk(folder) if file != item_table]
    suffixes = _TABLE_SUFFIXES if is_format_2 else _DATA_SUFFIXES
    tables = [file for file in files if file.name.lower().endswith(suffixes)]
    if not tables:
        suffixes = (*_DATA_SUFFIXES, *_FALLBACK_SUFFIXES)
        tables = [file for file in files if file.suffix.lower() in suffixes]
    if not tables:
        raise InputError(
            f"The folder {folder} has no file ending in {', '.join(_DATA_SUFFIXES)} or .json that "
            "is not empty."
        )
    return tables


def stem(name: str) -> str:
    """Strip a file's name of its folders, and of the suffixes that say how it is stored."""
    path = PurePosixPath(name)
    while path.suffix.lower() in (*_DATA_SUFFIXES, ".json"):
        path = path.with_suffix("")
    return path.name


def _walk(folder: Location) -> Iterator[Location]:
    for child in sorted(folder.children(), key=_natural_order):
        if _NOT_DATA.fullmatch(child.name):
            continue
        info = child.info()
        if info.type == fs.FileType.Directory:
            yield from _walk(child)
        elif info.size != 0:  # Spark writes an empty file for a task without rows.
            yield child


def _natural_order(location: Location) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), location.name)
