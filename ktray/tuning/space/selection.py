"""From --model, --space and --set to the space that each model is searched in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import BASELINE, MODELS, NAMED_SPACES, find_model
from ktray.models.trees import Trees
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.training.settings import setting_fields
from ktray.tuning.space.spaces import (
    Space,
    SpaceFile,
    hint,
    parse_space,
    read_space_file,
    setting_value,
    standard_defaults,
    standard_space,
)

MAX_PARAMETERS = 250_000_000  # With gradients, optimiser and averages, about 6 GB.
_OF_BOTH_LEARNERS = ("learning_rate", "patience")


def choose_spaces(settings: SearchSettings, earlier: RunRecord | None = None) -> dict[str, Space]:
    """By name. The spaces of a resumed run stand in for the standard ones."""
    files = [(place, read_space_file(place)) for place in settings.space]
    named = (earlier.named if earlier else {}) | {f.name: f.model for _, f in files if f.name}
    references = _references([model for model in settings.model if model not in named])
    for name, model in named.items():
        if references.get(name) not in (None, NAMED_SPACES.get(name)):
            raise InputError(f"A space and the model {references[name]} are both named {name!r}.")
        references[name] = _reference_of(model, references)
    spaces = _from_files(files, references)
    for name, reference in references.items():
        if name not in spaces and earlier and name in earlier.spaces:
            spaces[name] = parse_space(reference, earlier.spaces[name], "run.json")
        elif name not in spaces:
            spaces[name] = standard_space(name if name in NAMED_SPACES else reference)
    pins = _pins(settings.set, references)
    chosen = {name: replace(spaces[name], name=name).pinned(pins[name]) for name in references}
    for space in chosen.values():
        space.check_combinations()
    return chosen


def largest_size(space: Space, shape: DataShape) -> int:
    """The parameters of the space's largest model. One past the limit is refused."""
    numbers = {n: r.extremes for n, r in space.ranges.items() if type(r.default) in (int, bool)}
    parameters = 0
    # A user's model may not build without real memory. If so, its trials will tell.
    with suppress(Exception), torch.device("meta"), _WithoutValues():
        model = space.config(space.defaults | {n: max(v) for n, v in numbers.items()}).build(shape)
        parameters = sum(weights.numel() for weights in model.parameters())
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"On this data the largest {space.name} in the space has {parameters:,} parameters, "
            f"and the limit is {MAX_PARAMETERS:,}. Pin smaller dimensions with --set."
        )
    return parameters


class _WithoutValues(TorchFunctionMode):
    """Skips drawing and scaling first weights, for which the meta device imports a compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        scales = func is torch.Tensor.mul and isinstance(args[1], float | bool)
        if scales or func is torch.logit:
            return args[0]
        if func is torch.linspace and len(args) == 3:
            return torch.empty(args[2])
        return (torch.empty if func is torch.randn else func)(*args, **(kwargs or {}))


def _references(models: Sequence[str]) -> dict[str, str]:
    """By name. The baseline is on every leaderboard, and has nothing to search."""
    references: dict[str, str] = {}
    for model in (
        m for given in models for m in ([*MODELS, *NAMED_SPACES] if given == "all" else [given])
    ):
        reference = NAMED_SPACES.get(model, model)
        name = model if model in NAMED_SPACES else find_model(reference).name
        if references.setdefault(name, reference) != reference:
            raise InputError(f"{reference} and {references[name]} are both named {name!r}.")
    return {name: reference for name, reference in references.items() if name != BASELINE}


def _reference_of(model: str, references: Mapping[str, str]) -> str:
    """What a named space searches: one of the search's models, a built-in one, or a class."""
    known = {**NAMED_SPACES, **references}
    reference = model if ":" in model else known.get(model.lower(), model.lower())
    find_model(reference)
    return reference


def _from_files(
    files: Sequence[tuple[str, SpaceFile]], references: Mapping[str, str]
) -> dict[str, Space]:
    spaces = {}
    for place, file in files:
        model = file.model.lower()
        own = (name for name, r in references.items() if r == file.model and ":" in r)
        name = file.name or next(own, model)
        if name not in references:
            raise InputError(
                f"{place} is a space for {file.model!r}, which --model does not include."
            )
        if name in spaces:
            raise InputError(
                f"{place} is the second --space for {name}. Give one a model, or a `name` in each."
            )
        spaces[name] = parse_space(references[name], file.settings, place, standard_defaults(model))
    return spaces


def _pins(texts: Sequence[str], references: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Each model's pinned values. A pin that names its model overrides one that does not."""
    pins: dict[str, dict[str, Any]] = {model: {} for model in references}
    for text in sorted(texts, key=lambda text: "." in text.partition("=")[0]):
        target, _, value = (part.strip() for part in text.partition("="))
        model, _, name = target.rpartition(".")
        model = model.lower()
        name = name.replace("-", "_")
        if not name or not value:
            raise InputError(f"--set {text}: write KEY=VALUE or MODEL.KEY=VALUE.")
        if model and model not in references:
            raise InputError(f"--set {text}: {model!r} is not searched. {hint(model, references)}")
        known = {m: setting_fields(r) for m, r in references.items() if model in ("", m)}
        if not any(name in fields for fields in known.values()):
            name = name.lower()  # A user's model may have a setting such as `N`.
        owners = [m for m, fields in known.items() if name in fields]
        # The trees' learning rate and patience are on scales of their own.
        by_gradient = [m for m in owners if not issubclass(find_model(references[m]), Trees)]
        if name in _OF_BOTH_LEARNERS and by_gradient:
            owners = by_gradient
        if not owners:
            names = dict.fromkeys(name for fields in known.values() for name in fields)
            raise InputError(
                f"--set {text}: {name!r} is not a setting of {' or '.join(known) or BASELINE}. "
                f"{hint(name, names) if names else ''}"
            )
        for owner in owners:
            try:
                pins[owner][name] = setting_value(references[owner], name, value)
            except ValueError as error:
                raise InputError(f"--set {text}: {error}.") from error
    return pins
