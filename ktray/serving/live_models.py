"""This module loads the models that follow a live student: one that predicts, and the run's `irt`.

Mastery always comes from `irt`, whichever model predicts. A *member* is the model from one training
run, and an export's state is its members' states one after the other.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from ktray.errors import KtrayError
from ktray.models.registry import IRT
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.mastery_model import NoMasteryModel, gives_mastery, load_mastery_model
from ktray.storage import Location

_NEEDS_IRT = f"Mastery comes from the model {IRT}"


class WhyNoIrt(NamedTuple):
    """The reason why mastery cannot be given, with what to do about it."""

    for_owner: str
    for_clients: str  # It shows none of the server's paths.


_NOT_LOADED = WhyNoIrt(f"{_NEEDS_IRT}, which was not loaded.", f"This server has no {IRT}.")


@dataclass(frozen=True)
class LiveModels:
    """The model that predicts, and the `irt` that gives mastery. They may be the same."""

    predicting: LoadedExport
    irt: LoadedExport | None = None
    why_no_irt: WhyNoIrt = _NOT_LOADED

    def require_irt(self) -> LoadedExport:
        """Return the `irt`, or raise `NoMasteryModel` with the reason why there is none."""
        if self.irt is None:
            raise NoMasteryModel(self.why_no_irt.for_owner)
        return self.irt

    @cached_property
    def irt_positions(self) -> list[int] | None:
        """Where the predicting model's state holds that of `irt`, or None if it does not.

        It does if the predicting model is `irt`, or an ensemble that has all of its members.
        """
        if self.irt is None:
            return None
        positions: list[int] = []
        for member in self.irt.module.members.children():
            member_positions = _positions_of_member(self.predicting, member)
            if member_positions is None:
                return None
            positions += member_positions
        return positions

    @property
    def separate_irt(self) -> LoadedExport | None:
        """The `irt`, if it needs a state of its own beside the predicting model's."""
        return self.irt if self.irt_positions is None else None


def load_live_models(run_or_export: str | os.PathLike[str], model: str | None) -> LiveModels:
    """Load an export file or a run's `model`, and the run's `irt`.

    An `irt` that is missing or damaged raises nothing here, so that it cannot stop predictions.
    """
    predicting = load_export(run_or_export, model)
    is_run = Location.parse(run_or_export).is_folder()
    may_give_mastery = predicting.notes.model == IRT or not is_run
    if may_give_mastery and gives_mastery(predicting):
        return LiveModels(predicting, predicting)
    if not is_run:
        reason = (
            f"{_NEEDS_IRT}, and only a file with {predicting.notes.model} was loaded. "
            f"Name the run folder, or its models/{IRT}.pt."
        )
        return LiveModels(predicting, why_no_irt=WhyNoIrt(reason, reason))

    try:
        irt = load_mastery_model(run_or_export)
        _check_same_run(predicting, irt)
    except KtrayError as error:
        return LiveModels(predicting, why_no_irt=_explain_failure(error))
    return LiveModels(predicting, irt)


def _explain_failure(error: KtrayError) -> WhyNoIrt:
    """Turn the error from loading a run's `irt` into a reason."""
    if isinstance(error, NoMasteryModel):
        return WhyNoIrt(
            for_owner=str(error),
            for_clients=f"{_NEEDS_IRT}, which this server's run lacks. Train it with "
            f"ktray search --model {IRT}. The server's log has the whole command.",
        )
    problem = f"{_NEEDS_IRT}, whose export is missing or damaged."
    return WhyNoIrt(f"{problem} {error}", f"{problem} The server's log has the details.")


def _check_same_run(predicting: LoadedExport, irt: LoadedExport) -> None:
    """Refuse an `irt` that cannot take responses as they are encoded for the predicting model."""
    vocabulary = predicting.vocabulary
    has_same_inputs = (
        irt.vocabulary.skills == vocabulary.skills
        and irt.vocabulary.columns == vocabulary.columns
        # A model with item vectors may know further items, which `irt` takes as unknown.
        and irt.vocabulary.items.items() <= vocabulary.items.items()
    )
    if not has_same_inputs or not gives_mastery(irt):
        raise KtrayError(f"models/{IRT}.pt is not this run's {IRT}. Copy the run again.")


def _positions_of_member(export: LoadedExport, wanted: Any) -> range | None:
    """Find the member that has the weights of `wanted`, and return its part of the state."""
    start = 0
    for member in export.module.members.children():
        end = start + member.state_size
        if _have_same_weights(member, wanted):
            return range(start, end)
        start = end
    return None


def _have_same_weights(first: Any, second: Any) -> bool:
    first_weights = first.state_dict()
    second_weights = second.state_dict()
    if first_weights.keys() != second_weights.keys():
        return False
    return all(torch.equal(tensor, second_weights[name]) for name, tensor in first_weights.items())
