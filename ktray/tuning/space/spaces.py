"""Search spaces: the YAML format, and the check that all they can yield is valid."""

import dataclasses
import difflib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

import ktray
from ktray.errors import InputError
from ktray.models.registry import (
    BASELINE,
    ENSEMBLE,
    MODELS,
    NAMED_SPACES,
    describe_fault,
    find_model,
)
from ktray.training.settings import ModelConfig, setting_fields, settings_for_items
from ktray.tuning.space.space_files import load_yaml

# What is searched for a user's model that comes without a space.
_OPTIMISER_ONLY = {
    "learning_rate": {"low": 0.0005, "high": 0.03, "log": True},
    "weight_decay": {"low": 0.005, "high": 0.5, "log": True},
    "batch_size": {"choices": [16, 32, 64, 128]},
}


class Range(BaseModel):
    """The values that one setting may take."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    default: Any = None
    choices: list[Any] | None = Field(None, min_length=1)
    low: Any = None
    high: Any = None
    log: bool = False
    needs: Literal["items"] | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        bounds = sum(bound is not None for bound in (self.low, self.high))
        if bounds != (0 if self.choices else 2):
            raise ValueError("give either choices, or low and high")
        return self

    @property
    def extremes(self) -> list[Any]:
        return self.choices or [self.low, self.high]

    @property
    def options(self) -> Sequence[Any] | None:
        """All of its values, or None for a range of real numbers."""
        if self.choices:
            return self.choices
        return range(self.low, self.high + 1) if type(self.low) is int else None

    def holds(self, value: Any) -> bool:
        return value in self.choices if self.choices else self.low <= value <= self.high


@dataclass(frozen=True)
class Space:
    reference: str  # a registered name, or package.module:Class
    fixed: Mapping[str, Any]
    ranges: Mapping[str, Range]
    name: str  # its row of the leaderboard: the model's own name, unless the space has one

    @property
    def uses_gpu(self) -> bool:
        return find_model(self.reference).uses_gpu

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: searched.default for name, searched in self.ranges.items()}

    @property
    def size(self) -> float:
        """The number of its combinations, which a range of real numbers makes infinite."""
        options = [searched.options for searched in self.ranges.values()]
        return math.prod(math.inf if values is None else len(values) for values in options)

    def combination(self, number: int) -> dict[str, Any]:
        """Return a combination of a finite space, by its number from 0."""
        values = {}
        for name, searched in self.ranges.items():
            assert searched.options is not None
            number, place = divmod(number, len(searched.options))
            values[name] = searched.options[place]
        return values

    def config(self, sampled: Mapping[str, Any]) -> ModelConfig:
        return ModelConfig.of(self.reference, {**self.fixed, **sampled}, self.name)

    def values(self, sampled: Mapping[str, Any]) -> dict[str, Any]:
        """All settings. A sample that the model refuses is passed on, to fail as a trial."""
        with suppress(Exception):
            return self.config(sampled).values
        return {**self.fixed, **sampled}

    def pinned(self, values: Mapping[str, Any]) -> Self:
        ranges = {name: searched for name, searched in self.ranges.items() if name not in values}
        return replace(self, fixed={**self.fixed, **values}, ranges=ranges)

    def for_data(self, has_items: bool) -> Self:
        """Without items, a setting that needs them is not searched, and such an option is off."""
        if has_items:
            return self
        idle = {name for name, searched in self.ranges.items() if searched.needs}
        idle |= settings_for_items(self.reference)
        off = {name: False for name in idle if self.fixed.get(name) is True}
        kept = {name: searched for name, searched in self.ranges.items() if name not in idle}
        return replace(self, fixed={**self.fixed, **off}, ranges=kept)

    def as_written(self) -> dict[str, Any]:
        """The `settings` of a file that gives this space."""
        ranges = {name: r.model_dump(exclude_defaults=True) for name, r in self.ranges.items()}
        return {**self.fixed, **ranges}

    def check_combinations(self) -> None:
        for name, (_, field) in setting_fields(self.reference).items():
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and name not in {**self.fixed, **self.ranges}:
                raise InputError(
                    f"The setting {name!r} of {self.name} has no default. Give it one in the "
                    "dataclass, or a value with --set or --space."
                )
        for sampled in self._pairs_of_extremes():
            try:
                self.config(sampled)
            except InputError:
                raise
            except (ValueError, AssertionError) as error:
                reason = error if self.reference in MODELS else describe_fault(error)
                raise InputError(
                    f"The space of {self.name} holds settings that do not go together: {reason}. "
                    "Pin both with --set, or give another --space."
                ) from error
            except Exception as error:  # A user's `__post_init__` may raise anything.
                raise InputError(
                    f"Cannot make the settings of {self.name}: {describe_fault(error)}."
                ) from error

    def _pairs_of_extremes(self) -> Iterator[dict[str, Any]]:
        yield self.defaults
        values = [(name, value) for name, r in self.ranges.items() for value in _probes(r)]
        for pair in itertools.combinations_with_replacement(values, 2):
            yield self.defaults | dict(pair)


@dataclass(frozen=True)
class SpaceFile:
    model: str
    settings: dict[str, Any]  # as written
    name: str | None = None  # makes it a row of its own, beside the model's


def read_space_file(place: str) -> SpaceFile:
    written = load_yaml(place)
    well_formed = isinstance(written, dict) and set(written) - {"name"} == {"model", "settings"}
    if not (well_formed and isinstance(written["settings"], dict)):
        raise InputError(
            f"{place} must have exactly the keys `model` and `settings` (a mapping), and may have "
            "a `name`."
        )
    name = None if written.get("name") is None else str(written["name"]).lower()
    unfit = name is not None and not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name)
    if unfit or name in (*MODELS, BASELINE, ENSEMBLE, "all"):
        raise InputError(
            f"{place} needs a `name` of its own: up to 64 letters, digits, - and _, not {name!r}."
        )
    return SpaceFile(str(written["model"]), written["settings"], name)


def standard_space(model: str) -> Space:
    """Of a built-in model or named space, or of a user's package.module:Class."""
    if model not in (*MODELS, *NAMED_SPACES):
        return parse_space(model, _OPTIMISER_ONLY, model)
    package = Path(ktray.__file__).parent
    folder = package / "search_spaces"  # in a wheel; in a checkout it lies beside the package
    file = (folder if folder.is_dir() else package.parent / folder.name) / f"{model}.yaml"
    written = read_space_file(str(file))
    return replace(parse_space(written.model, written.settings, str(file)), name=model)


