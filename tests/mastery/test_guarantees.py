"""Mastery never moves the wrong way, whatever the weights and the history."""

import copy
import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ktray.export.member import Member
from ktray.mastery.estimates import Queries, mastery_in_histories, mastery_in_state
from ktray.models.layers.traits import Rates
from ktray.sequences.breaks import Breaks
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.histories import Histories
from ktray.sequences.responses import responses_at, slice_responses
from tests.untrained import SETS, SHAPE, untrained

SKILLS = np.arange(1, SHAPE.skills)
ROUNDING = 2e-6  # of float32
FIRST_TIME = 1.7e9
BLANK_ITEM = 1
TIME_COLUMNS = (
    (),
    (FeatureColumn(name="time", kind="time", known="before"),),
    (FeatureColumn(name="time", kind="time", known="after", breaks=Breaks.DAYS),),
    (FeatureColumn(name="time", kind="time", known="after", breaks=Breaks.HIDDEN),),
)
quick = settings(max_examples=80, derandomize=True, deadline=None, database=None)


class Response(NamedTuple):
    skill_set: int
    item: int
    correct: int
    gap: float  # seconds since the previous response that has a time
    has_time: bool


gaps = st.sampled_from([0.0, 20.0, 3e3, 5e4, 4e5, 4e6, 3e7])
responses = st.builds(
    Response,
    skill_set=st.integers(0, len(SETS) - 1),
    item=st.integers(0, SHAPE.items - 1),
    correct=st.integers(0, 1),
    gap=gaps,
    has_time=st.sampled_from([True, True, True, False]),
)


@cache
def random_member(seed, columns):
    """Return an irt with weights that lie several times as far out as trained ones do."""
    fitted = untrained("irt", {"abilities": 1 + seed % 4}, seed, replace(SHAPE, columns=columns))
    known_skills = fitted.known_skills.clone()
    known_skills[5] = seed % 2 == 0  # Of several fits, some lack a skill.
    member = Member(replace(fitted, known_skills=known_skills))
    for weight in member.parameters():
        weight += 0.7 * torch.randn_like(weight)
    return member


@st.composite
def models(draw):
    columns = draw(st.sampled_from(TIME_COLUMNS))
    seed = draw(st.integers(0, 11))
    return [random_member(seed + fit, columns) for fit in range(draw(st.integers(1, 2)))]


@st.composite
def pasts(draw):
    """Draw a history of which at least one response has a time, for time to pass from."""
    with_time = draw(responses)._replace(has_time=True)
    return [
        *draw(st.lists(responses, max_size=4)),
        with_time,
        *draw(st.lists(responses, max_size=9)),
    ]


def as_histories(history):
    skill_set, item, correct, gap, has_time = map(np.array, zip(*history, strict=True))
    time = np.where(has_time, FIRST_TIME + (gap * has_time).cumsum(), math.nan)
    return Histories(
        offsets=np.array([0, len(history)]),
        skill_set=skill_set,
        item=item,
        correct=correct,
        sets=SETS,
        skill_count=SHAPE.skills,
        item_count=SHAPE.items,
        columns=time[:, None],
    )


def last_time(history):
    return np.nanmax(as_histories(history).columns)


def mastery_of_every_skill(members, history, time):
    zeros = np.zeros_like(SKILLS)
    queries = Queries(zeros, zeros + len(history), SKILLS, zeros + time)
    return mastery_in_histories(members, as_histories(history), queries)


def change_by_answer(members, past, answer, wait):
    """Return how the answer changes each known skill's mastery, as seen `wait` seconds after it."""
    time = last_time([*past, answer]) + wait
    without = mastery_of_every_skill(members, past, time).mastery
    change = mastery_of_every_skill(members, [*past, answer], time).mastery - without
    is_known = np.any([member.skills[SKILLS].numpy() for member in members], axis=0)
    return change[is_known], SKILLS[is_known]


@quick
@given(models(), pasts(), responses, gaps)
def test_a_wrong_answer_raises_no_mastery_then_or_later(members, past, answer, wait):
    change, _ = change_by_answer(members, past, answer._replace(correct=0), wait)
    assert (change <= ROUNDING).all()


@quick
@given(models(), pasts(), responses, gaps)
def test_a_right_answer_lowers_none_of_its_skills_then_or_later(members, past, answer, wait):
    change, skills = change_by_answer(members, past, answer._replace(correct=1), wait)
    assert (change[np.isin(skills, SETS[answer.skill_set])] >= -ROUNDING).all()


@quick
@given(models(), pasts(), gaps, gaps)
def test_time_without_practice_raises_no_mastery(members, past, wait, further_wait):
    earlier = mastery_of_every_skill(members, past, last_time(past) + wait)
    later = mastery_of_every_skill(members, past, last_time(past) + wait + further_wait)
    is_known = ~np.isnan(earlier.mastery)
    assert (later.mastery <= earlier.mastery + ROUNDING)[is_known].all()
    assert ((later.low <= later.mastery) & (later.mastery <= later.high))[is_known].all()


@settings(quick, max_examples=40)
@given(models(), pasts(), gaps)
def test_a_live_state_gives_the_mastery_of_the_whole_history(members, past, wait):
    histories = as_histories(past)
    time = last_time(past) + wait
    history = responses_at(histories, np.arange(len(past)))
    state = []
    for member in members:
        member_state = member.start()
        for step in range(len(past)):
            member_state = member.update(member_state, slice_responses(history, 0, step, step + 1))
        state += member_state

    live = mastery_in_state(members, state, time)
    whole = mastery_in_histories(members, histories, Queries.at_end(histories, time))
    is_known = ~np.isnan(whole.mastery)
    for name in ("skill", "responses", "right"):
        assert_array_equal(getattr(live, name), getattr(whole, name)[is_known])
    for name in ("mastery", "low", "high"):
        assert_allclose(getattr(live, name), getattr(whole, name)[is_known], atol=1e-4, rtol=0)


@quick
@given(models(), pasts(), responses, gaps)
def test_an_answer_that_says_nothing_does_not_change_how_mastery_fades(members, past, answer, wait):
    """A real answer's effect would hide a small fault in the fading, so take that effect away."""
    member = copy.deepcopy(members[0])
    traits = member.model.traits
    traits.item_discrimination[BLANK_ITEM] = -100.0
    traits.initial_rates[Rates._fields.index("fade_by_steps")] = 0
    blank = answer._replace(item=BLANK_ITEM, correct=0)
    change, _ = change_by_answer([member], past, blank, wait)
    assert np.abs(change).max() <= ROUNDING


def test_answers_and_time_do_move_mastery():
    members = [Member(untrained("irt", {}, shape=replace(SHAPE, columns=TIME_COLUMNS[2])))]
    right = Response(skill_set=1, item=1, correct=1, gap=20.0, has_time=True)
    past = [right, right._replace(item=2)]
    assert change_by_answer(members, past, right._replace(item=3), 0)[0][0] > 0.01
    assert change_by_answer(members, past, right._replace(item=3, correct=0), 0)[0][0] < -0.01
    now, next_year = (mastery_of_every_skill(members, past, last_time(past) + t) for t in (0, 3e7))
    assert next_year.mastery[0] < now.mastery[0] - 0.01
    assert (now.responses[0], now.right[0]) == (2, 2)
