"""This module reads the `--set` flags, each of which pins a hyperparameter to one value.

`--set dropout=0.2` pins `dropout` in every model that has it, and `--set sakt.heads=4` in one.

`references` maps the name of each searched model to the class that it trains, such as a built-in
name or `package.module:Class`: `{"sakt": "sakt", "sakt-history": "sakt"}`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ktray.errors import InputError
from ktray.models.registry import BASELINE, find_model, row_name
from ktray.models.trees import Trees
from ktray.training.settings import setting_fields
from ktray.tuning.space.spaces import convert_value, suggest_name

# Neural models and boosted trees both have these hyperparameters, but on different scales.
_SCALED_DIFFERENTLY_IN_TREES = ("learning_rate", "patience")


class _Pin(NamedTuple):
    """One `--set` flag, split into its parts."""

    text: str  # as it was typed
    model: str  # empty if the flag names no model
    hyperparameter: str
    value: str


def pinned_values(flags: Sequence[str], references: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return the values that the `--set` flags pin, by model name and then by hyperparameter.

    A flag that names its model overrides one that does not, whatever their order.
    """
    pins = [_parse_pin(text) for text in flags]
    for_all_models = [pin for pin in pins if not pin.model]
    for_one_model = [pin for pin in pins if pin.model]

    values: dict[str, dict[str, Any]] = {model: {} for model in references}
    for pin in for_all_models + for_one_model:
        name, models = _find_targets(pin, references)
        for model in models:
            try:
                values[model][name] = convert_value(references[model], name, pin.value)
            except ValueError as error:
                raise InputError(f"--set {pin.text}: {error}.") from error
    return values


def _parse_pin(text: str) -> _Pin:
    """Split `KEY=VALUE` or `MODEL.KEY=VALUE` into its parts."""
    target, _, value = text.partition("=")
    model, _, hyperparameter = target.strip().rpartition(".")
    if not hyperparameter or not value.strip():
        raise InputError(f"--set {text}: write KEY=VALUE or MODEL.KEY=VALUE.")
    return _Pin(text, row_name(model).lower(), hyperparameter.replace("-", "_"), value.strip())


def _find_targets(pin: _Pin, references: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the hyperparameter's name as the models spell it, and the models that `pin` sets."""
    if pin.model and pin.model not in references:
        suggestion = suggest_name(pin.model, references)
        raise InputError(f"--set {pin.text}: {pin.model!r} is not searched. {suggestion}")
    candidates = [pin.model] if pin.model else list(references)
    fields = {model: setting_fields(references[model]) for model in candidates}
    known_names = list(dict.fromkeys(name for model in candidates for name in fields[model]))

    # The exact spelling comes first, because a user's model may have both `N` and `n`.
    name = pin.hyperparameter if pin.hyperparameter in known_names else pin.hyperparameter.lower()
    if name not in known_names:
        searched = " or ".join(candidates) or BASELINE  # The user may have asked only for that.
        suggestion = suggest_name(name, known_names) if known_names else ""
        raise InputError(
            f"--set {pin.text}: {name!r} is not a hyperparameter of {searched}. {suggestion}"
        )

    models = [model for model in candidates if name in fields[model]]
    # A learning rate meant for neural models would not suit boosted trees. So the trees take such
    # a value only if the flag names them, or if no neural model has the hyperparameter.
    neural = [model for model in models if not issubclass(find_model(references[model]), Trees)]
    if name in _SCALED_DIFFERENTLY_IN_TREES and neural:
        return name, neural
    return name, models
