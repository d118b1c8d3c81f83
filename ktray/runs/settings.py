"""Validate the settings of a search, which have a field for each flag of `ktray search`."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.models.registry import DEFAULT_MODELS, reference_of
from ktray.training.metrics import METRICS, Metric

DEFAULT_TRIALS = 40  # for each model that the user names, unless --trials is given

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


# These functions run before pydantic checks a field, and widen what a user may give for it.


def _as_list(value: Any) -> Any:
    """Wrap a single text or path in a list, and turn a dict into a list of KEY=VALUE."""
    if isinstance(value, Mapping):
        return [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, str | os.PathLike):
        return [value]
    return value


def _as_model_names(value: Any) -> list[str]:
    """List the models in a name, in names joined by commas, in a class, or in a list of these."""
    entries = _as_list(value) if isinstance(value, Iterable) else [value]
    names = []
    for entry in entries:
        text = reference_of(entry) if isinstance(entry, type) else entry
        if not isinstance(text, str):
            raise ValueError(
                "give a model's name, or your own as a class or 'package.module:Class'"
            )
        for part in text.split(","):
            name = part.strip()
            is_import_path = ":" in name  # Case matters only in "package.module:Class".
            if name:
                names.append(name if is_import_path else name.lower())
    return names


def _as_seconds(value: Any) -> Any:
    """Convert a time such as "90s", "20m" or "1.5h" to seconds."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(?P<number>[\d.]+)\s*(?P<unit>[smh]?)\s*", value.lower())
    if match is None:
        raise ValueError("write a time such as 90s, 20m or 1.5h")
    return float(match["number"]) * _SECONDS_PER_UNIT[match["unit"]]


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_share(value: float) -> float:
    if not 0 < value <= 1:
        raise ValueError("give a share above 0 and at most 1, such as 0.1 for 10%")
    return value


_ModelNames = Annotated[tuple[str, ...], BeforeValidator(_as_model_names)]
_Path = Annotated[str, BeforeValidator(_path_as_text)]
_Seconds = Annotated[float, BeforeValidator(_as_seconds)]
_Seed = Annotated[int, Field(ge=0, lt=2**31)]


class SearchSettings(BaseModel):
    """The flags of a search. `ktray.run_search` explains each, and None leaves a choice open."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: _ModelNames = Field(DEFAULT_MODELS, min_length=1)
    data: _Path | None = None
    valid: _Path | None = None
    test: _Path | None = None
    reading: ReadOptions = ReadOptions()
    space: Annotated[tuple[_Path, ...], BeforeValidator(_as_list)] = ()
    set: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    # Without a number of trials, the search ends at the time limit, or else by itself.
    trials: int | None = Field(None, ge=1, le=100_000)
    max_epochs: int = Field(100, ge=1, le=100_000)
    time_budget: _Seconds | None = Field(None, gt=0)  # for each model's trials
    time_limit: _Seconds | None = Field(None, gt=0)  # for the whole command
    metric: Literal["auc", "log-loss"] = "auc"
    max_latency: float | None = Field(None, gt=0)  # milliseconds
    folds: int = Field(1, ge=1, le=5)
    seeds: int = Field(1, ge=1, le=100)
    final_fit: bool | None = None
    seed: _Seed = 0
    split_seed: _Seed = 0
    test_after: Annotated[str, BeforeValidator(str)] | None = None
    train_share: Annotated[float, AfterValidator(_check_share)] = 1.0  # of the training students
    by: str | None = None

    # Where and how the search runs. These are not stored, as a run may move to other machines.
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
        """The validation metric that chooses epochs, trials and ranks."""
        return METRICS[self.metric]

    @property
    def ends_by_itself(self) -> bool:
        """Whether the search has no set end, and so stops when no more gain is likely.

        Only a number of trials, or `time_limit` for the whole command, sets an end. `time_budget`
        merely caps the time of each model.
        """
        return self.trials is None and self.time_limit is None

    def was_given(self, name: str) -> bool:
        """Tell whether a field was set, and not merely left at its default."""
        return name in self.model_fields_set

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        """Build the settings, or raise an InputError with a line for each wrong value."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = [_describe_problem(problem) for problem in error.errors()]
            raise InputError("\n".join(lines)) from None


def flag(field: str) -> str:
    """Spell a field as its flag: "max_epochs" becomes "--max-epochs"."""
    return "--" + field.replace("_", "-")


def _describe_problem(problem: Mapping[str, Any]) -> str:
    """Reword one of pydantic's errors in terms of the flag and its value."""
    field_path = [part for part in problem["loc"] if isinstance(part, str)]  # without list indices
    field = field_path[-1]
    if problem["type"] == "extra_forbidden":
        return f"A search has no setting called {field!r}."
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{flag(field)} {problem['input']}: {reason}."
