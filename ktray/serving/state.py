"""This module calls an export's `update` and `predict` on the state of one student.

A *state* is a list of tensors that holds all that a model needs to know of a student's history,
such as an LSTM's hidden vector or the last window of responses. With it, taking in one more
response does not go through the whole history again.
"""

import torch
from torch import Tensor

from ktray.export.scoring import arguments
from ktray.sequences.responses import Responses
from ktray.serving.loading import LoadedExport

_CANDIDATES_PER_CALL = 2048  # bounds the memory of a prediction


def state_after(
    export: LoadedExport, responses: Responses, state: list[Tensor] | None = None
) -> list[Tensor]:
    """Return the state after `responses` [time], starting from `state` or from an empty history."""
    # TorchScript's optimiser stalls at first to compile, and then halves the cost of a step. That
    # pays over a whole history, but not for the few responses that are added to a state.
    is_whole_history = state is None
    with torch.inference_mode(), torch.jit.optimized_execution(is_whole_history):
        current: list[Tensor] = export.module.start() if state is None else state
        # `arguments` gives the skills, answers, items and any features, each with a row for each
        # response. `update` takes one row of each.
        for response in zip(*arguments(responses), strict=True):
            current = export.module.update(current, *response)
    return current


def predict_from(export: LoadedExport, state: list[Tensor], candidates: Responses) -> Tensor:
    """Return P(correct) [candidates] for each candidate as the next exercise after `state`."""
    skills, _answers, *other_inputs = arguments(candidates)  # The others: items and any features.
    chunks_per_input = [tensor.split(_CANDIDATES_PER_CALL) for tensor in (skills, *other_inputs)]
    probabilities = []
    # TorchScript's optimiser is off, because it would stall a call to compile for each new shape.
    with torch.inference_mode(), torch.jit.optimized_execution(False):
        for inputs in zip(*chunks_per_input, strict=True):
            probabilities.append(export.module.predict(state, *inputs))
        return torch.cat(probabilities)
