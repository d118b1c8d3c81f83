import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ktray.data.interactions import CleaningRules, InferredOptions, Interactions
from ktray.data.time_split import TimeSplit
from ktray.sequences.feature_columns import FeatureColumn, feature_columns

SECONDS = 1_740_000_000 + 60 * np.arange(200.0)


def log_with(times, rules=CleaningRules.CURRENT):
    """Make a log of students with ten responses each."""
    table = pd.DataFrame({"student": pd.Categorical(np.arange(len(times)) // 10), "time": times})
    return Interactions(
        table=table.assign(correct=1), inferred_options=InferredOptions(rules=rules)
    )


def time_column(times, rules=CleaningRules.CURRENT):
    (column,) = feature_columns(log_with(times, rules), np.ones(len(times), bool))
    return column


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("placeholder", [0, -1, 1, 1e30, np.nan])
def test_a_placeholder_does_not_change_the_stored_unit(unit, placeholder):
    times = SECONDS * unit
    times[::10] = placeholder
    column = time_column(times)
    assert (column.per_second, column.since_1970) == (unit, True)
    assert FeatureColumn.from_dict(column.to_dict()) == column


def test_milliseconds_since_a_first_answer_are_not_taken_for_dates():
    times = (np.linspace(0, 3.9e9, 20)[:, None] + 30_000 * np.arange(10)).ravel()
    column = time_column(times)
    assert (column.per_second, column.since_1970) == (1000, False)
    assert_allclose(column.encode(pd.Series([0, 2e9])), [0, 2e6])


@pytest.mark.parametrize("rules", CleaningRules)
def test_each_count_since_1970_is_converted_by_itself(rules):
    column = time_column(SECONDS * 1000, rules)
    seconds = column.encode(pd.Series([0, 1.74e9, 1.74e12, 1.74e15, 1.74e18]))
    assert_allclose(seconds[1:], 1.74e9)
    assert np.isnan(seconds[0]) == (rules == CleaningRules.CURRENT)


@pytest.mark.parametrize("as_dates", [False, True])
def test_a_missing_time_stays_in_the_part_of_the_response_before_it(as_dates):
    times = SECONDS.copy()
    times[:10] = np.nan
    times[[10, 155, 190, 199]] = np.nan
    log = log_with(pd.to_datetime(times, unit="s") if as_dates else times)
    cut = pd.Timestamp(SECONDS[154], unit="s").isoformat()
    parts = TimeSplit.of(log, cut).parts(log)
    assert (np.diff(parts) >= 0).all()
    assert parts[[0, 155, 156]].tolist() == [0, 1, 2]
