"""Say how able each student was, by a trained `irt`, just before their first attempt at an item.

A student's *ability* for a skill is the logit of their mastery of it, on a scale on which new
students have the mean 0 and the standard deviation 1. So it leaves out how hard the skill is.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ktray.explain.mastery_times import seconds_of
from ktray.explain.parameters.log_parts import log_parts
from ktray.export.member import Member
from ktray.mastery.estimates import filter_histories
from ktray.sequences.histories import Histories, student_of_rows
from ktray.sequences.responses import known_skills


class FirstAttempts(NamedTuple):
    """Each student's first response to each item. Every field is [attempts]."""

    item: np.ndarray
    correct: np.ndarray
    ability: np.ndarray  # for the item's skills, from the earlier answers alone
    variance: np.ndarray  # of the logit of mastery: how unsure that ability is


@torch.no_grad()
def first_attempts(member: Member, histories: Histories, items: np.ndarray) -> FirstAttempts:
    """List the first attempts in a log, with abilities that average 0 over all of them.

    `items` [responses] numbers the log's items, also those that the model does not know. A response
    without an item has −1, and is left out.
    """
    parts = [_in_part(member, part, items[rows]) for rows, part in log_parts(histories)]
    attempts = FirstAttempts._make(np.concatenate(fields) for fields in zip(*parts, strict=True))
    return attempts._replace(ability=attempts.ability - attempts.ability.mean())


def _in_part(member: Member, histories: Histories, items: np.ndarray) -> FirstAttempts:
    students = student_of_rows(histories)
    is_repeat = pd.DataFrame({"student": students, "item": items}).duplicated().to_numpy()
    rows = np.flatnonzero(~is_repeat & (items >= 0))

    # An entry is one skill of one attempt.
    sets = known_skills(torch.from_numpy(histories.sets), member.skills).numpy()
    attempt_skills = sets[histories.skill_set[rows]]  # [attempts, k], padded with −1
    attempt_of_entry, place = np.nonzero(attempt_skills >= 0)
    entry_rows = rows[attempt_of_entry]
    skills = torch.from_numpy(attempt_skills[attempt_of_entry, place])

    filtered = filter_histories(member, histories)
    before_answer = filtered.mastery(
        torch.from_numpy(students[entry_rows]),
        torch.from_numpy(entry_rows),
        skills,
        torch.from_numpy(seconds_of(histories)[entry_rows]),
    )
    # Before the first row, the first student has answered nothing.
    distinct_skills, skill_of_entry = skills.unique(return_inverse=True)
    zeros = torch.zeros_like(distinct_skills)
    no_time = torch.full_like(distinct_skills, math.nan, dtype=torch.float64)
    at_start = filtered.mastery(zeros, zeros, distinct_skills, no_time)
    lead = before_answer.mean - at_start.mean[skill_of_entry]
    ability = lead / at_start.variance[skill_of_entry].sqrt()

    def mean_over_skills(by_entry: torch.Tensor) -> np.ndarray:
        sums = np.bincount(attempt_of_entry, by_entry.numpy())
        return (sums / np.bincount(attempt_of_entry)).astype(np.float32)

    return FirstAttempts(
        item=items[rows],
        correct=histories.correct[rows],
        ability=mean_over_skills(ability),
        variance=mean_over_skills(before_answer.variance),
    )
