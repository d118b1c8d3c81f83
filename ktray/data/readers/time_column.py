"""Choosing the column of times by what it holds, where the names do not settle it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from ktray.data.readers.columns import Columns
from ktray.data.readers.names import key, words
from ktray.data.readers.sample import Content, Sample
from ktray.errors import InputError

_DATES = (Content.MOMENTS, Content.DAYS)
_NUMBERS = (Content.DATE_NUMBERS, Content.OTHER_NUMBERS)

_WHEN = "date|time|stamp|ts|dt|day|when|at|on|utc|gmt|local|server|client|unix|epoch|ms"
_ANSWERING = "answer(ed)?|respon(se|ded)|submit(ted)?|submission|review(ed)?|attempt(ed)?"
_STARTING = "start(ed)?|begin|began|asked|shown"
_LOGGING = "end(ed)?|finish(ed)?|completed?|done|log(ged)?|event|created?|inserted|recorded"
# Names that can only mean the time of the answer, the likeliest first.
_TIME_NAMES = [
    re.compile(f"({_WHEN})*({event})({_WHEN})*") for event in (_ANSWERING, _STARTING, _LOGGING, "")
]
_OTHER_DATES = re.compile(
    "birth|dob|born|due|deadline|enrol|regist|signup|joined|expir|export|publish|release|login"
)
_WORDS_OF_TIMES = {"date", "datetime", "time", "timestamp", "ts", "when", "at", "on", "created"}
_NAME_OF_A_COUNTER = re.compile(
    "(order|sequence|seq|log|row|step|pos|position|timestep|t|day|id)(id|no|nr|num|number|index)?"
    "|(answer|event|interaction|sort)(order|seq)|timestamp|ts|.*(submit|logged|start)(time|at)"
)
_CLOCK_WITHOUT_COLON = re.compile(r"([01]?\d|2[0-3])\.?[0-5]\d(\.?[0-5]\d)?")
_DURATION_WITH_UNIT = re.compile(r"([\d.,]+ ?(ms|s|secs?|seconds?|m|mins?|minutes?) ?)+", re.I)
_FEWEST_STEPS = 10  # Fewer durations may rise by chance.


def with_best_time(
    source: str, columns: Columns, sample: Sample, folder_keys: Collection[str]
) -> Columns:
    """Take the times from a column of dates, if the names gave none, or a worse one."""
    named = columns.roles.get("time", ())
    is_folder_key = bool(named) and columns.header[named[0]] in folder_keys
    is_called_time = bool(named) and key(columns.header[named[-1]]) == "time"
    if named and not (is_folder_key or is_called_time):
        return columns
    dated = _dated(columns, sample, [*named, *columns.unused_positions])
    dated = [at for at in dated if not _describes_students(columns, sample, at)]
    if not named:
        answer_id = columns.roles.get("answer")
        ids_give_order = answer_id is not None and sample.content(answer_id[0]) in _NUMBERS
        best = _likeliest(columns, sample, dated)
        if ids_give_order or len(best) != 1:
            return columns
        return _with_time(columns, best[0], "")

    name = columns.header[named[-1]]
    if is_folder_key:  # It has the day, and the files may have the moment.
        exact = [at for at in dated if sample.content(at) != Content.DAYS]
        best = _likeliest(columns, sample, exact)
        if len(best) == 1:
            return _with_time(columns, best[0], "")
    if not is_called_time or not _holds_durations(columns, sample, dated):
        return columns
    best = _likeliest(columns, sample, dated) or dated
    if len(best) > 1:
        names = " or ".join(repr(columns.header[at]) for at in best[:4])
        raise InputError(
            f"The column {name!r} of {source} seems to hold the time taken. Say with "
            f"--time-column whether {names} tells when the answers were given."
        )
    if not best:
        return columns
    return _with_time(columns, best[0], f", since {name!r} seems to be the time taken")


def may_give_order(columns: Columns, sample: Sample) -> list[str]:
    """Name the unused columns that may say in which order the answers were given."""
    unused = columns.unused_positions
    dated = _dated(columns, sample, unused)
    counters = [at for at in unused if _is_counter(columns, sample, at)]
    return list(dict.fromkeys(columns.header[at] for at in (*dated, *counters)))


def _with_time(columns: Columns, position: int, reason: str) -> Columns:
    note = (
        f"The times are taken from the column {columns.header[position]!r}{reason}. "
        "--time-column names another."
    )
    roles = {**columns.roles, "time": (position,)}
    return replace(columns, roles=roles, notes=(*columns.notes, note))


def _dated(columns: Columns, sample: Sample, positions: Sequence[int]) -> list[int]:
    """Select the columns with dates that may be those of the answers."""
    dated = []
    for position in positions:
        name = columns.header[position]
        if not name or _OTHER_DATES.search(key(name)):
            continue
        content = sample.content(position)
        has_time_name = _has_time_name(name) or bool(words(name) & _WORDS_OF_TIMES)
        if content in _DATES or (content == Content.DATE_NUMBERS and has_time_name):
            dated.append(position)
    return dated


def _has_time_name(name: str) -> bool:
    return any(pattern.fullmatch(key(name)) for pattern in _TIME_NAMES)


def _likeliest(columns: Columns, sample: Sample, dated: Sequence[int]) -> list[int]:
    """Select the columns with the best name for the time of an answer, and exact ones first."""
    exact = [at for at in dated if sample.content(at) != Content.DAYS]
    for positions in (exact, dated):
        for pattern in _TIME_NAMES:
            matches = [at for at in positions if pattern.fullmatch(key(columns.header[at]))]
            if matches:
                return matches
    return []


def _holds_durations(columns: Columns, sample: Sample, dated: Sequence[int]) -> bool:
    """Tell whether the column called `time`, alone or after `date`, holds the time taken."""
    *date, position = columns.roles["time"]
    values = sample.values(position)
    content = sample.content(position)
    if not values or content in (*_DATES, Content.DATE_NUMBERS):
        return False
    if not date and _rises(columns, sample, position):
        return False
    if any(sample.content(at) != Content.DAYS for at in date or dated):
        return True
    # Beside a mere day, 14:30 and 1430 may be the time of day.
    if content == Content.OTHER_NUMBERS:
        return not all(map(_CLOCK_WITHOUT_COLON.fullmatch, values))
    return all(map(_DURATION_WITH_UNIT.fullmatch, values))


def _rises(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether each student's numbers only rise, as steps or seconds since a start do."""
    steps: list[float] = []
    for cells in _by_student(columns, sample, position):
        numbers = [float(cell) for cell in cells if cell.replace(".", "", 1).isdecimal()]
        steps += [later - earlier for earlier, later in pairwise(numbers) if later != earlier]
    return len(steps) >= _FEWEST_STEPS and min(steps) > 0


def _describes_students(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether each student keeps a date of their own, such as that of their account."""
    histories = [cells for cells in _by_student(columns, sample, position) if len(cells) > 2]
    is_fixed = all(len(set(cells)) == 1 for cells in histories)
    return is_fixed and len({cells[0] for cells in histories}) > 1


def _is_counter(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether a column numbers the answers, and does not start again with each question."""
    if not _NAME_OF_A_COUNTER.fullmatch(key(columns.header[position])):
        return False
    if sample.content(position) not in _NUMBERS:
        return False
    histories = _by_student(columns, sample, position)
    distinct = sum(len(set(cells)) for cells in histories)
    return 3 * distinct > sum(map(len, histories))


def _by_student(columns: Columns, sample: Sample, position: int) -> list[list[str]]:
    cells = sample.cells(position)
    student = columns.roles.get("student")
    if student is None:
        return [cells]
    histories: dict[str, list[str]] = {}
    for name, cell in zip(sample.cells(student[0]), cells, strict=True):
        histories.setdefault(name, []).append(cell)
    return list(histories.values())
