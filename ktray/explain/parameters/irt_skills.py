"""Build irt-skills.csv: how fast each skill is learned and forgotten.

A right answer raises mastery for two reasons: it shows that the student knew more than was thought,
and it is practice. The figures on mastery cover both, and follow an imagined new student who
answers every question right. The gain and its half-life cover the practice alone, and come from the
rates of all the lasting traits (see `ktray.models.layers.traits`).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit

from ktray.explain.parameters.log_parts import RESPONSES_PER_PART, log_parts
from ktray.explain.parameters.skill_labels import with_skill_labels
from ktray.export.member import Member
from ktray.features import catalog
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.models.irt import IRT
from ktray.sequences.breaks import DAY
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories, student_of_rows

_MASTERED = 0.8
_MAX_RIGHT_ANSWERS = 30
_DAYS = np.concatenate([[0], np.geomspace(0.01, 10_000, 121)])  # on which a half-life is sought
# A half-life is given only if students came back to the skill this often after a day or more,
_MIN_BREAKS = 30
# and if it is at most this many times as long as those breaks.
_MAX_EXTRAPOLATION = 4
_DECIMALS = 3


def irt_skill_table(members: Sequence[Member], data: EncodedDataset) -> pd.DataFrame:
    """Describe each skill that some member has trained on. The counts are of the whole log."""
    skills = np.unique(np.concatenate([member.trained_skills for member in members]))
    part_starts = np.arange(0, len(skills), RESPONSES_PER_PART // _MAX_RIGHT_ANSWERS)
    parts = np.split(skills, part_starts[1:])
    table = pd.concat(_describe(members, data.histories, part) for part in parts)
    table = table.join(_count_practice(data.histories))

    # Without such breaks, the rate of forgetting is little more than the value that it began with.
    is_shown_by_log = table["half_life_days"] <= _MAX_EXTRAPOLATION * table["long_break_days"]
    table["half_life_days"] = table["half_life_days"].where(is_shown_by_log)
    table = table.round(_DECIMALS).round({"half_life_days": 1, "long_break_days": 1})
    return with_skill_labels(table, data.vocabulary)


def _describe(members: Sequence[Member], log: Histories, skills: np.ndarray) -> pd.DataFrame:
    """Say how each of `skills` is learned and forgotten."""
    student, right_answers = np.indices((len(skills), _MAX_RIGHT_ANSWERS + 1)).reshape(2, -1)
    queries = Queries(student, right_answers, skills[student], np.zeros(len(student)))
    mastery = mastery_in_histories(members, _all_right(log, skills), queries).mastery
    mastery = mastery.astype(np.float64).reshape(len(skills), -1)  # [skills, right answers]
    is_mastered = mastery >= _MASTERED
    answers_needed = pd.Series(is_mastered.argmax(1), index=skills, dtype="Int64")

    at_start = mastery[:, 0]
    gain_left = np.nanmean([_gain_left(member, skills) for member in members], axis=0)
    gain = gain_left[:, 0]
    # `np.interp` needs rising values, and the share that is lost rises with time.
    shares_lost = 1 - gain_left / gain[:, None]
    half_lives = [np.interp(0.5, lost, _DAYS, right=np.nan) for lost in shares_lost]
    return pd.DataFrame(
        {
            "mastery_at_start": at_start,
            "mastery_after_right": mastery[:, 1],
            "right_answers_to_master": answers_needed.where(is_mastered.any(1)),
            "gain_from_practice": expit(logit(at_start) + gain) - at_start,
            "half_life_days": half_lives,
        },
        index=skills,
    )


def _gain_left(member: Member, skills: np.ndarray) -> np.ndarray:
    """Return the logits [skills, days] that a first practice still adds after each of `_DAYS`.

    They are NaN for a skill that the member has not trained on.
    """
    assert isinstance(member.model, IRT)
    rates, factor = member.model.traits.mastery_terms(torch.from_numpy(skills))
    gains = (rates.loading * rates.gain_if_right * factor[:, None]).numpy()  # [skills, traits]
    kept = np.exp(-rates.fade_by_time.numpy()[:, :, None] * _DAYS)  # [skills, traits, days]
    gain_left = (gains[:, :, None] * kept).sum(1)
    return np.where(member.skills.numpy()[skills, None], gain_left, np.nan)


def _all_right(log: Histories, skills: np.ndarray) -> Histories:
    """Make a history of right answers for each skill, on items that are new and all at time 0."""
    responses = len(skills) * _MAX_RIGHT_ANSWERS
    return Histories(
        offsets=np.arange(len(skills) + 1) * _MAX_RIGHT_ANSWERS,
        skill_set=np.repeat(skills, _MAX_RIGHT_ANSWERS).astype(np.int32),
        item=np.zeros(responses, np.int32),
        correct=np.ones(responses, np.int8),
        sets=np.arange(log.skill_count)[:, None],
        skill_count=log.skill_count,
        item_count=log.item_count,
        schema=log.schema,
        columns=np.zeros((responses, len(log.schema))) if log.schema else None,
    )


def _count_practice(histories: Histories) -> pd.DataFrame:
    """Count each skill's students and answers, and find how long its longest breaks are."""
    counts = []
    breaks = []
    for _, part in log_parts(histories):
        entries = _entries(part)
        counts.append(
            entries.groupby("skill").agg(
                students=("student", "nunique"),
                responses=("correct", "size"),
                right=("correct", "sum"),
            )
        )
        days = entries.groupby(["student", "skill"])["day"].diff()
        breaks.append(days.set_axis(entries["skill"]).loc[lambda days: days >= 1])

    longest_first = pd.concat(breaks).sort_values(ascending=False)
    table = pd.concat(counts).groupby("skill").sum()
    table.insert(0, "long_break_days", longest_first.groupby("skill").nth(_MIN_BREAKS - 1))
    return table


def _entries(histories: Histories) -> pd.DataFrame:
    """List each skill of each response, with its time in days.

    Times that are plain numbers give NaN, since their unit is only a guess.
    """
    skills = histories.sets[histories.skill_set]  # [responses, k]
    rows, places = np.nonzero(skills > 0)
    days = np.full(len(rows), np.nan)
    schema = histories.schema
    has_dates = catalog.has_time(schema) and schema[catalog.TIME_COLUMN].holds_dates
    if has_dates and histories.columns is not None:
        days = histories.columns[rows, catalog.TIME_COLUMN] / DAY
    return pd.DataFrame(
        {
            "student": student_of_rows(histories)[rows],
            "skill": skills[rows, places],
            "correct": histories.correct[rows].astype(np.int64),
            "day": days,
        }
    )
