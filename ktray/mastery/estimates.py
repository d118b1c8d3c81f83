"""Estimate mastery with its interval, from whole histories or from one student's live state.

A *member* is the model from one training run, as a `Member` or as its TorchScript form in an
export. Every member here must be an `irt`. Several of them, from folds or seeds, are averaged.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ktray.mastery.filtered import FilteredHistories
from ktray.models.irt import SkillBeliefs
from ktray.sequences.histories import Histories, student_of_rows
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, responses_at

_INTERVAL_DEVIATIONS = 1.6449  # on each side of a normal distribution's mean, to hold 90% of it


class Mastery(NamedTuple):
    """The mastery of some skills, with one entry in each array for each."""

    skill: np.ndarray  # its index in the vocabulary
    mastery: np.ndarray  # NaN, as are `low` and `high`, if no member has trained on the skill
    low: np.ndarray  # the ends of the 90% interval
    high: np.ndarray
    responses: np.ndarray  # the student's responses on the skill
    right: np.ndarray


class Queries(NamedTuple):
    """Whose mastery of what is wanted, and when. Each array has one entry for each query."""

    student: np.ndarray  # the index of a history
    responses_seen: np.ndarray  # how many of the history's responses to take in
    skill: np.ndarray  # its index in the vocabulary
    time: np.ndarray  # in seconds. NaN stands for the time of the last response taken in.

    @classmethod
    def at_end(cls, histories: Histories, time: float) -> Self:
        """Ask for each skill that each student has met, after their whole history, as of `time`."""
        student = student_of_rows(histories)
        skills = histories.sets[histories.skill_set]  # [responses, k]
        pairs = student[:, None] * histories.skill_count + skills
        student, skill = np.divmod(np.unique(pairs[skills > 0]), histories.skill_count)
        return cls(student, histories.lengths[student], skill, np.full(len(skill), time))


@torch.no_grad()
def filter_histories(member: Any, histories: Histories) -> FilteredHistories:
    """Run one member over histories. That takes 1 kB a response, so cut a large log up."""
    responses = responses_at(histories, np.arange(histories.responses))
    # TorchScript's optimiser is off, because it would compile again for each new shape.
    with torch.jit.optimized_execution(False):
        responses = Responses(*member.with_known_ids(responses))
        return FilteredHistories(member.model, responses, Packing.of(histories.lengths))


@torch.no_grad()
def mastery_in_histories(members: Sequence[Any], histories: Histories, queries: Queries) -> Mastery:
    """Answer the queries, in their order. Each call filters all the histories anew."""
    students = torch.from_numpy(queries.student).long()
    cuts = torch.from_numpy(histories.offsets[queries.student] + queries.responses_seen)
    skills = torch.from_numpy(queries.skill).long()
    time = torch.from_numpy(queries.time).double()
    beliefs = []
    for member in members:
        filtered = filter_histories(member, histories)
        with torch.jit.optimized_execution(False):
            beliefs.append(filtered.mastery(students, cuts, skills, time))
    is_known = torch.stack([member.skills[skills] for member in members])
    return _average(skills, beliefs, is_known)


@torch.no_grad()
def mastery_in_state(members: Sequence[Any], state: list[Tensor], time: float) -> Mastery:
    """Return the mastery of each known skill that a live student has met, as of `time` or NaN.

    `state` is the members' states, one after the other.
    """
    seconds = torch.tensor([time], dtype=torch.float64)
    by_member = []
    offset = 0
    with torch.jit.optimized_execution(False):
        for member in members:
            member_state = state[offset : offset + member.state_size]
            by_member.append(SkillBeliefs(*member.model.live_mastery(member_state, seconds)))
            offset += member.state_size

    # Each member lists only the skills that it has trained on, so line their lists up.
    skills = torch.cat([beliefs.skill for beliefs in by_member]).unique()
    aligned = []
    for beliefs in by_member:
        places = torch.searchsorted(skills, beliefs.skill)
        fields = (field.new_zeros(len(skills)).index_copy(0, places, field) for field in beliefs)
        aligned.append(SkillBeliefs._make(fields))
    is_known = torch.stack([beliefs.responses > 0 for beliefs in aligned])
    return _average(skills, aligned, is_known)


def _average(skills: Tensor, by_member: Sequence[SkillBeliefs], is_known: Tensor) -> Mastery:
    """Average each skill's logit over the members that know it, by `is_known` [members, skills].

    The fits of one model have equal shares. Mastery is the belief's median, because its mean
    would rise with the variance wherever it is below ½, and so with time.
    """
    stacked = SkillBeliefs._make(torch.stack(fields) for fields in zip(*by_member, strict=True))
    weights = is_known / is_known.sum(0)
    mean = (weights * stacked.mean).sum(0)
    variance = (weights * (stacked.variance + (stacked.mean - mean).square())).sum(0)
    margin = _INTERVAL_DEVIATIONS * variance.sqrt()
    return Mastery(
        skill=skills.numpy(),
        mastery=torch.sigmoid(mean).numpy(),
        low=torch.sigmoid(mean - margin).numpy(),
        high=torch.sigmoid(mean + margin).numpy(),
        responses=stacked.responses.amax(0).numpy(),
        right=stacked.right.amax(0).numpy(),
    )
