"""Find a table's header among its first rows, since a title or blank rows may stand above it.

A *known name* is a column name that ktray recognises, such as `user_id`, or that a flag gives.
"""

from collections.abc import Sequence
from statistics import median_high

from ktray.data.options import ReadOptions
from ktray.data.readers.roles import known_names_in

MIN_KNOWN_NAMES = 2  # A row with this many known column names may be a header.

_Rows = Sequence[Sequence[str]]


def find_header(rows: _Rows, options: ReadOptions) -> int:
    """Return the index of the header: the row with known column names, or the first full row."""
    index = _find_header_by_names(rows, options)
    if index is None:
        return _find_header_by_width(rows)
    return index


def _find_header_by_names(rows: _Rows, options: ReadOptions) -> int | None:
    """Return the index of the first row with the most known names, if that row is convincing."""
    names_by_row = [known_names_in(row, options) for row in rows]
    best = max(range(len(rows)), key=lambda index: len(names_by_row[index]))
    if len(names_by_row[best]) < MIN_KNOWN_NAMES:
        return None
    # The row may be data whose cells happen to be words such as "question" and "correct". If so,
    # they come again in other rows. Real names come again only if the whole header is repeated.
    for later in range(best + 1, len(rows)):
        if rows[later] != rows[best] and names_by_row[later].issuperset(names_by_row[best]):
            return None
    return best


def _find_header_by_width(rows: _Rows) -> int:
    """Return the index of the first row that is about as full as most rows, and so is no title."""
    filled_counts = [_count_filled_cells(row) for row in rows]
    non_blank = [index for index, count in enumerate(filled_counts) if count]
    if not non_blank:
        return 0
    usual_count = median_high(filled_counts[index] for index in non_blank)
    usual_width = median_high(len(rows[index]) for index in non_blank)

    def is_full(index: int) -> bool:
        is_half_filled = filled_counts[index] > usual_count / 2
        has_usual_width = len(rows[index]) >= usual_width
        return filled_counts[index] >= usual_count or (is_half_filled and has_usual_width)

    first_full = next(index for index in non_blank if is_full(index))
    if first_full > 0 and _is_header_from_r(rows[first_full - 1], rows[first_full]):
        return first_full - 1
    return first_full


def _is_header_from_r(row: Sequence[str], next_row: Sequence[str]) -> bool:
    """Tell whether a row is a header one cell short, as R writes it above its numbered rows."""
    name_count = _count_filled_cells(row)
    next_row_is_numbered = next_row[0].strip('" ').isdigit()
    return next_row_is_numbered and name_count > 1 and name_count == len(next_row) - 1


def _count_filled_cells(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())
