"""Write tables as CSV that is safe to open in a spreadsheet, or as Parquet, which is exact."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ktray.errors import InputError
from ktray.storage import Location

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. A cell that
# already has apostrophes there gets one more, so that reading can always take exactly one off.
_FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"-\d+(?:\.\d+)?$"
_NEEDS_QUOTES = r'[",\r\n]'
_CSV_ROWS_AT_ONCE = 100_000  # As text, rows take far more memory than in a DataFrame.
_TEXT_DTYPES = ["object", "str", "string", "category"]


def write_table(frame: pd.DataFrame, location: Location) -> None:
    """Write a frame atomically and without its index, as CSV or Parquet by the file's suffix."""
    check_table_name(location)
    content = csv_bytes(frame) if _is_csv(location) else frame.to_parquet(index=False)
    location.write_bytes(content)


def write_parts(parts: Iterable[pd.DataFrame], location: Location) -> int:
    """Write frames atomically as one CSV or Parquet table, one at a time. Count their rows."""
    check_table_name(location)
    row_counts = []

    def counted_parts() -> Iterator[pd.DataFrame]:
        for part in parts:
            row_counts.append(len(part))
            yield part

    write = _write_csv_parts if _is_csv(location) else _write_parquet
    location.write_with(partial(write, counted_parts()))
    return sum(row_counts)


def check_not_an_input(target: Location, *sources: str | None) -> None:
    """Raise if an output file is one of the input paths, or lies in one of the input folders.

    A file that is written into a folder of data would be read as part of that data ever after.
    """
    for path in sources:
        if not path:
            continue
        source = Location.parse(path)
        if _is_at_or_below(target, source):
            raise InputError(f"{target} is among the data being read. Choose another name.")


def check_table_name(location: Location) -> None:
    """Raise unless a name ends in .csv or .parquet. Commands check this before they do any work."""
    if not location.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"Cannot write {location}: the name must end in .csv or .parquet.")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Return a frame as UTF-8 CSV, with `=SUM(A1)` written `'=SUM(A1)` so that it stays text."""
    content = io.BytesIO()
    _write_csv(frame, content)
    return content.getvalue()


def csv_for_excel(frame: pd.DataFrame) -> bytes:
    """Return `csv_bytes`. Unless they are ASCII, add the byte-order mark that Excel needs."""
    content = csv_bytes(frame)
    return content if content.isascii() else codecs.BOM_UTF8 + content


def json_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a dict for each row, with None in place of NaN, so that the result is valid JSON."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Remove the apostrophe that `csv_bytes` puts before text such as `=SUM(A1)`."""
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")


def _is_at_or_below(target: Location, source: Location) -> bool:
    """Tell whether `target`, which need not exist, is the file `source` or lies in that folder."""
    if target.bucket != source.bucket:  # such as a local disk and S3
        return False
    depth = source.path.count("/") + 1
    ancestor = "/".join(target.path.split("/")[:depth])  # the target, cut to the source's depth
    if ancestor == source.path:
        return True
    # The usual disks of macOS take Log.csv and log.csv for one file.
    if target.is_local and ancestor.casefold() == source.path.casefold():
        with suppress(OSError):  # One of the two does not exist.
            return Path(ancestor).samefile(source.path)
    return False


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before each text that a spreadsheet would run, but not before `-5`."""
    texts = column.astype("str")
    starts_like_formula = texts.str.match(_FORMULA)
    if not starts_like_formula.any():  # the usual case, which saves most of the time
        return texts
    is_formula = starts_like_formula & ~texts.str.match(_NEGATIVE_NUMBER)
    return texts.mask(is_formula, "'" + texts)


def _is_csv(location: Location) -> bool:
    return location.name.lower().endswith(".csv")


def _write_csv(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """Write a frame of any types as pandas spells them, with formulas escaped."""
    # An empty frame goes through the loop once, so that its header is written.
    for start in range(0, max(len(frame), 1), _CSV_ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _CSV_ROWS_AT_ONCE].copy(deep=False)
        for name in frame.select_dtypes(_TEXT_DTYPES):
            rows[name] = _escape_formulas(rows[name])
        text = rows.to_csv(index=False, header=start == 0, lineterminator="\n")
        file.write(text.encode())


def _write_csv_parts(parts: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    """Write frames of ids and numbers under one header, by Arrow, which is quicker than pandas."""
    for frame in parts:
        if file.tell() == 0:
            _write_csv(frame.iloc[:0], file)
        texts = {}
        needs_quotes = False
        for name in frame.select_dtypes(_TEXT_DTYPES):
            codes, distinct = pd.factorize(frame[name])
            escaped = _escape_formulas(pd.Series(distinct))
            needs_quotes |= bool(escaped.str.contains(_NEEDS_QUOTES).any())
            texts[name] = escaped.array.take(codes, allow_fill=True)
        # Arrow quotes either all texts, which it calls "needed", or none.
        quoting = "needed" if needs_quotes else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        table = pa.Table.from_pandas(frame.assign(**texts), preserve_index=False, nthreads=1)
        pyarrow.csv.write_csv(table, file, options)


def _write_parquet(parts: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    """Write each frame as a row group of one Parquet file.

    Unused categories are removed, or each row group would store the ids of the whole table.
    """
    with ExitStack() as stack:
        writer = None
        for frame in parts:
            if writer is None:  # The first frame sets the schema.
                schema = pa.Schema.from_pandas(frame, preserve_index=False)
                writer = stack.enter_context(pq.ParquetWriter(file, schema))
            trimmed_columns = {
                name: frame[name].cat.remove_unused_categories()
                for name in frame.select_dtypes("category")
            }
            frame = frame.assign(**trimmed_columns)
            writer.write_table(pa.Table.from_pandas(frame, writer.schema, preserve_index=False))
