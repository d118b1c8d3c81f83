"""What a response carries, as tensors. An export is compiled from these functions too."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.sequences.histories import Histories

FEATURE_STEPS = 1024  # A feature is a multiple of 1 / this, so 16 bits hold it.
# Of a step. Decimals such as 0.07 · 50 lie exactly halfway, where any noise would tip them.
ROUND_UP_FROM = 0.48917436599731445


class Responses(NamedTuple):
    """The leading axes are shared: [batch, time] for histories, [candidates] for a live step.

    The answer of a candidate means nothing.
    """

    skills: Tensor  # [..., k] int64, filled up with −1
    correct: Tensor  # [...] int64
    items: Tensor  # [...] int64; 0 where unknown
    features: Tensor  # [..., features] float32, once a model has worked them out; else [..., 0]
    columns: Tensor  # [..., columns] float64: the time and the user's own; NaN for a gap


def responses_at(histories: Histories, rows: np.ndarray) -> Responses:
    """With the axes of `rows`."""
    sets = histories.sets.take(histories.skill_set[rows], 0)
    width = next((k for k in range(sets.shape[-1], 1, -1) if (sets[..., k - 1] >= 0).any()), 1)
    ids = sets[..., :width], histories.correct[rows], histories.item[rows]
    bare = bundled([torch.from_numpy(part.astype(np.int64)) for part in ids])
    if histories.columns is None:
        return bare
    return bare._replace(columns=torch.from_numpy(histories.columns.take(rows, 0)))


def of_skills(skills: Tensor, correct: Tensor | None = None) -> Responses:
    """Responses or candidates [count] of which one skill each is all that is known."""
    nothing = torch.zeros_like(skills)
    return bundled([skills.unsqueeze(1), nothing if correct is None else correct, nothing])


def parts(responses: Responses) -> list[Tensor]:
    return list(responses)


def bundled(tensors: list[Tensor]) -> Responses:
    """From its parts in order. The features and the columns may be left off the end."""
    if len(tensors) == 5:
        return Responses(tensors[0], tensors[1], tensors[2], tensors[3], tensors[4])
    none = tensors[1].unsqueeze(-1)[..., :0].float()
    features = tensors[3] if len(tensors) > 3 else none
    return Responses(tensors[0], tensors[1], tensors[2], features, none.double())


def with_features(responses: Responses, features: Tensor) -> Responses:
    return Responses(
        responses.skills, responses.correct, responses.items, features, responses.columns
    )


def stretch(responses: Responses, axis: int, start: int, end: int) -> Responses:
    """From `start` up to `end` along a leading axis, or as far as that goes."""
    length = min(end, responses.correct.size(axis)) - start
    return bundled([part.narrow(axis, start, length) for part in parts(responses)])


def as_batch(responses: Responses) -> Responses:
    """[time] → [1, time]."""
    return bundled([part.unsqueeze(0) for part in parts(responses)])


def known_skills(skills: Tensor, known: Tensor) -> Tensor:
    """Sets [..., k] of the skills that `known` has, each once, rising and filled up with −1.

    An emptied set becomes {0}.
    """
    if skills.size(-1) == 1:
        return known_items(skills, known)
    beyond = known.size(0)
    ordered = known_items(skills, known).sort(-1)[0]
    repeated = ordered == torch.nn.functional.pad(ordered, (1, -1))  # or unknown
    ordered = ordered.masked_fill(repeated, beyond).sort(-1)[0]
    filling = -(torch.arange(skills.size(-1), device=skills.device) > 0).long()
    return torch.where(ordered < beyond, ordered, filling)


def known_items(items: Tensor, known: Tensor) -> Tensor:
    """Items, with 0 for those that `known` lacks."""
    inside = items * ((items > 0) & (items < known.size(0)))
    return inside * known[inside]
