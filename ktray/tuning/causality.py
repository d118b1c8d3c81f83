"""Refuse a user's model that looks ahead, before a trial is spent on it.

A model looks ahead if a prediction depends on the answer being predicted, or on a later response.
A model whose faster methods disagree with its `forward` is refused here too.
"""

from typing import Any

import numpy as np
import torch

from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import MODELS
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.training.fast_paths import check_fast_paths
from ktray.training.lookahead import looks_ahead
from ktray.tuning.space.spaces import Space

_MOST_SAMPLED_STUDENTS = 200


def refuse_look_ahead(space: Space, data: TrainingData) -> None:
    """Raise InputError if the untrained model looks ahead. Built-in models are not checked.

    The check covers the default hyperparameters, and each other boolean or text choice of the
    space in turn, as those may switch the architecture.
    """
    if space.reference in MODELS:
        return
    histories = data.histories
    shape = DataShape.of(data, histories.responses, with_ids=True)  # the sizes to build it for
    stride = histories.students // _MOST_SAMPLED_STUDENTS + 1
    sample = histories.take(np.arange(0, histories.students, stride))
    for overrides in _variants(space):
        leaked_input = _find_leaked_input(space, overrides, shape, sample)
        if leaked_input:
            variant = "".join(f" with {name}={value}" for name, value in overrides.items())
            raise InputError(
                f"{space.name}{variant} looks ahead: its predictions change with {leaked_input}. "
                "The prediction for step t may use that step's skills, item and features, and "
                "everything from earlier steps. Look for attention without a causal mask, a layer "
                "that runs both ways or pools over time, or answers that are not shifted by a step."
            )


def _variants(space: Space) -> list[dict[str, Any]]:
    """List the changes to the defaults that are checked: none, and then one choice at a time."""
    variants: list[dict[str, Any]] = [{}]
    for name, searched in space.ranges.items():
        for choice in searched.choices or ():
            if isinstance(choice, bool | str) and choice != searched.default:
                variants.append({name: choice})
    return variants


def _find_leaked_input(
    space: Space, overrides: dict[str, Any], shape: DataShape, sample: Histories
) -> str | None:
    """Build the model, and name the input that its predictions must not depend on but do.

    Return None if there is none. Raise InputError if the model breaks another rule of `Model`, as
    when its faster methods disagree with its `forward`.
    """
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = space.config(space.defaults | overrides).build(shape)
            model.fit_statistics(sample)
            leaked_input = looks_ahead(model.eval(), sample)
            if leaked_input is None:
                check_fast_paths(model, sample)
            return leaked_input
    except InputError:
        raise
    except Exception:  # Any other fault of the model is for its trials to report.
        return None
