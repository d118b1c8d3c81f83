"""A search space says which hyperparameters of a model are fixed, and what the others may be.

This module defines `Space`, and builds one from the YAML of a space file:

    model: sakt
    settings:
      distance_bias: false                                # fixed
      dim: [32, 64]                                       # searched among choices
      learning_rate: {low: 0.001, high: 0.02, log: true}  # searched in an interval

A *reference* names a model's class: a built-in name such as `sakt`, `pykt:NAME`, or
`package.module:Class`. A *named space* is a space with a leaderboard row of its own, such as
`sakt-history` for `sakt`.
"""

import dataclasses
import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

import ktray
from ktray.errors import InputError
from ktray.models.faults import describe_fault
from ktray.models.pykt.catalog import ENTRIES
from ktray.models.registry import (
    BASELINE,
    ENSEMBLE,
    MODELS,
    NAMED_SPACES,
    find_model,
    is_pykt,
    pykt_name,
)
from ktray.training.settings import ModelConfig, setting_fields, settings_for_items
from ktray.tuning.space.space_files import load_yaml

# The space of a user's model that comes without a space file.
_OPTIMISER_SPACE = {
    "learning_rate": {"low": 0.0005, "high": 0.03, "log": True},
    "weight_decay": {"low": 0.005, "high": 0.5, "log": True},
    "batch_size": {"choices": [16, 32, 64, 128]},
}
_SPACE_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


