"""Store trained weights in a run folder as safetensors files, and read them back.

A *fit* is one training run. A model on the leaderboard averages the logits of one or more fits, and
a fit's *share* is its weight in that average. A *single model*, such as dkt, may have a fit for
each fold and seed. An *ensemble* mixes several single models, which are its *members*.

A *final fit* trains the winning hyperparameters again, on the training and validation data
together. It is the one that is exported, but it cannot give an honest validation score.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError

from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location
from ktray.training.fitted import Fitted, from_safetensors, pack_fits, to_safetensors, unpack_fits

_SHARE_DECIMALS = 12  # Rounding a sum of shares removes the error of having divided it.


class MemberFits(NamedTuple):
    """The fits of one single model within a `SavedModel`, and their total share of its logit."""

    fits: list[Fitted]
    share: float


@dataclass(frozen=True)
class SavedModel:
    """A model on the leaderboard: the fits whose logits its export averages, each by its share."""

    fits: Sequence[Fitted]
    shares: Sequence[float]
    vocabulary: Vocabulary
    # If `fits` are final fits: the same model from fits that held a fold out. This is not saved.
    before_final_fit: "SavedModel | None" = None

    @classmethod
    def of(cls, members: Iterable[tuple[Sequence[Fitted], float]], vocabulary: Vocabulary) -> Self:
        """Build a model from each member's fits and share. A member's fits count equally."""
        fits: list[Fitted] = []
        shares = []
        for member_fits, member_share in members:
            for fit in member_fits:
                fits.append(fit)
                shares.append(member_share / len(member_fits))
        return cls(fits, shares, vocabulary)

    @classmethod
    def mixed(cls, members: Sequence[tuple["SavedModel", float]]) -> Self:
        """Build an ensemble from single models, each with its share."""
        first_model, _ = members[0]
        vocabulary = first_model.vocabulary
        ensemble = cls.of([(model.fits, share) for model, share in members], vocabulary)
        if not ensemble.has_final_fit:
            return ensemble
        # Also mix the members as they were before their final fits, for scoring on validation data.
        validated = cls.of([(model.validated.fits, share) for model, share in members], vocabulary)
        return replace(ensemble, before_final_fit=validated)

    @property
    def members(self) -> dict[str, MemberFits]:
        """The fits, grouped by the name of their single model. Only an ensemble has several."""
        fits: dict[str, list[Fitted]] = defaultdict(list)
        shares: dict[str, float] = defaultdict(float)
        for fit, share in zip(self.fits, self.shares, strict=True):
            fits[fit.config.name].append(fit)
            shares[fit.config.name] += share
        return {name: MemberFits(fits[name], round(shares[name], _SHARE_DECIMALS)) for name in fits}

    @property
    def validated(self) -> "SavedModel":
        """The form of this model that has not trained on its validation students."""
        return self.before_final_fit or self

    @property
    def has_final_fit(self) -> bool:
        return any(fit.is_final for fit in self.fits)

    def with_final_fits(self, final_fits: Sequence[Fitted]) -> Self:
        """Replace a single model's fits with its final fits, unless there are none."""
        if not final_fits:
            return self
        final_model = self.of([(final_fits, 1)], self.vocabulary)
        return replace(final_model, before_final_fit=self)

    def write(self, location: Location, export_notes: Mapping[str, Any] | None = None) -> None:
        """Write models/MODEL.safetensors.

        `export_notes` say how the training data was read. They are given for a model that has no
        TorchScript file to hold them, so that it can be served from this file instead.
        """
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
        """Read a file that `write` has written. Its fits come without predictions."""
        with _open_safetensors(location) as (tensors, notes):
            check_format(notes["format_version"], str(location))
            vocabulary = Vocabulary.from_json(json.dumps(notes["vocabulary"]))
            fits = unpack_fits(tensors, notes["fits"])
            shares = notes["shares"]
            if len(fits) != len(shares):
                raise ValueError(f"it has {len(fits)} fits, but {len(shares)} shares")
            return cls(fits, shares, vocabulary)


def load_model(folder: RunFolder, model: str) -> SavedModel:
    """Read a run's model in order to run it. Refuse a user's model whose code has changed."""
    saved = SavedModel.read(folder.weights(model))
    folder.read_record().check_sources({fit.config.model for fit in saved.fits})
    return saved


def read_export_notes(location: Location) -> dict[str, Any] | None:
    """Read the notes on how a model's training data was read, from its weights file.

    They are there only if the model has no TorchScript file to hold them. Otherwise return None.
    """
    with _open_safetensors(location) as (_, notes):
        return notes.get("export_notes")


def write_fit(fit: Fitted, location: Location) -> None:
    """Write one fit of a trial, with its validation predictions."""
    tensors, fits = pack_fits([fit])
    tensors["predictions"] = torch.from_numpy(fit.predictions)
    location.write_bytes(to_safetensors(tensors, {"fits": fits}))


def read_fit(location: Location) -> Fitted:
    """Read a file that `write_fit` has written."""
    with _open_safetensors(location) as (tensors, notes):
        (fit,) = unpack_fits(tensors, notes["fits"])
        return replace(fit, predictions=tensors["predictions"].numpy())


@contextmanager
def _open_safetensors(
    location: Location,
) -> Iterator[tuple[dict[str, torch.Tensor], dict[str, Any]]]:
    """Yield a file's tensors and JSON notes. An error in using them is reported as damage."""
    if not location.exists():
        raise InputError(f"{location} is missing. Let the run finish, or copy it again.")
    try:
        yield from_safetensors(location.read_bytes())
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{location} is damaged, is not ktray's, or has hyperparameters that its model no "
            f"longer takes: {error}"
        ) from error
