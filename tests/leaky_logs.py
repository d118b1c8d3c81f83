"""Coin flips, and the ways of storing them that would give them away."""

import numpy as np
import pandas as pd

from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.sequences.encoded import EncodedDataset
from ktray.training.boosting_learner import Booster
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

DAY = 86_400


def coin_flips(rng, students=300, length=40, items=100):
    """A row an answer, a minute or so apart, ten on each day."""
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
    """Each copy stands straight after its original."""
    return pd.concat([log, copies]).sort_index(kind="stable")


def as_it_is(log, rng):
    return log


def row_a_skill(log, rng):
    copies = log[log["item"] % 2 == 1]
    return with_copies(log, copies.assign(skill=copies["skill"] + 20))


def row_a_shared_skill(log, rng):
    """The second skill is also some items' only one."""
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
    """Five questions are handed in together, and mostly share one coin."""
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
    keys = [name for name in ("student", "time", *columns) if name in log]
    directions = [True] * len(keys) + [ascending]
    return log.sort_values([*keys, "correct"], ascending=directions, kind="stable")


def held_out_auc(log, **flags):
    """Fit as a trial does, and score the validation students."""
    data = EncodedDataset.of(load_dataset(log, reading=ReadOptions(**flags)))
    plan = FitPlan(config=ModelConfig.of("trees", {}), max_epochs=2, kernel="reference")
    fit = Booster(plan, data.training)
    fit.run()
    return fit.curve[-1].valid_auc
