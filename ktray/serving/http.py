"""This module builds the FastAPI app of `ktray serve`.

The server stores nothing. Each answer carries the student's state as Base64, and the client sends
it back with that student's next request. So any copy of the server can answer any request.
"""

import base64
import json
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ktray import __version__
from ktray.errors import InputError
from ktray.serving.http_bodies import (
    Health,
    Prediction,
    Refusal,
    SkillMastery,
    StudentMastery,
    request_schemas,
)
from ktray.serving.inputs.exercises import Exercises
from ktray.serving.inputs.ids import LookedUpId, look_up_ids
from ktray.serving.live_mastery import estimate_mastery
from ktray.serving.live_models import LiveModels
from ktray.serving.live_step import add_responses, predict_candidates
from ktray.serving.mastery_model import NoMasteryModel
from ktray.serving.monitoring import AsgiMessage, Metrics, Monitor, server_log
from ktray.serving.saved_state import pack_student, unpack_student
from ktray.serving.student import Student

MAX_BODY_MB = 16
MAX_BODY_BYTES = MAX_BODY_MB * 2**20

# An error may quote the request, so these bound the size of a refusal.
_MAX_DETAIL_LENGTH = 1000
_MAX_FIELD_PATH_LENGTH = 200
_MAX_VALIDATION_ERRORS = 4


def create_app(models: LiveModels) -> FastAPI:
    """Build the app, and warm its models up so that the first request is not slow."""
    export = models.predicting
    metrics = Metrics()
    app = FastAPI(title=f"ktray: {export.notes.model}", version=__version__, redoc_url=None)
    app.add_middleware(_BodySizeLimit)
    app.add_middleware(Monitor, metrics)
    app.add_exception_handler(InputError, _refuse_request)
    app.add_exception_handler(RequestValidationError, _refuse_request)
    predict_schema, mastery_schema = request_schemas(export.vocabulary)
    refusals: dict[int | str, Any] = {status: {"model": Refusal} for status in (400, 413, 422)}

    @app.get("/health")
    async def health() -> Health:
        """Give the name and the identity of the model that is being served."""
        return Health(model=export.notes.model, identity=export.identity)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """Give this server's counts of requests and unknown ids, and its latency."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/predict", responses=refusals)
    def predict(body: predict_schema) -> Prediction:  # type: ignore[valid-type]
        """Add the responses in `history` to the student's `state`, and predict the `candidates`."""
        return _answer_predict(models, metrics, **_fields_of(body))

    @app.post("/mastery", responses=refusals)
    def mastery(body: mastery_schema) -> StudentMastery:  # type: ignore[valid-type]
        """Add the responses in `history` to the student's `state`, and give mastery as of `at`."""
        return _answer_mastery(models, metrics, **_fields_of(body))

    if models.irt is None:
        server_log.warning("POST /mastery is unavailable. %s", models.why_no_irt.for_owner)
    _warm_up(models)
    return app


def _fields_of(body: Any) -> dict[str, Any]:
    """Return the fields that a request has, under the names that the client used."""
    return body.model_dump(by_alias=True, exclude_unset=True)


def _warm_up(models: LiveModels) -> None:
    """Run the models' slow first calls now, so that no client has to wait for them.

    It answers made-up requests: one for a new student, and then those that continue from a state.
    """
    first_skills = list(models.predicting.vocabulary.skills)[:1]
    rows = [{"skill": skill, "correct": 1} for skill in first_skills]
    unread_metrics = Metrics()
    with warnings.catch_warnings(action="ignore"):
        state = _answer_predict(models, unread_metrics, None, history=rows, candidates=rows).state
        _answer_predict(models, unread_metrics, state, history=rows, candidates=rows)
        if models.irt is not None:
            _answer_mastery(models, unread_metrics, state)


def _answer_predict(
    models: LiveModels,
    metrics: Metrics,
    state: str | None = None,
    history: Sequence[Mapping[str, Any]] = (),
    candidates: Sequence[Mapping[str, Any]] = (),
) -> Prediction:
    """Add `history` to the student in `state`, and return the predictions with the new state."""
    export = models.predicting
    with _refusing_forged_tensors(state):
        student = _decode_student(models, state)
        responses = Exercises.from_rows(export, history)
        student = add_responses(export, student, responses)
        next_exercises = Exercises.from_rows(export, candidates)
        probabilities = predict_candidates(export, student, next_exercises)
        next_state = _encode_student(models, student)
    if not probabilities.isfinite().all():
        raise InputError("The model gives no probability for this state and these values.")

    ids = look_up_ids(export.vocabulary, responses.ids)
    ids += look_up_ids(export.vocabulary, next_exercises.ids)
    metrics.count_ids(ids)
    return Prediction(
        probabilities=probabilities.tolist(), state=next_state, unknown=_distinct_unknown(ids)
    )


