"""`Fitted` is a trained model as plain data, which these functions store as safetensors."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from ktray.data.split import FINAL_FOLD
from ktray.models.base import DataShape, Model
from ktray.training.settings import ModelConfig

_HEADER_LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON header.


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The result of one fit: the weights of its best epoch, and all that is needed to use them."""

    config: ModelConfig
    shape: DataShape
    fold: int  # the fold that it never trained on, or FINAL_FOLD
    seed: int
    epochs: int  # how long it had trained when these weights were taken
    weights: Mapping[str, Tensor]
    known_skills: Tensor  # [skills] bool: whether it trained on each
    known_items: Tensor  # [items] bool
    # For the responses that its fold scores. A saved model leaves them to predictions/.
    predictions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def is_final(self) -> bool:
        """Whether it is a final fit, which trained on the validation data too."""
        return self.fold == FINAL_FOLD

    def build(self) -> Model:
        """Build the model with these weights, in evaluation mode and without gradients."""
        model = self.config.build(self.shape)
        model.load_state_dict(self.weights)
        return model.eval().requires_grad_(False)


def pack_fits(fits: Sequence[Fitted]) -> tuple[dict[str, Tensor], list[dict[str, Any]]]:
    """Split fits into their tensors, under unique names, and a description of each for JSON."""
    tensors: dict[str, Tensor] = {}
    descriptions = []
    for number, fit in enumerate(fits):
        tensors |= with_prefix(f"{number}.weights.", fit.weights)
        tensors[f"{number}.known_skills"] = fit.known_skills
        tensors[f"{number}.known_items"] = fit.known_items
        descriptions.append(
            {
                "name": fit.config.name,
                "model": fit.config.model,
                "config": fit.config.values,
                "shape": dataclasses.asdict(fit.shape),
                "fold": fit.fold,
                "seed": fit.seed,
                "epochs": fit.epochs,
            }
        )
    return tensors, descriptions


def unpack_fits(tensors: Mapping[str, Tensor], descriptions: list[dict[str, Any]]) -> list[Fitted]:
    """Rebuild the fits that `pack_fits` split up."""
    return [
        Fitted(
            config=ModelConfig.of(
                description["model"], description["config"], description.get("name")
            ),
            shape=DataShape.from_dict(description["shape"]),
            fold=description["fold"],
            seed=description["seed"],
            epochs=description["epochs"],
            weights=under_prefix(f"{number}.weights.", tensors),
            known_skills=tensors[f"{number}.known_skills"],
            known_items=tensors[f"{number}.known_items"],
        )
        for number, description in enumerate(descriptions)
    ]


def to_safetensors(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> bytes:
    """Serialise tensors, with each note as JSON in the file's metadata."""
    # The format refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    metadata = {key: json.dumps(note) for key, note in notes.items()}
    return safetensors.torch.save(copies, metadata)


def from_safetensors(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read the tensors and the notes that `to_safetensors` wrote."""
    tensors = safetensors.torch.load(content)
    # The library reads metadata only from a path, so the header is parsed here.
    header_length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + header_length])
    return tensors, {key: json.loads(note) for key, note in header["__metadata__"].items()}


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Put a prefix before each tensor's name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the tensors whose names start with a prefix, and remove it."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