class Range(BaseModel):
    """The values that one hyperparameter may take: `choices`, or the interval `low` to `high`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    default: Any = None  # the value in the first trial
    choices: list[Any] | None = Field(None, min_length=1)
    low: Any = None
    high: Any = None  # included
    log: bool = False  # whether the interval is sampled on a log scale
    needs: Literal["items"] | None = None  # With `items`, it is searched only if the data has any.

    @model_validator(mode="after")
    def _check_choices_or_interval(self) -> Self:
        if self.choices:
            is_valid = self.low is None and self.high is None
        else:
            is_valid = self.low is not None and self.high is not None
        if not is_valid:
            raise ValueError("give either choices, or low and high")
        return self

    @property
    def extremes(self) -> list[Any]:
        """All of the choices, or both ends of the interval."""
        return self.choices or [self.low, self.high]

    @property
    def all_values(self) -> Sequence[Any] | None:
        """Every value in the range, or None for an interval of real numbers."""
        if self.choices:
            return self.choices
        if type(self.low) is int:
            return range(self.low, self.high + 1)
        return None

    def contains(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Space:
    """The search space of one model. A hyperparameter that it omits keeps the model's default."""

    reference: str  # the model: a registered name, or package.module:Class
    fixed: Mapping[str, Any]  # the hyperparameters that have the same value in every trial
    ranges: Mapping[str, Range]  # the hyperparameters that are searched
    name: str  # its row of the leaderboard: the model's own name, unless the space has one

    @property
    def uses_gpu(self) -> bool:
        return find_model(self.reference).uses_gpu

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each searched hyperparameter."""
        return {name: value_range.default for name, value_range in self.ranges.items()}

    @property
    def size(self) -> float:
        """The number of combinations, which is infinite if a range holds real numbers."""
        size = 1
        for value_range in self.ranges.values():
            if value_range.all_values is None:
                return math.inf
            size *= len(value_range.all_values)
        return size

    def combination(self, number: int) -> dict[str, Any]:
        """Return one combination of a finite space, by its number from 0 to `size` − 1."""
        # The number is read as digits, one for each range. The first range changes fastest.
        combination = {}
        for name, value_range in self.ranges.items():
            values = value_range.all_values
            assert values is not None
            number, index = divmod(number, len(values))
            combination[name] = values[index]
        return combination

    def config(self, sampled: Mapping[str, Any]) -> ModelConfig:
        """Combine sampled values with the fixed ones. This raises if the model refuses them."""
        return ModelConfig.of(self.reference, {**self.fixed, **sampled}, self.name)

    def values(self, sampled: Mapping[str, Any]) -> dict[str, Any]:
        """Return all hyperparameters of a trial: the sampled, the fixed and the model's defaults.

        If the model refuses the sample, return it without the defaults, so that it goes on to fail
        as a trial and does not end the search.
        """
        try:
            return self.config(sampled).values
        except Exception:
            return {**self.fixed, **sampled}

    def pinned(self, values: Mapping[str, Any]) -> Self:
        """Return a copy in which the hyperparameters in `values` are fixed, and not searched."""
        return replace(self, fixed={**self.fixed, **values}, ranges=self._ranges_without(values))

    def for_data(self, has_items: bool) -> Self:
        """Adapt the space to the data.

        If the data has no items (question ids), hyperparameters that need items are not searched,
        and options that need them are turned off.
        """
        if has_items:
            return self
        need_items = {name for name, value_range in self.ranges.items() if value_range.needs}
        need_items |= settings_for_items(self.reference)
        turned_off = {name: False for name in need_items if self.fixed.get(name) is True}
        fixed = {**self.fixed, **turned_off}
        return replace(self, fixed=fixed, ranges=self._ranges_without(need_items))

    def as_written(self) -> dict[str, Any]:
        """Return the space as the `settings` of a space file, which `parse_space` reads back."""
        settings = dict(self.fixed)
        for name, value_range in self.ranges.items():
            settings[name] = value_range.model_dump(exclude_defaults=True)
        return settings

    def check_combinations(self) -> None:
        """Raise an `InputError` if a hyperparameter has no value, or two values conflict."""
        self._check_required_values()
        for sampled in self._combinations_to_check():
            try:
                self.config(sampled)
            except InputError:
                raise
            except (ValueError, AssertionError) as error:
                reason = error if self.reference in MODELS else describe_fault(error)
                raise InputError(
                    f"The space of {self.name} holds hyperparameters that do not go together: "
                    f"{reason}. Pin both with --set, or give another --space."
                ) from error
            except Exception as error:  # A user's `__post_init__` may raise anything.
                raise InputError(
                    f"Cannot make the settings of {self.name}: {describe_fault(error)}."
                ) from error

    def _ranges_without(self, names: Collection[str]) -> dict[str, Range]:
        return {name: value_range for name, value_range in self.ranges.items() if name not in names}

    def _check_required_values(self) -> None:
        """Refuse a space that omits a hyperparameter for which the model has no default."""
        for name, (_, field) in setting_fields(self.reference).items():
            has_default = (
                field.default is not dataclasses.MISSING
                or field.default_factory is not dataclasses.MISSING
            )
            if not has_default and name not in self.fixed and name not in self.ranges:
                raise InputError(
                    f"The hyperparameter {name!r} of {self.name} has no default. Give it one in "
                    "the dataclass, or a value with --set or --space."
                )

    def _combinations_to_check(self) -> Iterator[dict[str, Any]]:
        """Yield the defaults, and then copies with one or two hyperparameters at an extreme value.

        That finds conflicts between two hyperparameters without trying every combination.
        """
        yield self.defaults
        changes = []  # pairs of a hyperparameter's name and a value
        for name, value_range in self.ranges.items():
            changes += [(name, value) for value in value_range.extremes]
            if type(value_range.low) is int:
                # Both ends may keep a rule such as "dim is a multiple of heads" that values between
                # them break. Of `low` and `low + 1`, at least one breaks it.
                changes.append((name, value_range.low + 1))
        for two_changes in itertools.combinations_with_replacement(changes, 2):
            yield self.defaults | dict(two_changes)


@dataclass(frozen=True)
class SpaceFile:
    """The content of a space file, before its hyperparameters are checked against the model."""

    place: str  # the file's path or URI
    model: str
    settings: dict[str, Any]  # as written
    name: str | None = None  # A name makes the space a leaderboard row, beside the model's.


def read_space_file(place: str) -> SpaceFile:
    """Read the space file at a path or URI, and check its top-level keys."""
    content = load_yaml(place)
    has_right_keys = isinstance(content, dict) and set(content) - {"name"} == {"model", "settings"}
    if not has_right_keys or not isinstance(content["settings"], dict):
        raise InputError(
            f"{place} must have exactly the keys `model` and `settings` (a mapping), and may have "
            "a `name`."
        )
    name = None
    if content.get("name") is not None:
        name = str(content["name"]).lower()
        is_reserved = name in (*MODELS, BASELINE, ENSEMBLE, "all")
        if is_reserved or not _SPACE_NAME.fullmatch(name):
            raise InputError(
                f"{place} needs a `name` of its own: up to 64 letters, digits, - and _, "
                f"not {name!r}."
            )
    return SpaceFile(place, str(content["model"]), content["settings"], name)


def standard_space(model: str) -> Space:
    """Return the space that is searched when no space file is given.

    A built-in model or named space has its file in `search_spaces/`, and a pyKT model has its space
    in the catalog. For a user's `package.module:Class`, the learning rate, weight decay and batch
    size are searched.
    """
    if is_pykt(model):
        return parse_space(model, ENTRIES[pykt_name(model)].space, model)
    if not _is_built_in(model):
        return parse_space(model, _OPTIMISER_SPACE, model)
    file = read_space_file(str(_standard_spaces_folder() / f"{model}.yaml"))
    space = parse_space(file.model, file.settings, file.place)
    return replace(space, name=model)


def standard_defaults(model: str) -> dict[str, Any]:
    """Return the fixed and default values in the standard space of a built-in or pyKT model.

    A user's model has none: its only defaults are those of its dataclass.
    """
    if not _is_built_in(model) and not is_pykt(model):
        return {}
    space = standard_space(model)
    return {**space.fixed, **space.defaults}


def parse_space(
    reference: str,
    written: Mapping[str, Any],
    source: str,
    defaults: Mapping[str, Any] | None = None,
) -> Space:
    """Build the space of the model `reference` from the `settings` of a space file.

    `source` names the file in error messages. A hyperparameter that `written` omits is fixed at its
    value in `defaults`, or else keeps the default of the model's dataclass.
    """
    defaults = defaults or {}
    fields = setting_fields(reference)
    fixed = {}
    ranges = {}
    for name, entry in {**defaults, **written}.items():
        if name not in fields:
            raise InputError(
                f"{source}: the model has no hyperparameter {name!r}. {suggest_name(name, fields)}"
            )
        try:
            if isinstance(entry, dict | list):
                _, field = fields[name]
                ranges[name] = _parse_range(
                    reference, name, entry, defaults.get(name, field.default)
                )
            else:
                fixed[name] = convert_value(reference, name, entry)
        except ValueError as error:
            raise InputError(f"{source}: {name}: {_describe_error(error)}.") from error
    return Space(reference, fixed, ranges, find_model(reference).name)


def convert_value(reference: str, name: str, value: Any) -> Any:
    """Convert `value` to the type of a model's hyperparameter, and check it against its bounds.

    Raise a `ValueError` with the reason if the value is not valid.
    """
    value_type, field = setting_fields(reference)[name]
    if isinstance(value, bool) and value_type in (int, float):
        raise ValueError(f"{str(value).lower()} is not valid. Give a number")

    # A hyperparameter's dataclass field may give bounds, under pydantic's names for >=, >, <=, <.
    bounds = [bound for bound in ("ge", "gt", "le", "lt") if bound in field.metadata]
    constraints = {bound: field.metadata[bound] for bound in bounds}
    if value_type is float:
        constraints["allow_inf_nan"] = False
    constrained_type: Any = Annotated[value_type, Field(**constraints)]
    try:
        return TypeAdapter(constrained_type).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{value!r} is not valid. {_describe_error(error)}") from None


def suggest_name(unknown: object, known: Collection[str]) -> str:
    """Return a sentence that offers the closest of the `known` names, or else lists them all."""
    closest = difflib.get_close_matches(str(unknown), known, n=1)
    if closest:
        return f"Did you mean {closest[0]}?"
    return f"Choose from {', '.join(known)}."


def _is_built_in(model: str) -> bool:
    return model in MODELS or model in NAMED_SPACES


def _standard_spaces_folder() -> Path:
    """Return `search_spaces/`. A wheel has it inside the package, and a checkout beside it."""
    package = Path(ktray.__file__).parent
    if (package / "search_spaces").is_dir():
        return package / "search_spaces"
    return package.parent / "search_spaces"


def _parse_range(
    reference: str, name: str, entry: dict[str, Any] | list[Any], usual_default: Any
) -> Range:
    """Build a `Range` from its entry in a space file, with values in the hyperparameter's type.

    If the entry has no default, the range takes `usual_default` if it contains that value, and
    otherwise its first choice or its lower end.
    """
    if isinstance(entry, list):
        entry = {"choices": entry}
    written = Range.model_validate(entry)

    extremes = [convert_value(reference, name, value) for value in written.extremes]
    if written.choices:
        distinct_choices = list(dict.fromkeys(extremes))
        value_range = written.model_copy(update={"choices": distinct_choices})
    else:
        low, high = extremes
        is_interval = type(low) in (int, float) and low < high
        if not is_interval or (written.log and low <= 0):
            raise ValueError("low must be a number below high, and above 0 on a log scale")
        value_range = written.model_copy(update={"low": low, "high": high})

    if written.default is not None:
        default = convert_value(reference, name, written.default)
        if not value_range.contains(default):
            raise ValueError(f"the default, {default}, is outside the range")
    elif usual_default is not dataclasses.MISSING and value_range.contains(usual_default):
        default = usual_default
    else:
        default = extremes[0]
    return value_range.model_copy(update={"default": default})


def _describe_error(error: ValueError) -> str:
    """Return an error's message. Of pydantic's long report, keep the first problem and its key."""
    if not isinstance(error, ValidationError):
        return str(error)
    first_problem = error.errors()[0]
    keys = "".join(f"{key}: " for key in first_problem["loc"])
    return keys + first_problem["msg"].removeprefix("Value error, ")
