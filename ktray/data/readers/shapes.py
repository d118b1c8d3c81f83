"""Tables that no flag can make readable: gradebooks, and those without a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ktray.data.readers.names import key
from ktray.data.readers.sample import Sample
from ktray.errors import InputError

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_VALUE = re.compile(
    r"-?\d+([.,]\d+)?|\d+[/.-]\d+[/.-]\d+(\b|T).*|true|false|yes|incorrect|graded(right|wrong)",
    re.IGNORECASE,
)
_CANVAS_QUESTION = re.compile(r"\d+: ")
# As Canvas, Google Forms, Microsoft Forms and people head a question's points.
_POINTS_OF_A_QUESTION = re.compile(
    r"\d+: .*|.* \(\d+\)|earned ?points|.*\[score\]|points - .*"
    r"|(q|question|item)\W?\d+[\W_]*(score|points|marks?|grade|correct)",
    re.IGNORECASE | re.DOTALL,
)
_FEWEST_NUMBERED_QUESTIONS = 3


def refuse_canvas_quiz(source: str, header: Sequence[str]) -> None:
    """Refuse Canvas's student analysis, whose `score` would pass for the outcome of an answer."""
    questions = [name for name in header if _CANVAS_QUESTION.match(name)]
    if questions and "n correct" in header:
        raise _gradebook_error(source, "a pair of columns a question", questions)


def refuse_gradebook(source: str, header: Sequence[str], has_student: bool) -> None:
    """Refuse a table with a row a student, and a column or several for each question."""
    stems = {name: _NUMBER.sub("#", name) for name in header}
    counts = Counter(stem for stem in stems.values() if "#" in stem and (has_student or key(stem)))
    commonest, count = max(counts.items(), key=lambda pair: pair[1], default=("", 0))
    if count >= _FEWEST_NUMBERED_QUESTIONS:
        questions = [name for name, stem in stems.items() if stem == commonest]
        raise _gradebook_error(source, "a column a question", questions)
    questions = [name for name in header if _POINTS_OF_A_QUESTION.fullmatch(name)]
    if len(questions) > 1:
        raise _gradebook_error(source, "a column a question", questions)


def value_in(header: Sequence[str]) -> str | None:
    """Find a cell of the header that is plainly a value, such as a number or a date."""
    if _is_numbered(header):
        return None
    return next(filter(_VALUE.fullmatch, header), None)


def refuse_missing_header(
    source: str,
    header: Sequence[str],
    sample: Sample,
    known_names: Collection[str],
    flagged_names: Collection[str],
) -> None:
    """Refuse a table whose first row is an answer. Flags could name its cells, and lose it."""
    # An answer may hold two such words, as "question" and "correct", but hardly three.
    if _is_numbered(header) or sum(key(name) in known_names for name in header) > 2:
        return
    values = [name for at, name in enumerate(header) if _is_like_its_cells(name, sample.cells(at))]
    if any(key(name) in known_names for name in header if name not in values):
        return
    flagged_values = [name for name in values if name in flagged_names and _VALUE.fullmatch(name)]
    if len(values) > 1 or flagged_values:
        raise missing_header_error(source, values[0])


def missing_header_error(source: str, value: str) -> InputError:
    return InputError(
        f"{source} seems to have no header: its first row holds {value[:60]!r}, which is no name. "
        "Flags choose columns by name, and not by position or value. Add a first line with a name "
        "for each column, such as student, skill, item, correct and time."
    )


def _is_numbered(header: Sequence[str]) -> bool:
    """Tell whether the names are 0, 1, 2, as pandas calls columns that it knows no names for."""
    return list(header) == [str(position) for position in range(len(header))]


def _is_like_its_cells(name: str, cells: Sequence[str]) -> bool:
    if _VALUE.fullmatch(name):
        return True
    shape = _NUMBER.sub("#", name)
    return bool(name) and any(_NUMBER.sub("#", cell) == shape for cell in cells)


def _gradebook_error(source: str, shape: str, questions: Sequence[str]) -> InputError:
    examples = ", ".join(repr(name[:40]) for name in questions[:3])
    return InputError(
        f"{source} seems to have {shape} ({examples}). ktray needs a row for each answer, and not "
        "a column a question. Reshape it into the columns student, item and correct, as "
        "pandas.melt or a spreadsheet's Unpivot does."
    )
