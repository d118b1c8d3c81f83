"""This module builds the FastAPI app of `ktray serve`.

The server stores nothing. Each answer carries the student's state as Base64, and the client sends
it back with that student's next request. So any copy of the server can answer any request.
"""

import base64
import json
import warnings
from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from typing import Annotated, Any, Literal

import torch
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, create_model

from ktray import __version__
from ktray.data.limits import MAX_SKILLS_PER_RESPONSE
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.exercises import Exercises
from ktray.serving.inputs.ids import list_unknown_ids
from ktray.serving.live_step import add_responses, predict_candidates
from ktray.serving.loading import LoadedExport
from ktray.serving.saved_state import pack_student, unpack_student
from ktray.serving.state import Student

MAX_BODY_MB = 16
MAX_BODY_BYTES = MAX_BODY_MB * 2**20
MAX_HISTORY = 2000
MAX_CANDIDATES = 1000

# An error may quote the request, so these bound the size of a refusal.
_MAX_DETAIL_LENGTH = 1000
_MAX_FIELD_PATH_LENGTH = 200
_MAX_VALIDATION_ERRORS = 4

_Text = Annotated[str, Field(max_length=1000)]
_AsgiMessage = MutableMapping[str, Any]


class Prediction(BaseModel):
    """The answer to POST /predict."""

    probabilities: list[float] = Field(
        description="For each candidate, the probability of a right answer if it is asked next."
    )
    state: str = Field(
        description="The student's state after `history`. Send it with their next request."
    )
    unknown: list[str] = Field(
        description="The skills and items of this request that the model does not know. "
        "Each counts as an average one."
    )


class Health(BaseModel):
    """The answer to GET /health."""

    status: Literal["ok"] = "ok"
    model: str
    identity: str = Field(
        description="A hash of the model. A state works on any server with the same identity."
    )


class Refusal(BaseModel):
    """The answer to an invalid request. `detail` names the cause."""

    detail: str


def create_app(export: LoadedExport) -> FastAPI:
    """Build the app for one model, and warm the model up so that the first request is not slow."""
    app = FastAPI(title=f"ktray: {export.notes.model}", version=__version__, redoc_url=None)
    app.add_middleware(_BodySizeLimit)
    app.add_exception_handler(InputError, _refuse_request)
    app.add_exception_handler(RequestValidationError, _refuse_request)
    request_schema = _request_schema(export.vocabulary)
    refusals: dict[int | str, Any] = {status: {"model": Refusal} for status in (400, 413, 422)}

    @app.get("/health")
    async def health() -> Health:
        """Give the name and the identity of the model that is being served."""
        return Health(model=export.notes.model, identity=export.identity)

    @app.post("/predict", responses=refusals)
    def predict(body: request_schema) -> Prediction:  # type: ignore[valid-type]
        """Add the responses in `history` to the student's `state`, and predict the `candidates`."""
        fields = body.model_dump(by_alias=True, exclude_unset=True)  # type: ignore[attr-defined]
        return _answer_request(export, **fields)

    _warm_up(export)
    return app


def _warm_up(export: LoadedExport) -> None:
    """Run the model's slow first calls now, so that no client has to wait for them.

    It answers two made-up requests: one for a new student, and one that continues from a state.
    """
    first_skills = list(export.vocabulary.skills)[:1]
    rows = [{"skill": skill, "correct": 1} for skill in first_skills]
    with warnings.catch_warnings(action="ignore"):
        first_answer = _answer_request(export, state=None, history=rows, candidates=rows)
        _answer_request(export, state=first_answer.state, history=rows, candidates=rows)


def _request_schema(vocabulary: Vocabulary) -> type[BaseModel]:
    """Build the pydantic class for the body of POST /predict.

    It is built for each model, so that it accepts the model's feature columns and the OpenAPI page
    lists them.
    """
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    skill_list = Annotated[list[_Text | int], Field(max_length=MAX_SKILLS_PER_RESPONSE)]
    fields: dict[str, Any] = {  # name → (type, default)
        "skill": (_Text | int | skill_list | None, None),
        "item": (_Text | int | None, None),
    }
    column_names = [column.name for column in vocabulary.columns]
    feature_names = list(dict.fromkeys([TIME, *column_names]))  # Any model accepts the time.
    for index, name in enumerate(feature_names):
        # A column's name need not be a Python identifier, so it serves as the field's alias.
        fields[f"column_{index}"] = (_Text | float | bool | None, Field(None, alias=name))

    candidate: Any = create_model("Candidate", __config__=config, **fields)
    response: Any = create_model("Response", __base__=candidate, correct=Literal[0, 1] | bool)
    return create_model(
        "Query",
        __config__=config,
        state=(str | None, None),
        history=(list[response], Field([], max_length=MAX_HISTORY, fail_fast=True)),
        candidates=(list[candidate], Field([], max_length=MAX_CANDIDATES, fail_fast=True)),
    )


def _answer_request(
    export: LoadedExport,
    state: str | None = None,
    history: Sequence[Mapping[str, Any]] = (),
    candidates: Sequence[Mapping[str, Any]] = (),
) -> Prediction:
    """Add `history` to the student in `state`, and return the predictions with the new state."""
    try:
        student = _decode_student(export, state)
        responses = Exercises.from_rows(export, history)
        student = add_responses(export, student, responses)
        next_exercises = Exercises.from_rows(export, candidates)
        probabilities = predict_candidates(export, student, next_exercises)
    # These are PyTorch's errors, as when a forged state has tensors of the wrong size.
    except (RuntimeError, IndexError, torch.jit.Error) as error:
        if state is None:
            raise  # The client sent no tensors, so the fault is the server's.
        raise InputError("state has tensors that this model cannot have made.") from error
    if not probabilities.isfinite().all():
        raise InputError("The model gives no probability for this state and these values.")

    unknown_ids = list_unknown_ids(export.vocabulary, responses.ids)
    unknown_ids += list_unknown_ids(export.vocabulary, next_exercises.ids)
    return Prediction(
        probabilities=probabilities.tolist(),
        state=base64.b64encode(pack_student(export, student)).decode(),
        unknown=list(dict.fromkeys(unknown_ids)),
    )


def _decode_student(export: LoadedExport, state: str | None) -> Student:
    """Return the student in a request's Base64 `state`, or a new student if it is None."""
    if state is None:
        return Student(export.module.start())
    try:
        saved = base64.b64decode(state, validate=True)
    except ValueError as error:
        raise InputError("state is not what this endpoint returned: it is not Base64.") from error
    return unpack_student(export, saved)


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
        self, scope: _AsgiMessage, receive: Callable[[], Awaitable[_AsgiMessage]], send: Any
    ) -> None:
        bytes_received = 0

        async def receive_within_limit() -> _AsgiMessage:
            nonlocal bytes_received
            message = await receive()
            bytes_received += len(message.get("body", b""))
            if bytes_received > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is larger than {MAX_BODY_MB} MB.")
            return message

        await self.app(scope, receive_within_limit, send)
