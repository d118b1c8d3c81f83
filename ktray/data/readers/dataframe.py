"""Read a pandas DataFrame as if it were a file."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from ktray.data import limits
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import CHUNK_ROWS, HEAD_LINES
from ktray.errors import InputError


class DataFrameSheet:
    """The `Sheet` of a DataFrame. Named levels of its index count as columns."""

    def __init__(self, frame: pd.DataFrame, source: str) -> None:
        """`source` is what messages call the frame."""
        limits.check_rows(len(frame), source)
        index_columns = [level for level in frame.index.names if level and level not in frame]
        self._frame = frame.reset_index(index_columns) if index_columns else frame
        self._source = source
        self.header = [str(column).strip() for column in self._frame.columns]
        head = self._frame.head(HEAD_LINES).astype(object)
        self.first_rows = head.where(head.notna(), None).to_numpy().tolist()

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used columns as Arrow tables of `CHUNK_ROWS` rows, named by their positions."""
        for start in range(0, len(self._frame), CHUNK_ROWS):
            rows = self._frame.iloc[start : start + CHUNK_ROWS]
            yield pa.table(
                {
                    str(position): series_to_arrow(rows.iloc[:, position])
                    for position in columns.used_positions
                }
            )

    def locate_row(self, row: int) -> str:
        return f"{self._source}, row {row}"


def series_to_arrow(column: pd.Series) -> pa.Array:
    """Convert a column to Arrow. Objects of mixed types, such as 7 and "a", all become text."""
    if column.dtype == object and not _holds_lists(column):
        column = column.infer_objects()
        if column.dtype == object:
            column = column.astype("str")
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The column {column.name!r} mixes kinds of value: {error}") from error


def _holds_lists(column: pd.Series) -> bool:
    """Tell whether the first non-empty cell is a list or an array, such as a list of skills."""
    values = column.dropna()
    return not values.empty and pd.api.types.is_list_like(values.iloc[0])
