"""Logs whose answers are coin flips, and the faults of storage that would give them away.

No honest model can beat chance on coin flips, so a higher AUC shows a leak. Each function with the
arguments `(log, rng)` returns the log with one such fault.
"""

import numpy as np
import pandas as pd

from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.sequences.encoded import EncodedDataset
from ktray.training.boosting_learner import BoostingLearner
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

DAY = 86_400
CHANCE_AUC = 0.55  # over three standard errors above 0.5, for about 2,000 validation responses


def coin_flips(rng, students=300, length=40, items=100):
    """Make a clean log: a row for each answer, about a minute apart, and ten on each day."""
    rows = students * length
    student = np.arange(rows) // length
    item = rng.integers(items, size=rows)
    day = rng.integers(30, size=students)[student] + np.arange(rows) % length // 10
    seconds = rng.integers(20, 90, size=(students, length)).cumsum(axis=1).ravel()
    start = rng.integers(8 * 3600, 16 * 3600, size=students)[student]
    return pd.DataFrame(
        {
            "student": student,
            "skill": item % 20,
            "item": item,
            "correct": rng.integers(2, size=rows),
            "time": pd.Timestamp("2025-01-06") + pd.to_timedelta(day * DAY + start + seconds, "s"),
        }
    )


def with_copies(log, copies):
    """Insert each of `copies` straight after the row of `log` that has the same index."""
    return pd.concat([log, copies]).sort_index(kind="stable")


def as_it_is(log, rng):
    return log


def row_a_skill(log, rng):
    """Give every other item a second skill, in a row of its own."""
    copies = log[log["item"] % 2 == 1]
    return with_copies(log, copies.assign(skill=copies["skill"] + 20))


def row_a_shared_skill(log, rng):
    """As `row_a_skill`, but the second skill is also some items' only one."""
    copies = log[log["item"] % 3 == 0]
    return with_copies(log, copies.assign(skill=(copies["skill"] + 7) % 20))


def row_a_skill_by_skill(log, rng):
    return row_a_skill(log, rng).sort_values("skill", kind="stable")


def row_a_skill_stamped_later(log, rng):
    copies = log[log["item"] % 2 == 1]
    later = copies["time"] + pd.Timedelta(seconds=1)
    return with_copies(log, copies.assign(skill=copies["skill"] + 20, time=later))


def overlapping_exports(log, rng):
    earlier, later = log["time"].quantile([0.4, 0.7])
    return pd.concat([log[log["time"] < later], log[log["time"] > earlier]])


def again_in_another_zone(log, rng):
    recent = log[log["time"] > log["time"].median()]
    return pd.concat([log, recent.assign(time=recent["time"] + pd.Timedelta(hours=1))])


def again_to_the_minute(log, rng):
    recent = log[log["time"] > log["time"].median()]
    return pd.concat([log, recent.assign(time=recent["time"].dt.floor("min"))])


def again_with_dates_only(log, rng):
    return pd.concat([log, dates_only(log[log["time"] > log["time"].median()])])


def exported_twice(log, rng):
    return pd.concat([log, log])


def some_rows_twice(log, rng):
    return with_copies(log, log.sample(frac=0.3, random_state=rng))


def some_rows_again_at_the_end(log, rng):
    return pd.concat([log, log.sample(frac=0.3, random_state=rng)])


def twins(log, rng):
    return pd.concat([log, log.assign(student=log["student"] + 1000)])


def twins_of_the_first_days(log, rng):
    early = log.groupby("student").head(30)
    return pd.concat([log, early.assign(student=early["student"] + 1000)])


def twins_of_the_middle_days(log, rng):
    middle = log[log.groupby("student").cumcount().between(5, 34)]
    return pd.concat([log, middle.assign(student=middle["student"] + 1000)])


def twins_a_year_later(log, rng):
    later = log["time"] + pd.Timedelta(days=365)
    return pd.concat([log, log.assign(student=log["student"] + 1000, time=later)])


def bundles(log, rng):
    """Hand in five questions at a time, which mostly share one outcome."""
    first = log.iloc[np.arange(len(log)) // 5 * 5].reset_index(drop=True)
    slips = rng.random(len(log)) < 0.1
    return log.assign(time=first["time"], correct=first["correct"] ^ slips)


def named_bundles(log, rng):
    return bundles(log, rng).assign(bundle_id=np.arange(len(log)) // 5)


def bundles_stamped_one_by_one(log, rng):
    log = bundles(log, rng)
    return log.assign(time=log["time"] + pd.to_timedelta(np.arange(len(log)) % 5 * 3, "ms"))


def bundles_to_the_minute(log, rng):
    log = bundles(log, rng)
    return log.assign(time=log["time"].dt.floor("min"))


def slow_when_wrong(log, rng, hours=0.5):
    seconds = rng.integers(300, 1500, size=len(log)) + 3600 * hours * (1 - log["correct"])
    elapsed = pd.to_timedelta(seconds.groupby(log["student"]).cumsum(), "s")
    return log.assign(time=log["time"].min() + elapsed)


def a_day_when_wrong(log, rng):
    return slow_when_wrong(log, rng, hours=24)


def no_time_when_wrong(log, rng):
    return log.assign(time=log["time"].where(log["correct"] == 1))


def dates_only(log):
    return log.assign(time=log["time"].dt.normalize())


def without_times(log):
    return log.drop(columns="time")


def sorted_by(log, *columns, ascending=True):
    """Sort by student, time, `columns` and then outcome. `ascending` is for the outcome only."""
    keys = [name for name in ("student", "time", *columns) if name in log]
    directions = [True for _ in keys] + [ascending]
    return log.sort_values([*keys, "correct"], ascending=directions, kind="stable")


# The ways in which an export may order its rows, or leave out times and items.
EXPORTS = {
    "with times": lambda log: log,
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "newest first": lambda log: dates_only(log).sort_values("time", kind="stable")[::-1],
    "dates": dates_only,
    "dates, shuffled": lambda log: dates_only(log).sample(frac=1, random_state=0),
    "dates, by outcome": lambda log: sorted_by(dates_only(log)),
    "dates, by skill and outcome": lambda log: sorted_by(dates_only(log), "skill", ascending=False),
    "no times": without_times,
    "no items": lambda log: log.drop(columns="item"),
    "dates, no items": lambda log: dates_only(log).drop(columns="item"),
}


def held_out_auc(log, **flags):
    """Read a log, fit boosted trees as a trial does, and return the validation AUC."""
    data = EncodedDataset.of(load_dataset(log, reading=ReadOptions(**flags)))
    plan = FitPlan(config=ModelConfig.of("trees", {}), max_epochs=2, kernel="reference")
    fit = BoostingLearner(plan, data.training)
    fit.run()
    return fit.curve[-1].valid_auc


def responses_in_order(interactions):
    """List the [student, item, correct] of each response that was read."""
    return interactions.table[["student", "item", "correct"]].astype(str).to_numpy().tolist()
