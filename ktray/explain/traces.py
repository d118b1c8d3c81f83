"""Trace what a model believes about one student, as that student's answers come in.

`history` is always a `Histories` that holds this one student. A `Member` is one trained model, of
which an ensemble has several. A model such as DKVMN has a memory of *slots*, and reads a skill's
*mastery* (0 to 1) from a weighted mix of them. A *concept* is a cluster of related skills.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.explain.capabilities import HasAttention, HasMemory
from ktray.explain.concepts import Concepts
from ktray.explain.relevance import LOGIT_EPSILON, practice_counts
from ktray.export.member import Member
from ktray.models.base import Model
from ktray.sequences.histories import Histories
from ktray.sequences.responses import responses_at, single_skill_responses, slice_responses
from ktray.sequences.windows import scoring_windows, whole_histories

_MAX_SKILLS = 2000
_MAX_STEPS = 500
# A model without its own `predict_next` replays the history for each skill at each step, so its
# trace has to be much smaller.
_MAX_REPLAYED_SKILLS = 50
_MAX_REPLAYED_RESPONSES = 400_000
_MIN_STEPS = 2


@dataclass(frozen=True)
class Trace:
    """Probabilities over the course of a history, for each of several skills, concepts or slots."""

    rows: np.ndarray  # [rows]: skill indices, concept numbers or memory slot numbers
    positions: np.ndarray  # [positions]: how many responses the model had seen, from none to all
    values: np.ndarray  # [rows, positions]


def trace_skills(members: Sequence[Member], history: Histories) -> Trace:
    """Trace the chance of a right answer on an unknown item of each skill.

    The skills that the student practised most come first. The members' logits are averaged, with
    the weights that they have in the exported model.
    """
    trained = members[0].trained_skills
    most_practised_first = trained[np.argsort(-practice_counts(history)[trained], kind="stable")]
    skill_count, step_count = _affordable_size(members, history, len(trained))
    skills = most_practised_first[:skill_count]
    positions = _evenly_spaced_positions(history, step_count)
    questions = single_skill_responses(torch.from_numpy(skills))

    def weighted_logits(member: Member) -> Tensor:
        probabilities = _read_states(
            member, history, positions, lambda state: member.predict(state, questions)
        )
        return member.share * torch.logit(probabilities, LOGIT_EPSILON)

    logits = torch.stack([weighted_logits(member) for member in members]).sum(dim=0)
    return Trace(skills, positions, logits.sigmoid().numpy())


def trace_concepts(member: Member, history: Histories, concepts: Concepts) -> Trace:
    """Trace each concept's mastery, by reading the memory with its skills' mean slot weights."""
    numbers = np.arange(1, concepts.count + 1)
    read_weights = [
        slot_weights(member, concepts.skills_of(number)).mean(dim=0) for number in numbers.tolist()
    ]
    return _trace_mastery(member, history, numbers, torch.stack(read_weights))


def trace_slots(member: Member, history: Histories) -> Trace:
    """Trace mastery as the DKVMN paper does, by reading one memory slot at a time."""
    slot_count = slot_weights(member, member.trained_skills[:1]).size(1)
    return _trace_mastery(member, history, np.arange(1, slot_count + 1), torch.eye(slot_count))


def slot_weights(member: Member, skills: np.ndarray) -> Tensor:
    """Return the weights [skills, slots] with which each skill reads and writes the memory."""
    assert isinstance(member.model, HasMemory)
    weights, _ = member.model.address(torch.from_numpy(skills).unsqueeze(1))
    return weights


def trace_attention(member: Member, history: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions [queries] of the history's last responses, and their attention.

    A model reads a long history in windows of limited length, and only the last one is shown. The
    attention is [queries, keys], where key 0 is the start token and key t + 1 is query t.
    """
    assert isinstance(member.model, HasAttention)
    whole_history = whole_histories(history.offsets, students=np.array([0]))
    last_window = scoring_windows(whole_history, member.model.window)[-1:]
    positions = last_window.rows()
    batch_of_one = member.with_known_ids(responses_at(history, positions[None]))
    return positions, member.model.explain_attention(batch_of_one)[0].numpy()


def _affordable_size(
    members: Sequence[Member], history: Histories, skill_count: int
) -> tuple[int, int]:
    """Return how many of `skill_count` skills can be traced in good time, and at how many steps.

    A model that does not override `predict_next` reads the history again, up to its `window`, for
    every prediction. Its trace is kept small, so that all that reading stays within a fixed budget.
    """
    models = [member.model for member in members]
    replaying = [model for model in models if type(model).predict_next is Model.predict_next]
    if not replaying:
        return min(skill_count, _MAX_SKILLS), _MAX_STEPS

    skill_count = min(skill_count, _MAX_REPLAYED_SKILLS)
    length = history.responses
    replayed_per_prediction = sum(min(model.window or length, length) for model in replaying)
    step_count = _MAX_REPLAYED_RESPONSES // (skill_count * replayed_per_prediction)
    return skill_count, min(max(step_count, _MIN_STEPS), _MAX_STEPS)


def _trace_mastery(
    member: Member, history: Histories, rows: np.ndarray, read_weights: Tensor
) -> Trace:
    """Trace the mastery that each row of `read_weights` [rows, slots] reads from the memory."""
    model = member.model
    assert isinstance(model, HasMemory)
    positions = _evenly_spaced_positions(history, _MAX_STEPS)
    mastery = _read_states(
        member, history, positions, lambda state: model.explain_mastery(state, read_weights)
    )
    return Trace(rows, positions, mastery.numpy())


def _evenly_spaced_positions(history: Histories, max_steps: int) -> np.ndarray:
    """List every position from 0 to the history's length, or `max_steps + 1` evenly spaced ones."""
    step_count = min(history.responses, max_steps)
    return np.linspace(0, history.responses, step_count + 1).round().astype(int)


def _read_states(
    member: Member,
    history: Histories,
    positions: np.ndarray,
    read: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    """Feed a history to a model response by response, and call `read(state)` at each position.

    `read` returns [rows], and the result is [rows, positions].
    """
    responses = responses_at(history, np.arange(history.responses))
    state = member.start()
    responses_seen = 0
    readings = []
    for position in positions.tolist():
        for step in range(responses_seen, position):
            state = member.update(state, slice_responses(responses, 0, step, step + 1))
        responses_seen = position
        readings.append(read(state))
    return torch.stack(readings, dim=1)
