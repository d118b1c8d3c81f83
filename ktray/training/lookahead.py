"""This check finds a model whose predictions depend on what is not yet known when it is asked.

It takes a batch of real histories and picks a step t in each. It then changes one input at a time
beyond t. The predictions up to t must stay as they were.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ktray.errors import InputError
from ktray.kernels import Kernels
from ktray.models.base import Model, featurizer_of, predict_padded
from ktray.models.contract import overrides
from ktray.sequences.batches import Batch
from ktray.sequences.histories import Histories
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, responses_at, slice_responses, with_features

Predict = Callable[[Responses], Tensor]  # from responses [rows, time] to P(correct) [rows, time]

_ROWS = 48
_MAX_STEPS = 200
_TOLERANCE = 1e-5  # for rounding, between two passes over tensors of one shape
_TOLERANCE_ACROSS_SHAPES = 1e-3
_LEAK_BY_FIELD = {
    "correct": "the answer being predicted, or later answers",
    "vector_rows": "later vectors",
}


@torch.no_grad()
def looks_ahead(model: Model, histories: Histories) -> str | None:
    """Name the future inputs that the predictions change with, or return None if there are none.

    The result, such as `later skills`, completes a message: "its predictions change with …". It
    covers `forward`, and `packed_logits` (the faster form for training) if the model has its own.
    """
    rng = np.random.default_rng(0)
    responses = sample_inputs(model, histories, rng)
    leaks = _find_leaks(partial(predict_padded, model), responses, rng)
    if not leaks and overrides(type(model), "packed_logits"):
        packed_leaks = _find_leaks(partial(predict_packed, model), responses, rng)
        leaks = [f"{leak} (in packed_logits)" for leak in packed_leaks]
    return " and with ".join(leaks) if leaks else None


def sample_inputs(model: Model, histories: Histories, rng: np.random.Generator) -> Responses:
    """Sample a batch [rows, time] that fits the model's window, with its features computed."""
    steps = min(model.window or _MAX_STEPS, _MAX_STEPS, int(histories.lengths.max()))
    responses = sample_responses(histories, _ROWS, steps, rng)
    featurizer = featurizer_of(model)
    if featurizer is not None:
        responses = with_features(responses, featurizer(responses))
    # Empty the raw columns, such as the time: a model sees them only through the features.
    return responses._replace(columns=responses.columns[..., :0])


def sample_responses(
    histories: Histories, rows: int, steps: int, rng: np.random.Generator
) -> Responses:
    """Take [rows, steps] responses from the starts of random histories.

    Where a history ends, the next student's goes on, so that no row is padded.
    """
    starts = histories.offsets[rng.integers(histories.students, size=rows)]
    return responses_at(histories, (starts[:, None] + np.arange(steps)) % histories.responses)


def predict_packed(model: Model, responses: Responses, lengths: np.ndarray | None = None) -> Tensor:
    """Return P(correct) [rows, time] from `packed_logits`, which takes the rows end to end.

    If `lengths` [rows] is given, each row is cut to its length, and the result is 0 beyond that.
    """
    rows, steps = responses.correct.shape
    packing = Packing.of(np.full(rows, steps) if lengths is None else lengths)
    batch = Batch(
        packing=packing,
        sets=packing.unpad(responses.skills),
        skill_set=torch.arange(packing.responses),  # Each response has its own row of `sets`.
        items=packing.unpad(responses.items),
        correct=packing.unpad(responses.correct),
        features=packing.unpad(responses.features),
        vector_rows=packing.unpad(responses.vector_rows),
    )
    logits = model.packed_logits(batch, Kernels("reference"))
    if logits.shape != batch.correct.shape:
        raise InputError(
            f"The packed_logits of {model.name} must return [responses], here "
            f"[{packing.responses}], but returned {list(logits.shape)}."
        )
    return packing.pad(logits.sigmoid())


def _find_leaks(predict: Predict, responses: Responses, rng: np.random.Generator) -> list[str]:
    """List, as phrases, the inputs whose future values move a prediction."""
    steps = responses.correct.size(1)
    step = torch.arange(steps)
    checked_step = torch.from_numpy(rng.permutation(_steps_to_check(steps)))[:, None]  # t, by row
    original = _predict_with_seed(predict, responses)

    leaks = []
    for name, values in responses._asdict().items():
        if not values.numel():
            continue
        # The answer of step t is hidden from step t. Its skills, item and features are not.
        is_future = step >= checked_step if name == "correct" else step > checked_step
        if values.dim() == 3:
            is_future = is_future.unsqueeze(2)
        changed = torch.where(is_future, _other_values(values, rng), values)
        if changed.equal(values):
            continue
        movement = _predict_with_seed(predict, responses._replace(**{name: changed})) - original
        if movement[step <= checked_step].abs().max() > _TOLERANCE:
            leaks.append(_LEAK_BY_FIELD.get(name, f"later {name}"))

    if not leaks and _depends_on_length(predict, responses, original):
        leaks.append("the number of responses that follow")
    return leaks


def _depends_on_length(predict: Predict, responses: Responses, original: Tensor) -> bool:
    """Tell whether the predictions for the first half of each row change without the second."""
    half = responses.correct.size(1) // 2
    if half == 0:
        return False
    is_random = not _predict_with_seed(predict, responses, seed=1).equal(original)
    if is_random:  # A tensor of another shape would draw other noise.
        return False
    movement = (
        _predict_with_seed(predict, slice_responses(responses, 1, 0, half)) - original[:, :half]
    )
    return bool(movement.abs().max() > _TOLERANCE_ACROSS_SHAPES)


def _predict_with_seed(predict: Predict, responses: Responses, seed: int = 0) -> Tensor:
    """Predict with a fixed random seed, so that a model's own noise is not taken for a leak.

    The model gets a copy of the inputs, in case it changes them in place.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return predict(Responses._make(tensor.clone() for tensor in responses))


def _steps_to_check(steps: int) -> np.ndarray:
    """Choose the step t [rows] after which each row's inputs are changed, out of `steps` steps.

    A quarter of the rows get the first few steps, which leaves the most future for a model to look
    into. The others are spread evenly over all steps.
    """
    early = np.arange(_ROWS // 4) % steps
    evenly_spaced = np.linspace(0, steps - 1, _ROWS - len(early)).astype(int)
    return np.concatenate([early, evenly_spaced])


def _other_values(values: Tensor, rng: np.random.Generator) -> Tensor:
    """Replace each of values [rows, time, …] by a different one, at random.

    The new value occurs elsewhere in the same column, such as the same feature, so an index stays
    valid. A column with only one distinct value stays as it is.
    """
    rows, steps = values.shape[:2]
    table = values.reshape(rows * steps, -1).numpy().copy()
    for column in table.T:
        distinct, index = np.unique(column, return_inverse=True)
        shift = rng.integers(1, max(len(distinct), 2), len(column))
        column[:] = distinct[(index + shift) % len(distinct)]
    return torch.from_numpy(table).view(values.shape)
