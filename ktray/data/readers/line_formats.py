"""Read the line formats, in which each student has a heading and then a few lists of equal length.

For example, this is one student in the three-line format, with the length, skills and answers:

    3
    4,4,7
    0,1,1

A list's *role* is what it holds, such as "skill" or "correct". The *head* is a file's first lines,
and is *full* if it reached its size limit, so that the file may go on. `source` names the file in
errors.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data.readers.chunks import Chunk
from ktray.data.readers.layouts import Layout
from ktray.data.readers.sheet import CHUNK_ROWS, history_of_answer, is_head_full
from ktray.data.readers.text import NumberedLine, TextFile
from ktray.errors import InputError


@dataclass(frozen=True, kw_only=True)
class LineFormat:
    """The lines that one format has for each student."""

    layout: Layout
    heading_pattern: str  # a regular expression with the groups `student` and `length`
    heading_description: str  # for the error about a line that is no heading
    roles: tuple[str, ...]  # of the lists below the heading, in their order
    missing_line: str | None = None  # the text that stands in place of a list that is not known
    title_lines: int = 0  # how many lines stand above the first student, in one particular file

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def optional_lines(self) -> list[str]:
        """The lists that are used only if --known-before or --known-after names them."""
        return [role for role in self.roles if role not in ("item", "skill", "correct", "time")]


_LENGTH_OR_INDEX_AND_STUDENT = r"(?P<length>\d{1,9})|\d+,(?P<student>[^,]+)"
LINE_FORMATS = {
    "three-line": LineFormat(
        layout=Layout(name="three-line"),
        heading_pattern=_LENGTH_OR_INDEX_AND_STUDENT,
        heading_description="the history's length, or 'index,student'",
        roles=("skill", "correct"),
    ),
    "four-line": LineFormat(
        layout=Layout(name="four-line"),
        heading_pattern=_LENGTH_OR_INDEX_AND_STUDENT,
        heading_description="'index,student'",
        roles=("item", "skill", "correct"),
    ),
    "six-line": LineFormat(
        layout=Layout(name="six-line", skill_separator="_"),
        heading_pattern=r"(?P<student>[^,]+),(?P<length>\d{1,9})",
        heading_description="'student,length'",
        roles=("item", "skill", "correct", "time", "duration"),
        missing_line="NA",
    ),
}
_MAX_LINES_PER_STUDENT = 6
_TO_PLAIN_COMMAS = str.maketrans({";": ",", "\t": ",", '"': None})
# A list of 0, 1, partial credit such as 0.5, -1 and empty cells.
_LIST_OF_OUTCOMES = re.compile(r"(?:\s*(?:[01](?:\.\d+)?|-1)?\s*(?:,|$))*+")
_LETTER = re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class _History:
    """One student's lines, checked but not yet split at their commas."""

    student: str | None  # None if the heading has no id
    length: int
    lists: dict[str, str]  # role → its comma-separated list
    answer_line_number: int
    last_line_number: int


def detect_line_format(
    source: str, head: Sequence[str], required: str | None = None, preferred: str | None = None
) -> LineFormat | None:
    """Return the line format that fits a file's first lines, or None if the file has none.

    Only the `required` format is tried, if there is one. If several formats fit, `preferred`
    decides, and otherwise that is an error. If none fits throughout, the one that fits furthest is
    returned, so that reading the file will report the faulty line.
    """
    lines = list(_clean_lines(head))
    candidates = [LINE_FORMATS[required]] if required else list(LINE_FORMATS.values())
    candidates.sort(key=lambda candidate: candidate.name != preferred)  # the preferred one first

    # A full head may end in the middle of a student, so its last few lines need not fit.
    if is_head_full(head):
        last_line_to_fit = lines[max(0, len(lines) - _MAX_LINES_PER_STUDENT)]
    else:
        last_line_to_fit = lines[-1]

    # Leading lines with letters may be a title, but only if all that follows them fits.
    max_title_lines = min(_count_leading_lines_with_letters(lines), len(lines) - 1)
    for title_lines in range(max_title_lines + 1):
        fitting = [
            candidate
            for candidate in candidates
            if _last_fitting_line(lines[title_lines:], candidate) >= last_line_to_fit.number
        ]
        if len(fitting) > 1 and fitting[0].name != preferred:
            names = " and ".join(candidate.name for candidate in fitting)
            raise InputError(f"{source} reads both as {names}. Say which with --format.")
        if fitting:
            return replace(fitting[0], title_lines=title_lines)

    # No format fits throughout. A file that does not even begin with a heading is taken as a table.
    plausible = [
        candidate
        for candidate in candidates
        if required or re.fullmatch(candidate.heading_pattern, lines[0].text)
    ]
    return max(plausible, key=lambda candidate: _last_fitting_line(lines, candidate), default=None)


def _count_leading_lines_with_letters(lines: Sequence[NumberedLine]) -> int:
    """Count the first lines that hold a letter, and so may be a title above the numbers."""
    for index, line in enumerate(lines):
        if not _LETTER.search(line.text):
            return index
    return len(lines)


def _last_fitting_line(lines: Sequence[NumberedLine], line_format: LineFormat) -> int:
    """Return the number of the line up to which the format holds and answers look like answers.

    The result is 0 if not even the first student fits.
    """
    last_line_number = 0
    with suppress(InputError):
        # The error is only a signal to stop, so it needs no file name.
        for history in _parse_histories("", iter(lines), line_format):
            if not _LIST_OF_OUTCOMES.fullmatch(history.lists.get("correct", "")):
                break
            last_line_number = history.last_line_number
    return last_line_number


