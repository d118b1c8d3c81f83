"""Trained weights in a run folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError

from ktray.data.vocabulary import Vocabulary
from ktray.errors import InputError
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.storage import Location
from ktray.training.fitted import Fitted, from_safetensors, pack_fits, to_safetensors, unpack_fits


@dataclass(frozen=True)
class ValidatedFit:
    """A fit, with its predictions for the students of the fold that it left out."""

    fitted: Fitted
    predictions: np.ndarray

    def write(self, location: Location) -> None:
        tensors, fits = pack_fits([self.fitted])
        tensors["predictions"] = torch.from_numpy(self.predictions)
        location.write_bytes(to_safetensors(tensors, {"fits": fits}))

    @classmethod
    def read(cls, location: Location) -> Self:
        with _reading(location) as (tensors, notes):
            return cls(unpack_fits(tensors, notes["fits"])[0], tensors["predictions"].numpy())


@dataclass(frozen=True)
class SavedModel:
    """models/MODEL.safetensors: the fits whose logits the export averages, each by its share."""

    fits: Sequence[Fitted]
    shares: Sequence[float]
    vocabulary: Vocabulary

    def write(self, location: Location) -> None:
        tensors, fits = pack_fits(self.fits)
        notes = {
            "format_version": FORMAT_VERSION,
            "fits": fits,
            "shares": list(self.shares),
            "vocabulary": json.loads(self.vocabulary.to_json()),
        }
        location.write_bytes(to_safetensors(tensors, notes))

    @classmethod
    def read(cls, location: Location) -> Self:
        with _reading(location) as (tensors, notes):
            check_format(notes["format_version"], str(location))
            vocabulary = Vocabulary.from_json(json.dumps(notes["vocabulary"]))
            return cls(unpack_fits(tensors, notes["fits"]), notes["shares"], vocabulary)


@contextmanager
def _reading(location: Location) -> Iterator[tuple[dict[str, torch.Tensor], dict[str, Any]]]:
    try:
        yield from_safetensors(location.read_bytes())
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{location} is damaged, is not ktray's, or has settings that its model no longer "
            f"takes: {error}"
        ) from error
