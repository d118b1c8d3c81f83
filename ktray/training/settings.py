"""A `ModelConfig` names a model and gives all its hyperparameters, including those of training."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, get_type_hints

from ktray.errors import InputError
from ktray.models.base import DataShape, Model, setting
from ktray.models.contract import build_model
from ktray.models.pykt.adapter import PyktModel
from ktray.models.pykt.classes import PyktTraining
from ktray.models.registry import find_model
from ktray.models.trees import Trees


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The hyperparameters of training by gradient descent."""

    learning_rate: float = setting(5e-3, gt=0)
    weight_decay: float = setting(0.05, ge=0)
    batch_size: int = setting(64, ge=1, le=65_536)  # histories per step, over all workers
    averaging: float = setting(1.0, ge=0)  # epochs that the weights are averaged over; 0 for none
    patience: int = setting(4, ge=1)  # epochs without a better validation score before stopping

    @property
    def pace(self) -> float:
        """How far one epoch moves the weights, relative to other fits on the same data."""
        return self.learning_rate / self.batch_size


@dataclass(frozen=True, kw_only=True)
class BoostingSettings:
    """The hyperparameters of training by gradient boosting."""

    learning_rate: float = setting(0.08, gt=0, le=1)
    max_responses: int = setting(2_000_000, ge=1)  # A larger log is cut down to random students.
    patience: int = setting(2, ge=1)

    @property
    def pace(self) -> float:
        """How far one epoch moves the predictions, relative to other fits on the same data."""
        return self.learning_rate


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model and its hyperparameters, as plain values that any process can receive."""

    name: str  # its row of the leaderboard: the model's own name, or that of a named space
    model: str  # a built-in model's name, pykt:NAME, or package.module:Class
    values: dict[str, Any]  # the model's hyperparameters and those of training, together

    @classmethod
    def of(cls, model: str, values: Mapping[str, Any], name: str | None = None) -> Self:
        """Make a config in which every hyperparameter that `values` leaves out has its default.

        `model` is a reference such as `dkt` or `my_model:GRU`. `name` labels the leaderboard row,
        and is the model's own by default.
        """
        model_class = find_model(model)
        model_names = _field_names(model_class.Settings)
        clashes = sorted(model_names & _field_names(_training_settings_class(model_class)))
        if clashes:
            raise InputError(
                f"The Settings of {model} include {', '.join(clashes)}, which ktray's training "
                "has already as hyperparameters. Remove or rename them. A search space can set "
                "the hyperparameters of training without them."
            )
        partial = cls(name=name or model_class.name, model=model, values=dict(values))
        complete = {}
        for settings in (partial.settings, partial.training):
            for field in _init_fields(settings):
                complete[field.name] = getattr(settings, field.name)
        return dataclasses.replace(partial, values=complete)

    @property
    def settings(self) -> Any:
        """The model's hyperparameters, as an instance of its `Settings`."""
        model_class = find_model(self.model)
        fields = dataclasses.fields(model_class.Settings)
        computed = {field.name for field in fields if not field.init}
        # Leave out the hyperparameters of training, and the fields that `Settings` computes. A name
        # that is simply unknown is passed on, so that `Settings` refuses it.
        skipped = _field_names(_training_settings_class(model_class)) | computed
        arguments = {name: value for name, value in self.values.items() if name not in skipped}
        return model_class.Settings(**arguments)

    @property
    def training(self) -> Any:
        """The hyperparameters of training, as the kind of settings that the model trains by."""
        settings_class = _training_settings_class(find_model(self.model))
        names = _field_names(settings_class)
        return settings_class(**{name: self.values[name] for name in names & self.values.keys()})

    def for_data(self, has_items: bool) -> Self:
        """Turn off the options that need items, if the data has none."""
        if has_items:
            return self
        needing_items = settings_for_items(self.model)
        turned_off = {name: False for name in needing_items if self.values.get(name) is True}
        return dataclasses.replace(self, values=self.values | turned_off)

    def build(self, shape: DataShape) -> Model:
        """Build the model with fresh weights."""
        return build_model(find_model(self.model), self.settings, shape)


def setting_fields(model: str) -> dict[str, tuple[Any, dataclasses.Field[Any]]]:
    """Map each hyperparameter of a model, and of its training, to its type and dataclass field."""
    model_class = find_model(model)
    fields = {}
    for settings_class in (model_class.Settings, _training_settings_class(model_class)):
        try:
            types = get_type_hints(settings_class)
        except NameError as error:  # An annotation that is a string is not checked on import.
            raise InputError(
                f"A hyperparameter of {model} has an unknown type: {error}."
            ) from error
        for field in _init_fields(settings_class):
            fields[field.name] = (types[field.name], field)
    return fields


def settings_for_items(model: str) -> set[str]:
    """Name the model's hyperparameters that have no effect on data without items."""
    fields = setting_fields(model)
    return {name for name, (_, field) in fields.items() if "needs_items" in field.metadata}


def _training_settings_class(model_class: type[Model]) -> type:
    if issubclass(model_class, Trees):
        return BoostingSettings
    if issubclass(model_class, PyktModel):
        return PyktTraining
    return TrainingSettings


def _field_names(settings_class: type) -> set[str]:
    return {field.name for field in dataclasses.fields(settings_class)}


def _init_fields(settings: Any) -> list[dataclasses.Field[Any]]:
    """List the fields that a dataclass takes as arguments, and does not compute for itself."""
    return [field for field in dataclasses.fields(settings) if field.init]
