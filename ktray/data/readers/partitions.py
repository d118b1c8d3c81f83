"""Read the columns that Spark, Hive, Athena and BigQuery store in folders called `key=value`.

The file `log/skill=ratio/0.parquet` has no column of skills. All its rows have the skill "ratio".
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from ktray.data.readers.columns import Columns
from ktray.data.readers.names import find_column
from ktray.data.readers.sheet import Sheet
from ktray.errors import InputError
from ktray.storage import Location

Partition = Mapping[str, str | None]  # column → its value in every row; None is an empty cell


def partition_of(file: Location, folder: Location) -> Partition:
    """Return column → value for the `key=value` folders from `folder` down to a file in it."""
    folder_names = PurePosixPath(file.path).relative_to(folder.path or "/").parent.parts
    # The folder that the user named may itself be called `key=value`, and then it counts too. The
    # exception is a name such as fold=2, under which people keep all the data of one
    # cross-validation round. As a column, it would put every student into the same fold.
    if not folder.name.startswith("fold="):
        folder_names = (folder.name, *folder_names)
    # A name that only begins with "=" has no key.
    encoded_columns = [name.partition("=")[0] for name in folder_names if "=" in name[1:]]
    columns = list(dict.fromkeys(unquote(column) for column in encoded_columns))
    if not columns:
        return {}

    import pyarrow.dataset  # slow to import

    schema = pa.schema([(column, pa.string()) for column in columns])  # so that 007 stays 007
    partitioning = pyarrow.dataset.HivePartitioning(schema)
    path = "/".join([*folder_names, file.name])
    try:
        values = pyarrow.dataset.get_partition_keys(partitioning.parse(path))
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot read the folders of {file}: {error}. Rename it.") from error
    return {column: values.get(column) for column in columns}


class PartitionedSheet:
    """A `Sheet` with a file's own columns, followed by those that only its folders' names give."""

    def __init__(self, sheet: Sheet, partition: Partition) -> None:
        self._sheet = sheet
        self._file_width = len(sheet.header)
        self.folder_columns = [name for name in partition if not find_column(sheet.header, name)]
        self._folder_values = [partition[name] for name in self.folder_columns]
        self.header = [*sheet.header, *self.folder_columns]

    @property
    def first_rows(self) -> Sequence[Sequence[object]]:
        """The file's first rows with the folders' values appended, leaving out short rows."""
        whole_rows = [row for row in self._sheet.first_rows if len(row) >= self._file_width]
        return [[*row[: self._file_width], *self._folder_values] for row in whole_rows]

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the file's used columns in chunks, with a constant column for each folder key."""
        # The file is asked only for its own columns. Later positions are those of the folders.
        roles_in_file = {}
        for role, positions in columns.roles.items():
            roles_in_file[role] = tuple(
                position for position in positions if position < self._file_width
            )
        if not any(roles_in_file.values()):
            # The first column is still read, under a made-up role, to learn the number of rows.
            roles_in_file = {"rows": (0,)}

        for table in self._sheet.read(replace(columns, roles=roles_in_file)):
            for position, value in enumerate(self._folder_values, start=self._file_width):
                cells = pa.repeat(pa.scalar(value, pa.string()), len(table))
                table = table.append_column(str(position), cells)
            yield table

    def locate_row(self, row: int) -> str:
        return self._sheet.locate_row(row)
