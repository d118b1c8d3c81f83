"""The settings of a search: a field for each flag."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.models.registry import DEFAULT_MODELS, reference_of
from ktray.training.metrics import METRICS, Metric

USUAL_TRIALS = 40


def _as_list(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{key}={pinned}" for key, pinned in value.items()]
    return [value] if isinstance(value, str | os.PathLike) else value


def _as_names(value: Any) -> Any:
    parts = list(_as_list(value)) if isinstance(value, Iterable) else [value]
    parts = [reference_of(part) if isinstance(part, type) else part for part in parts]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("give a model's name, or your own as a class or 'package.module:Class'")
    names = (name.strip() for part in parts for name in part.split(","))
    return [name if ":" in name else name.lower() for name in names if name]


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    written = re.fullmatch(r"\s*([\d.]+)\s*([smh]?)\s*", value.lower())
    if written is None:
        raise ValueError("write a time such as 90s, 20m or 1.5h")
    return float(written[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[written[2]]


_Path = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
_Seconds = Annotated[float, BeforeValidator(_as_seconds)]
_Seed = Annotated[int, Field(ge=0, lt=2**31)]


class SearchSettings(BaseModel):
    """`None` leaves a choice to the search."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = Field(
        DEFAULT_MODELS, min_length=1
    )
    data: _Path | None = None
    valid: _Path | None = None
    test: _Path | None = None
    reading: ReadOptions = ReadOptions()
    space: Annotated[tuple[_Path, ...], BeforeValidator(_as_list)] = ()
    set: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    # Without a number of trials, the search ends at the time limit, or else by itself.
    trials: int | None = Field(None, ge=1, le=100_000)
    max_epochs: int = Field(100, ge=1, le=100_000)
    time_budget: _Seconds | None = Field(None, gt=0)
    time_limit: _Seconds | None = Field(None, gt=0)
    metric: Literal["auc", "log-loss"] = "auc"
    max_latency: float | None = Field(None, gt=0)  # milliseconds
    folds: int = Field(1, ge=1, le=5)
    seeds: int = Field(1, ge=1, le=100)
    final_fit: bool | None = None
    seed: _Seed = 0
    split_seed: _Seed = 0
    test_after: Annotated[str, BeforeValidator(str)] | None = None
    by: str | None = None

    # Where and how it runs. These are not stored with the run, which may move to other machines.
    results: _Path | None = Field(None, exclude=True)
    name: str | None = Field(None, exclude=True)
    resume: bool = Field(False, exclude=True)
    workers_per_trial: int = Field(1, ge=1, exclude=True)
    gpus_per_worker: float | None = Field(None, ge=0, le=1, exclude=True)
    cpus_per_worker: float = Field(1, ge=0.01, exclude=True)
    max_concurrent: int | None = Field(None, ge=1, exclude=True)
    max_wait: _Seconds = Field(900, ge=0, exclude=True)
    launcher: Literal["auto", "local", "train", "actor"] = Field("auto", exclude=True)
    kernel: Literal["auto", "reference"] = Field("auto", exclude=True)

    @property
    def objective(self) -> Metric:
        return METRICS[self.metric]

    @property
    def ends_by_itself(self) -> bool:
        """Whether the search stops when no more gain is likely."""
        return self.trials is None and self.time_limit is None

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _explain(error: Any) -> str:
    field = [part for part in error["loc"] if isinstance(part, str)][-1]
    if error["type"] == "extra_forbidden":
        return f"A search has no setting called {field!r}."
    return f"{flag(field)} {error['input']}: {error['msg'].removeprefix('Value error, ')}."