def standard_defaults(model: str) -> dict[str, Any]:
    """Those in a built-in standard space. A user's model has only its dataclass's."""
    if model not in (*MODELS, *NAMED_SPACES):
        return {}
    space = standard_space(model)
    return {**space.fixed, **space.defaults}


def parse_space(
    reference: str, written: Mapping[str, Any], source: str, usual: Mapping[str, Any] | None = None
) -> Space:
    """`usual` has values for what is not written, which go before the dataclasses' defaults."""
    fixed, ranges, usual = {}, {}, usual or {}
    for name, entry in {**usual, **written}.items():
        if name not in (known := setting_fields(reference)):
            raise InputError(f"{source}: the model has no setting {name!r}. {hint(name, known)}")
        try:
            if isinstance(entry, dict | list):
                ranges[name] = _parse_range(reference, name, entry, usual)
            else:
                fixed[name] = setting_value(reference, name, entry)
        except ValueError as error:
            raise InputError(f"{source}: {name}: {_reason(error)}.") from error
    return Space(reference, fixed, ranges, find_model(reference).name)


def setting_value(reference: str, name: str, value: Any) -> Any:
    """`value` in the setting's own type, or a ValueError that says why it cannot be."""
    kind, field = setting_fields(reference)[name]
    if isinstance(value, bool) and kind in (int, float):
        raise ValueError(f"{str(value).lower()} will not do. Give a number")
    finite: dict[str, Any] = {"allow_inf_nan": False} if kind is float else {}
    bounds = {key: field.metadata[key] for key in ("ge", "gt", "le", "lt") if key in field.metadata}
    bounded: Any = Annotated[kind, Field(**bounds, **finite)]
    try:
        return TypeAdapter(bounded).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{value!r} will not do. {_reason(error)}") from None


def hint(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def _parse_range(
    reference: str, name: str, entry: dict[str, Any] | list[Any], usual: Mapping[str, Any]
) -> Range:
    written = Range.model_validate({"choices": entry} if isinstance(entry, list) else entry)
    values = [setting_value(reference, name, value) for value in written.extremes]
    if written.choices:
        searched = written.model_copy(update={"choices": list(dict.fromkeys(values))})
    else:
        low, high = values
        if type(low) not in (int, float) or not low < high or (written.log and low <= 0):
            raise ValueError("low must be a number below high, and above 0 on a log scale")
        searched = written.model_copy(update={"low": low, "high": high})
    if written.default is None:
        own = usual.get(name, setting_fields(reference)[name][1].default)
        default = own if own is not dataclasses.MISSING and searched.holds(own) else values[0]
    elif not searched.holds(default := setting_value(reference, name, written.default)):
        raise ValueError(f"the default, {default}, is outside the range")
    return searched.model_copy(update={"default": default})


def _probes(searched: Range) -> list[Any]:
    """Values to try. Of a run of whole numbers, two neighbours show a rule about multiples."""
    return [*searched.extremes, *([searched.low + 1] if type(searched.low) is int else [])]


def _reason(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return " ".join(
        [*(f"{at}:" for at in first["loc"]), first["msg"].removeprefix("Value error, ")]
    )
