"""Trained weights in a run folder."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from safetensors import SafetensorError

from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location
from ktray.training.fitted import Fitted, from_safetensors, pack_fits, to_safetensors, unpack_fits


@dataclass(frozen=True)
class SavedModel:
    """A row of the leaderboard: the fits whose logits its export averages, each by its share."""

    fits: Sequence[Fitted]
    shares: Sequence[float]
    vocabulary: Vocabulary
    # If it holds final fits: the same model from fits that held a fold out. This is not saved.
    before_final_fit: "SavedModel | None" = None

    @property
    def validated(self) -> "SavedModel":
        """The model whose validation predictions stand for this one."""
        return self.before_final_fit or self

    @property
    def has_final_fit(self) -> bool:
        return any(fit.is_final for fit in self.fits)

    def with_final_fits(self, final_fits: Sequence[Fitted]) -> Self:
        """Put final fits in the place of a single model's fits, unless there are none."""
        if not final_fits:
            return self
        return replace(self.of([(final_fits, 1)], self.vocabulary), before_final_fit=self)

    @classmethod
    def mixed(cls, members: Sequence[tuple["SavedModel", float]]) -> Self:
        """Make an ensemble of single models, each with its share."""
        vocabulary = members[0][0].vocabulary
        shipped = cls.of([(model.fits, share) for model, share in members], vocabulary)
        validated = cls.of([(model.validated.fits, share) for model, share in members], vocabulary)
        return replace(shipped, before_final_fit=validated) if shipped.has_final_fit else shipped

    @classmethod
    def of(cls, members: Iterable[tuple[Sequence[Fitted], float]], vocabulary: Vocabulary) -> Self:
        """From each member's fits and share. The fits of one member count equally."""
        pairs = [(fit, share / len(fits)) for fits, share in members for fit in fits]
        return cls([fit for fit, _ in pairs], [share for _, share in pairs], vocabulary)

    @property
    def members(self) -> dict[str, tuple[list[Fitted], float]]:
        """By name, what `of` takes. Only an ensemble has several."""
        members: dict[str, tuple[list[Fitted], float]] = {}
        for fit, share in zip(self.fits, self.shares, strict=True):
            fits, total = members.get(fit.config.name, ([], 0.0))
            members[fit.config.name] = [*fits, fit], total + share
        return {name: (fits, round(share, 12)) for name, (fits, share) in members.items()}

    def write(self, location: Location, export_notes: Mapping[str, Any] | None = None) -> None:
        """With the notes that an export would hold, the weights can stand in for one."""
        tensors, fits = pack_fits(self.fits)
        notes = {
            "format_version": FORMAT_VERSION,
            "fits": fits,
            "shares": list(self.shares),
            "vocabulary": json.loads(self.vocabulary.to_json()),
            "export_notes": export_notes,
        }
        location.write_bytes(to_safetensors(tensors, notes))

    @classmethod
    def read(cls, location: Location) -> Self:
        with _reading(location) as (tensors, notes):
            check_format(notes["format_version"], str(location))
            vocabulary = Vocabulary.from_json(json.dumps(notes["vocabulary"]))
            fits = unpack_fits(tensors, notes["fits"])
            if len(fits) != len(notes["shares"]):
                raise ValueError("it has not one share for each fit")
            return cls(fits, notes["shares"], vocabulary)


def load_model(folder: RunFolder, model: str) -> SavedModel:
    """A run's model, to be run with today's code, which must be the code that trained it."""
    saved = SavedModel.read(folder.weights(model))
    folder.read_record().check_sources({fit.config.model for fit in saved.fits})
    return saved


def read_export_notes(location: Location) -> dict[str, Any] | None:
    with _reading(location) as (_, notes):
        return notes.get("export_notes")


def write_fit(fit: Fitted, location: Location) -> None:
    """One fit, with its validation predictions."""
    tensors, fits = pack_fits([fit])
    tensors["predictions"] = torch.from_numpy(fit.predictions)
    location.write_bytes(to_safetensors(tensors, {"fits": fits}))


def read_fit(location: Location) -> Fitted:
    with _reading(location) as (tensors, notes):
        (fit,) = unpack_fits(tensors, notes["fits"])
        return replace(fit, predictions=tensors["predictions"].numpy())


@contextmanager
def _reading(location: Location) -> Iterator[tuple[dict[str, torch.Tensor], dict[str, Any]]]:
    if not location.exists():
        raise InputError(f"{location} is missing. Let the run finish, or copy it again.")
    try:
        yield from_safetensors(location.read_bytes())
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{location} is damaged, is not ktray's, or has settings that its model no longer "
            f"takes: {error}"
        ) from error