def _answer_mastery(
    models: LiveModels,
    metrics: Metrics,
    state: str | None = None,
    history: Sequence[Mapping[str, Any]] = (),
    at: Any = None,
) -> StudentMastery:
    """Add `history` to the student in `state`, and return their mastery with the new state."""
    if models.irt is None:
        raise NoMasteryModel(models.why_no_irt.for_clients)
    export = models.predicting
    with _refusing_forged_tensors(state):
        student = _decode_student(models, state)
        responses = Exercises.from_rows(export, history)
        student = add_responses(export, student, responses)
        skills = [SkillMastery(**row) for row in estimate_mastery(models, student, at)]
        next_state = _encode_student(models, student)

    ids = look_up_ids(export.vocabulary, responses.ids)
    # The vocabulary may have a skill that only validation students met, which has no mastery.
    estimated_skills = {row.skill for row in skills}
    for index, entry in enumerate(ids):
        if entry.kind == "skill" and entry.text not in estimated_skills:
            ids[index] = entry._replace(is_known=False)
    metrics.count_ids(ids)
    return StudentMastery(skills=skills, state=next_state, unknown=_distinct_unknown(ids))


def _distinct_unknown(ids: Sequence[LookedUpId]) -> list[str]:
    """List each unknown id once, in order."""
    return list(dict.fromkeys(entry.text for entry in ids if not entry.is_known))


@contextmanager
def _refusing_forged_tensors(state: str | None) -> Iterator[None]:
    """Blame PyTorch's errors on the client's `state`, whose tensors may have the wrong size."""
    try:
        yield
    except (RuntimeError, IndexError, torch.jit.Error) as error:
        if state is None:
            raise  # The client sent no tensors, so the fault is the server's.
        raise InputError("state has tensors that this model cannot have made.") from error


def _encode_student(models: LiveModels, student: Student) -> str:
    """Return the Base64 `state` of an answer."""
    return base64.b64encode(pack_student(models.predicting, student)).decode()


def _decode_student(models: LiveModels, state: str | None) -> Student:
    """Return the student in a request's Base64 `state`, or a new student if it is None."""
    if state is None:
        return Student.new(models)
    try:
        saved = base64.b64decode(state, validate=True)
    except ValueError as error:
        raise InputError("state is not what this endpoint returned: it is not Base64.") from error
    return unpack_student(models, saved)


async def _refuse_request(_request: Request, error: Exception) -> Response:
    """Answer an invalid request with status 422 and a short `detail`.

    FastAPI's own handler would echo the input, and fails on one that JSON cannot hold, such as NaN.
    """
    if isinstance(error, RequestValidationError):
        problems = error.errors()[:_MAX_VALIDATION_ERRORS]
        detail = " ".join(_describe_validation_error(problem) for problem in problems)
    else:
        detail = str(error)[:_MAX_DETAIL_LENGTH]
    return Response(json.dumps({"detail": detail}), status_code=422, media_type="application/json")


def _describe_validation_error(problem: Mapping[str, Any]) -> str:
    """Put one of pydantic's errors in a sentence, such as "history.0.correct: Field required."."""
    # `loc` is ("body", list, index, field), followed by the type that pydantic tried.
    field_path = ".".join(str(step) for step in problem["loc"][1:4])
    subject = field_path[:_MAX_FIELD_PATH_LENGTH] or "The body"
    return f"{subject}: {problem['msg']}."


class _BodySizeLimit:
    """ASGI middleware that refuses a body of more than `MAX_BODY_BYTES` with status 413.

    It counts the bytes as they arrive, because a request may declare a false length, or none.
    """

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(
        self, scope: AsgiMessage, receive: Callable[[], Awaitable[AsgiMessage]], send: Any
    ) -> None:
        bytes_received = 0

        async def receive_within_limit() -> AsgiMessage:
            nonlocal bytes_received
            message = await receive()
            bytes_received += len(message.get("body", b""))
            if bytes_received > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is larger than {MAX_BODY_MB} MB.")
            return message

        await self.app(scope, receive_within_limit, send)
