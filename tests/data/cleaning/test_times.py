import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from ktray.data.reading import Reading
from ktray.errors import InputError

SECONDS = 1_700_000_000


def log_with(times, name="timestamp"):
    rows = [f"a,s{number},1,{time}\n" for number, time in enumerate(times)]
    return "".join([f"student,skill,correct,{name}\n", *rows])


def order_of(log):
    return log.table["row"].tolist()


@pytest.mark.parametrize(
    ("times", "name", "advice"),
    [
        ([SECONDS, SECONDS + 5, 1000 * SECONDS], "timestamp", "line 4.* in milliseconds"),
        ([SECONDS, 17, SECONDS + 5], "timestamp", "line 3.* not a date"),
        (["1.7E+12"], "timestamp", "rounded"),
        (["01/02/2025", "01/03/2025"], "date", "day or the month.*--time-format"),
        (["25-03-14", "25-03-15"], "date", "year first.*--time-format"),
        ([40, 12, 33, 9, 25], "time", "time taken.*--time-column none"),
        ([40, 12, 33, 2_000_000, 25], "time", "time taken.*--time-column none"),
    ],
)
def test_times_that_can_be_read_in_two_ways_are_refused(times, name, advice, read):
    with pytest.raises(InputError, match=advice):
        read(log_with(times, name))


@pytest.mark.parametrize(
    ("times", "flags"), [([4, 1, 3, 5, 2], {}), ([40, 12, 33, 50, 25], {"time_column": "time"})]
)
def test_small_times_order_a_log_if_they_count_steps_or_are_named(times, flags, read):
    assert order_of(read(log_with(times, "time"), **flags)) == [1, 4, 2, 0, 3]


def test_a_year_of_two_digits_is_the_field_that_changes_least(read):
    log = read(log_with(["25/03/24", "14/03/24", "02/04/24"], "date"))
    assert log.table["time"].iloc[0] == pd.Timestamp("2024-03-14")


@pytest.mark.parametrize(
    ("first", "gap", "last"),
    [
        (SECONDS, "", SECONDS + 9),
        (SECONDS, 0, SECONDS + 9),
        (1000 * SECONDS, -1, 1000 * SECONDS + 9),
        ("2025-01-01 10:00", "1970-01-01 00:00", "2025-01-01 11:00"),
        ("2025-01-01 10:00", "0000-00-00 00:00:00", "2025-01-01 11:00"),
    ],
)
def test_a_missing_time_stays_missing_after_the_previous_row(first, gap, last, read):
    log = read(log_with([last, first, gap]))
    assert order_of(log) == [1, 2, 0]
    assert log.table["time"].isna().tolist() == [False, True, False]
    assert "no time" in log.notes[0]


def test_zero_is_a_time_where_times_count_from_a_students_start(read):
    assert read(log_with([0, 5_000, 900_000])).table["time"].tolist() == [0, 5_000, 900_000]


def test_a_log_to_be_scored_may_mix_units(read, write):
    follows = read(log_with([SECONDS])).inferred_options
    mixed = write(log_with([SECONDS + 2, 1000 * (SECONDS + 1), SECONDS + 3]))
    log = load_interactions(mixed, Reading(inferred_in_training=follows))
    assert log.table["time"].tolist() == [SECONDS + 1, SECONDS + 2, SECONDS + 3]


@pytest.mark.parametrize(
    ("times", "name"), [([45658.5, 45658.501, 45658.503], "timestamp"), ([45658.5, 45670], "Date")]
)
def test_a_spreadsheets_serial_dates_are_dates(times, name, read):
    assert read(log_with(times, name)).table["time"].iloc[0] == pd.Timestamp("2025-01-01 12:00")


def test_seconds_in_the_range_of_serial_dates_stay_seconds(read):
    assert read(log_with([45658, 45690, 45733])).table["time"].tolist() == [45658, 45690, 45733]


def test_a_file_from_newest_to_oldest_reads_as_the_same_file_forwards(read, responses):
    rows = [f"a,s{n},{n % 2},2025-01-0{day}\n" for n, day in enumerate([1, 2, 2, 2, 3, 4, 4])]
    forwards = read("".join(["student,skill,correct,date\n", *rows]))
    backwards = read("".join(["student,skill,correct,date\n", *rows[::-1]]))
    assert responses(backwards) == responses(forwards)
    assert order_of(forwards) == list(range(7))
