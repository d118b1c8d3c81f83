"""Find the files in a folder that hold data."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pyarrow import fs

from ktray.data.readers.formats import BINARY_FORMAT_BY_SUFFIX
from ktray.data.readers.text import COMPRESSED_SUFFIXES
from ktray.errors import InputError
from ktray.storage import Location

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *BINARY_FORMAT_BY_SUFFIX, *COMPRESSED_SUFFIXES)
_DATA_SUFFIXES = (*_TABLE_SUFFIXES, ".jsonl", ".ndjson")
# Such files often stand beside the data, so they count only where there is nothing else. Hive,
# Athena and BigQuery write files without a suffix. A database is listed so that the error can say
# that ktray does not read databases.
_FALLBACK_SUFFIXES = (".json", "", ".db", ".sqlite", ".sqlite3", ".anki2")
# Markers such as _SUCCESS, Excel's lock files, READMEs and licences, but no `key=value` folder.
_NOT_DATA = re.compile(r"(_|~\$|readme|licen[cs]e)[^=]*", re.IGNORECASE)
_PADDED_DIGITS = 20


def data_files(folder: Location, item_table: Location | None, is_format_2: bool) -> list[Location]:
    """List the data files in a folder and below it, with part2 before part10.

    `item_table`, the file of --items, is left out. `is_format_2` says that the log is for a run
    stored by an older ktray, which took JSON Lines files only if there was no other table.
    """
    files = [file for file in _walk(folder) if file != item_table]
    preferred_suffixes = _TABLE_SUFFIXES if is_format_2 else _DATA_SUFFIXES
    preferred_files = [file for file in files if file.name.lower().endswith(preferred_suffixes)]
    if preferred_files:
        return preferred_files

    all_suffixes = (*_DATA_SUFFIXES, *_FALLBACK_SUFFIXES)
    fallback_files = [file for file in files if file.suffix.lower() in all_suffixes]
    if fallback_files:
        return fallback_files
    raise InputError(
        f"The folder {folder} has no file ending in {', '.join(_DATA_SUFFIXES)} or .json that "
        "is not empty."
    )


def data_file_stem(name: str) -> str:
    """Strip a path of its folders and data suffixes: `logs/ann.lee.csv.gz` gives `ann.lee`."""
    path = PurePosixPath(name)
    while path.suffix.lower() in (*_DATA_SUFFIXES, ".json"):
        path = path.with_suffix("")
    return path.name


def _walk(folder: Location) -> Iterator[Location]:
    """Yield the files in a folder and below it, except empty ones and those like a README."""
    for child in sorted(folder.children(), key=_natural_sort_key):
        if _NOT_DATA.fullmatch(child.name):
            continue
        info = child.info()
        if info.type == fs.FileType.Directory:
            yield from _walk(child)
        elif info.size != 0:  # Spark writes an empty file for a task without rows.
            yield child


def _natural_sort_key(location: Location) -> str:
    """Return a file's name with its numbers padded by zeros, so that part2 sorts before part10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(_PADDED_DIGITS), location.name)