class LineFile:
    """Reads a file in a line format into a row for each answer."""

    def __init__(self, file: TextFile, line_format: LineFormat, student_prefix: str) -> None:
        """Students without an id are called `student_prefix` followed by their number, from 1."""
        self._file = file
        self._format = line_format
        self._student_prefix = student_prefix
        # Both lists have an entry for each student read so far.
        self._history_lengths: list[int] = []
        self._answer_line_numbers: list[int] = []
        self.has_student_ids = False  # known once the file has been read

    def chunks(self) -> Iterator[Chunk]:
        """Yield the answers of whole students, about `CHUNK_ROWS` answers at a time."""
        students: list[str] = []
        histories: list[_History] = []
        pending_rows = 0
        for number, history in enumerate(self._read_histories(), start=1):
            self._history_lengths.append(history.length)
            self._answer_line_numbers.append(history.answer_line_number)
            if history.student is not None:
                self.has_student_ids = True
            if history.length == 0:
                continue
            students.append(history.student or f"{self._student_prefix}{number}")
            histories.append(history)
            pending_rows += history.length
            if pending_rows >= CHUNK_ROWS:
                yield self._expand(students, histories)
                students = []
                histories = []
                pending_rows = 0
        if histories:
            yield self._expand(students, histories)

    def locate_row(self, row: int) -> str:
        """Say on which line the user finds an answer, given its index through the file."""
        line_number = self._answer_line_numbers[history_of_answer(row, self._history_lengths)]
        return f"{self._file.location}, line {line_number}"

    def _read_histories(self) -> Iterator[_History]:
        with self._file.lines() as lines:
            below_title = islice(_clean_lines(lines), self._format.title_lines, None)
            yield from _parse_histories(str(self._file.location), below_title, self._format)

    def _expand(self, students: Sequence[str], histories: Sequence[_History]) -> Chunk:
        """Split the students' lists at their commas, into a chunk with a row for each answer."""
        lengths = [history.length for history in histories]
        student_index = np.repeat(np.arange(len(students)), lengths)  # [answers]
        chunk = {"student": pa.chunked_array([students]).take(student_index)}
        for role in self._format.roles:
            lists = pa.chunked_array([[history.lists[role] for history in histories]])
            chunk[role] = pc.list_flatten(pc.split_pattern(lists, ","))
        return chunk


def _clean_lines(lines: Iterable[str]) -> Iterator[NumberedLine]:
    """Yield the non-blank lines with their numbers, undoing what a spreadsheet does to them.

    Tabs and semicolons become commas. Quotation marks and trailing separators are removed.
    """
    for number, line in enumerate(lines, start=1):
        if text := line.translate(_TO_PLAIN_COMMAS).rstrip(", \r\n").strip():
            yield NumberedLine(number, text)


def _parse_histories(
    source: str, lines: Iterator[NumberedLine], line_format: LineFormat
) -> Iterator[_History]:
    """Yield each student's history, and raise at the first line that breaks the format."""
    for heading_line in lines:
        heading = re.fullmatch(line_format.heading_pattern, heading_line.text)
        if heading is None:
            problem = (
                f"expected {line_format.heading_description}, but found {heading_line.text[:40]!r}"
            )
            raise _format_error(source, heading_line, line_format, problem)

        # The lists of a student without answers are blank lines, which `lines` leaves out. Only a
        # format with a word for a missing list, such as NA, still has lines to read.
        if heading["length"] == "0" and line_format.missing_line is None:
            yield _History(
                student=heading["student"],
                length=0,
                lists={},
                answer_line_number=heading_line.number,
                last_line_number=heading_line.number,
            )
            continue

        list_lines = list(islice(lines, len(line_format.roles)))
        if len(list_lines) < len(line_format.roles):
            problem = "the file ends before this student's lines do"
            raise _format_error(source, heading_line, line_format, problem)
        line_by_role = dict(zip(line_format.roles, list_lines, strict=True))
        length = int(heading["length"]) if heading["length"] else _count_values(list_lines[0])
        yield _History(
            student=heading["student"],
            length=length,
            lists=_checked_lists(source, line_by_role, length, line_format),
            answer_line_number=line_by_role["correct"].number,
            last_line_number=list_lines[-1].number,
        )


def _checked_lists(
    source: str, line_by_role: Mapping[str, NumberedLine], length: int, line_format: LineFormat
) -> dict[str, str]:
    """Return role → list for one student, and raise if a list does not have `length` values.

    A line that is marked as missing becomes a list of empty cells. The answers cannot be missing.
    """
    lists = {}
    for role, line in line_by_role.items():
        if line.text == line_format.missing_line and role != "correct":
            continue
        value_count = _count_values(line)
        if value_count != length:
            noun = "answers" if role == "correct" else f"{role}s"
            raise _format_error(source, line, line_format, f"{value_count} {noun}, not {length}")
        lists[role] = line.text
    # This text is built after the checks, because a wrong length in the heading may be so large
    # that it would fill memory.
    empty_cells = "," * (length - 1)
    return {role: lists.get(role, empty_cells) for role in line_by_role}


def _count_values(line: NumberedLine) -> int:
    return line.text.count(",") + 1


def _format_error(
    source: str, line: NumberedLine, line_format: LineFormat, problem: str
) -> InputError:
    return InputError(
        f"{source}, line {line.number}: {problem}. Fix the line or, if the file is not in the "
        f"{line_format.name} format, give --format."
    )
