"""These checks tell a user what their model class lacks, or which of its names ktray needs.

They look at the class and its attributes. `ktray.training.lookahead` and
`ktray.training.fast_paths` check what the model computes.
"""

import dataclasses
import inspect
import re
from collections.abc import Collection
from typing import Any

from ktray.errors import InputError
from ktray.features.shape import DataShape
from ktray.models.base import Model
from ktray.models.faults import describe_fault
from ktray.models.item_vectors import shape_with_vectors

STREAMING_METHODS = ("initial_state", "predict_next", "update_state")
# The optional methods of `Model` whose names a user might also want for something else.
_ARGUMENTS_BY_METHOD = {
    "reads_features": ("settings",),
    "fit_statistics": ("self", "training"),
    "packed_logits": ("self", "batch", "ops"),
    "initial_state": ("self",),
    "predict_next": ("self", "state", "candidates"),
    "update_state": ("self", "state", "response"),
}


def check_model_class(model: object, reference: str, taken_names: Collection[str]) -> type[Model]:
    """Return a user's model class, or raise an `InputError` that says what is wrong with it."""
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise InputError(f"{reference} must be a subclass of ktray.Model.")
    if not dataclasses.is_dataclass(getattr(model, "Settings", None)):
        raise InputError(f"{reference} needs a dataclass as its `Settings` attribute.")
    if not overrides(model, "forward"):
        raise InputError(f"{reference} needs a method `forward(self, skills, correct, items)`.")
    name = getattr(model, "name", "")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", str(name)) or name in taken_names:
        raise InputError(
            f"{reference} needs a `name` of its own, in lower-case letters, digits, - and _, "
            f"not {name!r}."
        )
    _check_signatures(model, reference)
    _check_streaming_is_complete(model, reference)
    _check_vectors_have_a_source(model, reference)
    return model


def build_model(model_class: type[Model], settings: Any, shape: DataShape) -> Model:
    """Build a model, and refuse it if one of its attributes has the name of a `Model` method."""
    shape = shape_for_model(model_class, settings, shape)
    try:
        model = model_class(settings, shape)
    except KeyError as error:  # PyTorch raises this for a parameter or buffer with such a name.
        for method in _ARGUMENTS_BY_METHOD:
            if f"attribute '{method}' already exists" in str(error):
                raise _name_clash(model_class.name, method) from error
        raise
    attributes = set(vars(model)) | {name for name, _ in model.named_children()}
    for method in _ARGUMENTS_BY_METHOD:
        if method in attributes:
            raise _name_clash(model_class.name, method)
    return model


def shape_for_model(model_class: type[Model], settings: Any, shape: DataShape) -> DataShape:
    """Add the model's item vectors to the data's shape, if it takes any and they are not there."""
    has_argument = "vectors" in inspect.signature(model_class.forward).parameters
    takes_vectors = has_argument and overrides(model_class, "load_item_vectors")
    if not takes_vectors or shape.vector_size:
        return shape
    try:
        vectors = model_class.load_item_vectors(settings)
    except Exception as error:  # It is the user's code.
        reason = describe_fault(error).rstrip(".")
        raise InputError(
            f"The load_item_vectors of {model_class.name} failed: {reason}."
        ) from error
    return shape_with_vectors(shape, vectors, model_class.name)


def overrides(model_class: type[Model], method: str) -> bool:
    """Tell whether the class has replaced `Model`'s default for a method."""
    return inspect.getattr_static(model_class, method) is not vars(Model)[method]


def _check_signatures(model_class: type[Model], reference: str) -> None:
    """Refuse a class attribute that has a `Model` method's name, but cannot be called like it."""
    for method, arguments in _ARGUMENTS_BY_METHOD.items():
        if overrides(model_class, method) and not _accepts(model_class, method, len(arguments)):
            raise InputError(
                f"{reference} defines `{method}`, but ktray calls that as "
                f"`{method}({', '.join(arguments)})`. Give it those arguments, or rename it if it "
                "has another purpose."
            )


def _accepts(model_class: type[Model], method: str, argument_count: int) -> bool:
    """Tell whether a method takes so many positional arguments, when called on the class."""
    try:
        inspect.signature(getattr(model_class, method)).bind(*range(argument_count))
    except (TypeError, ValueError):
        return False
    return True


def _check_streaming_is_complete(model_class: type[Model], reference: str) -> None:
    """Refuse a class that overrides some of `STREAMING_METHODS` and leaves others at the default.

    The three pass a student's state to each other, and the defaults understand only their own. A
    method that is inherited from a built-in model counts as overridden.
    """
    user_classes = [base for base in model_class.__mro__ if not _is_built_in(base)]
    defined = [name for name in STREAMING_METHODS if any(name in vars(c) for c in user_classes)]
    missing = [name for name in STREAMING_METHODS if not overrides(model_class, name)]
    if defined and missing:
        raise InputError(
            f"{reference} defines `{defined[0]}` but not `{missing[0]}`. A streaming model needs "
            f"all of {', '.join(STREAMING_METHODS)}. If `{defined[0]}` has another purpose, "
            "rename it."
        )


def _check_vectors_have_a_source(model_class: type[Model], reference: str) -> None:
    """Refuse a class whose `forward` needs item vectors, if it does not say where they are."""
    argument = inspect.signature(model_class.forward).parameters.get("vectors")
    needs_vectors = argument is not None and argument.default is argument.empty
    if needs_vectors and not overrides(model_class, "load_item_vectors"):
        raise InputError(
            f"The forward of {reference} takes `vectors`, so it needs a class method "
            "`load_item_vectors(cls, settings)` that returns a dict from item ids to vectors."
        )


def _is_built_in(model_class: type) -> bool:
    return model_class.__module__.startswith("ktray.")


def _name_clash(model_name: str, method: str) -> InputError:
    return InputError(
        f"The model {model_name} sets `self.{method}`, but ktray.Model has a method of that name. "
        f"Rename the attribute, for example to `self.my_{method}`."
    )
