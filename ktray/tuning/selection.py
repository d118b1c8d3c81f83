"""From --model, --space and --set to the space that each model is searched in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import BASELINE, MODELS, find_model
from ktray.runs.settings import SearchSettings
from ktray.tuning.spaces import (
    Space,
    hint,
    parse_space,
    read_space_file,
    setting_fields,
    setting_value,
    standard_defaults,
    standard_space,
)

MAX_PARAMETERS = 250_000_000  # With gradients, optimiser and averages, about 6 GB.


def choose_spaces(
    settings: SearchSettings, stored: Mapping[str, Mapping[str, Any]]
) -> dict[str, Space]:
    """By model. `stored` has the spaces of a resumed run, which stand in for the standard ones."""
    references = _references(settings.model)
    spaces = _from_files(settings.space, references)
    for model, reference in references.items():
        if model not in spaces and model in stored:
            spaces[model] = parse_space(reference, stored[model], "run.json")
        elif model not in spaces:
            spaces[model] = standard_space(reference)
    pins = _pins(settings.set, references)
    chosen = {model: spaces[model].pinned(pins[model]) for model in references}
    for space in chosen.values():
        space.check_combinations()
    return chosen


def check_size(space: Space, shape: DataShape) -> None:
    """Refuse a space whose largest model is past the limit."""
    numbers = {n: r.extremes for n, r in space.ranges.items() if type(r.default) in (int, bool)}
    parameters = 0
    # A user's model may not build without real memory. If so, its trials will tell.
    with suppress(Exception), torch.device("meta"):
        model = space.recipe(space.defaults | {n: max(v) for n, v in numbers.items()}).build(shape)
        parameters = sum(weights.numel() for weights in model.parameters())
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"On this data the largest {space.model} in the space has {parameters:,} parameters, "
            f"and the limit is {MAX_PARAMETERS:,}. Pin smaller dimensions with --set."
        )


def _references(names: Sequence[str]) -> dict[str, str]:
    """The baseline is on every leaderboard, and has nothing to search."""
    references: dict[str, str] = {}
    for reference in (r for name in names for r in (MODELS if name == "all" else [name])):
        model = find_model(reference).name
        if references.setdefault(model, reference) != reference:
            raise InputError(f"{reference} and {references[model]} are both named {model!r}.")
    return {model: reference for model, reference in references.items() if model != BASELINE}


def _from_files(files: Sequence[str], references: Mapping[str, str]) -> dict[str, Space]:
    spaces = {}
    for file in files:
        named, written = read_space_file(file)
        model = next((m for m, r in references.items() if named in (m, r)), named.lower())
        if model not in references:
            raise InputError(f"{file} is a space for {named!r}, which --model does not include.")
        if model in spaces:
            raise InputError(f"{file} is the second --space for {model}. Give one a model.")
        reference = references[model]
        spaces[model] = parse_space(reference, written, file, standard_defaults(reference))
    return spaces


def _pins(texts: Sequence[str], references: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Each model's pinned values. A pin that names its model overrides one that does not."""
    pins: dict[str, dict[str, Any]] = {model: {} for model in references}
    for text in sorted(texts, key=lambda text: "." in text.partition("=")[0]):
        target, _, value = (part.strip() for part in text.partition("="))
        model, _, name = target.lower().rpartition(".")
        name = name.replace("-", "_")
        if not name or not value:
            raise InputError(f"--set {text}: write KEY=VALUE or MODEL.KEY=VALUE.")
        if model and model not in references:
            raise InputError(f"--set {text}: {model!r} is not searched. {hint(model, references)}")
        known = {m: setting_fields(r) for m, r in references.items() if model in ("", m)}
        owners = [m for m, fields in known.items() if name in fields]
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
