"""Compute forecasts through the methods that every model has, such as a user's own.

Each function returns P(correct) [forecasts]. A `model` is a `Model` or its TorchScript form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.models.base import predict_padded
from ktray.sequences.responses import Responses, responses_from_tensors, slice_responses
from ktray.serving.horizon.forecasts import Forecasts

_CANDIDATES_A_CALL = 256
_RESPONSES_A_BATCH = 4096  # histories · length
_ATTENTION_CELLS_A_BATCH = 150_000  # histories · length², few enough to stay in the CPU's cache


def without_state(model: Any, forecasts: Forecasts) -> Tensor:
    """Predict with a model that has no state, and so reads only a question's ids and features."""
    chunks = [
        model.predict_next(
            [], slice_responses(forecasts.asked, 0, start, start + _CANDIDATES_A_CALL)
        )
        for start in range(0, len(forecasts.cuts), _CANDIDATES_A_CALL)
    ]
    return torch.cat(chunks)


def by_streaming(
    forecasts: Forecasts,
    initial_state: Callable[[], list[Tensor]],
    predict_next: Callable[[list[Tensor], Responses], Tensor],
    update_state: Callable[[list[Tensor], Responses], list[Tensor]],
) -> Tensor:
    """Follow each student a response at a time, and predict all forecasts of a cut in one call."""
    probabilities = []
    for window in forecasts.windows(0):
        state = initial_state()
        first = 0
        for step, count in enumerate(window.counts_by_step()):
            if count:
                candidates = slice_responses(window.asked, 0, first, first + count)
                probabilities.append(predict_next(state, candidates))
                first += count
            state = update_state(state, slice_responses(window.history, 0, step, step + 1))
    return torch.cat(probabilities)


def by_forward(model: Any, forecasts: Forecasts, one_step_ahead: Tensor) -> Tensor:
    """Put each question at the end of its own copy of the visible history, and run `forward`.

    That costs a whole history for each forecast, so equal forecasts are computed once. And where
    the question is the very one that came at the cut, its prediction is in `one_step_ahead`
    [responses], the model's ordinary predictions.
    """
    cuts = forecasts.cuts
    questions = _question_rows(forecasts.asked)
    came_next = (questions == _question_rows(forecasts.history)[cuts]).all(1)
    remaining = (~came_next).nonzero().squeeze(1)
    identities = torch.cat([cuts.unsqueeze(1), questions], 1)[remaining].numpy()
    _, first_of_kind, kind = np.unique(identities, axis=0, return_index=True, return_inverse=True)
    distinct = remaining[first_of_kind]

    probability = one_step_ahead[cuts]
    lengths = forecasts.visible_counts(model.window)[distinct] + 1
    for length in lengths.unique().tolist():  # Histories of one length need no padding.
        batch_size = _RESPONSES_A_BATCH // length
        if model.window:
            batch_size = min(batch_size, _ATTENTION_CELLS_A_BATCH // length**2)
        for batch in distinct[lengths == length].split(max(batch_size, 1)):
            histories = _ending_in_question(forecasts, batch, length)
            probability[batch] = predict_padded(model, histories)[:, -1]
    probability[remaining] = probability[distinct[kind.ravel()]]
    return probability


def _question_rows(responses: Responses) -> Tensor:
    """Join all that a model reads of each question into one row of numbers: [responses, width]."""
    fields = responses._asdict()
    del fields["correct"], fields["columns"]  # The columns reach a model only as features.
    return torch.column_stack([field.double() for field in fields.values()])


def _ending_in_question(forecasts: Forecasts, batch: Tensor, length: int) -> Responses:
    """Make histories [batch, length]: the responses before each cut, and then the question."""
    rows = forecasts.cuts[batch].unsqueeze(1) + torch.arange(1 - length, 0)
    fields = [
        torch.cat([history[rows], asked[batch].unsqueeze(1)], 1)
        for history, asked in zip(forecasts.history, forecasts.asked, strict=True)
    ]
    return responses_from_tensors(fields)
