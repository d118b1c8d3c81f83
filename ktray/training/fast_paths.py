"""This check refuses a user's model whose faster methods disagree with its `forward`.

Validation runs `packed_logits`, the test runs `forward`, and a live session runs `predict_next` and
`update_state`. If they differed, the leaderboard would not describe the model that is served.

`packed_logits` takes histories that lie end to end without padding. The *streaming* methods follow
one student a response at a time, and carry a state.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ktray.errors import InputError
from ktray.models.base import Model, predict_padded
from ktray.models.contract import STREAMING_METHODS, overrides
from ktray.models.faults import describe_fault
from ktray.models.runner import ModelRunner
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, slice_responses
from ktray.training.lookahead import predict_packed, sample_inputs, sample_responses

_TOLERANCE = 1e-4  # in a probability
_STREAMED_STUDENTS = 2
_STREAMED_STEPS = 50  # beyond the model's window, if it has one
_CANDIDATES = 3


class FastPathError(InputError):
    """A model's `packed_logits` or streaming methods fail, or disagree with its `forward`."""


@torch.no_grad()
def check_fast_paths(model: Model, histories: Histories) -> None:
    """Raise `FastPathError` unless the methods that a model overrides reproduce its `forward`.

    The model must be on the CPU and in evaluation mode. Errors in `forward` pass through.
    """
    has_packed_logits = overrides(type(model), "packed_logits")
    is_streaming = any(overrides(type(model), method) for method in STREAMING_METHODS)
    if not (has_packed_logits or is_streaming):
        return
    rng = np.random.default_rng(0)
    inputs = sample_inputs(model, histories, rng)
    if has_packed_logits:
        _check_packed_logits(model, inputs)
    if is_streaming:
        _check_states_are_lists(model, inputs)
        _check_streaming(model, histories, rng)


def _check_packed_logits(model: Model, responses: Responses) -> None:
    """Compare `packed_logits` with `forward`, on histories [rows, time] cut to many lengths."""
    rows, steps = responses.correct.shape
    lengths = np.linspace(steps, 1, rows).astype(np.int64)
    responses = responses._replace(items=responses.items * _is_trained(responses.items))
    expected = predict_padded(model, responses)
    with _blaming(model, "packed_logits"):
        packed = predict_packed(model, responses, lengths)
    is_response = torch.arange(steps) < torch.from_numpy(lengths)[:, None]
    _require_agreement(
        model,
        "packed_logits",
        (packed - expected)[is_response],
        "It must return logits, start afresh at each history, and use dropout only in training.",
    )


def _check_streaming(model: Model, histories: Histories, rng: np.random.Generator) -> None:
    """Replay a few students a response at a time, and compare the predictions with `forward`'s.

    The histories are longer than the model's window, so that dropping old responses is checked too.
    """
    methods = "predict_next and update_state"
    students = sample_responses(histories, _STREAMED_STUDENTS, model.window + _STREAMED_STEPS, rng)
    all_skills = torch.ones(histories.skill_count, dtype=torch.bool)
    trained_items = _is_trained(torch.arange(histories.item_count))
    with _blaming(model, "initial_state"):
        runner = ModelRunner(model, all_skills, trained_items, len(histories.schema))
    expected = runner(students)

    for row in range(_STREAMED_STUDENTS):
        student = Responses._make(tensor[row] for tensor in students)
        with _blaming(model, methods):
            streamed = _stream(runner, student)
        difference = streamed - expected[row]
        _require_agreement(model, methods, difference, _streaming_advice(difference, student))


def _is_trained(items: Tensor) -> Tensor:
    """Pretend that every fourth item is new, so that the check covers those and their vectors."""
    return items % 4 > 0


def _check_states_are_lists(model: Model, inputs: Responses) -> None:
    """Refuse a state that is a bare tensor or a tuple, which would fail later and less clearly."""
    student = Responses._make(tensor[0] for tensor in inputs)
    with _blaming(model, "initial_state"):
        state = model.initial_state()
        _require_list(state)
    with _blaming(model, "update_state"):
        _require_list(model.update_state(state, slice_responses(student, 0, 0, 1)))


def _require_list(state: object) -> None:
    if not isinstance(state, list):
        raise TypeError(f"it must return a list of tensors, not a {type(state).__name__}")


def _streaming_advice(difference: Tensor, student: Responses) -> str:
    """Say at which step a session first differs from `forward`, as a hint at the faulty method.

    `difference` [time] is the session's probabilities minus those of `forward`, for `student`.
    """
    agrees = difference.abs() <= _TOLERANCE
    step = int(agrees.int().argmin())  # the first that does not
    advice = "They must give what forward gives for the same history and window."
    if step == 0:
        advice += " The first prediction differs already, so check initial_state and predict_next."
    else:
        advice += f" They first differ at step {step}, counting from 0."
    skill_count = int((student.skills[step] >= 0).sum())
    if skill_count > 1:
        advice += f" That question has {skill_count} skills."
    return advice


def _stream(runner: ModelRunner, student: Responses) -> Tensor:
    """Predict one student's responses [time] as a live session does, checking each state."""
    predictions = []
    state = runner.start()
    for step in range(student.correct.size(0)):
        state_before = [tensor.clone() for tensor in state]
        # The real question comes first. The others show whether candidates affect each other.
        candidates = slice_responses(student, 0, step, step + _CANDIDATES)
        # A live session does not know the answers yet, so a model that reads them must fail here.
        candidates = candidates._replace(correct=torch.zeros_like(candidates.correct))
        probability = runner.predict(state, candidates)
        if probability.shape != candidates.correct.shape:
            raise ValueError(
                f"predict_next must return [candidates], here {list(candidates.correct.shape)}, "
                f"but returned {list(probability.shape)}"
            )
        predictions.append(probability[0])

        next_state = runner.update(state, slice_responses(student, 0, step, step + 1))
        if not all(_is_same(*pair) for pair in zip(state, state_before, strict=True)):
            raise ValueError("they must not change the state in place")
        _check_can_be_saved(next_state, state, runner.window)
        state = next_state
    return torch.stack(predictions)


def _check_can_be_saved(state: list[Tensor], previous_state: list[Tensor], window: int) -> None:
    """Raise for a state that `Predictor.restore` would take for a damaged session."""
    if _dtypes_and_axes(state) != _dtypes_and_axes(previous_state):
        raise ValueError("the state must keep its tensors' count, dtypes and number of axes")
    if window and len(state[0]) > window:
        raise ValueError(f"the state's first tensor must be no longer than the window, {window}")


def _dtypes_and_axes(state: list[Tensor]) -> list[tuple[torch.dtype, int]]:
    return [(tensor.dtype, tensor.dim()) for tensor in state]


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


def _require_agreement(model: Model, methods: str, difference: Tensor, advice: str) -> None:
    """Raise if the probabilities of `methods`, minus those of `forward`, are not all near 0."""
    gap = float(difference.abs().max())
    if not gap <= _TOLERANCE:  # NaN fails too.
        raise FastPathError(
            f"In the model {model.name}, {methods} and forward disagree, by up to {gap:.2g} in a "
            f"probability. {advice}"
        )


@contextmanager
def _blaming(model: Model, methods: str) -> Iterator[None]:
    """Turn any error within the block into a `FastPathError` that names the user's methods."""
    try:
        yield
    except Exception as error:
        raise FastPathError(
            f"In the model {model.name}, {methods} failed: {describe_fault(error).rstrip('.')}."
        ) from error
