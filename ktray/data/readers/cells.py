"""Convert a chunk of one column to text, to dictionary codes, or to numbers that can be sorted."""

import ast
import re
import unicodedata
import uuid
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from ktray.data.interactions import SKILL_SEPARATOR

ROUNDED_NUMBER = r"\d(?:[.,]\d+)?E\+[1-9]\d"  # how a spreadsheet saves a long number: 1.7E+12

# A pattern for a chunk's first cell → the type that the whole chunk is then likely to have.
_TYPE_BY_PATTERN = {
    r"-?\d+": pa.int64(),
    r"-?\d{1,15}\.\d*": pa.float64(),
    r"\d{4}-\d\d-\d\d([ T][\d:.]+)?": pa.timestamp("us"),
    r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-][\d:]+)": pa.timestamp("us", "UTC"),
}
_ROWS_SEARCHED_FOR_A_VALUE = 1000
_TIME_OF_DAY = r"^\s*\d{1,2}:\d\d"
_MIDNIGHT = r" 00:00:00(\.0+)?$"
_LIST_ENTRY = re.compile(r"""'[^']*'|"[^"]*"|\d++""")
_LIST_LITERAL = re.compile(rf"\[\s*+(?:(?:{_LIST_ENTRY.pattern})(?:\s*+,\s*+|\s++|(?=\])))*\]")
_BYTE_ORDER_MARK = "\ufeff"


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert cells of any type to text: `7` for 7.0, `a~~b` for a list, seconds for a duration."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type == pa.uuid():
        return _uuids_as_text(cells)
    if pa.types.is_nested(cells.type):
        return pc.binary_join(cells.cast(pa.list_(pa.string())), SKILL_SEPARATOR)
    if pa.types.is_duration(cells.type):
        cells = pc.divide(cells, pa.scalar(1, pa.duration("s")))
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        # Whole numbers are often stored as floats, because pandas needs NaN for an empty cell.
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    return cells.cast(pa.string())


def _uuids_as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Write 16-byte UUIDs in their usual form with hyphens, formatting each distinct one once."""
    uuid_bytes = pa.chunked_array([chunk.storage for chunk in cells.chunks], pa.binary(16))
    encoded = uuid_bytes.dictionary_encode().combine_chunks()
    texts = [str(uuid.UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
    return pa.chunked_array([pa.array(texts, pa.string()).take(encoded.indices)])


def as_codes(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Dictionary-encode cells as text: each distinct text is stored once, and a row has a code."""
    # Integers are encoded first, so that only the distinct ones have to become text.
    if not pa.types.is_integer(cells.type):
        cells = as_text(cells)
    encoded = cells.dictionary_encode().combine_chunks()
    texts = encoded.dictionary.cast(pa.string())
    return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)


def as_sortable(cells: pa.ChunkedArray) -> pa.Array:
    """Convert a chunk of times or answer ids to numbers or UTC timestamps, if it plainly has them.

    Anything else, such as `01/02/2025`, is returned as dictionary-encoded text. How to parse that
    can only be decided later, from the whole column.
    """
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.cast(pa.timestamp("us"), safe=False).combine_chunks()
    if pa.types.is_integer(cells.type) or pa.types.is_duration(cells.type):
        return cells.cast(pa.int64(), safe=False).combine_chunks()

    texts = as_text(cells)
    likely_type = _guess_type(texts)
    if likely_type is None:
        return as_codes(texts)
    try:
        values = texts.cast(likely_type).combine_chunks()
    except pa.ArrowInvalid:  # A later cell is spelled differently from the first.
        return as_codes(texts)
    if pa.types.is_timestamp(likely_type):
        return values.cast(pa.timestamp("us"))  # drops the zone, and leaves the time in UTC
    return values


def _guess_type(texts: pa.ChunkedArray) -> pa.DataType | None:
    """Return the numeric or timestamp type that the first non-empty cell looks like, if any."""
    first_texts = texts.slice(0, _ROWS_SEARCHED_FOR_A_VALUE).drop_null()
    if len(first_texts) == 0:
        return None
    first_text = first_texts[0].as_py()
    for pattern, arrow_type in _TYPE_BY_PATTERN.items():
        if re.fullmatch(pattern, first_text):
            return arrow_type
    return None


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Trim outer spaces and apply Unicode NFC, so that "é" is the same however a file stores it."""
    texts = pc.utf8_trim_whitespace(texts)
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    # If several files were concatenated, the first cell of each may begin with a byte order mark.
    texts = pc.utf8_ltrim(texts, _BYTE_ORDER_MARK)
    return pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()], pa.string())


def flatten_list_literals(texts: pa.Array) -> pa.Array:
    """Rewrite `['a', 'b']` and `['a' 'b']`, which pandas and NumPy write for a list, as `a~~b`."""
    if not pc.any(pc.starts_with(texts, "[")).as_py():
        return texts
    return pa.array([_flatten_list_literal(text) for text in texts.to_pylist()], pa.string())


def _flatten_list_literal(text: str) -> str:
    """Rewrite `['a', 'b']` as `a~~b`, and return text that is not such a list unchanged."""
    if not _LIST_LITERAL.fullmatch(text):
        return text
    try:
        entries = [str(ast.literal_eval(entry)) for entry in _LIST_ENTRY.findall(text)]
    except (SyntaxError, ValueError):
        return text
    return SKILL_SEPARATOR.join(entries)


def join_id_parts(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join two columns into one id of the form `first: second`, such as a problem and its step."""
    return pc.binary_join_element_wise(
        _trimmed_text(first), _trimmed_text(second), ": ", null_handling="replace"
    )


def join_date_and_time(dates: pa.ChunkedArray, times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join a column of dates and a column of times of day into text such as `2025-03-14 09:05`.

    A cell of `times` that is a whole timestamp is used by itself. Where it is empty or anything
    else, the row keeps its date alone.
    """
    dates = _trimmed_text(dates)
    times = _trimmed_text(times)
    days = pc.replace_substring_regex(dates, _MIDNIGHT, "")  # A bare date may carry 00:00:00.
    dates_have_time_of_day = pc.any(pc.match_substring(days, ":")).as_py()
    if dates_have_time_of_day:  # Nothing is missing, and `times` probably holds durations.
        return dates

    is_time_of_day = pc.match_substring_regex(times, _TIME_OF_DAY).fill_null(False)
    # A cell that has a colon, but does not begin with a time of day, is a whole timestamp.
    has_colon = pc.match_substring(times, ":").fill_null(False)
    days_with_times = pc.binary_join_element_wise(days, times, " ")
    return pc.if_else(is_time_of_day, days_with_times, pc.if_else(has_colon, times, dates))


def join_skills(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join two columns of skills into one, with cells of the form `first~~second`."""
    return pc.binary_join_element_wise(
        as_text(first), as_text(second), SKILL_SEPARATOR, null_handling="replace"
    )


def _trimmed_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(as_text(cells))
