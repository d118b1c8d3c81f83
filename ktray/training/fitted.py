"""A trained model as plain data, and its place in a safetensors file."""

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


@dataclass(frozen=True, kw_only=True)
class Fitted:
    config: ModelConfig
    shape: DataShape
    fold: int  # the fold that it never trained on, or FINAL_FOLD
    seed: int
    epochs: int  # how long it had trained when these weights were taken
    weights: Mapping[str, Tensor]
    known_skills: Tensor  # [skills] bool: those that it trained on
    known_items: Tensor  # [items] bool
    # For the responses that its fold scores. A saved model leaves them to predictions/.
    predictions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def is_final(self) -> bool:
        return self.fold == FINAL_FOLD

    def build(self) -> Model:
        model = self.config.build(self.shape)
        model.load_state_dict(self.weights)
        return model.eval().requires_grad_(False)


def pack_fits(fits: Sequence[Fitted]) -> tuple[dict[str, Tensor], list[dict[str, Any]]]:
    """The tensors of several fits by name, and a description of each fit."""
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
    """Tensors, with each note as JSON in the file's metadata."""
    separate = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    return safetensors.torch.save(separate, {key: json.dumps(v) for key, v in notes.items()})


def from_safetensors(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = safetensors.torch.load(content)
    # The library reads metadata only from a path. The header is JSON after its 8-byte length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, {key: json.loads(v) for key, v in header["__metadata__"].items()}


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
