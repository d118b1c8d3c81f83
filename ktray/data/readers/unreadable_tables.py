"""Recognise the tables that no flag can make readable, so that the error names the real cause.

They are tables without a header, and gradebooks, which have a row for each student and one or more
columns for each question.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from ktray.data.readers.names import normalized_column_name
from ktray.data.readers.sample import Sample
from ktray.errors import InputError

_NUMBER = re.compile(r"\d+([.,]\d+)?")
# A number, a date or an outcome, none of which would be a column's name.
_PLAIN_VALUE = re.compile(
    r"-?\d+([.,]\d+)?|\d+[/.-]\d+[/.-]\d+(\b|T).*|true|false|yes|incorrect|graded(right|wrong)",
    re.IGNORECASE,
)
_CANVAS_QUESTION = re.compile(r"\d+: ")
# How Canvas, Google Forms, Microsoft Forms and people name the column of a question's points.
_POINTS_OF_A_QUESTION = re.compile(
    r"\d+: .*|.* \(\d+\)|earned ?points|.*\[score\]|points - .*"
    r"|(q|question|item)\W?\d+[\W_]*(score|points|marks?|grade|correct)",
    re.IGNORECASE | re.DOTALL,
)
_MIN_NUMBERED_QUESTIONS = 3
# A row of data may hold two words that are also column names, such as "question" and "correct".
_MAX_KNOWN_NAMES_IN_DATA = 2


def refuse_canvas_quiz(source: str, header: Sequence[str]) -> None:
    """Raise for the "student analysis" that Canvas exports for a quiz, which is a gradebook.

    Its column `score`, a student's total, would otherwise be read as the outcome of one answer.
    """
    questions = [name for name in header if _CANVAS_QUESTION.match(name)]
    if questions and "n correct" in header:
        raise _gradebook_error(source, "two columns for each question", questions)


def refuse_gradebook(source: str, header: Sequence[str], has_student: bool) -> None:
    """Raise if the header has a column for each question, such as Q1, Q2 and Q3.

    `has_student` says that a column of students was recognised. The row is then a real header, so
    even bare numbers in it count as questions.
    """
    numbered_columns = _largest_numbered_series(header, allow_bare_numbers=has_student)
    if len(numbered_columns) >= _MIN_NUMBERED_QUESTIONS:
        raise _gradebook_error(source, "a column for each question", numbered_columns)
    points_columns = [name for name in header if _POINTS_OF_A_QUESTION.fullmatch(name)]
    if len(points_columns) > 1:
        raise _gradebook_error(source, "a column for each question", points_columns)


def _largest_numbered_series(header: Sequence[str], allow_bare_numbers: bool) -> list[str]:
    """Return the largest group of names that differ only in their numbers, such as Q1, Q2, Q3.

    Bare numbers may be questions, but they may also be a row of data in a table without a header.
    """
    names_by_shape = defaultdict(list)
    for name in dict.fromkeys(header):
        shape = _mask_numbers(name)
        has_letters = bool(normalized_column_name(shape))  # This strips `#` and all punctuation.
        if "#" in shape and (has_letters or allow_bare_numbers):
            names_by_shape[shape].append(name)
    return max(names_by_shape.values(), key=len, default=[])


def find_value_in_header(header: Sequence[str]) -> str | None:
    """Return the first cell of a header that is plainly a value, such as a number or a date."""
    if _is_default_pandas_header(header):
        return None
    return next((name for name in header if _PLAIN_VALUE.fullmatch(name)), None)


def refuse_missing_header(
    source: str,
    header: Sequence[str],
    sample: Sample,
    known_names: Collection[str],
    flagged_names: Collection[str],
) -> None:
    """Raise if the row that was taken as the header looks like an answer.

    Without this check, flags could name that row's cells as columns, and the answer would be lost.
    `sample` holds the rows below it. `known_names` are the column names that ktray recognises, in
    normalized form, and `flagged_names` are what flags such as --student-column say, as typed.
    """
    known_cells = [name for name in header if normalized_column_name(name) in known_names]
    if _is_default_pandas_header(header) or len(known_cells) > _MAX_KNOWN_NAMES_IN_DATA:
        return
    value_cells = [
        name
        for position, name in enumerate(header)
        if _looks_like_a_value(name, sample.cells(position))
    ]
    has_real_column_name = any(name not in value_cells for name in known_cells)
    if has_real_column_name:
        return
    a_flag_names_a_value = any(
        name in flagged_names and _PLAIN_VALUE.fullmatch(name) for name in value_cells
    )
    if len(value_cells) > 1 or a_flag_names_a_value:
        raise missing_header_error(source, value_cells[0])


def missing_header_error(source: str, value: str) -> InputError:
    """Return the error for a table without a header. `value` is a cell of its first row."""
    return InputError(
        f"{source} seems to have no header: its first row holds {value[:60]!r}, which is not a "
        "column name. Flags choose columns by name, and not by position or value. Add a first line "
        "with a name for each column, such as student, skill, item, correct and time."
    )


def _is_default_pandas_header(header: Sequence[str]) -> bool:
    """Tell whether the names are 0, 1, 2 and so on, which pandas gives to nameless columns."""
    return list(header) == [str(position) for position in range(len(header))]


def _looks_like_a_value(name: str, cells_below: Sequence[str]) -> bool:
    """Tell whether a header's cell is plainly a value, or is like a cell below it: `s1`, `s2`."""
    if not name:
        return False
    if _PLAIN_VALUE.fullmatch(name):
        return True
    shape = _mask_numbers(name)
    return any(_mask_numbers(cell) == shape for cell in cells_below)


def _mask_numbers(text: str) -> str:
    """Replace each number with `#`, so that `Q1 score` and `Q2 score` have the same shape."""
    return _NUMBER.sub("#", text)


def _gradebook_error(source: str, arrangement: str, questions: Sequence[str]) -> InputError:
    examples = ", ".join(repr(name[:40]) for name in questions[:3])
    return InputError(
        f"{source} seems to have {arrangement} ({examples}). ktray needs a row for each answer. "
        "Reshape it into the columns student, item and correct, as pandas.melt or a spreadsheet's "
        "Unpivot does."
    )
