"""Choose the time column by what the columns hold, where their names do not settle it.

For example, a column called `time` often holds how long an answer took, while another one, such as
`started`, holds the dates.

A column is given by its *position* in the header, and `sample` holds the table's first rows.
`columns.roles` maps a role, such as "student", "time" or "answer" (an answer's id), to positions.
"time" has two of them where the columns `date` and `time` are joined, with `time` last.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from ktray.data.readers.columns import Columns
from ktray.data.readers.names import normalized_column_name, words_in_name
from ktray.data.readers.sample import Content, Sample
from ktray.data.written_columns import columns_added_by_ktray
from ktray.errors import InputError

_DATE_TEXT = (Content.DATETIMES, Content.DAYS)
_NUMBERS = (Content.DATE_NUMBERS, Content.OTHER_NUMBERS)

_WHEN = "date|time|stamp|ts|dt|day|when|at|on|utc|gmt|local|server|client|unix|epoch|ms"
_ANSWERING = "answer(ed)?|respon(se|ded)|submit(ted)?|submission|review(ed)?|attempt(ed)?"
_STARTING = "start(ed)?|begin|began|asked|shown"
_LOGGING = "end(ed)?|finish(ed)?|completed?|done|log(ged)?|event|created?|inserted|recorded"
# Names that can only mean the time of an answer, the likeliest first. For example: `answered_at`,
# `start_time`, `created_on`, `timestamp_utc`.
_ANSWER_TIME_NAMES = [
    re.compile(f"({_WHEN})*({event})({_WHEN})*") for event in (_ANSWERING, _STARTING, _LOGGING, "")
]
_NAME_OF_ANOTHER_DATE = re.compile(
    "birth|dob|born|due|deadline|enrol|regist|signup|joined|expir|export|publish|release|login"
)
_TIME_WORDS = {"date", "datetime", "time", "timestamp", "ts", "when", "at", "on", "created"}
_NAME_OF_A_COUNTER = re.compile(
    "(order|sequence|seq|log|row|step|pos|position|timestep|t|day|id)(id|no|nr|num|number|index)?"
    "|(answer|event|interaction|sort)(order|seq)|timestamp|ts|.*(submit|logged|start)(time|at)"
)
_CLOCK_WITHOUT_COLON = re.compile(r"([01]?\d|2[0-3])\.?[0-5]\d(\.?[0-5]\d)?")  # 1430 or 14.30
_DURATION_WITH_UNIT = re.compile(
    r"([\d.,]+ ?(ms|s|secs?|seconds?|m|mins?|minutes?) ?)+", re.IGNORECASE
)
_MIN_RISING_STEPS = 10  # Fewer durations than this may all rise by chance.
_MIN_ANSWERS_TO_SHOW_A_FIXED_DATE = 3
_MAX_ROWS_PER_COUNTER_VALUE = 3  # on average, within a student
_MAX_CANDIDATES_SHOWN = 4


def choose_time_column(
    source: str, columns: Columns, sample: Sample, folder_columns: Collection[str]
) -> Columns:
    """Return `columns` with a better time column, if the one that was found by name is doubtful.

    There are three doubtful cases: no time column was found, it comes from a `key=value` folder,
    or it is called just `time` and so may hold durations.
    """
    time_positions = columns.roles.get("time")
    if not time_positions:
        return _add_time_column(columns, sample)

    if columns.header[time_positions[0]] in folder_columns:
        # A folder's name has only the day, and the files in it may have the exact time.
        exact = _with_time_of_day(sample, _candidate_dates(columns, sample))
        best = _best_named(columns, sample, exact)
        if len(best) == 1:
            return _with_time_column(columns, best[0])

    if normalized_column_name(columns.header[time_positions[-1]]) == "time":
        return _replace_durations_with_dates(source, columns, sample)
    return columns


def _add_time_column(columns: Columns, sample: Sample) -> Columns:
    """Give a log without a time column one, if exactly one column of dates has the best name."""
    best = _best_named(columns, sample, _candidate_dates(columns, sample))
    # Numeric answer ids already order the log, and are safer than a guess at the dates.
    answer_id = columns.roles.get("answer")
    answer_ids_give_order = answer_id is not None and sample.content(answer_id[0]) in _NUMBERS
    if answer_ids_give_order or len(best) != 1:
        return columns
    return _with_time_column(columns, best[0])


def _replace_durations_with_dates(source: str, columns: Columns, sample: Sample) -> Columns:
    """Take the times from a column of dates, if the column called `time` holds durations.

    Raise if several columns of dates are equally likely.
    """
    candidates = _candidate_dates(columns, sample)
    if not candidates or not _holds_durations(columns, sample, candidates):
        return columns
    time_name = columns.header[columns.roles["time"][-1]]
    best = _best_named(columns, sample, candidates) or candidates
    if len(best) > 1:
        names = [repr(columns.header[position]) for position in best[:_MAX_CANDIDATES_SHOWN]]
        raise InputError(
            f"The column {time_name!r} of {source} seems to hold the time taken. Say with "
            f"--time-column whether {' or '.join(names)} tells when the answers were given."
        )
    return _with_time_column(columns, best[0], f"{time_name!r} seems to be the time taken")


def find_order_candidates(columns: Columns, sample: Sample) -> list[str]:
    """Name the unused columns, dates or counters, that may give the order of the answers."""
    unused = columns.unused_positions
    dates = [position for position in unused if _holds_dates(columns, sample, position)]
    counters = [position for position in unused if _is_answer_counter(columns, sample, position)]
    names = list(dict.fromkeys(columns.header[position] for position in dates + counters))
    # In the output of `ktray predict`, `row` is a place in the source, which need not be in order.
    if "row" in names and "row" in columns_added_by_ktray(columns.header):
        names.remove("row")
    return names


def _with_time_column(columns: Columns, position: int, reason: str | None = None) -> Columns:
    """Return `columns` with the time taken from this position, and a note that tells the user."""
    note = f"The times are taken from the column {columns.header[position]!r}"
    if reason:
        note += f", since {reason}"
    note += ". --time-column names another."
    roles = {**columns.roles, "time": (position,)}
    return replace(columns, roles=roles, notes=(*columns.notes, note))


def _candidate_dates(columns: Columns, sample: Sample) -> list[int]:
    """Return the positions of the time columns and unused columns that may date the answers."""
    positions = [*columns.roles.get("time", ()), *columns.unused_positions]
    return [
        position
        for position in positions
        if _holds_dates(columns, sample, position)
        and not _is_fixed_per_student(columns, sample, position)
    ]


def _holds_dates(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether a column holds dates, other than those of a birth, a deadline or the like."""
    name = columns.header[position]
    if not name or _NAME_OF_ANOTHER_DATE.search(normalized_column_name(name)):
        return False
    content = sample.content(position)
    if content == Content.DATE_NUMBERS:  # Such numbers may be ids, so the name must agree.
        is_answer_time_name = any(
            pattern.fullmatch(normalized_column_name(name)) for pattern in _ANSWER_TIME_NAMES
        )
        return is_answer_time_name or not _TIME_WORDS.isdisjoint(words_in_name(name))
    return content in _DATE_TEXT


