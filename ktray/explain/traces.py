"""What a model believes about one student, as the answers come in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.explain.capabilities import HasAttention, HasMemory
from ktray.explain.concepts import Concepts
from ktray.explain.relevance import practice
from ktray.export.member import Member
from ktray.models.base import Model
from ktray.sequences.histories import Histories
from ktray.sequences.responses import of_skills, responses_at, stretch
from ktray.sequences.windows import scoring_windows, whole_histories

_MOST_SKILLS, _MOST_STEPS = 2000, 500
# A model without a `predict_next` of its own replays the history for each skill at each step.
_MOST_REPLAYED_SKILLS, _MOST_REPLAYED_RESPONSES = 50, 400_000


@dataclass(frozen=True)
class Trace:
    """The state at position t has seen t responses, so the last has seen them all."""

    rows: np.ndarray  # skills, concepts or memory slots
    positions: np.ndarray
    values: np.ndarray  # [rows, positions]


def trace_skills(members: Sequence[Member], history: Histories) -> Trace:
    """P(correct) on an unknown item of each skill; first those that the student practised most."""
    trained = members[0].trained_skills
    skills = trained[np.argsort(-practice(history)[trained], kind="stable")][:_MOST_SKILLS]
    steps = _MOST_STEPS
    if replaying := [m.model for m in members if type(m.model).predict_next is Model.predict_next]:
        skills = skills[:_MOST_REPLAYED_SKILLS]
        in_view = sum(min(m.window or history.responses, history.responses) for m in replaying)
        steps = min(max(_MOST_REPLAYED_RESPONSES // (len(skills) * in_view), 2), steps)
    positions, asked = _positions(history, steps), of_skills(torch.from_numpy(skills))

    def logits(member: Member) -> Tensor:
        values = _follow(member, history, positions, lambda state: member.predict(state, asked))
        return member.share * torch.logit(values, 1e-7)

    return Trace(skills, positions, torch.stack([*map(logits, members)]).sum(0).sigmoid().numpy())


def trace_concepts(member: Member, history: Histories, concepts: Concepts) -> Trace:
    """Mastery, read from the memory with the mean correlation weights of a concept's skills."""
    numbers = np.arange(1, concepts.count + 1)
    members = map(concepts.members, numbers.tolist())
    reads = torch.stack([slot_weights(member, skills).mean(0) for skills in members])
    return _mastery(member, history, numbers, reads)


def trace_slots(member: Member, history: Histories) -> Trace:
    """Mastery as the DKVMN paper reads it: from one memory slot at a time."""
    slots = slot_weights(member, member.trained_skills[:1]).size(1)
    return _mastery(member, history, np.arange(1, slots + 1), torch.eye(slots))


def slot_weights(member: Member, skills: np.ndarray) -> Tensor:
    """[skills, slots]."""
    assert isinstance(member.model, HasMemory)
    return member.model.address(torch.from_numpy(skills).unsqueeze(1))[0]


def trace_attention(member: Member, history: Histories) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the last scoring window, and their attention [queries, keys]."""
    assert isinstance(member.model, HasAttention)
    whole = whole_histories(history.offsets, np.arange(1))
    positions = scoring_windows(whole, member.model.window)[-1:].rows()
    shown = member.known(responses_at(history, positions[None]))
    return positions, member.model._attention(shown)[0].numpy()


def _mastery(member: Member, history: Histories, rows: np.ndarray, reads: Tensor) -> Trace:
    model, positions = member.model, _positions(history, _MOST_STEPS)
    assert isinstance(model, HasMemory)
    values = _follow(member, history, positions, lambda state: model._mastery(state, reads))
    return Trace(rows, positions, values.numpy())


def _positions(history: Histories, steps: int) -> np.ndarray:
    """Every position, or evenly spaced ones when there are more than `steps`."""
    return np.linspace(0, history.responses, min(history.responses, steps) + 1).round().astype(int)


def _follow(
    member: Member,
    history: Histories,
    positions: np.ndarray,
    read: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    """[rows, positions]: what `read` makes of the state at each position."""
    responses = responses_at(history, np.arange(history.responses))
    state, seen, values = member.start(), 0, []
    for position in positions.tolist():
        for t in range(seen, position):
            state = member.update(state, stretch(responses, 0, t, t + 1))
        values.append(read(state))
        seen = position
    return torch.stack(values, 1)
