"""This module describes the JSON bodies of the server's requests and answers."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from ktray.data.limits import MAX_SKILLS_PER_RESPONSE
from ktray.sequences.feature_columns import TIME
from ktray.sequences.vocabulary import Vocabulary

MAX_HISTORY = 2000
MAX_CANDIDATES = 1000

_Text = Annotated[str, Field(max_length=1000)]
_FeatureValue = _Text | float | bool | None
_State = Annotated[
    str, Field(description="The student's state after `history`. Send it with their next request.")
]


class Prediction(BaseModel):
    """The answer to POST /predict."""

    probabilities: list[float] = Field(
        description="For each candidate, the probability of a right answer if it is asked next."
    )
    state: _State
    unknown: list[str] = Field(
        description="The skills and items of this request that the model does not know. "
        "Each counts as an average one."
    )


class SkillMastery(BaseModel):
    """How well a student knows one skill."""

    skill: str
    mastery: float = Field(
        description="The chance of a right answer to an average question of the skill that is "
        "new to the student."
    )
    low: float = Field(description="The lower end of a 90% interval.")
    high: float = Field(description="The upper end of that interval.")
    responses: int = Field(description="The student's number of responses on the skill.")
    right: int = Field(description="How many of those were right.")


class StudentMastery(BaseModel):
    """The answer to POST /mastery."""

    skills: list[SkillMastery] = Field(description="Each known skill that the student has met.")
    state: _State
    unknown: list[str] = Field(
        description="The skills and items of this request that the model does not know. "
        "Such a skill has no mastery."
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


def request_schemas(vocabulary: Vocabulary) -> tuple[type[BaseModel], type[BaseModel]]:
    """Build the pydantic classes for the bodies of POST /predict and POST /mastery.

    They are built for each model, so that they accept the model's feature columns and the OpenAPI
    page lists them.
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
        fields[f"column_{index}"] = (_FeatureValue, Field(None, alias=name))

    candidate: Any = create_model("Candidate", __config__=config, **fields)
    response: Any = create_model("Response", __base__=candidate, correct=Literal[0, 1] | bool)
    student: Any = create_model(
        "Student",
        __config__=config,
        state=(str | None, None),
        history=(list[response], Field([], max_length=MAX_HISTORY, fail_fast=True)),
    )
    candidates: Any = (list[candidate], Field([], max_length=MAX_CANDIDATES, fail_fast=True))
    return (
        create_model("Query", __base__=student, candidates=candidates),
        create_model("MasteryQuery", __base__=student, at=(_FeatureValue, None)),
    )