def _with_time_of_day(sample: Sample, date_positions: Sequence[int]) -> list[int]:
    """Select the columns of dates that are more exact than a day."""
    return [position for position in date_positions if sample.content(position) != Content.DAYS]


def _best_named(columns: Columns, sample: Sample, date_positions: Sequence[int]) -> list[int]:
    """Select the columns of dates whose names most likely mean the time of an answer.

    Columns with a time of day go before those with only days. The result may be empty.
    """
    for positions in (_with_time_of_day(sample, date_positions), date_positions):
        for pattern in _ANSWER_TIME_NAMES:
            matches = [
                position
                for position in positions
                if pattern.fullmatch(normalized_column_name(columns.header[position]))
            ]
            if matches:
                return matches
    return []


def _holds_durations(columns: Columns, sample: Sample, candidate_dates: Sequence[int]) -> bool:
    """Tell whether the column called `time`, alone or joined to `date`, holds the time taken.

    `candidate_dates` are the positions of the columns that could date the answers in its place.
    """
    *joined_dates, time_position = columns.roles["time"]
    content = sample.content(time_position)
    if content not in (Content.OTHER_NUMBERS, Content.TEXT):
        return False  # It holds dates, or is empty.
    if not joined_dates and _rises_within_students(columns, sample, time_position):
        return False  # Durations would go up and down.
    # If the dates have their own time of day, then `time` must be something else.
    if _with_time_of_day(sample, joined_dates or candidate_dates):
        return True

    # Beside dates that are only days, 14:30 and 1430 may be the time of day.
    values = sample.values(time_position)
    if content == Content.OTHER_NUMBERS:
        return not all(_CLOCK_WITHOUT_COLON.fullmatch(value) for value in values)
    return all(_DURATION_WITH_UNIT.fullmatch(value) for value in values)


def _rises_within_students(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether each student's numbers only rise, as steps or seconds since a start do."""
    steps: list[float] = []
    for cells in _cells_by_student(columns, sample, position):
        numbers = [float(cell) for cell in cells if cell.replace(".", "", 1).isdecimal()]
        steps += [later - earlier for earlier, later in pairwise(numbers) if later != earlier]
    return len(steps) >= _MIN_RISING_STEPS and min(steps) > 0


def _is_fixed_per_student(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether a column differs between students but not within one, as a sign-up date does."""
    histories = [
        cells
        for cells in _cells_by_student(columns, sample, position)
        if len(cells) >= _MIN_ANSWERS_TO_SHOW_A_FIXED_DATE
    ]
    is_constant_within_students = all(len(set(cells)) == 1 for cells in histories)
    differs_between_students = len({cells[0] for cells in histories}) > 1
    return is_constant_within_students and differs_between_students


def _is_answer_counter(columns: Columns, sample: Sample, position: int) -> bool:
    """Tell whether a column numbers a student's answers, without restarting at each question."""
    if not _NAME_OF_A_COUNTER.fullmatch(normalized_column_name(columns.header[position])):
        return False
    if sample.content(position) not in _NUMBERS:
        return False
    histories = _cells_by_student(columns, sample, position)
    row_count = sum(len(cells) for cells in histories)
    distinct_count = sum(len(set(cells)) for cells in histories)
    # A count of the attempts at one question repeats 1, 2, 3, and so has few distinct values.
    return row_count < _MAX_ROWS_PER_COUNTER_VALUE * distinct_count


def _cells_by_student(columns: Columns, sample: Sample, position: int) -> list[list[str]]:
    """Group a column's sampled cells by student. Without a student column they form one group."""
    cells = sample.cells(position)
    if "student" not in columns.roles:
        return [cells]
    students = sample.cells(columns.roles["student"][0])
    cells_by_student = defaultdict(list)
    for student, cell in zip(students, cells, strict=True):
        cells_by_student[student].append(cell)
    return list(cells_by_student.values())
