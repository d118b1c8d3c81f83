"""Writing tables, as CSV that is safe to open in a spreadsheet or as exact Parquet."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktray.errors import InputError
from ktray.storage import Location

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. A cell that
# already has apostrophes there gets one more, so that reading can always take exactly one off.
_FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"-\d+(?:\.\d+)?$"


def write_table(frame: pd.DataFrame, location: Location) -> None:
    """CSV or Parquet by the suffix, without the index. The file appears whole or not at all."""
    check_table_name(location)
    is_csv = location.name.lower().endswith(".csv")
    location.write_bytes(csv_bytes(frame) if is_csv else frame.to_parquet(index=False))


def check_not_read(target: Location, *sources: str | None) -> None:
    """A file written into a folder of data would be read with it from then on."""
    for source in map(Location.parse, filter(None, sources)):
        if target.bucket == source.bucket and f"{target.path}/".startswith(f"{source.path}/"):
            raise InputError(f"{target} is among the data being read. Choose another name.")


def check_table_name(location: Location) -> None:
    """For a command to call before the work whose result it will write."""
    if not location.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"Cannot write {location}: the name must end in .csv or .parquet.")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8 CSV in which text such as `=SUM(A1)` is written `'=SUM(A1)`, and so stays text."""
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(["object", "str", "string", "category"]):
        safe[name] = _escape_formulas(frame[name])
    return safe.to_csv(index=False, lineterminator="\n").encode()


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Text as it was before `csv_bytes` wrote it."""
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")


def _escape_formulas(column: pd.Series) -> pd.Series:
    text = column.astype("str")
    return text.mask(text.str.match(_FORMULA) & ~text.str.match(_NEGATIVE_NUMBER), "'" + text)
