"""What one fit is: a model, its settings and the optimiser's."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ktray.errors import InputError
from ktray.models.base import DataShape, Model, setting
from ktray.models.registry import find_model


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    learning_rate: float = setting(5e-3, gt=0)
    weight_decay: float = setting(0.05, ge=0)
    batch_size: int = setting(64, ge=1, le=65_536)  # histories a step, over all workers
    averaging: float = setting(1.0, ge=0)  # epochs that the weights are averaged over; 0: none
    patience: int = setting(4, ge=1)  # epochs without a better validation AUC before stopping


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model with all of its settings."""

    model: str  # a registered name, or package.module:Class
    settings: Any  # that model's `Settings`
    training: TrainingSettings

    @classmethod
    def of(cls, model: str, config: Mapping[str, Any]) -> Self:
        """From settings by name; those left out keep their defaults."""
        of_training = {field.name for field in dataclasses.fields(TrainingSettings)}
        kind = find_model(model).Settings
        if taken := sorted(of_training & {field.name for field in dataclasses.fields(kind)}):
            raise InputError(
                f"The settings of {model} include {', '.join(taken)}, which the fit loop has "
                "already. Remove or rename them; the search space may still set the fit loop's."
            )
        own = {key: value for key, value in config.items() if key not in of_training}
        shared = {key: value for key, value in config.items() if key in of_training}
        return cls(model=model, settings=kind(**own), training=TrainingSettings(**shared))

    @property
    def config(self) -> dict[str, Any]:
        return dataclasses.asdict(self.settings) | dataclasses.asdict(self.training)

    def build(self, shape: DataShape) -> Model:
        return find_model(self.model)(self.settings, shape)
