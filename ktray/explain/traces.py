"""What a model believes about one student, as the answers come in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.data.histories import Histories
from ktray.data.windows import scoring_windows, whole_histories
from ktray.explain.concepts import Concepts
from ktray.explain.relevance import practice
from ktray.explain.subject import HasAttention, HasMemory, Subject
from ktray.models.base import Model

_MOST_SKILLS, _MOST_STEPS = 2000, 500
# A model without a `_predict` of its own replays the history for each skill at each step.
_MOST_REPLAYED_SKILLS, _MOST_REPLAYED_RESPONSES = 50, 400_000


@dataclass(frozen=True)
class Trace:
    """The state at position t has seen t responses, so the last has seen them all."""

    rows: np.ndarray  # skills, concepts or memory slots
    positions: np.ndarray
    values: np.ndarray  # [rows, positions]


def trace_skills(members: Sequence[Subject], history: Histories) -> Trace:
    """P(correct) on an unknown item of each skill; first those that the student practised most."""
    trained = members[0].trained_skills
    skills = trained[np.argsort(-practice(history)[trained], kind="stable")][:_MOST_SKILLS]
    steps = _MOST_STEPS
    if replaying := [m.model for m in members if type(m.model)._predict is Model._predict]:
        skills = skills[:_MOST_REPLAYED_SKILLS]
        in_view = sum(min(m.window or history.responses, history.responses) for m in replaying)
        steps = min(max(_MOST_REPLAYED_RESPONSES // (len(skills) * in_view), 2), steps)
    positions, asked = _positions(history, steps), torch.from_numpy(skills)

    def logits(member: Subject) -> Tensor:
        known = (asked * member.fitted.known_skills[asked]).unsqueeze(1)
        no_items = torch.zeros_like(asked)
        values = _follow(
            member, history, positions, lambda state: member.model._predict(state, known, no_items)
        )
        return member.share * torch.logit(values, 1e-7)

    return Trace(skills, positions, torch.stack([*map(logits, members)]).sum(0).sigmoid().numpy())


def trace_concepts(subject: Subject, history: Histories, concepts: Concepts) -> Trace:
    """Mastery, read from the memory with the mean correlation weights of a concept's skills."""
    numbers = np.arange(1, concepts.count + 1)
    members = map(concepts.members, numbers.tolist())
    reads = torch.stack([slot_weights(subject, skills).mean(0) for skills in members])
    return _mastery(subject, history, numbers, reads)


def trace_slots(subject: Subject, history: Histories) -> Trace:
    """Mastery as the DKVMN paper reads it: from one memory slot at a time."""
    slots = slot_weights(subject, subject.trained_skills[:1]).size(1)
    return _mastery(subject, history, np.arange(1, slots + 1), torch.eye(slots))


def slot_weights(subject: Subject, skills: np.ndarray) -> Tensor:
    """[skills, slots]."""
    assert isinstance(subject.model, HasMemory)
    return subject.model.address(torch.from_numpy(skills).unsqueeze(1))[0]


def trace_attention(subject: Subject, history: Histories) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the last scoring window, and their attention [queries, keys]."""
    assert isinstance(subject.model, HasAttention)
    whole = whole_histories(history.offsets, np.arange(1))
    positions = scoring_windows(whole, subject.model.window)[-1:].rows()
    return positions, subject.model._attention(*subject.inputs(history, positions[None]))[0].numpy()


def _mastery(subject: Subject, history: Histories, rows: np.ndarray, reads: Tensor) -> Trace:
    model, positions = subject.model, _positions(history, _MOST_STEPS)
    assert isinstance(model, HasMemory)
    values = _follow(subject, history, positions, lambda state: model._mastery(state, reads))
    return Trace(rows, positions, values.numpy())


def _positions(history: Histories, steps: int) -> np.ndarray:
    """Every position, or evenly spaced ones when there are more than `steps`."""
    return np.linspace(0, history.responses, min(history.responses, steps) + 1).round().astype(int)


def _follow(
    subject: Subject,
    history: Histories,
    positions: np.ndarray,
    read: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    """[rows, positions]: what `read` makes of the state at each position."""
    inputs = subject.inputs(history, np.arange(history.responses))
    state, seen, values = subject.model._start(), 0, []
    for position in positions.tolist():
        for t in range(seen, position):
            state = subject.model._update(state, *(column[t : t + 1] for column in inputs))
        values.append(read(state))
        seen = position
    return torch.stack(values, 1)
