"""The columns that Spark, Hive, Athena and BigQuery store in folders called `key=value`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from ktray.data.readers.columns import Columns
from ktray.data.readers.names import find
from ktray.data.readers.sheet import Sheet
from ktray.errors import InputError
from ktray.storage import Location

Partition = Mapping[str, str | None]  # key → value; None is an empty cell


def partition_of(file: Location, folder: Location) -> Partition:
    """Read the keys and values of the folders between `folder` and a file in it."""
    names = PurePosixPath(file.path).relative_to(folder.path or "/").parts[:-1]
    # A folder that is one partition keeps its key. But fold=2 is where people keep a whole split.
    if not folder.name.startswith("fold="):
        names = (folder.name, *names)
    keys = dict.fromkeys(unquote(name.partition("=")[0]) for name in names if "=" in name[1:])
    if not keys:
        return {}

    import pyarrow.dataset  # slow to import

    # As text, so that 007 stays 007.
    hive = pyarrow.dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in keys]))
    try:
        values = pyarrow.dataset.get_partition_keys(hive.parse("/".join([*names, file.name])))
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot read the folders of {file}: {error}. Rename it.") from error
    return {name: values.get(name) for name in keys}


class PartitionedSheet:
    """A file's columns, followed by those that only its folders have."""

    def __init__(self, sheet: Sheet, partition: Partition) -> None:
        self._sheet = sheet
        self._width = len(sheet.header)
        self.keys = [name for name in partition if not find(sheet.header, name)]
        self._cells = [partition[name] for name in self.keys]
        self.header = [*sheet.header, *self.keys]

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        whole_rows = [row for row in self._sheet.first_rows if len(row) >= self._width]
        return [[*row[: self._width], *self._cells] for row in whole_rows]

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        stored = {
            role: tuple(at for at in positions if at < self._width)
            for role, positions in columns.roles.items()
        }
        if not any(stored.values()):
            stored = {"rows": (0,)}  # One column is read, to count them.
        for table in self._sheet.read(replace(columns, roles=stored)):
            for position, value in enumerate(self._cells, start=self._width):
                cells = pa.repeat(pa.scalar(value, pa.string()), len(table))
                table = table.append_column(str(position), cells)
            yield table

    def place(self, row: int) -> str:
        return self._sheet.place(row)
