"""Which column gives the times, where its name alone does not say."""

import pandas as pd
import pytest

from ktray.data.dataset import load_interactions
from ktray.data.interactions import CleaningRules
from ktray.data.reading import Reading
from ktray.errors import InputError

MOMENTS = pd.date_range("2025-03-14 09:00", periods=12, freq="25h")
DURATIONS = [310, 45, 2_000_000, 20, 33, 8] * 2


def log_with(**columns):
    skills = [f"k{row}" for row in range(12)]
    return pd.DataFrame({"student": "a", "skill": skills, "correct": 1, **columns})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"time": DURATIONS, "Zeitpunkt": MOMENTS}, "Zeitpunkt"),
        ({"time": DURATIONS, "end": MOMENTS, "start": MOMENTS}, "start"),
        ({"time": DURATIONS, "date": MOMENTS.date}, "date"),
        ({"time": DURATIONS, "timecreated": range(1_700_000_000, 1_700_000_012)}, "timecreated"),
        ({"time": DURATIONS, "start": [45_700.5 + day for day in range(12)]}, "start"),
        ({"time": "0:45", "started": MOMENTS, "due_date": MOMENTS}, "started"),
        ({"time": range(12), "updated": MOMENTS}, "time"),
        ({"time": "14:30", "date": MOMENTS.date, "updated": MOMENTS}, "date + time"),
        ({"Done on": MOMENTS.strftime("%d %B %Y %H:%M")}, "Done on"),
        ({"birth_date": MOMENTS, "response_time": DURATIONS}, None),
    ],
)
def test_dates_are_preferred_to_durations(columns, expected, suffix, read):
    log = log_with(**columns)
    content = log.to_csv(index=False) if suffix == "csv" else log.to_parquet()
    assert read(content, f"log.{suffix}").columns.get("time") == expected


def test_two_columns_of_dates_beside_a_duration_are_refused():
    with pytest.raises(InputError, match="--time-column whether 'first' or 'second'"):
        load_interactions(log_with(time=DURATIONS, first=MOMENTS, second=MOMENTS))


def test_a_date_that_is_fixed_for_each_student_is_no_time():
    log = log_with(student=["a"] * 6 + ["b"] * 6, created=MOMENTS[:2].repeat(6))
    assert "time" not in load_interactions(log).table


def test_a_run_of_format_2_keeps_its_column():
    log = log_with(time=DURATIONS, start=MOMENTS)
    assert load_interactions(log, Reading(rules=CleaningRules.FORMAT_2)).columns["time"] == "time"


def test_a_column_that_agrees_with_the_file_s_order_raises_no_doubt():
    log = load_interactions(log_with(id=range(12), step=[1, 2, 3] * 4, Zeitpunkt=MOMENTS))
    assert (log.order, log.warnings) == ("file order", ())
