"""`Responses` holds what a model is told about some responses, as tensors.

Exports contain the functions of this module, so all but `responses_at` must stay within the subset
of Python that TorchScript compiles.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.sequences.histories import Histories

FEATURE_STEPS = 1024  # Every feature is a multiple of 1 / FEATURE_STEPS, so 16 bits hold it.
# The share of a step from which a feature is rounded up. It is not 0.5, because decimals such as
# 0.07 · 50 lie exactly halfway, where any rounding error would tip them.
_ROUND_UP_FROM = 0.48917436599731445


class Responses(NamedTuple):
    """Some responses, as `Model.predict_next` and `Model.update_state` receive them.

    All fields share their leading axes, written `...` below: [candidates] for the questions that
    could be asked next, [1] for one answered question, and [batch, time] for padded histories.

    Attributes:
        skills: [..., k] int64. A response's skills come first, and −1 fills the rest. Index 0 is
            the unknown skill.
        correct: [...] int64, 0 or 1. For a candidate it means nothing.
        items: [...] int64. Index 0 is the unknown item.
        features: [..., features] float32, in the order of `DataShape.features`. The last axis is
            empty for a model whose `forward` takes no `features`.
        columns: [..., columns] float64: the time and the user's columns, with NaN for an empty
            cell. ktray computes the features from these. A model must not read them, since some are
            known only after the answer.
        vector_rows: [...] int64, for `Model.look_up_vectors`. Unlike `items`, it tells apart the
            items that the model never trained on.
    """

    skills: Tensor
    correct: Tensor
    items: Tensor
    features: Tensor
    columns: Tensor
    vector_rows: Tensor


def responses_at(histories: Histories, rows: np.ndarray) -> Responses:
    """Gather the responses with these indices. The result's leading axes are those of `rows`.

    Its `features` are empty, since those are computed later.
    """
    skills = histories.sets.take(histories.skill_set[rows], 0)
    width = skills.shape[-1]
    while width > 1 and (skills[..., width - 1] < 0).all():  # Drop columns of nothing but padding.
        width -= 1
    arrays = (skills[..., :width], histories.correct[rows], histories.item[rows])
    responses = responses_from_tensors(
        [torch.from_numpy(array.astype(np.int64)) for array in arrays]
    )
    if histories.columns is None:
        return responses
    return responses._replace(columns=torch.from_numpy(histories.columns.take(rows, 0)))


def single_skill_responses(skills: Tensor, correct: Tensor | None = None) -> Responses:
    """Make responses [count] with one skill each and no item. The answers default to 0."""
    zeros = torch.zeros_like(skills)
    return responses_from_tensors(
        [skills.unsqueeze(1), zeros if correct is None else correct, zeros]
    )


def tensors_in(responses: Responses) -> list[Tensor]:
    """List the fields of `responses` in order. TorchScript can loop over a list, not a tuple."""
    return list(responses)


def responses_from_tensors(tensors: list[Tensor]) -> Responses:
    """Make `Responses` from [skills, correct, items], and optionally the later fields in order.

    Features and columns that are left out get the shape [..., 0]. The vector rows default to the
    items, since the two are equal until a model has replaced the items that it does not know.
    """
    skills, correct, items = tensors[:3]
    if len(tensors) == 6:
        return Responses(skills, correct, items, tensors[3], tensors[4], tensors[5])
    if len(tensors) == 5:
        return Responses(skills, correct, items, tensors[3], tensors[4], items)
    empty = correct.unsqueeze(-1)[..., :0].float()
    features = tensors[3] if len(tensors) == 4 else empty
    return Responses(skills, correct, items, features, empty.double(), items)


def with_features(responses: Responses, features: Tensor) -> Responses:
    """Replace the features. TorchScript has no `_replace`."""
    skills, correct, items, _, columns, vector_rows = responses
    return Responses(skills, correct, items, features, columns, vector_rows)


def slice_responses(responses: Responses, axis: int, start: int, end: int) -> Responses:
    """Slice `start:end` along a leading axis. As in Python, `end` may lie past the axis's end."""
    length = min(end, responses.correct.size(axis)) - start
    return responses_from_tensors(
        [tensor.narrow(axis, start, length) for tensor in tensors_in(responses)]
    )


def as_batch(responses: Responses) -> Responses:
    """Turn one history [time] into a batch [1, time]."""
    return responses_from_tensors([tensor.unsqueeze(0) for tensor in tensors_in(responses)])


def known_skills(skills: Tensor, known: Tensor) -> Tensor:
    """Keep in each set of skills [..., k] only those that the mask `known` [skills] marks.

    The result lists each skill once, in rising order, padded with −1. A set that loses all its
    skills becomes the unknown skill, 0.
    """
    if skills.size(-1) == 1:
        return known_items(skills, known)
    # `known_items` works on any ids. It turns both unknown skills and the padding into 0.
    ordered = known_items(skills, known).sort(-1)[0]
    # The pad shifts each set one place to the right, and puts a 0 in front. So this marks each
    # skill that equals the one before it, and all the zeros.
    is_dropped = ordered == torch.nn.functional.pad(ordered, (1, -1))
    dropped_marker = known.size(0)  # It sorts after every skill.
    ordered = ordered.masked_fill(is_dropped, dropped_marker).sort(-1)[0]
    is_first = torch.arange(skills.size(-1), device=skills.device) == 0
    empty_set = torch.where(is_first, 0, -1)  # [0, −1, −1, …] fills the places of dropped skills.
    return torch.where(ordered < dropped_marker, ordered, empty_set)


def known_items(items: Tensor, known: Tensor) -> Tensor:
    """Replace by 0 each item that is out of range, or that the mask `known` [items] leaves out."""
    in_range = items * ((items > 0) & (items < known.size(0)))
    return in_range * known[in_range]


def round_to_grid(
    values: Tensor, steps: int = FEATURE_STEPS, round_up_from: float = _ROUND_UP_FROM
) -> Tensor:
    """Round to a multiple of 1 / `FEATURE_STEPS`.

    Features are computed for whole histories in training, and one response at a time in serving,
    which adds numbers up in different orders. After rounding, the two agree to the bit, so a
    decision tree takes the same branch in both.

    A value is rounded up from the fraction `round_up_from` of a step. The two constants are
    parameters only because TorchScript cannot read global numbers.
    """
    return (values * steps).add_(1 - round_up_from).floor_().mul_(1 / steps)
