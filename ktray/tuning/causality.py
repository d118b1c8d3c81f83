"""Refusing a user's model that looks ahead, before a trial is spent on it."""

from contextlib import suppress

import numpy as np
import torch

from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import MODELS
from ktray.sequences.encoded import TrainingData
from ktray.training.lookahead import looks_ahead
from ktray.tuning.space.spaces import Space

_STUDENTS = 200


def refuse_look_ahead(space: Space, data: TrainingData) -> None:
    """At its first weights: with its defaults, and with each other option or word in its space."""
    if space.reference in MODELS:
        return
    histories, shape = data.histories, DataShape.of(data, data.histories.responses, with_ids=True)
    some = histories.take(np.arange(0, histories.students, histories.students // _STUDENTS + 1))
    others = [
        {name: choice}
        for name, searched in space.ranges.items()
        for choice in searched.choices or ()
        if isinstance(choice, bool | str) and choice != searched.default
    ]
    for changed in [{}, *others]:
        seen = None
        # Any other fault of the model is for its trials to report.
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = space.config(space.defaults | changed).build(shape)
            model.fit_statistics(some)
            seen = looks_ahead(model.eval(), some)
        if seen:
            setting = "".join(f" with {name}={value}" for name, value in changed.items())
            raise InputError(
                f"{space.name}{setting} looks ahead: its predictions change with {seen}. Step t "
                "may use its own skills, item and features, and all of earlier steps. Look for "
                "attention without a causal mask, a layer that runs both ways or pools over "
                "time, or answers that are not shifted by a step."
            )
