"""The HTTP endpoint. A student's state travels with each request, so the server stores nothing."""

import base64
import json
import warnings
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Annotated, Any, Literal

import torch
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, create_model

from ktray import __version__
from ktray.data.limits import MAX_SKILLS_A_RESPONSE
from ktray.errors import InputError
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.ids import list_unknown
from ktray.serving.inputs.rows import Exercises
from ktray.serving.loading import LoadedExport
from ktray.serving.state import Student, pack_state, unpack_state
from ktray.serving.student import predict_candidates, take_in

MAX_BODY = 16 << 20  # bytes
MAX_HISTORY, MAX_CANDIDATES = 2000, 1000
_Text = Annotated[str, Field(max_length=1000)]
_Message = MutableMapping[str, Any]


class Prediction(BaseModel):
    probabilities: list[float] = Field(description="P(correct) for each candidate, were it next.")
    state: str = Field(description="After `history`. Send it with this student's next request.")
    unknown: list[str] = Field(
        description="The skills and items of this request that the model does not know. "
        "Each counts as an average one."
    )


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    model: str
    identity: str = Field(description="A state is good for any server that has the same.")


class Refusal(BaseModel):
    detail: str


def create_app(export: LoadedExport) -> FastAPI:
    """It has answered a few requests by the time that it is returned, so it is warm."""
    app = FastAPI(title=f"ktray: {export.notes.model}", version=__version__, redoc_url=None)
    app.add_middleware(_BoundedBody)
    for refused in (InputError, RequestValidationError):
        app.add_exception_handler(refused, _refusal)
    query = _query_type(export.vocabulary)
    refusals: dict[int | str, Any] = {code: {"model": Refusal} for code in (400, 413, 422)}

    @app.get("/health")
    async def health() -> Health:
        return Health(model=export.notes.model, identity=export.identity)

    @app.post("/predict", responses=refusals)
    def predict(body: query) -> Prediction:  # type: ignore[valid-type]
        """Take in what has happened since `state`, and predict the candidates."""
        sent = body.model_dump(by_alias=True, exclude_unset=True)  # type: ignore[attr-defined]
        return _answer(export, **sent)

    example = [{"skill": skill, "correct": 1} for skill in [*export.vocabulary.skills][:1]]
    with warnings.catch_warnings(action="ignore"):
        _answer(export, _answer(export, None, example, example).state, example, example)
    return app


def _query_type(vocabulary: Vocabulary) -> type[BaseModel]:
    """With this model's own columns, so that the OpenAPI page lists them."""
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    skills = Annotated[list[_Text | int], Field(max_length=MAX_SKILLS_A_RESPONSE)]
    names = dict.fromkeys(["time", *(column.name for column in vocabulary.columns)])
    fields: dict[str, Any] = {
        "skill": (_Text | int | skills | None, None),
        "item": (_Text | int | None, None),
    }
    for place, name in enumerate(names):  # A column's name need not be an identifier.
        fields[f"column_{place}"] = _Text | float | bool | None, Field(None, alias=name)
    candidate: Any = create_model("Candidate", __config__=config, **fields)
    response: Any = create_model("Response", __base__=candidate, correct=Literal[0, 1] | bool)
    return create_model(
        "Query",
        __config__=config,
        state=(str | None, None),
        history=(list[response], Field([], max_length=MAX_HISTORY, fail_fast=True)),
        candidates=(list[candidate], Field([], max_length=MAX_CANDIDATES, fail_fast=True)),
    )


def _answer(
    export: LoadedExport,
    state: str | None = None,
    history: Sequence[Any] = (),
    candidates: Sequence[Any] = (),
) -> Prediction:
    vocabulary = export.vocabulary
    try:
        student = take_in(export, _opened(export, state), Exercises.from_rows(vocabulary, history))
        asked = Exercises.from_rows(vocabulary, candidates)
        probabilities = predict_candidates(export, student, asked)
    except (RuntimeError, IndexError, torch.jit.Error) as error:
        if state is None:
            raise
        raise InputError("state has tensors that this model cannot have made.") from error
    if not probabilities.isfinite().all():
        raise InputError("The model gives no probability for this state and these values.")
    everything = Exercises.from_rows(vocabulary, [*history, *candidates])
    return Prediction(
        probabilities=probabilities.tolist(),
        state=base64.b64encode(pack_state(export, student.state, student.last_time)).decode(),
        unknown=list_unknown(export, everything.skills, everything.items),
    )


def _opened(export: LoadedExport, state: str | None) -> Student:
    if state is None:
        return Student(export.module.start())
    try:
        saved = base64.b64decode(state, validate=True)
    except ValueError as error:
        raise InputError("state is not what this endpoint returned: it is not Base64.") from error
    return unpack_state(export, saved)


async def _refusal(_: Request, error: Exception) -> Response:
    """FastAPI's own would send the input back, and fails on one that JSON cannot hold."""
    said = [str(error)[:1000]]
    if isinstance(error, RequestValidationError):
        said = [
            f"{'.'.join(map(str, one['loc'][1:4]))[:200] or 'The body'}: {one['msg']}."
            for one in error.errors()[:4]
        ]
    return Response(json.dumps({"detail": " ".join(said)}), 422, media_type="application/json")


class _BoundedBody:
    """Stops reading at the limit, whatever length the request has declared."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(
        self, scope: _Message, receive: Callable[[], Awaitable[_Message]], send: Any
    ) -> None:
        size = 0

        async def counted() -> _Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_BODY:
                raise HTTPException(413, f"The body is larger than {MAX_BODY >> 20} MB.")
            return message

        await self.app(scope, counted, send)
